"""How the doctor and the import handle network adapters, pool selectors and other vendors' GPUs."""

from collections import Counter
from dataclasses import replace

import pytest
import yaml

from scheduling.clusters.kubernetes.config import KubernetesConfig, VendorPool
from scheduling.clusters.kubernetes.doctor import nodes, pools
from scheduling.clusters.kubernetes.survey.kueue import KueueObjects, find_kueue_tenants
from scheduling.clusters.kubernetes.survey.nodes import NodeSets
from scheduling.clusters.kubernetes.survey.volcano import find_volcano_tenants
from scheduling.clusters.proposal import PortalState, propose
from scheduling.clusters.survey import Notes, Survey
from scheduling.manifests.desired import DesiredPool
from tests.support.builders.cluster_objects import cluster_queue, flavor, groups, kueue_object, node
from tests.support.controlplane.fleet import EFA
from tests.support.doctor import finding_codes
from tests.support.platform_file import apply

CONFIG, H100, AMD = KubernetesConfig("owner"), DesiredPool("h100", "H100", 8), "amd.com/gpu"
IPC_LOCK = {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}


def offering(resources, name="a", **options):
    made = node(name, **options)
    made["status"]["allocatable"] |= resources
    return made


def amd(name="m", **labels):
    return {"metadata": {"name": name, "labels": labels}, "status": {"allocatable": {AMD: "8"}}}


def worker(**fields):
    return {"spec": {"containers": [{"name": "worker", **fields}]}}


@pytest.mark.parametrize(
    ("offered", "lines"),
    [
        ({EFA: "32", "hugepages-2Mi": "42242Mi"}, {"per_gpu": {EFA: "4", "hugepages-2Mi": "5280Mi"}}),
        ({EFA: "4"}, {"per_gpu": {EFA: "0.5"}}),
        ({"nvidia.com/hostdev": "8"}, {"per_gpu": {"nvidia.com/hostdev": "1"}, "pod": worker(**IPC_LOCK)}),
        ({"rdma/hca": "1k"}, {"pod": worker(resources={"limits": {"rdma/hca": "1"}}, **IPC_LOCK)}),
        (
            {"networking.gke.io.networks/rdma-0": "1", "networking.gke.io.networks/rdma-0.IP": "64"},
            {"per_gpu": {"networking.gke.io.networks/rdma-0": "0.125"}, "pod": worker(**IPC_LOCK)},
        ),
    ],
)
def test_the_doctor_proposes_pool_settings_that_give_adapters_out(world, offered, lines):
    [finding] = pools.check_pool_resources([offering(offered)], [H100], CONFIG)
    assert yaml.safe_load(finding.snippet) == {"pools": [{"name": "h100", **lines}]}

    apply(finding.snippet)
    fixed = replace(H100, per_gpu=world.pool().per_gpu, pod=world.pool().pod)
    assert list(pools.check_pool_resources([offering(offered)], [fixed], CONFIG)) == []


def test_the_proposed_settings_keep_the_pools_existing_pod():
    pool = replace(H100, pod={"spec": {"runtimeClassName": "nvidia"}})
    [finding] = pools.check_pool_resources([offering({"nvidia.com/hostdev": "8"})], [pool], CONFIG)
    assert "runtimeClassName: nvidia" in finding.snippet
    assert "k8s.v1.cni.cncf.io/networks" in finding.mend


@pytest.mark.parametrize(
    ("found", "pool", "expected"),
    [
        ([offering({"vpc.amazonaws.com/pod-eni": "9", "ibm.com/other": "1"})], H100, ""),
        ([offering({EFA: "4"}), node("b")], H100, "uneven_adapters?"),
        ([offering({EFA: "4"}), node("b", gpus=0)], H100, "adapters?"),
        ([offering({EFA: "4"})], replace(H100, per_gpu={EFA: "4"}), "per_gpu?"),
        ([node("a")], replace(H100, pod=worker(resources={"limits": {"rdma/ib": "1"}})), "per_gpu?"),
        ([node("a"), amd()], H100, "resource?"),
        ([amd(**{"amd.com/gpu.product-name": "H100"})], H100, "resource?"),
    ],
)
def test_each_unused_or_overcommitted_device_has_its_finding(found, pool, expected):
    assert finding_codes(pools.check_pool_resources(found, [pool], CONFIG)) == expected


def test_nodes_without_a_label_take_the_model_of_their_only_pool():
    config = replace(CONFIG, pools=(VendorPool(AMD, "MI300X"),))
    pool = DesiredPool("mi300x", "MI300X", 8, resource=AMD)
    assert [
        *pools.check_pool_resources([amd()], [pool], config),
        *nodes.check_node_labels([amd()], [pool], config),
    ] == []


def test_the_doctor_names_nodes_that_match_no_selector():
    [finding] = nodes.check_node_labels(
        [node("a", zone="east"), node("b")], [replace(H100, selector={"zone": "east"})], CONFIG
    )
    assert (finding.code, finding.found.endswith(": b.")) == ("nodes.unselected", True)


MIXED = [offering({EFA: "32"}), amd(**{"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"})]


def test_the_import_proposes_pools_with_their_resource_and_adapters():
    fleet = NodeSets(MIXED, CONFIG)
    survey = Survey(fleet.gpus, settings={name: fleet.pool_settings(name) for name in fleet.gpus})
    assert propose(survey, PortalState("lab", 5)).document["pools"] == [
        {"name": "mi300x", "cluster": "lab", "model": "AMD_Instinct_MI300X_OAM", "resource": AMD},
        {"name": "h100", "cluster": "lab", "model": "H100", "per_gpu": {EFA: "4"}},
    ]


def test_a_quota_goes_to_the_models_that_have_its_resource():
    fleet, queue = NodeSets(MIXED, CONFIG), cluster_queue("a", spec={"resourceGroups": groups(AMD, any=6)})
    [team] = find_kueue_tenants(KueueObjects([queue], [], [flavor("any")], [], {}), fleet, Notes())
    assert {model: quota.own for model, quota in team.quotas.items()} == {"AMD_Instinct_MI300X_OAM": 6}
    queue = {"metadata": {"name": "a"}, "spec": {"deserved": {AMD: "6"}}}
    [team] = find_volcano_tenants([queue], {"a": Counter()}, fleet, Notes())
    assert {model: quota.own for model, quota in team.quotas.items()} == {"AMD_Instinct_MI300X_OAM": 6, "H100": 0}


def test_a_flavor_of_one_zone_goes_to_that_zones_pool():
    zones = [DesiredPool(zone, "H100", 8, selector={"zone": zone}) for zone in ("east", "west")]
    fleet = NodeSets([node(zone, zone=zone) for zone in ("east", "west", "north")], CONFIG, zones)
    objects = KueueObjects(
        [cluster_queue("a", w=4)], [], [kueue_object("ResourceFlavor", "w", nodeLabels={"zone": "west"})], [], {}
    )
    known = PortalState("lab", 5, pools={"H100 with zone=east": "east", "H100 with zone=west": "west"})
    document = propose(Survey(fleet.gpus, tenants=find_kueue_tenants(objects, fleet, Notes())), known).document
    assert "pools" not in document
    assert document["tenants"][0]["quotas"] == {"west": {"guaranteed": 4, "limit": 4}}
