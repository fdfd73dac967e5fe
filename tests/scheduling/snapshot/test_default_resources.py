"""A worker that names no CPU or memory gets its GPUs' share of its node."""

from dataclasses import replace

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.control.reconcile import build_workload
from scheduling.pods.requests import pod_requests

GIB = 2**30
EFA = "vpc.amazonaws.com/efa"


@pytest.fixture
def scenario(make_scenario):
    """Nodes have 8 GPUs, 128 CPUs and 1024Gi."""
    return lambda nodes=1, **more: make_scenario(nodes=nodes, a=(8 * nodes, 8 * nodes), **more)


def pod_of(scenario, name, role=0):
    return build_workload(scenario.attempts(name)[-1]).roles[role].template["spec"]


def given(scenario, name, role=0):
    """Returns the CPUs and Gi of the job's pods, which must be what its attempt has on record."""
    asked = pod_requests(pod_of(scenario, name, role))
    recorded = scenario.attempts(name)[-1].resources[scenario.job(name).role_sizes[role].name]
    assert (asked["cpu"], asked["memory"]) == (recorded["cpu"], recorded["memory"])
    return asked["cpu"] / 1000, asked["memory"] / GIB


def test_workers_get_their_gpus_share_and_still_fill_the_node(scenario):
    scenario = scenario()
    for name, shape in {"a1": "1x4", "a2": "1x1", "a3": "3x1"}.items():
        scenario.submit(name, shape)
    assert [given(scenario, name) for name in ("a1", "a2", "a3")] == [(64, 512), (16, 128), (16, 128)]


def test_what_is_named_is_kept_and_only_the_rest_is_a_share(scenario):
    scenario = scenario()
    scenario.submit("a1", "1x2", memory="10Gi")
    assert given(scenario, "a1") == (32, 10)


def test_a_teams_own_default_holds_in_place_of_the_share(scenario):
    scenario = scenario()
    scenario.change("a", default_cpu=4)
    scenario.submit("a1", "1x8")
    assert given(scenario, "a1") == (4, 1024)


def test_a_worker_without_gpus_gets_the_baseline_and_strands_no_gpu(scenario):
    scenario = scenario()
    scenario.submit("a1", "1x0")
    scenario.submit("a2", "1x8")
    assert [given(scenario, "a1"), given(scenario, "a2")] == [(1, 2), (127, 1022)]


def test_a_share_leaves_enough_for_the_gpus_that_are_still_idle(scenario):
    scenario = scenario()
    scenario.submit("a0", "1x1", memory="300Gi")
    for number in range(1, 8):
        scenario.submit(f"a{number}", "1x1")
    memory = [given(scenario, f"a{number}")[1] for number in range(8)]
    assert sum(memory) == 1024
    assert min(memory) >= 96


def test_each_node_gives_its_own_share(scenario):
    scenario = scenario(more=[{"nodes": 1, "memory": "2048Gi"}])
    scenario.change("a", {"guaranteed": 16, "limit": 16})
    scenario.submit("a1", "1x8")
    scenario.submit("a2", "1x8")
    assert sorted(given(scenario, name)[1] for name in ("a1", "a2")) == [1024, 2048]


def test_a_teams_cap_lasts_for_all_of_its_gpus(scenario):
    scenario = scenario(2)
    scenario.change("a", memory_limit="512Gi")
    scenario.submit("a1", "1x8")
    scenario.submit("a2", "1x8")
    assert [given(scenario, "a1"), given(scenario, "a2")] == [(128, 256), (128, 256)]


def test_a_sidecar_is_paid_for_from_the_share(scenario):
    scenario = scenario()
    sidecar = {"name": "proxy", "image": "proxy:1", "resources": {"requests": {"cpu": "8", "memory": "24Gi"}}}
    scenario.submit("a1", "1x8", pod={"spec": {"containers": [sidecar]}})
    assert given(scenario, "a1") == (128, 1024)
    assert pod_of(scenario, "a1")["containers"][0]["resources"]["limits"]["cpu"] == "120000m"


def test_a_slice_gets_its_part_of_a_gpus_share(scenario):
    scenario = scenario(group={"mig": "7 x 1g.10gb"})
    scenario.submit("a1", "1x1", mig="1g.10gb")
    assert given(scenario, "a1") == (2, 16)


def test_a_pools_adapters_go_to_workers_with_gpus_and_count_in_placement(scenario):
    scenario = scenario(group={"resources": {EFA: 32}}, pool={"per_gpu": {EFA: 4}})
    scenario.submit("a1", "1x2", resources={EFA: 28})
    scenario.submit("a2", "1x1")
    scenario.submit("a3", "1x1")
    scenario.submit("a4", "1x0")
    assert [pod_requests(pod_of(scenario, name))[EFA] for name in ("a1", "a2", "a4")] == [28, 4, 0]
    assert not scenario.attempts("a3")
    assert EFA in scenario.wait("a3").text


def test_a_selector_follows_a_change_in_the_nodes_labels(scenario):
    scenario = scenario(more=[{"nodes": 1, "labels": {"fabric": "ib"}}])
    scenario.change("a", {"guaranteed": 16, "limit": 16})
    scenario.submit("a1", "1x8", node_selector={"fabric": "ib"})
    scenario.submit("a2", "1x8", node_selector={"fabric": "ib"})
    assert (scenario.runs("a1"), scenario.runs("a2")) == ([(0, None, [2])], [])

    first, second = scenario.cluster.nodes
    scenario.cluster.nodes = replace(first, labels=second.labels), second
    scenario.settle()
    assert scenario.runs("a2") == [(0, None, [1])]


def test_a_sidecar_never_squeezes_the_main_container_below_the_baseline(scenario):
    scenario = scenario()
    sidecar = {"name": "cache", "image": "cache:1", "resources": {"requests": {"cpu": "20", "memory": "200Gi"}}}
    scenario.submit("a1", "1x1", pod={"spec": {"containers": [sidecar]}})
    assert given(scenario, "a1") == (21, 202)


def test_a_small_default_beside_a_sidecar_is_launched_as_it_was_planned(scenario):
    scenario = scenario()
    scenario.change("a", default_cpu="50m")
    scenario.submit("a1", "1x1", pod={"spec": {"containers": [{"name": "proxy", "image": "proxy:1"}]}})
    assert (
        pod_requests(pod_of(scenario, "a1"), {"cpu": 50})["cpu"]
        == scenario.attempts("a1")[0].resources["worker"]["cpu"]
        == 100
    )


def test_a_pods_overhead_is_paid_for_from_the_share(scenario):
    scenario = scenario()
    scenario.submit("a1", "1x8", pod={"spec": {"overhead": {"cpu": "2", "memory": "4Gi"}}})
    assert given(scenario, "a1") == (128, 1024)


@pytest.mark.parametrize(
    "pod", [{"metadata": {"annotations": {"gke-gcsfuse/volumes": "true"}}}, {"spec": {"runtimeClassName": "kata"}}]
)
def test_a_pod_that_admission_may_add_to_leaves_room_for_that(scenario, pod):
    scenario = scenario()
    scenario.submit("a1", "1x8", pod=pod)
    assert given(scenario, "a1") == (127, 1022)


def test_an_exclusive_worker_gets_the_node_that_it_pays_for(scenario):
    scenario = scenario()
    scenario.submit("a1", "1x1", exclusive=True)
    assert given(scenario, "a1") == (128, 1024)


def test_a_share_leaves_under_the_cap_what_stopping_pods_still_hold(scenario):
    scenario = scenario(3)
    scenario.change("a", {"guaranteed": 16, "limit": 16}, memory_limit="2048Gi")
    scenario.submit("a1", "2x1", memory="780Gi")
    cancel_job(scenario.job("a1"), actor=scenario.world.actor("a-member"))
    scenario.submit("a2", "1x4")
    assert (scenario.job("a1").state, given(scenario, "a2")[1]) == ("stopping", 2048 - 2 * 780)


def test_workers_that_take_one_host_port_never_share_a_node(scenario):
    scenario = scenario(3)
    on_host = {"kind": "service", "ports": [2222], "pod": {"spec": {"hostNetwork": True}}}
    scenario.submit("a1", "1x1", roles={"launcher": {"gpus": 0}, "worker": {}}, **on_host)
    for name in ("a2", "a3"):
        scenario.submit(name, "1x1", **on_host)
    scenario.submit("a4", "1x1", **on_host | {"ports": [2223]})
    assert sorted(scenario.runs("a1")[0][2] + scenario.runs("a2")[0][2]) == [1, 2, 3]
    assert "host port 2222/TCP" in scenario.wait("a3").text
    assert scenario.attempts("a4")[0].resources["worker"].keys() == {"cpu", "memory"}
