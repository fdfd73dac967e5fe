"""Job and platform files as people write them, read by the command and checked by the portal's own actions."""

import io
import json
from pathlib import Path

import pytest
import yaml

from portal.cli.client.exits import Problem
from portal.cli.client.job_file import WrittenJob
from scheduling.actions.submit import draft_job
from tenants.actions.platform import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.documents import read_document
from tenants.errors import Invalid

MANIFEST = (Path(__file__).parent / "files/manifest.yaml").read_text()
DOCUMENTED = (Path(__file__).parents[2] / "docs/job-files.md").read_text().split("```yaml\n")[1].split("```")[0]


def read(content):
    written, file = WrittenJob(), io.BytesIO(content if isinstance(content, bytes) else content.encode())
    file.name = "job.yaml"
    written.read(file)
    return written


def test_a_job_means_the_same_however_it_is_written(world):
    as_json = """{
        "name": "finetune", "image": "registry.example.com/train:1.4", "workers": 2, "gpus": 8, "time_limit": "90m",
        "command": ["torchrun", "train.py", "--epochs", 3], "memory": 256e9, "cpu": 1E+0,
        "env": {"LR": 3e-4, "SEED": "010", "RESUME": "no"}
    }"""
    for text in (DOCUMENTED, as_json):
        for content in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
            job = draft_job(read(content).values, actor=world.actor("member"))
            assert (job.memory_bytes, job.time_limit_s) == (256 * 10**9, 5400)
            assert job.command == ["torchrun", "train.py", "--epochs", "3"]
            assert job.env == {"LR": "3e-4", "SEED": "010", "RESUME": "no"}


def test_a_manifest_becomes_a_job_and_all_that_is_lost_is_named(world):
    written = read(MANIFEST)

    assert written.values == {
        "name": "finetune",
        "labels": {"app.kubernetes.io/name": "finetune"},
        "workers": "2",
        "retries": "0",
        "time_limit": "5400",
        "image": "registry.example.com/train:1.4",
        "command": ["python", "train.py", "--lr", "3e-4", "--price", "$5", "$(nproc)", "$(POD)"],
        "gpus": "8",
        "cpu": "4",
        "memory": "32Gi",
        "env": {"LR": "3e-4", "EMPTY": ""},
        "secrets": [
            {"name": "wandb"},
            {"name": "hub", "key": "token", "env": "HF_TOKEN"},
            {"name": "ssh", "path": "/keys"},
        ],
        "volumes": [{"claim": "datasets", "path": "/data"}],
        "pull_secrets": ["registry"],
        "tolerations": ["dedicated"],
    }
    assert [(note["line"], note["field"].removeprefix("spec.template.spec.")) for note in written.left_out] == [
        (5, "metadata.namespace"),
        (15, "nodeSelector"),
        (19, "containers.0"),
        (23, "containers.1.args.5"),
        (24, "containers.1.workingDir"),
        (26, "containers.1.resources.requests.memory"),
        (33, "containers.1.env.3"),
        (35, "containers.1.volumeMounts.0.subPath"),
        (43, "volumes.3"),
    ]
    assert draft_job(written.values, actor=world.actor("member")).total_gpus == 16
    assert read(json.dumps(yaml.safe_load(MANIFEST))).values == written.values


def test_a_manifest_may_ask_for_slices_and_its_misspelt_keys_are_named():
    assert read(MANIFEST.replace("nvidia.com/gpu: 8", "nvidia.com/mig-1g.10gb: 1")).values["mig"] == "1g.10gb"
    assert read(MANIFEST.replace("nvidia.com/gpu: 8", "nvidia.com/gpu.shared: 1")).values["shared"] is True
    notes = {note["field"]: note["detail"] for note in read(MANIFEST.replace("parallelism", "paralelism")).left_out}
    assert notes["spec.paralelism"] == "Not carried over. Did you mean parallelism?"
    assert "spec.completions" in notes


DOUBLING = "".join(f"        - {{name: V{n + 1}, value: $(V{n})$(V{n})}}\n" for n in range(40))
ALIASES = "l0: &l0 x\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 10}]\n" for n in range(9))
FAULTS = {
    "job.yaml: Line 3: 'gpus' is repeated; it is first on line 1": "gpus: 1\nname: a\ngpus: 2\n",
    "job.yaml: A job is a set of fields": "#!/bin/bash\npython train.py\n",
    "larger than the limit of 1 MiB": "name: " + "x" * 2**20,
    "deeper than the limit of 32": "env: " + "[" * 33 + "]" * 33,
    "with its aliases expanded": ALIASES.replace("&l0 x", "&l0 " + "x" * 1000),
    "With its variables expanded": MANIFEST.replace("        - {name: EMPTY}\n", DOUBLING),
    "job.yaml:2: kind: Of Kubernetes manifests": MANIFEST.replace("kind: Job", "kind: CronJob"),
    "job.yaml:18: spec.template.spec.contaners: Unknown field. Did you mean containers?": MANIFEST.replace(
        "containers", "contaners"
    ),
    "containers.1.command: This must be a list": MANIFEST.replace("[python, train.py]", "python"),
    "containers.1.args: These cannot be carried over alone": MANIFEST.replace("[python, train.py]", "[]"),
    "no volume named 'data'": MANIFEST.replace("{name: data, persist", "{name: date, persist"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_file_that_is_no_job_is_refused_with_its_cause(cause):
    with pytest.raises(Problem) as caught:
        read(FAULTS[cause])
    assert cause in caught.value.lines[0]


def test_a_platform_files_misspelt_keys_are_named_with_their_lines(world):
    for text, line, meant in [
        ("tiers:\n- priority: 5\n  nmae: ci\n", 3, "name"),
        ("tenants:\n- name: vision\n  quotas:\n    h10: {guaranteed: 1}\n", 4, "h100"),
        ("tiers:\n- name: ci\n  priorty: 5\n  <<: {priorty: 6}\n", 3, "priority"),
    ]:
        document = read_document(text.encode(), most_bytes=1000)
        with pytest.raises(Invalid, match=f"Did you mean {meant}") as caught:
            apply_platform(document.data, actor=COMMAND_LINE)
        assert document.line_of(caught.value.field) == line
