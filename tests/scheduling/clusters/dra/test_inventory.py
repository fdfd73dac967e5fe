"""Reading ResourceSlices and claims as inventory, and the doctor's checks of them. No cluster is needed."""

import pytest

from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.doctor import dra as doctor
from scheduling.clusters.kubernetes.doctor import kueue_settings
from scheduling.clusters.kubernetes.inventory.dra import DraDevices
from scheduling.clusters.kubernetes.observe.observation import ObservationBuilder
from scheduling.clusters.kubernetes.observe.view import ClusterView
from scheduling.manifests.install.settings import get_required_settings
from scheduling.manifests.workload.dra import PARTITIONS
from tests.support.builders.dra import DRIVER, slices

CONFIG = KubernetesConfig("owner", dra="devices")
CLASSES = {"gpu.nvidia.com", "mig.nvidia.com"}


def node(partitions=""):
    return {"metadata": {"name": "n", "annotations": {PARTITIONS: partitions}}, "spec": {}, "status": {}}


def claim(*devices, pods=(), **result):
    results = [{"driver": DRIVER, "pool": "n", "device": device, **result} for device in devices]
    users = [{"resource": "pods", "uid": pod} for pod in pods]
    return {"status": {"allocation": {"devices": {"results": results}}, "reservedFor": users}}


def pod(uid, phase="Running"):
    meta = {"uid": uid, "namespace": "others", "creationTimestamp": ""}
    return {"metadata": meta, "spec": {"nodeName": "n", "containers": []}, "status": {"phase": phase}}


def observed(listed, claims=(), pods=(), partitions=""):
    devices = DraDevices(listed, claims, [node(partitions)])
    view = ClusterView(
        pods=devices.translate_pods(pods),
        nodes=[devices.translate_node(node(partitions), CONFIG.model_label)],
        devices=devices,
    )
    (found,) = ObservationBuilder(view, CONFIG).build().nodes
    return found


def without_counters(listed):
    for each in listed:
        del each["spec"]["sharedCounters"]
        for device in each["spec"]["devices"]:
            del device["consumesCounters"]
    return listed


def test_only_the_latest_generation_and_healthy_devices_count():
    latest = slices("n", 4, generation=2)
    latest[0]["spec"]["devices"][0]["taints"] = [{"key": "xid", "effect": "NoSchedule"}]
    found = observed([*slices("n", 8), *latest])
    assert (found.model, found.gpus, found.card_memory_bytes >> 20) == ("H100-80GB", 3, 81152)


@pytest.mark.parametrize(
    ("partitions", "in_use", "gpus", "offered"),
    [
        ("", [], 2, {}),
        ("1g.10gb", [], 1, {"1g.10gb": 7}),
        ("3g.40gb, 9g.1gb, 1g.10gb", [], 1, {"3g.40gb": 2}),
        ("1g.10gb", ["gpu-0"], 2, {}),  # not until it is given back
        ("1g.10gb", ["gpu-0-mig-3g40gb-0"], 1, {"3g.40gb": 1, "1g.10gb": 3}),
        ("", ["gpu-1-mig-1g10gb-3"], 1, {"1g.10gb": 1}),
    ],
)
def test_overlapping_partitions_count_once(partitions, in_use, gpus, offered):
    found = observed(slices("n", 2, dynamic=True), [claim(*in_use)], partitions=partitions)
    assert (found.gpus, found.slices, found.gpus + found.split_cards) == (gpus, offered, 2)


def test_gpus_stay_whole_and_the_doctor_reports_it_when_the_server_drops_their_counters():
    listed = without_counters(slices("n", 2, dynamic=True))
    found = observed(listed, partitions="1g.10gb")
    assert (found.gpus, found.slices) == (2, {})

    def codes(listed, partitions="", classes=CLASSES, by_memory=False):
        nodes = [node(partitions)]
        return [
            each.code for each in doctor.check_devices(DraDevices(listed, (), nodes).cards, nodes, classes, by_memory)
        ]

    assert codes(listed) == ["dra.counters_dropped"]
    assert codes(slices("n", 1), by_memory=True) == ["dra.no_counters"]
    assert codes(slices("n", 1, dynamic=True), "1g.10gb", by_memory=True) == []
    assert codes(slices("n", 1, dynamic=True), "1g.5gb") == ["dra.partitions"]
    assert codes([], classes=set()) == ["dra.classes", "dra.no_devices"]


def test_other_peoples_claims_count_as_external_usage():
    claims = [
        claim("gpu-1", pods=["a", "b"]),
        claim("gpu-2"),
        claim("gpu-3", pods=["ended"]),
        claim("gpu-4", pods=["a"], adminAccess=True),
        claim("gpu-0-mig-3g40gb-4", pods=["b"]),
    ]
    found = observed(slices("n", 5, dynamic=True), claims, [pod("a"), pod("b"), pod("ended", "Succeeded")], "3g.40gb")
    assert (found.gpus, found.external_gpus, found.external_slices) == (4, 2, {"3g.40gb": 1})
    assert found.promises == {"numa": {"by": "dra", "sizes": [2, 2], "free": [0, 1]}}


def test_a_node_whose_driver_restarts_is_not_lost_while_its_gpus_are_in_use():
    assert observed([], [claim("gpu-0", pods=["a"])]).gpus == 0


@pytest.mark.parametrize("counted", ["devices", "memory"])
@pytest.mark.parametrize("configured", ["", "devices", "memory"])
def test_the_doctor_requires_device_class_mappings_that_match_the_queues(counted, configured):
    environment = kueue_settings.KueueEnvironment({}, {}, frozenset(), dra=counted)
    codes = [each.code for each in kueue_settings.check_config(get_required_settings("kueue", configured), environment)]
    assert ("kueue.device_classes" in codes) == (counted != configured)
