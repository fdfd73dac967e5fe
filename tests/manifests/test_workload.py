import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduling.manifests.desired import CheckpointPolicy, Resume, Volume
from scheduling.manifests.workload import companions, job
from tests.controlplane.fleet import environment
from tests.manifests.builders import OWNER, workload


def pod(**changes):
    return job(workload("a", "b", **changes), OWNER, ["host-a", "host-b"])["spec"]["template"]


def as_the_kubelet_expands(text):
    return re.sub(r"\$(\$|\([^)]*\))", lambda match: "$" if match[1] == "$" else "<expanded>", text)


@given(st.text("$()A \\\n"))
def test_a_users_text_reaches_the_program_unchanged(text):
    worker = pod(command=("echo", text), env={"TEXT": text}, resume=Resume(text, 1))
    assert as_the_kubelet_expands(worker["spec"]["containers"][0]["command"][1]) == text
    assert as_the_kubelet_expands(environment(worker)["TEXT"]) == text
    assert as_the_kubelet_expands(environment(worker)["FAIRWAY_RESUME_FROM"]) == text


@pytest.mark.parametrize(
    ("resume", "expected"),
    [
        (None, {}),
        (Resume("/ckpt/last", None), {"FAIRWAY_RESUME_FROM": "/ckpt/last"}),
        (Resume("/ckpt/0", 0), {"FAIRWAY_RESUME_FROM": "/ckpt/0", "FAIRWAY_RESUME_STEP": "0"}),
    ],
)
def test_only_a_resuming_attempt_is_told_where_from(resume, expected):
    variables = environment(pod(resume=resume, checkpoint=CheckpointPolicy("/ckpt", None, on_notice=True)))
    assert {name: value for name, value in variables.items() if "RESUME" in name} == expected
    assert variables["FAIRWAY_CHECKPOINT_DIR"] == "/ckpt"


def test_a_command_is_not_process_1_but_an_images_entry_point_is():
    assert pod(command=("python", "train.py"))["spec"]["shareProcessNamespace"] is True
    assert "shareProcessNamespace" not in pod(command=())["spec"]


def test_a_job_may_override_torchruns_variables_but_not_fairways():
    variables = environment(pod(env={"PET_NPROC_PER_NODE": "1", "FAIRWAY_JOB_ID": "1", "FAIRWAY_RESUME_FROM": "/x"}))
    assert (variables["PET_NPROC_PER_NODE"], variables["FAIRWAY_JOB_ID"]) == ("1", "7")
    assert "FAIRWAY_RESUME_FROM" not in variables


def test_torchrun_finds_rank_zero_through_the_headless_service():
    _, service = companions(workload("a", "b"), OWNER, "uid")
    name, variables = service["metadata"]["name"], environment(pod())
    assert pod()["spec"]["subdomain"] == name
    assert service["spec"]["selector"].items() <= pod()["metadata"]["labels"].items()
    assert (variables["PET_MASTER_ADDR"], variables["PET_NNODES"]) == (f"{name}-0.{name}", "2")


@pytest.mark.parametrize(("grace_s", "timeout"), [(300, "295"), (0, "1")])
def test_torchrun_waits_almost_as_long_as_the_kubelet(grace_s, timeout):
    assert environment(pod(grace_s=grace_s))["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == timeout


def test_the_token_is_only_in_the_secret():
    secret, _ = companions(workload("a"), OWNER, "uid")
    reference = environment(pod())["FAIRWAY_TOKEN"]["secretKeyRef"]
    assert (secret["metadata"]["name"], secret["stringData"][reference["key"]]) == (reference["name"], "attempt-token")
    assert "attempt-token" not in json.dumps(pod())


def test_a_claim_mounted_twice_is_one_volume():
    spec = pod(volumes=(Volume("data", "/in"), Volume("data", "/out")))["spec"]
    (volume,) = (volume for volume in spec["volumes"] if "persistentVolumeClaim" in volume)
    mounts = spec["containers"][0]["volumeMounts"]
    assert [mount["mountPath"] for mount in mounts if mount["name"] == volume["name"]] == ["/in", "/out"]


def test_an_empty_key_does_not_tolerate_every_taint():
    tolerations = pod(tolerations=("", "spot"))["spec"]["tolerations"]
    assert [toleration["key"] for toleration in tolerations] == ["nvidia.com/gpu", "spot"]
