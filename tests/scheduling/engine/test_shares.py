"""Workers that take more of a node than their GPUs' share: what is reclaimed from them, and where they are placed."""

from dataclasses import replace

import pytest

from scheduling.engine.decisions import Claim, PreemptionReason, Stop
from scheduling.engine.resources import Resources
from scheduling.engine.verify.checks import verified
from scheduling.engine.verify.inputs import Violation
from tests.support.engine.random_flavors import SlicedStory
from tests.support.engine.random_stories import SAMPLED
from tests.support.engine.story import AT_ANY_COST, HIGH, LOW, NORMAL, POOL, PROTECTED, Story, racks, role, team

CPU, MEMORY, NIC = 16_000, 2**37, "example.com/nic"  # the first two are one GPU's share
SLICE = f"{POOL}/1g.10gb"
SHARE = {"cpu": CPU, "memory": MEMORY}
HOGS = {"cpu": {"cpu": 8 * CPU}, "memory": {"memory": 8 * MEMORY}}


def a_hog_on_each_node(nodes, tier=NORMAL, resource="memory", **fields):
    story = Story(racks(nodes), [team("A", 7 * nodes), team("B", nodes)])
    for number in range(1, nodes + 1):
        story.running(f"B{number}", "1x1", f"n{number}", tier, **HOGS[resource], **fields)
    return story.at(10)


@pytest.mark.parametrize("resource", HOGS)
@pytest.mark.parametrize("tier", [NORMAL, PROTECTED])
@pytest.mark.parametrize(("shape", "stops"), [("1x1", 1), ("1x8", 1), ("16x1", 2), ("7x8", 7)])
def test_a_guaranteed_job_reclaims_from_jobs_that_take_whole_nodes(resource, tier, shape, stops):
    story = a_hog_on_each_node(8, tier, resource)
    story.submit("A1", shape, PROTECTED, **SHARE)
    story.through(15).through(600, step=30)
    assert [(minute, why) for minute, _, why in story.stops] == [(10, "reclaim")] * stops
    assert [start[:2] for start in story.starts] == [(12, "A1")]


def test_the_oversized_job_that_loses_least_is_stopped_and_a_protected_one_last():
    story = Story(racks(3), [team("A", 21), team("B", 3)])
    story.running("B1", "1x1", "n1", PROTECTED, saves_on_notice=True, **HOGS["cpu"])
    story.running("B2", "1x1", "n2", **HOGS["cpu"])
    story.running("B3", "1x1", "n3", saves_on_notice=True, **HOGS["cpu"])
    story.at(10).submit("A1", "1x1", **SHARE)
    assert story.through(20).stops == [(10, "B3", "reclaim")]


def test_a_borrower_of_gpus_is_stopped_before_an_oversized_job_inside_its_guarantee():
    story = Story(racks(2), [team("A", 8), team("B", 8), team("C", 0)])
    story.running("B1", "1x1", "n1", saves_on_notice=True, **HOGS["cpu"])
    story.running("C1", "1x8", "n2")
    story.at(10).submit("A1", "1x1", **SHARE)
    assert story.through(20).stops == [(10, "C1", "reclaim")]


def test_a_borrower_and_an_oversized_job_on_one_node_are_stopped_together():
    story = Story(racks(1), [team("A", 6), team("B", 2), team("C", 0)])
    story.running("B1", "1x2", "n1", memory=int(2.5 * MEMORY))
    story.running("C1", "1x6", "n1")
    story.at(10).submit("A1", "1x6", memory=6 * MEMORY)
    assert sorted(story.through(20).stops) == [(10, "B1", "reclaim"), (10, "C1", "reclaim")]


def test_a_slightly_oversized_job_is_not_stopped_for_its_gpus():
    story = Story(racks(2), [team("A", 8), team("B", 8)])
    story.running("B1", "1x1", "n1", cpu=CPU + 1000)
    story.running("B2", "1x1", "n2", cpu=CPU + 1000)
    story.at(10).submit("A1", "1x8", cpu=8 * CPU)
    assert story.through(20).stops == []


@pytest.mark.parametrize("resource", SHARE)
@pytest.mark.parametrize("jobs", [5, 6, 7])
def test_slight_excesses_that_together_strand_gpus_do_not_keep_out_a_whole_node(resource, jobs):
    story = Story(racks(8), [team("A", 64 - 8 * jobs), team("B", 8 * jobs)])
    for number in range(8 * jobs):
        story.running(f"B{number}", "1x1", f"n{1 + number % 8}", PROTECTED, **{resource: 8 * SHARE[resource] // jobs})
    story.at(10).submit("A1", "1x8", **SHARE)
    assert [why for _, _, why in story.through(20).stops] == ["reclaim"] * jobs
    assert story.starts[0][:2] == (12, "A1")


def test_what_a_worker_was_given_as_it_started_is_no_excess():
    story = a_hog_on_each_node(1)
    story.runs[0].as_queued = story.job("B9", "1x1", **SHARE)
    story.submit("A1", "1x1", **SHARE)
    assert story.through(20).stops == []


@pytest.mark.parametrize(("claimant", "asks"), [("C1", SHARE), ("A1", {"memory": 2 * MEMORY})])
def test_neither_a_borrower_nor_a_job_as_oversized_reclaims_an_excess(claimant, asks):
    story = a_hog_on_each_node(1)
    story.tenants.append(team("C", 0))
    story.submit(claimant, "1x1", HIGH, **asks)
    assert story.through(20).stops == []
    with pytest.raises(Violation, match="cannot be stopped for reclaim"):
        list(verified(story.snapshot(), [Claim(2, POOL, ("n1",), (Stop(1, PreemptionReason.RECLAIM),))], story.now))


@pytest.mark.parametrize(("tier", "stops"), [(LOW, []), (NORMAL, ["reclaim"]), (HIGH, ["tier"])])
def test_a_teammate_reclaims_an_excess_unless_its_tier_is_lower(tier, stops):
    story = Story(racks(1), [team("A", 8)])
    story.running("A1", "1x1", "n1", **HOGS["memory"])
    story.at(10).submit("A2", "1x1", tier, **SHARE)
    assert [why for _, _, why in story.through(60).stops] == stops


@pytest.mark.parametrize(("guaranteed", "victims"), [(1, 0), (4, 4)])
def test_an_oversized_job_reclaims_only_if_the_guarantee_covers_all_that_it_takes(guaranteed, victims):
    story = Story(racks(1), [team("A", guaranteed), team("B", 0)])
    for number in range(8):
        story.running(f"B{number}", "1x1", "n1", **SHARE)
    story.at(10).submit("A1", "1x1", memory=4 * MEMORY)
    assert len(story.through(20).stops) == victims


@pytest.mark.parametrize(
    "roles",
    [
        [role("head", "1x0", cpu=8 * CPU), role("trainer", "1x1")],
        [role("trainer", "1x1", {NIC: 8})],
        [role("actors", "109x0"), role("trainer", "1x1")],
    ],
    ids=["a head's CPUs", "adapters", "pod slots"],
)
def test_any_resource_and_any_role_can_be_the_excess(roles):
    story = Story([replace(node, capacity=node.capacity | {NIC: 8}) for node in racks(1)], [team("A", 7), team("B", 1)])
    story.submit("B1", roles, PROTECTED)
    story.at(10).submit("A1", [role("worker", "1x1", {NIC: 1}, **SHARE)])
    assert story.through(60).stops == [(10, "B1", "reclaim")]
    assert [start[:2] for start in story.starts] == [(0, "B1"), (12, "A1")]


def test_an_oversized_job_does_not_evict_a_job_that_would_reclaim_from_it():
    story = Story(racks(1), [team("A", 5), team("B", 3)])
    story.running("B1", "1x3", "n1", memory=3 * MEMORY)
    story.running("B2", "1x5", "n1")
    story.at(10).submit("A1", "1x5", memory=int(5.5 * MEMORY))
    assert story.through(60).stops == []


@pytest.mark.parametrize("tuning", [AT_ANY_COST, SAMPLED], ids=["default", "sampled"])
@pytest.mark.parametrize(
    ("hog", "shape", "claimant"), [(SLICE, "1x1", POOL), (POOL, "1x1", SLICE), (POOL, "1x0", SLICE)]
)
def test_an_excess_is_reclaimed_across_the_flavors_of_a_node(hog, shape, claimant, tuning):
    whole = [replace(node, capacity=node.capacity | {"gpus": 7}, split=1) for node in racks(3)]
    sliced = [replace(node, pool=SLICE, split=0) for node in whole]
    story = SlicedStory([*whole, *sliced], [team("A", 20), team("B", 4)], tuning=tuning)
    for node in whole:
        story.running(f"B{node.name}", shape, node.name, pools=(hog,), **HOGS["memory"])
    story.at(10).submit("A1", "1x1", pools=(claimant,), memory=MEMORY // 8)
    assert [why for _, _, why in story.through(60).stops] == ["reclaim"]
    assert [start[:2] for start in story.starts] == [(12, "A1")]


def test_a_guaranteed_job_takes_over_an_oversized_jobs_hold():
    story = Story(racks(1), [team("A", 1), team("B", 7), team("C", 0)])
    story.running("C1", "1x8", "n1")
    story.at(10).submit("B1", "1x1", memory=int(7.5 * MEMORY))
    story.at(11).submit("A1", "1x1", **SHARE)
    assert story.through(60).stops == [(10, "C1", "reclaim")]
    assert story.starts == [(12, "A1", "n1")]


def test_a_job_is_judged_by_the_node_that_it_is_on():
    small, large = racks(2)
    large = replace(large, capacity=Resources(gpus=8, cpu=8 * CPU, memory=32 * MEMORY, pods=110))
    story = Story([small, large], [team("A", 8), team("B", 8)])
    story.running("B1", "1x1", "n1", memory=4 * MEMORY)
    story.running("B2", "1x1", "n2", memory=4 * MEMORY)
    assert [run.job.id for run in story.snapshot().oversized[POOL]] == [story.jobs["B1"].id]


def test_an_oversized_worker_goes_where_others_have_left_room_for_it():
    story = Story(racks(3), [team("A", 24)])
    story.running("A1", "1x5", "n1", memory=5 * MEMORY)
    story.running("A2", "1x4", "n2", memory=MEMORY)
    story.submit("A3", "1x1", memory=3 * MEMORY)
    assert story.through(0).starts == [(0, "A3", "n2")]


def test_a_light_worker_uses_gpus_that_are_stranded():
    story = Story(racks(2), [team("A", 16)])
    story.running("A1", "1x6", "n1", memory=6 * MEMORY)
    story.running("A2", "1x1", "n2", memory=7 * MEMORY)
    story.submit("A3", "1x2", memory=MEMORY // 2)
    assert story.through(0).starts == [(0, "A3", "n2")]


def test_an_oversized_gang_takes_the_rack_in_which_it_strands_nothing():
    story = Story(racks(2, 2), [team("A", 32)])
    for number, memory in enumerate([5, 5, 1, 1], start=1):
        story.running(f"A{number}", "1x5" if memory == 5 else "1x4", f"n{number}", memory=memory * MEMORY)
    story.submit("A5", [role("worker", "2x2", memory=3 * MEMORY, max_per_node=1)], HIGH)
    assert story.through(0).starts[0] == (0, "A5", "n3 n4")
