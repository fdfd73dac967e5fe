"""Pools with selectors, other vendors' GPUs and devices, on the real API server."""

import time

import pytest
from django.utils import timezone

from scheduling.control.fleet.inspection import Inspection
from scheduling.control.tenants.tenancy import load_desired_tenancy
from scheduling.models import ClusterStatus, Job, Node
from tenants.formats.units import parse_quantity
from tests.support.controlplane.client import POLICIES
from tests.support.controlplane.fleet import EFA, HUGE_PAGES, ZONE_LABEL
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.platform_file import apply

pytestmark = pytest.mark.slow
GIB, AMD, PRODUCT = 2**30, "amd.com/gpu", "amd.com/gpu.product-name"


def wait_for_nodes(portal):
    """Waits until the portal sees every node without the not-ready taint that new nodes have."""
    portal.tick_until(lambda: Node.objects.filter(taints=[]).count() == len(portal.fleet.nodes), "the nodes")


@with_queueing("native")
def test_the_inventory_has_labels_resources_taints_and_daemons(portal):
    [east], _, [plain] = portal.fleet.add_cloud_nodes(east=1, west=0, without_gpus=1)
    taint = {"key": "example.com/spot", "value": "yes", "effect": "NoSchedule"}
    [spot] = portal.fleet.add_nodes(1, taints=[taint], resources={"nvidia.com/hostdev": "4"})

    portal.tick_until(lambda: Node.objects.filter(name=spot, taints=[taint["key"]]), "the nodes")
    portal.tick_until(lambda: Node.objects.get(name=plain).daemon_resources, "the DaemonSet's pods")

    east, plain, spot = (Node.objects.get(name=name) for name in (east, plain, spot))
    assert east.resources == {EFA: 32, HUGE_PAGES: 40 * GIB, "ephemeral-storage": 2048 * GIB}
    assert (east.labels[ZONE_LABEL], east.taint_specs) == ("east-1a", [])
    assert east.daemon_resources == plain.daemon_resources == {"cpu": 2000, "memory": 8 * GIB}
    assert (plain.model, plain.gpus) == ("", 0)
    assert plain not in Node.objects.with_gpus()
    assert (spot.gpus, spot.slices, spot.resources["nvidia.com/hostdev"], spot.taint_specs) == (8, {}, 4, [taint])


AMD_POOL = """
pools: [{name: mi300x, cluster: lab, model: MI300X, resource: amd.com/gpu, rate: 2}]
tenants: [{name: vision, quotas: {mi300x: {guaranteed: 8, limit: 16}}}]
"""


def on_amd(name, gpus, labels=None, namespace=NAMESPACE):
    container = {"name": "main", "image": "rocm", "resources": {"limits": {AMD: str(gpus)}}}
    spec = {"containers": [container], "nodeSelector": labels or {}, "tolerations": [{"operator": "Exists"}]}
    return {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


@with_queueing("native", "kueue")
def test_amd_gpus_are_given_out_and_recorded_beside_nvidias(portal):
    taints = [{"key": AMD, "effect": "NoSchedule"}]
    [labelled] = portal.fleet.add_nodes(1, model="", gpu=AMD, taints=taints, labels={PRODUCT: "MI300X"})
    [bare] = portal.fleet.add_nodes(1, model="", gpu=AMD, taints=taints)
    portal.client.create("pods", on_amd("theirs", 2, {PRODUCT: "MI300X"}, "default"))
    try:
        apply(AMD_POOL)
        wait_for_nodes(portal)
        assert portal.pool("mi300x").found_gpus == 16
        portal.tick_until(lambda: Node.objects.get(name=labelled).external_gpus == 2, "the other pod")

        jobs = [portal.submit(pool=pool, gpus=gpus) for pool, gpus in (("mi300x", 8), ("mi300x", 6), ("h100", 8))]
        for job in jobs:
            portal.wait_for(job, Job.State.RUNNING)
    finally:
        portal.client.delete("pods", on_amd("theirs", 2, namespace="default"), gracePeriodSeconds=0)
    specs = [portal.pods(job)[0]["spec"] for job in jobs]
    limits = [
        {name: n for name, n in spec["containers"][0]["resources"]["limits"].items() if "gpu" in name} for spec in specs
    ]
    assert limits == [{AMD: "8"}, {AMD: "6"}, {"nvidia.com/gpu": "8"}]
    assert [spec["nodeName"] for spec in specs[:2]] == [bare, labelled]
    portal.finish(jobs[0])
    assert jobs[0].attempts.values_list("pool__name", "gpus").get() == ("mi300x", 8)


@with_queueing("native")
def test_only_pods_made_since_a_pool_named_their_gpus_are_strays(portal):
    def create_unguarded(pod):
        for plural in POLICIES:
            portal.client.delete_all(plural)
        portal.fleet.wait_for_policies()
        portal.client.create("pods", pod)

    [node] = portal.fleet.add_nodes(1, model="MI300X", gpu=AMD)
    create_unguarded(on_amd("earlier", 2))
    time.sleep(1)  # the API server's times are in whole seconds
    apply(AMD_POOL)
    portal.tick_until(lambda: Node.objects.filter(name=node, external_gpus=2), "the earlier pod")

    create_unguarded(on_amd("later", 4))
    stray = portal.adopted("later")
    assert stray.attempts.values_list("pool__name", "gpus").get() == ("mi300x", 4)
    assert list(Job.objects.all()) == [stray]


@with_queueing("native")
def test_a_quota_on_one_vendors_gpus_holds_back_only_that_vendors_jobs(portal):
    portal.fleet.add_nodes(2, model="MI300X", gpu=AMD)
    apply(AMD_POOL)
    quota = {"metadata": {"name": "theirs", "namespace": NAMESPACE}, "spec": {"hard": {f"requests.{AMD}": "8"}}}
    portal.client.create("resourcequotas", quota)
    wait_for_nodes(portal)
    portal.fleet.wait_for_namespace(NAMESPACE)
    portal.tick_until(lambda: ClusterStatus.objects.get().namespace_room[NAMESPACE].get(AMD) == 8, "the quota")

    first, second, other = (
        portal.submit(pool=pool, workers=n) for pool, n in (("mi300x", 1), ("mi300x", 1), ("h100", 2))
    )
    portal.wait_for(first, Job.State.RUNNING)
    portal.wait_for(other, Job.State.RUNNING)
    assert not second.attempts.exists()


@with_queueing("native")
def test_the_doctors_fix_gives_workers_their_adapters_in_their_zone(portal):
    east, *_ = portal.fleet.add_cloud_nodes(east=1, west=1, without_gpus=0)
    wait_for_nodes(portal)
    apply(f"""
        pools: [{{name: h100, selector: {{{ZONE_LABEL}: east-1a}}}}]
        tenants: [{{name: speech, quotas: {{h100: {{guaranteed: 0}}}}}}]
    """)
    findings = {finding.code: finding for finding in Inspection(portal.cluster).findings()}
    assert "node-5" in findings["nodes.unselected"].found
    apply(findings["pools.adapters"].snippet)

    job = portal.submit(gpus=4)
    portal.wait_for(job, Job.State.RUNNING)
    [pod] = portal.pods(job)
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert ([pod["spec"]["nodeName"]], limits[EFA], parse_quantity(limits[HUGE_PAGES])) == (east, "16", 20 * GIB)


@with_queueing("kueue")
def test_a_pool_that_is_split_under_a_job_can_still_use_the_nodes_that_it_keeps(portal):
    [east], [west] = (portal.fleet.add_nodes(1, labels={"zone": zone}) for zone in ("east", "west"))
    wait_for_nodes(portal)
    old = portal.submit(node_selector={"zone": "west"})
    portal.wait_for(old, Job.State.RUNNING)

    apply("""
        pools:
        - {name: h100, selector: {zone: east}}
        - {name: west, cluster: lab, model: H100-80GB, selector: {zone: west}}
        tenants:
        - {name: vision, quotas: {west: {guaranteed: 8}}}
        - {name: speech, quotas: {h100: {guaranteed: 0}}}
    """)
    behind, beside = (portal.submit(pool=pool) for pool in ("west", "h100"))
    portal.wait_for(beside, Job.State.RUNNING)
    assert not behind.attempts.exists()
    # Only the real Kueue keeps to a cohort's size, which must cover both jobs.
    assert [pool.gpus for pool in load_desired_tenancy(portal.cluster, timezone.now()).pools] == [16, 8]
    portal.finish(old)
    portal.wait_for(behind, Job.State.RUNNING)
    assert [job.attempts.get().nodes for job in (old, beside, behind)] == [[west], [east], [west]]
