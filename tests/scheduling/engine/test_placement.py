"""The nodes that a job gets when there is free capacity."""

from scheduling.engine.resources import Resources
from scheduling.engine.tuning import DEFAULT_TUNING
from tests.benchmarks.optimality import compare, placement_trial
from tests.support.engine.story import Story, racks, team

SAVES = {"saves_on_notice": True}


def cluster(*sizes, **layout):
    return Story(racks(*sizes, **layout), [team("A", 0)], tuning=DEFAULT_TUNING, moves=True)


def where(story, shape, **fields):
    story.submit(f"A{len(story.jobs)}", shape, **fields)
    before = len(story.starts)
    story.cycle()
    return story.starts[before][2] if story.starts[before:] else None


def test_small_jobs_fill_one_node_and_one_rack_before_the_next():
    story = cluster(2, 2)
    assert [where(story, "1x4", **SAVES) for _ in range(5)] == ["n1", "n1", "n2", "n2", "n3"]


def test_a_gang_takes_the_smallest_rack_that_holds_it():
    assert where(cluster(4, 2, 3), "2x8") == "n5 n6"


def test_ranks_that_are_neighbours_share_a_node_and_then_a_rack():
    story = cluster(2, 2)
    story.nodes.reverse()
    assert where(story, "8x4") == "n1 n1 n2 n2 n3 n3 n4 n4"


def test_a_gang_that_needs_two_blocks_still_takes_the_fewest_racks():
    assert where(cluster(3, 1, 3, 1, per_block=2), "6x8") == "n1 n2 n3 n5 n6 n7"


def test_jobs_that_cannot_be_moved_are_kept_together():
    story = cluster(2, 2)
    story.running("Ax", "1x4", "n1", **SAVES)
    story.running("Ay", "1x8", "n3")
    assert where(story, "1x1") == "n4"
    assert where(story, "1x1", **SAVES) == "n1"


def test_tainted_and_cordoned_nodes_are_passed_over():
    story = cluster(3)
    story.change_node("n1", taints=frozenset(["spot"]))
    story.change_node("n2", schedulable=False)
    assert [where(story, "1x8"), where(story, "1x8")] == ["n3", None]
    assert story.why_waiting("A1").code == "nodes_closed"
    assert where(story, "1x8", tolerations=frozenset(["spot"])) == "n1"


def test_an_exclusive_job_shares_its_node_with_nobody():
    story = cluster(2)
    story.running("Ax", "1x1", "n1")
    assert where(story, "1x1", exclusive=True) == "n2"
    assert [where(story, "1x7"), where(story, "1x1")] == ["n1", None]


def test_a_job_waits_if_the_free_gpus_have_too_little_cpu():
    story = cluster(1)
    story.change_node("n1", external=Resources(cpu=120_000))
    assert where(story, "1x1", cpu=16_000) is None
    assert story.why_waiting("A0").code == "cpu_or_memory"


def one_free_node_in_each_rack(frees_at):
    story = cluster(2, 2)
    story.running("Ax", "1x8", "n1", minutes=frees_at)
    story.running("Ay", "1x8", "n3")
    story.submit("A1", "2x8", checkpoint_every=1800)
    return story


def test_a_gang_waits_a_while_for_one_rack():
    story = one_free_node_in_each_rack(frees_at=15)
    assert story.through(5).why_waiting("A1").code == "locality"
    assert story.through(20).starts == [(15, "A1", "n1 n2")]


def test_a_gang_spreads_once_waiting_has_cost_more_than_running_slower_would():
    story = one_free_node_in_each_rack(frees_at=1000)
    assert round(story.estimate("A1")) == 43  # 16 GPUs x 15% x 6 h, over the 20 GPUs' worth that are waiting
    assert story.through(60).starts == [(44, "A1", "n2 n4")]


def test_placement_uses_as_few_domains_as_an_exhaustive_search():
    assert compare(placement_trial, 150).optimal == 1
