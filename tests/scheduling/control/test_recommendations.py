"""Recommended layouts: what is recommended, where it shows, and a pool that applies them by itself."""

from scheduling.models import LayoutChange, Node
from scheduling.queries.fleet.recommendations import list_all_recommendations
from tests.benchmarks.layout_replay import Replay
from tests.benchmarks.layouts import fixed
from tests.benchmarks.mixes import MIXES, arrivals

SEVEN = {"gpus": 2, "mig": {"1g.10gb": 7}}


def advised(scenario):
    return [
        (advice.node.name, advice.layout.devices, len(advice.in_the_way), [job.name for job in advice.first_to_start])
        for advice in list_all_recommendations(scenario.clock.now)
    ]


def test_an_idle_node_is_partitioned_for_what_quota_allows_and_no_more(make_scenario):
    scenario = make_scenario(nodes=2, group={"gpus": 4}, a=(4, 4), b=(1, 1))
    scenario.submit("A1", "1x1")
    for name in ("B1", "B2", "B3", "B4", "B5"):
        scenario.submit(name, "1x1", mig="3g.40gb")
    # Two fit under the limit, and room is left for a rise.
    assert advised(scenario) == [("node-002", {"": 2, "3g.40gb": 4}, 0, ["B1", "B2"])]
    scenario.change("b", {"guaranteed": 0, "limit": 0})
    assert advised(scenario) == []


def test_a_gpu_memory_job_counts_as_demand_for_the_smallest_slice_that_holds_it(make_scenario):
    scenario = make_scenario(nodes=1, group={"gpus": 1, "mig": {"3g.40gb": 2}}, a=(1, 1))
    scenario.submit("A1", "6x1", gpu_memory="8Gi")
    assert advised(scenario) == [("node-001", {"1g.10gb": 7}, 0, ["A1"])]
    scenario.change("a", mig_profiles=["1g.20gb", "3g.40gb"])
    assert advised(scenario) == [("node-001", {"": 1}, 0, [])]  # six of those would pass its limit


def test_busy_nodes_are_returned_to_whole_gpus_for_a_gang_unless_a_job_there_cannot_be_preempted(make_scenario):
    scenario = make_scenario(nodes=2, group=SEVEN, a=(4, 8))
    scenario.submit("A1", "1x1", mig="1g.10gb")
    scenario.submit("A2", "2x2")
    assert advised(scenario) == [("node-002", {"": 2}, 0, []), ("node-001", {"": 2}, 1, ["A2"])]
    scenario.submit("A3", "1x1", "critical", mig="1g.10gb")
    assert advised(scenario) == [("node-002", {"": 2}, 0, [])]


def test_an_admin_applies_a_recommendation_from_the_page_and_the_job_starts(make_scenario, visit):
    scenario = make_scenario(nodes=1, group={"gpus": 2}, a=(2, 2))
    scenario.submit("A1", "1x1", mig="7g.80gb")
    assert not scenario.skip_to(2).attempts("A1")
    assert not LayoutChange.objects.exists()
    admin, job, node = visit("admin"), scenario.job("A1"), Node.objects.get()
    assert "would start 1 waiting job" in admin.open("/").part("layouts-would-start")
    assert not visit("a-lead").open("/").part("layouts-would-start")
    token = {"Authorization": f"Bearer {scenario.world.token('admin')}"}
    [listed] = admin.client.get("/api/v1/layout-recommendations/", headers=token).json()
    assert (listed["node"], listed["layout"]["cards"], listed["starts"]) == (node.name, [{"7g.80gb": 1}, {}], [job.pk])

    page = admin.open("/admin/layouts/")
    assert "It would start 1 waiting job: A1." in page.part("recommendations")
    admin.press(f"/admin/layouts/nodes/{node.pk}/", page.fields)
    assert advised(scenario) == []  # what is on its way counts
    assert scenario.at(7, step_s=60).attempts("A1")[0].device == "7g.80gb"


def test_stop_jobs_and_apply_empties_a_busy_node_and_starts_the_job_that_it_named(make_scenario, visit):
    scenario = make_scenario(nodes=1, group=SEVEN, a=(2, 4))
    scenario.submit("A1", "1x1", mig="1g.10gb")
    scenario.submit("A2", "1x2")
    admin, node = visit("admin"), Node.objects.get()
    page = admin.open("/admin/layouts/")
    assert 'name="preempt" value="on">Stop 1 job and apply' in page.html
    assert "It would start 1 waiting job: A2." in page.part("recommendations")

    admin.confirm(f"/admin/layouts/nodes/{node.pk}/", page.fields | {"preempt": "on"})
    scenario.settle()
    assert scenario.at(6, step_s=60).notices() == [(0, "A1", "drained")]
    assert (scenario.job("A2").state, scenario.job("A1").state, scenario.job("A1").failures) == (
        "running",
        "waiting",
        0,
    )


def test_a_pool_with_auto_layouts_partitions_an_idle_node_and_reverts_it_only_when_demand_has_gone(make_scenario):
    scenario = make_scenario(nodes=1, group={"gpus": 2}, pool={"auto_layouts": True}, a=(2, 2))
    scenario.submit("A1", "4x1", mig="3g.40gb", minutes=120)
    scenario.at(6, step_s=60)
    assert (scenario.job("A1").state, LayoutChange.objects.get().requested_by) == ("running", "scheduler")

    scenario.submit("A2", "1x2", minutes=5)  # the node is busy
    scenario.skip_to(100)
    assert LayoutChange.objects.count() == 1
    scenario.skip_to(127).at(134, step_s=60)
    assert (Node.objects.get().slices, bool(scenario.attempts("A2"))) == ({}, True)

    scenario.submit("A3", "4x1", mig="3g.40gb")
    assert (advised(scenario.skip_to(180)), LayoutChange.objects.count()) == ([], 2)  # it has only just changed
    scenario.skip_to(200)
    assert LayoutChange.objects.count() == 3


def test_recommended_layouts_beat_whole_gpus_in_a_small_replay():
    jobs = arrivals(MIXES["shifting"], seed=1, days=1, nodes=4)
    whole, recommended = (Replay(jobs, fixed((), nodes=4), policy).run() for policy in (None, "all"))
    assert len(whole.waits) == len(recommended.waits) == len(jobs)
    assert sum(recommended.waits.values()) < sum(whole.waits.values()) / 2


def test_a_slice_job_that_has_waited_long_outweighs_the_jobs_on_a_node(make_scenario):
    scenario = make_scenario(nodes=1, group={"gpus": 1}, a=(0, 1), b=(0, 1))
    scenario.submit("A1", "1x1", minutes=600)
    scenario.submit("B1", "1x1", mig="1g.10gb")
    assert advised(scenario) == []
    scenario.clock.advance(hours=4)
    assert advised(scenario) == [("node-001", {"1g.10gb": 7}, 1, ["B1"])]
