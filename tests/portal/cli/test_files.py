"""Job and platform files as people write them, read by the command and checked by the portal's own actions."""

import io
import json

import pytest

from portal.cli.client.exits import Problem
from portal.cli.client.job_file import JobInput
from scheduling.actions.jobs.drafts import draft_job
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.formats.documents import read_document
from tests.support.cli import DOCUMENTED, MANIFEST


def read(content):
    written, file = JobInput(), io.BytesIO(content if isinstance(content, bytes) else content.encode())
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


def test_a_manifest_is_sent_as_its_text_however_it_was_saved():
    for content in (MANIFEST.encode(), MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"), MANIFEST.encode("utf-16")):
        assert read(content).values == {"manifest": MANIFEST}


def test_only_a_pod_has_numbers_and_booleans_and_roles_keep_their_order(world):
    pod = "{spec: {securityContext: {runAsUser: 1000}, hostUsers: no, containers: [{name: worker, args: [010]}]}}"
    text = f"name: 1\nimage: a\nenv: {{A: no}}\npod: {pod}\nroles:\n  z: {{gpus: 0, pod: {pod}}}\n  a: {{gpus: 1}}\n"
    job = draft_job(json.loads(json.dumps(read(text).values)), actor=world.actor("member"))

    spec = {"securityContext": {"runAsUser": 1000}, "hostUsers": False}
    assert job.pod == job.roles[0]["pod"] == {"spec": spec | {"containers": [{"name": "worker", "args": ["010"]}]}}
    assert (job.env, [role["name"] for role in job.roles]) == ({"A": "no"}, ["z", "a"])


SLURM = {
    "--gres=gpu:2": "--gpus 2",
    "--gres gpu:h100:4,shard:1 -N2 # two": "--gpus 4 --workers 2",
    "--gres=gpu:a100": "--gpus 1",
    "--nodes=4\n#SBATCH -G 32": "--workers 4 --gpus 8",
    "--gpus-per-task=1 --ntasks-per-node=8 -c 4": "--gpus 8 --cpu 32 -- COMMAND (none matches --ntasks-per-node)",
    "-J 'my run' -p a,b --qos=high -A vision": "--name 'my run' --pool a --pool b --tier high --tenant vision",
    "--mem=64G -t 90": "--memory 64Gi --time-limit 1:30:00",
    "--mem=4000 --time=1-12": "--memory 4000Mi --time-limit 36:00:00",
    "--time=10:30 --exclusive -o out.log": "--time-limit 0:10:30 -- COMMAND (none matches --exclusive, -o)",
}


@pytest.mark.parametrize("directive", SLURM)
def test_a_slurm_script_is_refused_with_the_equivalent_options(directive):
    with pytest.raises(Problem) as caught:
        read(f"#!/bin/bash\n#SBATCH {directive}\n##SBATCH --mem=1\nset -e\n# train\nsrun python fit.py\n")
    assert caught.value.lines[0].startswith("job.yaml: This is a Slurm script.")
    assert f"fairway submit --image IMAGE {SLURM[directive]}" in caught.value.lines[0]


ALIASES = "l0: &l0 x\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 10}]\n" for n in range(9))
FAULTS = {
    "job.yaml: Line 3: 'gpus' is repeated; it is first on line 1": "gpus: 1\nname: a\ngpus: 2\n",
    "job.yaml: A job is a set of fields": "#!/bin/bash\npython train.py\n",
    "larger than the limit of 1 MiB": "name: " + "x" * 2**20,
    "deeper than the limit of 32": "env: " + "[" * 33 + "]" * 33,
    "with its aliases expanded": ALIASES.replace("&l0 x", "&l0 " + "x" * 1000),
    "job.yaml: Line 3: a second document begins": "name: a\n---\nname: b\n",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_file_that_is_not_a_job_is_refused_with_its_cause(cause):
    with pytest.raises(Problem) as caught:
        read(FAULTS[cause])
    assert cause in caught.value.lines[0]


def test_a_platform_files_misspelt_keys_are_named_with_their_lines(world):
    for text, line, meant in [
        ("tiers:\n- priority: 5\n  nmae: ci\n", 3, "name"),
        ("tenants:\n- name: vision\n  quotas:\n    h10: {guaranteed: 1}\n", 4, "h100"),
        ("tiers:\n- name: ci\n  priorty: 5\n  <<: {priorty: 6}\n", 3, "priority"),
    ]:
        document = read_document(text.encode(), max_bytes=1000)
        with pytest.raises(Invalid, match=f"Did you mean {meant}") as caught:
            apply_platform(document.data, actor=COMMAND_LINE)
        assert document.line_of(caught.value.field) == line
