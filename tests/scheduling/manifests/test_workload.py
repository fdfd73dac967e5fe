"""The pod, Secret and Service that an attempt's workers get."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduling.clusters.kubernetes.observe.pod_status import main_container_name
from scheduling.manifests.desired import CheckpointPolicy, Resume
from scheduling.manifests.workload.job import headless_service, token_secret
from scheduling.manifests.workload.ranges import format_ranges, parse_ranges
from scheduling.manifests.workload.workers import needs_service
from scheduling.pods.ranks import awaited_roles
from tests.support.builders.cluster_objects import expand_like_kubelet
from tests.support.builders.desired_state import OWNER, first_pod, role, workload
from tests.support.controlplane.fleet import environment


def pod(**changes):
    return first_pod(workload("a", "b", **changes))


@given(st.text("$()A \\\n"))
def test_a_users_text_reaches_the_program_unchanged(text):
    worker = pod(command=("echo", text), env={"TEXT": text}, resume=Resume(text, 1))
    assert expand_like_kubelet(worker["spec"]["containers"][0]["command"][1]) == text
    assert expand_like_kubelet(environment(worker)["TEXT"]) == text
    assert expand_like_kubelet(environment(worker)["FAIRWAY_RESUME_FROM"]) == text


@pytest.mark.parametrize(
    ("resume", "expected"),
    [
        (None, {}),
        (Resume("/ckpt/last", None), {"FAIRWAY_RESUME_FROM": "/ckpt/last"}),
        (Resume("/ckpt/0", 0), {"FAIRWAY_RESUME_FROM": "/ckpt/0", "FAIRWAY_RESUME_STEP": "0"}),
    ],
)
def test_only_a_resuming_attempt_gets_the_resume_variables(resume, expected):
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
    service = headless_service(workload("a", "b"), OWNER, "uid")
    name, variables = service["metadata"]["name"], environment(pod())
    assert pod()["spec"]["subdomain"] == name
    assert service["spec"]["selector"].items() <= pod()["metadata"]["labels"].items()
    assert (variables["PET_MASTER_ADDR"], variables["PET_NNODES"]) == (f"{name}-0.{name}", "2")


@pytest.mark.parametrize(("grace_s", "timeout"), [(300, "295"), (0, "1")])
def test_torchrun_waits_almost_as_long_as_the_kubelet(grace_s, timeout):
    assert environment(pod(grace_s=grace_s))["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == timeout


def test_the_token_is_only_in_the_secret():
    secret = token_secret(workload("a"), OWNER, "uid")
    reference = environment(pod())["FAIRWAY_TOKEN"]["secretKeyRef"]
    assert (secret["metadata"]["name"], secret["stringData"][reference["key"]]) == (reference["name"], "attempt-token")
    assert "attempt-token" not in json.dumps(pod())


def test_a_claim_mounted_twice_is_one_volume():
    spec = pod(volumes=[{"claim": "data", "path": path} for path in ("/in", "/out")])["spec"]
    (volume,) = (volume for volume in spec["volumes"] if "persistentVolumeClaim" in volume)
    mounts = spec["containers"][0]["volumeMounts"]
    assert [mount["mountPath"] for mount in mounts if mount["name"] == volume["name"]] == ["/in", "/out"]


def test_an_empty_key_does_not_tolerate_every_taint():
    tolerations = pod(tolerations=("", "spot"))["spec"]["tolerations"]
    assert [toleration["key"] for toleration in tolerations] == ["spot", "nvidia.com/gpu"]


def test_a_single_worker_is_its_own_leader_and_needs_no_service():
    lone = workload("a")
    assert (environment(first_pod(lone))["MASTER_ADDR"], needs_service(lone)) == ("localhost", False)


def test_a_pod_keeps_its_own_shared_memory_grace_and_network():
    mount = {"name": "worker", "volumeMounts": [{"name": "own", "mountPath": "/dev/shm/"}]}
    spec = pod(pod={"spec": {"containers": [mount], "terminationGracePeriodSeconds": 30, "hostNetwork": True}})["spec"]
    assert [each["name"] for each in spec["containers"][0]["volumeMounts"] if "shm" in each["mountPath"]] == ["own"]
    assert (spec["terminationGracePeriodSeconds"], spec["dnsPolicy"]) == (30, "ClusterFirstWithHostNet")


def test_a_worker_tolerates_the_taint_of_its_pools_resource():
    tolerations = first_pod(workload(roles=[role("worker", "a", resource="amd.com/gpu")]))["spec"]["tolerations"]
    assert [toleration["key"] for toleration in tolerations] == ["nvidia.com/gpu", "amd.com/gpu"]


def test_torchruns_variables_do_not_override_those_that_a_manifest_takes_from_a_config_map():
    layer = {"spec": {"containers": [{"name": "worker", "envFrom": [{"configMapRef": {"name": "settings"}}]}]}}
    assert "MASTER_ADDR" not in environment(pod(pod=layer, manifest={"kind": "Job", "metadata": {"name": "train"}}))


@pytest.mark.parametrize(
    ("marks", "awaited"),
    [((None, None), ["a"]), ((False, None), ["b"]), ((None, True), ["b"]), ((True, True), ["a", "b"])],
)
def test_a_job_waits_for_the_roles_that_say_so_or_else_for_the_first(marks, awaited):
    assert awaited_roles([{"name": name, "wait_for": mark} for name, mark in zip("ab", marks, strict=True)]) == awaited


@given(st.sets(st.integers(0, 30)))
def test_ranks_are_read_back_as_they_were_written(ranks):
    assert parse_ranges(format_ranges(ranks), 31) == ranks


def test_the_main_container_is_known_whichever_one_kubectl_shows_by_default():
    marks = {"annotations": {"kubectl.kubernetes.io/default-container": "proxy"}}
    pod = first_pod(workload("n1", pod={"metadata": marks, "spec": {"containers": [{"name": "proxy", "image": "p"}]}}))
    assert marks["annotations"].items() <= pod["metadata"]["annotations"].items()
    assert main_container_name(pod) == "worker"
