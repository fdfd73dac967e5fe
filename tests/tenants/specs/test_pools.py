"""A pool's selector, resource, per_gpu and pod in the platform file, the API and the form."""

import pytest

from tenants.actions.fleet import save_pool
from tenants.actions.reverts import revert
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tenants.models import AuditEntry, Cluster, Pool
from tests.support.platform_file import apply, export

ZONES = """
clusters:
- name: lab
  fleet:
  - {model: H100-80GB, nodes: 4, labels: {zone: east, spot: false}, resources: {vpc.amazonaws.com/efa: 32}}
  - {model: H100-80GB, nodes: 2, labels: {zone: west}}
  - {model: A100-40GB, nodes: 1, time_slices: 4}
  - {gpus: 0, nodes: 2}
"""
SPLIT = """
pools:
- {name: west, cluster: lab, model: H100-80GB, selector: {zone: west}}
- name: h100
  selector: {zone: east, spot: false}
  per_gpu: {vpc.amazonaws.com/efa: 4, example.com/nic: 0.5}
  pod:
    spec:
      hostNetwork: true
      containers: [{name: worker, env: [{name: A, value: 010}, {name: B, value: no}]}]
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0400}}]
"""


@pytest.fixture
def split(world):
    apply(ZONES + SPLIT)
    return world


def refusal(text):
    with pytest.raises(Refusal) as caught:
        apply(text)
    return caught.value.problems


def test_one_file_splits_a_pool_in_two(split):
    split.cycle()
    assert {pool.name: (pool.gpus, pool.found_gpus) for pool in Pool.objects.all()} == {
        "h100": (32, 32),
        "west": (16, 16),
    }
    pool = split.pool()
    assert pool.selector == {"zone": "east", "spot": "false"}
    assert pool.pod["spec"]["containers"][0]["env"] == [{"name": "A", "value": "010"}, {"name": "B", "value": "no"}]
    assert (pool.pod["spec"]["hostNetwork"], pool.pod["spec"]["volumes"][0]["secret"]["defaultMode"]) == (True, 0o400)


def test_applying_the_export_of_a_split_pool_changes_nothing(split):
    assert apply(export()) == []


def test_one_file_swaps_two_selectors(split):
    apply("""
        pools: [{name: h100, selector: {zone: west}}, {name: west, selector: {zone: east}}]
        tenants: [{name: speech, quotas: {h100: {guaranteed: 8}}}]
    """)
    assert (split.pool().gpus, split.pool("west").gpus) == (16, 32)


def test_a_selector_cannot_leave_less_than_is_guaranteed(split):
    [cause] = refusal("pools: [{name: h100, selector: {zone: north}}]").values()
    assert "24" in cause


def test_a_real_pool_is_counted_again_as_its_selector_changes(world):
    apply(ZONES)
    world.cycle()
    Cluster.objects.update(backend="kubernetes", fleet=[])
    assert refusal("pools: [{name: h100, selector: {zone: west}}]")
    apply("pools: [{name: h100, selector: {zone: east}}]")
    assert world.pool().gpus == 32


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        (
            "model: H100-80GB",
            "selector",
            "Pool h100 already holds the H100-80GB nodes of lab with spot=false,zone=east",
        ),
        ("model: H100-80GB, selector: {spot: true}", "selector", "Pool west already holds"),
        ("model: H100-80GB, selector: {nvidia.com/gpu.product: L4}", "selector", "No node could match"),
        ("model: A100-40GB, selector: {nvidia.com/mig.config: a}", "selector.nvidia.com/mig.config", "layout"),
        ("model: A100-40GB, selector: [zone]", "selector", "Give names with a value each"),
        ("model: A100-40GB, resource: gpu", "resource", "such as amd.com/gpu"),
        ("model: A100-40GB, resource: nvidia.com/mig-1g.5gb", "resource", "Slices belong"),
        ("model: A100-40GB, resource: amd.com/gpu", "resource", "MIG and time slices need nvidia.com/gpu"),
        ("model: A100-40GB, resource: amd.com/gpu, auto_layouts: true", "auto_layouts", "need nvidia.com/gpu"),
        ("model: H100-80GB, resource: example.com/nic", "resource", "Pool h100 gives out example.com/nic"),
        ("model: A100-40GB, per_gpu: {amd.com/gpu: 1}", "per_gpu.amd.com/gpu", "the name of a pool's GPUs"),
        ("model: A100-40GB, resource: a.io/npu, per_gpu: {a.io/npu: 1}", "per_gpu", "the name of a pool's GPUs"),
        ("model: A100-40GB, per_gpu: {efa: 4}", "per_gpu.efa", "not the name of a resource"),
        ("model: A100-40GB, per_gpu: {rdma/ib: lots}", "per_gpu.rdma/ib", "not a Kubernetes quantity"),
        ("model: A100-40GB, pod: {spec: {nodeName: a}}", "pod.spec.nodeName", "reserved"),
        ("model: A100-40GB, pod: {spec: {containers: [{name: a, image: b}]}}", "pod.spec.containers.0.image", "Always"),
    ],
)
def test_a_pool_is_refused_with_the_cause(split, fields, field, cause):
    assert cause in refusal(f"pools: [{{name: new, cluster: lab, {fields}}}]")[f"pools.0.{field}"]
    assert not Pool.objects.filter(name="new").exists()


@pytest.mark.parametrize(
    ("group", "field"),
    [
        ("{nodes: 1}", "model"),
        ("{nodes: 1, gpus: 0, model: L4}", "model"),
        ("{nodes: 1, model: L4, resources: {cpu: 4}}", "resources.cpu"),
        ("{nodes: 1, model: L4, labels: {kubernetes.io/hostname: a}}", "labels"),
    ],
)
def test_a_group_of_nodes_is_refused_by_field(world, group, field):
    assert list(refusal(f"clusters: [{{name: new, backend: simulated, fleet: [{group}]}}]")) == [
        f"clusters.0.fleet.0.{field}"
    ]


def test_a_change_is_audited_and_reverted(split):
    before = split.pool().pod
    apply("pools:\n- name: h100\n  pod:\n  per_gpu: {}")
    assert (split.pool().pod, split.pool().per_gpu) == ({}, {})
    revert(AuditEntry.objects.filter(action="pool.update").first(), actor=COMMAND_LINE)
    assert split.pool().pod == before


def test_a_single_change_cannot_make_an_overlap(split):
    with pytest.raises(Refusal, match="Pool west already holds"):
        save_pool(split.pool(), {"selector": {}}, actor=COMMAND_LINE)
    assert split.pool().selector


def test_the_resource_cannot_change_under_a_running_job(world):
    world.submit()
    world.cycle()
    assert "such as train" in refusal("pools: [{name: h100, resource: amd.com/gpu}]")["pools.0.resource"]


@pytest.mark.parametrize("url", ["/admin/pools/h100/edit/", "/admin/clusters/lab/edit/"])
def test_saving_a_form_as_it_opens_changes_nothing(split, visit, url):
    entries = AuditEntry.objects.count()
    assert "Saved" in visit("admin").fill(url, {}).text
    assert AuditEntry.objects.count() == entries


def test_the_form_takes_lines_and_yaml(split, visit):
    changes = {"selector": "zone = west\r\n", "per_gpu": "rdma/ib=1", "pod": "spec:\r\n  runtimeClassName: nvidia"}
    visit("admin").fill("/admin/pools/west/edit/", changes)
    pool = split.pool("west")
    assert (pool.selector, pool.per_gpu) == ({"zone": "west"}, {"rdma/ib": "1"})
    assert pool.pod == {"spec": {"runtimeClassName": "nvidia"}}
    assert "Line 1" in visit("admin").fill("/admin/pools/west/edit/", {"pod": "spec: }"}).problem("pod")


def test_the_fleet_page_offers_a_pool_for_nodes_that_no_selector_matches(world, visit):
    apply(ZONES + "pools: [{name: h100, selector: {zone: east}}]")
    page = visit("admin").open("/admin/fleet/")
    assert "2 nodes with zone=west" in page.part("pools")
    visit("admin").fill("/admin/pools/new/?cluster=lab&model=H100-80GB&selector=zone%3Dwest", {"name": "west"})
    assert "with zone=west" not in visit("admin").open("/admin/fleet/").part("pools")
