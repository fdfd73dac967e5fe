"""Assigning an operator's gated pods to the workers that the engine placed."""

from scheduling.clusters.kubernetes.operators.placement import assign_workers
from scheduling.pods.kinds import job_kind
from tests.support.builders.desired_state import role, workload
from tests.support.controlplane.operator_jobs import operator_job

PREFIX = "fairway.internal/"
RAY = operator_job("RayJob")
POD_SETS = {pod_set.name: pod_set for pod_set in job_kind(RAY).pod_sets(RAY)}


def pod(name, gpus=4, rank=None, phase="Pending", **meta):
    labels = {f"{PREFIX}role": "gpu"} | ({} if rank is None else {f"{PREFIX}rank": str(rank)})
    meta |= {"name": name, "uid": name, "creationTimestamp": name, "labels": labels}
    meta["annotations"] = {} if rank is None else {f"{PREFIX}placed": name}
    spec = {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": gpus}}}]}
    spec["schedulingGates"] = [{"name": f"{PREFIX}placement"}] * (rank is None)
    return {"metadata": meta, "spec": spec, "status": {"phase": phase}}


def places(*pods):
    planned = workload(roles=(role("gpu", "a", "b", gpus=4),))
    found = assign_workers(planned, POD_SETS, pods)
    return {each["metadata"]["name"]: getattr(place, "node", place) for each, place in found}


def test_pods_without_an_index_take_the_free_places_and_no_more():
    assert places(pod("old", rank=0, phase="Running"), pod("p1"), pod("p2")) == {
        "p1": "b",
        "p2": "Pod p2 waits for a place in the role gpu.",
    }


def test_a_place_is_taken_until_its_pod_has_ended():
    other = pod("other", rank=1, phase="Running")
    stopping = pod("old", rank=0, phase="Running", deletionTimestamp="2026-01-01T00:00:00Z")
    assert "waits" in places(other, stopping, pod("new"))["new"]
    assert places(other, pod("old", rank=0, phase="Failed"), pod("new")) == {"new": "a"}


def test_a_pod_with_more_gpus_than_its_role_gets_no_place():
    assert places(pod("large", gpus=8)) == {"large": "Pod large asks for more GPUs than its role has."}
