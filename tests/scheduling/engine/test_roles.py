"""Gangs of unequal roles, resources of any name, eligible nodes, and workers without GPUs."""

from collections import Counter
from dataclasses import replace

import pytest

from scheduling.engine.autoscaling.requests import ScalablePool, ScalingState, evaluate_scale_ups
from scheduling.engine.resources import GIB, Resources
from scheduling.engine.tuning import DEFAULT_TUNING
from scheduling.engine.types import Pool, Quota, Tenant, Window, template_node_name
from tests.support.engine.jobs import replace_job
from tests.support.engine.random_stories import SAMPLED
from tests.support.engine.story import HIGH, LOW, MINUTE, POOL, PROTECTED, RACK, Story, cpu_node, racks, role, team

EFA = "vpc.amazonaws.com/efa"
RL = [role("trainer", "4x8"), role("rollout", "16x1"), role("head", "1x0", cpu=8000)]


def with_efa(nodes, count=32):
    return [replace(node, capacity=node.capacity | {EFA: count}) for node in nodes]


def nodes_of(story, name):
    return next(nodes.split() for _, job, nodes in reversed(story.starts) if job == name)


def racks_of(story, names):
    return {node.domains for node in story.nodes if node.name in names}


def fill(story, tenant="B", shape="1x8", **fields):
    for node in (node for node in story.nodes if node.pool):
        for number in range(8 // int(shape[-1])):
            story.running(f"{tenant}-{node.name}-{number}", shape, node.name, **fields)
    return story.at(1)


def test_resources_are_a_map_in_which_a_missing_name_is_zero():
    asks = Resources({"cpu": 1000, EFA: 4, "memory": 0}, gpus=8)
    assert dict(asks) == {"gpus": 8, "cpu": 1000, EFA: 4}
    assert (asks["hugepages-2Mi"], asks.memory, (asks | {EFA: 0}).extra) == (0, 0, ())
    assert {asks: 1}[Resources({EFA: 4}, cpu=1000, gpus=8)] == 1


def test_unequal_roles_start_together_in_one_rack_and_are_charged_their_sum():
    story = Story([*racks(4, 8, 4), cpu_node("far"), cpu_node("near", "r2")], [team("A", 48, limit=48)])
    assert story.submit("A1", RL) is None
    nodes = nodes_of(story.through(0), "A1")
    assert (len(set(nodes[:4])), sorted(Counter(nodes[4:20]).values()), nodes[20:]) == (4, [8, 8], ["near"])
    assert len(racks_of(story, nodes[:20])) == 1
    assert story.snapshot().ledger.accounts[POOL]["A"].used == 48


def test_a_gang_of_roles_that_no_rack_holds_takes_the_fewest_racks():
    story = Story(racks(2, 4, 2, 4), [team("A", 96)], tuning=DEFAULT_TUNING)
    story.submit("A1", [role("trainer", "5x8"), role("rollout", "24x1")])
    assert {rack for _, rack in racks_of(story, nodes_of(story.through(0), "A1"))} == {"r2", "r4"}


@pytest.mark.parametrize(
    "roles",
    [
        [role("a", "2x5"), role("b", "2x3")],
        [role("a", "2x4", cpu=40_000), role("b", "2x4", cpu=80_000)],
        [role("a", "1x8"), role("b", "1x1", nodes="n1")],
        [role("a", "2x2", max_per_node=1), role("b", "2x6")],
    ],
    ids=["sizes", "cpu", "selector", "anti-affinity"],
)
def test_roles_that_fit_only_side_by_side_start(roles):
    story = Story(racks(2), [team("A", 0)], tuning=DEFAULT_TUNING)
    assert story.submit("A1", roles) is None
    assert story.through(0).starts


TIGHT = pytest.mark.parametrize(
    "roles",
    [
        [role("trainer", "2x4", cpu=40_000), role("head", "2x0", cpu=80_000)],
        [role("trainer", "2x4", cpu=60_000), role("head", "2x0", cpu=40_000, max_per_node=1)],
        [role("a", "2x4"), role("b", "1x3", cpu=10_000), role("c", "2x2", cpu=60_000)],
    ],
    ids=["heads", "anti-affinity", "three sizes"],
)


@TIGHT
def test_roles_that_fit_only_side_by_side_reclaim_their_guarantee(roles):
    story = fill(Story(racks(2), [team("A", 16), team("B", 0)], tuning=DEFAULT_TUNING), cpu=96_000)
    assert story.submit("A1", roles) is None
    assert story.through(3).held() == {"A": story.jobs["A1"].total_gpus}


@TIGHT
def test_roles_that_fit_only_side_by_side_reserve_nodes(roles):
    story = Story(racks(2), [team("A", 0), team("B", 0)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1", minutes=300, cpu=96_000)
    story.running("B2", "1x8", "n2", minutes=360, cpu=96_000)
    story.submit("A1", roles)
    story.at(270, step=30).submit("B3", "1x1", cpu=96_000)
    assert [(minute, name) for minute, name, _ in story.through(360, step=30).starts][:1] == [(360, "A1")]


def test_a_gang_holds_nothing_while_one_role_has_no_room():
    story = Story([*racks(1), cpu_node("c1")], [team("A", 0)])
    story.running("A0", [role("etl", "1x0", cpu=60_000)], "c1", minutes=5)
    story.submit("A1", [role("trainer", "1x8"), role("head", "1x0", cpu=8000, nodes="c1")])
    reason = story.through(1).why_waiting("A1")
    assert (story.starts, story.holds, reason.code, reason.field) == ([], [], "cpu_or_memory", "roles.head.cpu")
    assert "the CPU for 0 of its 1 workers of role head" in reason.text
    assert story.through(5).starts == [(5, "A1", "n1 c1")]


@pytest.mark.parametrize("filling", ["1x8", "1x1"])
def test_a_gang_of_roles_reclaims_exactly_its_gpus_in_one_rack(filling):
    story = fill(
        Story([*racks(8, 8), cpu_node("c1")], [team("A", 48), team("B", 0)], tuning=DEFAULT_TUNING), shape=filling
    )
    story.submit("A1", RL)
    story.through(3)
    assert story.held() == {"A": 48, "B": 80}
    assert len(story.stops) == 48 // int(filling[-1])
    assert len(racks_of(story, nodes_of(story, "A1")[:20])) == 1


def test_among_many_nodes_a_guarantee_still_reclaims_the_one_that_its_head_needs():
    story = fill(Story([*racks(20, 20), cpu_node("c1")], [team("A", 8), team("B", 0)], tuning=SAMPLED))
    story.cancel("B-n40-0")
    story.running("B0", [role("trainer", "1x8"), role("head", "1x0", cpu=64_000)], "n40 c1", since=-600)
    story.submit("A1", [role("trainer", "1x8"), role("head", "1x0", cpu=1000, nodes="c1")])
    assert story.through(1).stops == [(1, "B0", "reclaim")]


def test_a_gang_of_roles_is_stopped_whole_and_starts_again():
    story = Story([*racks(6), cpu_node("c1")], [team("A", 0), team("B", 8)])
    story.submit("A1", RL)
    story.at(1).submit("B1", "1x8", minutes=5)
    assert story.through(3).held() == {"B": 8}
    assert story.snapshot().free("c1").cpu == 64_000
    assert [(minute, name) for minute, name, _ in story.through(8).starts] == [(0, "A1"), (3, "B1"), (8, "A1")]


def test_a_spread_gang_of_roles_is_consolidated():
    story = Story([*racks(2, 2), cpu_node("c1")], [team("A", 32)], moves=True, tuning=DEFAULT_TUNING)
    story.running("A1", [role("a", "1x8"), role("b", "2x4"), role("head", "1x0")], "n1 n3 n3 c1", saves_on_notice=True)
    story.through(10)
    assert [(name, why) for _, name, why in story.stops] == [("A1", "move")]
    assert len(racks_of(story, nodes_of(story, "A1")[:3])) == 1


def test_an_overdue_gang_of_roles_reserves_nodes():
    story = Story(racks(2), [team("A", 0), team("B", 0)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1", minutes=30)
    story.running("B2", "1x8", "n2", minutes=60)
    story.submit("A1", [role("a", "1x8"), role("b", "4x2"), role("head", "1x0", cpu=1000)])
    story.at(25).submit("B3", "1x8")
    assert story.through(31).why_waiting("B3").code == "reserved"
    assert [(minute, name) for minute, name, _ in story.through(60).starts] == [(60, "A1")]


def test_a_gang_reserves_no_gpus_until_the_node_that_its_head_needs_is_free():
    story = Story([*racks(1), cpu_node("c1")], [team("A", 8), team("B", 0)], tuning=DEFAULT_TUNING)
    story.running("B0", "1x0", "c1", cpu=64_000, minutes=360)
    story.submit("A1", [role("trainer", "1x8"), role("head", "1x0", cpu=1000, nodes="c1")])
    story.at(300, step=30).submit("B1", "1x8")
    story.submit("B2", [role("etl", "1x0", cpu=64_000, nodes="c1")])
    assert story.through(362, step=30).starts == [(300, "B1", "n1"), (362, "A1", "n1 c1")]


def test_any_resource_counts_in_fit_and_in_preemption():
    story = Story(with_efa(racks(1)), [team("A", 4), team("B", 0), team("C", 0)])
    story.running("B1", [role("worker", "1x1", {EFA: 32})], "n1")
    story.running("B2", "1x1", "n1")
    story.at(1).submit("C1", [role("worker", "1x1", {EFA: 4})])
    reason = story.through(1).why_waiting("C1")
    assert (reason.code, reason.field) == ("resources", "resources")
    assert f"have the {EFA} for 0 of its 1 workers" in reason.text
    story.submit("A1", [role("worker", "1x4", {EFA: 16})])
    assert story.through(2).stops == [(1, "B1", "reclaim")]


def test_victims_are_taken_only_on_eligible_nodes():
    story = fill(Story(racks(2, 2), [team("A", 16), team("B", 0)]))
    story.submit("A1", [role("a", "1x8", nodes="n2"), role("b", "2x4", nodes="n3 n2")])
    assert nodes_of(story.through(3), "A1") == ["n2", "n3", "n3"]


def test_a_pending_reason_names_the_selector_or_the_pod_limit():
    story = Story(racks(2), [team("A", 0)])
    story.change_node("n2", capacity=story.nodes[1].capacity | {"pods": 1})
    story.running("A0", "1x8", "n1")
    story.running("A1", "1x1", "n2")
    story.submit("A2", [role("worker", "1x1", nodes="n1")])
    story.submit("A3", "1x1", cpu=1000)
    by_selector, by_pods = story.through(0).why_waiting("A2"), story.why_waiting("A3")
    assert (by_selector.code, by_selector.field, by_pods.code) == ("node_selector", "node_selector", "pod_slots")
    assert "pod limit" in by_pods.text
    assert "CPU" not in by_pods.text


@pytest.mark.parametrize(
    ("roles", "fields", "code", "field", "words"),
    [
        ([role("a", "1x1"), role("b", "1x9")], {}, "node_too_small", "roles.b.gpus", "A worker of role b needs 9 GPUs"),
        ([role("a", "1x1", {EFA: 33})], {}, "node_too_small", "resources", f"33 of {EFA}, but nodes of gpu have 32"),
        ([role("a", "1x1", {"hugepages-2Mi": GIB})], {}, "node_too_small", "resources", "1 Gi of hugepages-2Mi"),
        ([role("a", "1x1", nodes="")], {}, "no_matching_node", "node_selector", "rule out all nodes"),
        ([role("a", "2x8", nodes="n1")], {}, "pool_too_small", "workers", "selectors and volumes allow hold 1"),
        ([role("a", "5x1", max_per_node=1)], {}, "pool_too_small", "workers", "allows 1 on a node"),
        ([role("a", "3x8"), role("b", "9x1")], {}, "pool_too_small", "roles", "not together"),
        ([role("a", "2x8"), role("b", "1x1")], RACK, "domain_too_small", "topology", "in one rack"),
        ([role("a", "1x1"), role("h", "1x0", cpu=129_000)], {}, "node_too_small", "roles.h.cpu", "role h needs 129"),
        ([role("a", "4x8", cpu=128_000), role("h", "1x0", cpu=1)], {}, "pool_too_small", "roles", "not together"),
    ],
)
def test_a_job_that_can_never_fit_is_told_the_role_and_the_field(roles, fields, code, field, words):
    cause = Story(with_efa(racks(2, 2)), [team("A", 32)]).submit("A1", roles, **fields)
    assert (cause.code, cause.field) == (code, field)
    assert words in cause.text


def test_a_required_rack_binds_only_the_workers_with_gpus():
    story = Story([*racks(2, 2), cpu_node("c1", "elsewhere")], [team("A", 0)])
    story.submit("A1", [role("head", "1x0", cpu=1000), role("trainer", "2x8")], **RACK)
    assert story.through(0).starts == [(0, "A1", "c1 n1 n2")]


def test_with_no_cpu_node_a_worker_goes_where_it_strands_no_gpu():
    story = Story(racks(3), [team("A", 0)])
    story.running("A1", "1x4", "n1", cpu=64_000)
    story.running("A2", "1x8", "n3", cpu=64_000)
    story.submit("A3", "1x0", cpu=32_000)
    assert story.through(0).starts == [(0, "A3", "n3")]


def test_a_job_without_gpus_is_charged_none_and_is_bound_by_caps():
    capped = Tenant("A", {POOL: Quota(0, 8)}, cpu_limit=40_000, namespace_room={EFA: 1})
    story = Story([*racks(1), *with_efa([cpu_node("c1")])], [capped])
    story.running("A0", "1x8", "n1")
    for name, roles in (("A1", "1x0"), ("A2", "1x0"), ("A3", [role("worker", "2x0", {EFA: 1})])):
        story.submit(name, roles, cpu=30_000)
    assert story.through(0).starts == [(0, "A1", "c1")]
    assert [story.why_waiting(name).code for name in ("A2", "A3")] == ["cpu_limit", "namespace_resource"]


def test_a_job_without_gpus_stops_nobody():
    story = Story(racks(1), [team("A", 8), team("B", 0)])
    story.running("A0", "1x1", "n1", LOW, cpu=64_000)
    story.running("B0", "1x1", "n1", LOW, cpu=64_000)
    story.at(1).submit("A1", "1x0", HIGH, cpu=1000)
    assert (story.through(600, step=60).stops, story.why_waiting("A1").code) == ([], "cpu_or_memory")


@pytest.mark.parametrize(
    ("holder", "tier", "claimant", "stops"),
    [("B", LOW, "A", 1), ("A", HIGH, "A", 1), ("B", PROTECTED, "A", 1), ("A", PROTECTED, "A", 0), ("B", LOW, "C", 0)],
)
def test_on_a_gpu_node_a_job_without_gpus_is_a_borrower(holder, tier, claimant, stops):
    story = Story(racks(1), [team("A", 8), team("B", 0), team("C", 0)])
    story.running(f"{holder}0", "1x0", "n1", tier, cpu=100_000)
    story.at(1).submit(f"{claimant}1", "1x8", HIGH, cpu=64_000)
    assert [why for _, _, why in story.through(5).stops] == ["reclaim"] * stops
    assert len(story.starts) == stops


def test_a_job_on_a_node_without_gpus_is_drained_but_never_reclaimed():
    story = Story([*racks(1), cpu_node("c1")], [team("A", 8), team("B", 0)])
    story.running("B0", "1x0", "c1", cpu=64_000)
    story.at(1).submit("A1", [role("trainer", "1x8"), role("head", "1x0", cpu=1000, nodes="c1")])
    assert story.through(5).stops == []
    story.change_node("c1", maintenance=(Window(10 * MINUTE, 20 * MINUTE),))
    assert story.through(10).stops == [(8, "B0", "drain")]


def test_an_exclusive_worker_shares_its_node_with_no_worker_at_all():
    story = Story(racks(1), [team("A", 0)])
    story.running("A0", "1x0", "n1", minutes=2)
    story.submit("A1", "1x1", exclusive=True)
    story.at(3).submit("A2", "1x0")
    assert story.through(4).starts == [(2, "A1", "n1")]


def test_a_run_keeps_its_room_on_a_node_that_has_changed_pool():
    tenants = [Tenant("A", {POOL: Quota(8), "east": Quota(8)})]
    story = Story(racks(2), tenants)
    story.running("A0", "1x8", "n2", minutes=3)
    story.change_node("n2", pool="east")
    story.submit("A1", "1x8", pools=("east",))
    assert story.through(3).starts == [(3, "A1", "n2")]


def test_a_namespace_counts_a_pools_gpus_under_their_own_name():
    story = Story(racks(2), [Tenant("A", {POOL: Quota(16)}, namespace_room={"gpus": 0, "amd.com/gpu": 8})])
    story.pools = lambda: [Pool(POOL, gpu_resource="amd.com/gpu")]
    story.submit("A1", "1x8")
    story.submit("A2", "1x1")
    assert len(story.through(0).starts) == 1
    assert story.why_waiting("A1").code == "namespace_gpus"


@pytest.mark.parametrize(
    ("roles", "nodes"),
    [
        (RL, 5),
        ([role("a", "3x5"), role("b", "3x3")], 2),
        ([role("a", "2x8", nodes=template_node_name(POOL))], 2),
        ([role("a", "2x8", nodes="n1")], "unfit_nodes"),
        ([role("a", "1x0", cpu=200_000)], None),
    ],
)
def test_a_scale_up_asks_for_the_nodes_that_the_roles_pack_onto(roles, nodes):
    story = Story([*racks(1), cpu_node("c1")], [team("A", 0)])
    story.waiting.append(job := story.job("A1", roles))
    scaling = ScalingState({POOL: ScalablePool(replace(story.nodes[0], name=template_node_name(POOL)), 8, 80, 0)})
    verdict = evaluate_scale_ups(story.snapshot(), scaling, 0)[job.id]
    assert ((verdict and getattr(verdict, "nodes", None)) or getattr(verdict, "code", None)) == nodes


def test_a_move_looks_for_room_at_the_size_at_which_the_job_would_start_again():
    story = Story(racks(2), [team("A", 8), team("B", 8)], moves=True)
    story.running("B1", "1x4", "n1", cpu=64_000, saves_on_notice=True)
    story.running("B2", "1x4", "n2", cpu=70_000)
    story.at(1).submit("A1", "1x8")
    assert story.through(1).stops == []
    run = next(run for run in story.runs if run.nodes == ("n1",))
    run.as_queued = replace_job(run.job, cpu=50_000)
    assert story.through(2).stops == [(1, "B1", "move")]
