"""Changing a node's MIG layout, on the simulated cluster."""

from dataclasses import replace

import pytest

from scheduling.actions.fleet.cordons import cordon_nodes
from scheduling.actions.fleet.layouts import cancel_layout_change, reopen_node, request_layout, retry_layout_change
from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.capabilities import PartitioningError, PartitionStatus
from scheduling.models import Cordon, LayoutChange, LayoutStep, Node
from scheduling.queries.fleet.pool_load import list_pool_loads
from tenants.actions.fleet import save_cluster
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.hardware.mig_layouts import Layout
from tenants.models import Cluster
from tests.support.scenario import SAVES

SEVENS = Layout.of([{"1g.10gb": 7}] * 8)


def node(number):
    return Node.objects.get(name=f"node-{number:03}")


def ask(scenario, *numbers, layout=SEVENS, **options):
    change = request_layout([node(number) for number in numbers], layout, actor=COMMAND_LINE, **options)
    scenario.settle()
    return change


def states():
    return list(LayoutStep.objects.values_list("state", flat=True))


def labels(scenario):
    return {
        name: order["config"] for name, order in scenario.cluster.partitioner.store.read().get("orders", {}).items()
    }


def set_mode(mode):
    save_cluster(Cluster.objects.get(), {"mode": mode}, actor=COMMAND_LINE)


def test_the_layout_does_not_change_under_a_running_job(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 16))
    scenario.submit("A1", "1x4", "critical", minutes=60)
    step = ask(scenario.skip_to(10), 1).steps.get()
    assert (scenario.minute(step.began_at), node(1).is_schedulable) == (10, False)
    scenario.skip_to(11).submit("A2", "1x4")
    assert scenario.runs("A2") == [(11, None, [2])]
    assert labels(scenario.skip_to(59.75)) == {}

    scenario.skip_to(60).skip_to(62.75)
    assert (states(), node(1).is_schedulable) == (["applying"], False)
    scenario.skip_to(63)
    step.refresh_from_db()
    assert (scenario.job("A1").state, scenario.runs("A1"), scenario.notices()) == ("succeeded", [(0, 60, [1])], [])
    assert (scenario.minute(step.labelled_at), scenario.minute(step.ended_at), step.change.state) == (60, 63, "done")
    assert (node(1).is_schedulable, node(1).slices, list_pool_loads()[0].whole_gpus) == (True, {"1g.10gb": 56}, 8)


def test_a_change_that_hangs_fails_alerts_and_stops_until_it_is_retried(make_scenario, visit, client):
    scenario = make_scenario(nodes=2, a=(8, 8))
    scenario.cluster.partitioner.hang("node-001")
    change = ask(scenario, 1, 2, timeout_s=900)
    first = labels(scenario)
    scenario.skip_to(5).submit("A1", "1x8")
    assert scenario.runs("A1") == [(5, None, [2])]
    scenario.skip_to(14.75)
    assert states() == ["applying", "queued"]

    scenario.skip_to(15)
    assert (states(), LayoutChange.objects.get().state) == (["failed", "queued"], "failed")
    alert = visit("admin").open("/").part(f"layout-failed-{change.pk}")
    assert "node-001 in lab failed" in alert
    assert 'fairway_failed_layout_changes{cluster="lab"} 1.0' in client.get("/metrics").text
    assert "not done within 15 min. The MIG manager says pending." in alert
    assert (list_pool_loads()[0].usable, list_pool_loads()[0].whole_gpus, node(2).is_schedulable) == (8, 8, True)
    assert labels(scenario.skip_to(30)) == first == {"node-001": first["node-001"]}

    retry_layout_change(change, actor=COMMAND_LINE)
    scenario.settle()
    assert labels(scenario)["node-001"] != first["node-001"]
    scenario.skip_to(33)
    assert (states(), node(1).layout, node(1).is_schedulable) == (["done", "draining"], SEVENS, True)


def test_a_success_label_from_the_previous_layout_does_not_finish_the_change(make_scenario, monkeypatch):
    scenario = make_scenario(nodes=1, group={"mig": {"3g.40gb": 2}}, a=(8, 8))
    monkeypatch.setattr(scenario.cluster.partitioner, "apply", lambda order: None)
    monkeypatch.setattr(scenario.cluster.partitioner, "get_status", lambda order: PartitionStatus.SUCCESS)
    step = ask(scenario, 1).steps.get()
    assert (step.state, step.message) == (
        "applying",
        "The node advertises 16 \N{MULTIPLICATION SIGN} 3g.40gb, and not yet 56 \N{MULTIPLICATION SIGN} 1g.10gb.",
    )
    scenario.skip_to(15)
    assert (states(), node(1).slices, list_pool_loads()[0].usable) == (["failed"], {}, 0)

    scenario.submit("A1", "1x8")  # the pool has no other node, and still the job is not refused
    with pytest.raises(Conflict, match="part of layout change"):
        reopen_node(node(1), actor=COMMAND_LINE)
    cancel_layout_change(step.change, actor=COMMAND_LINE)
    scenario.settle()
    assert not node(1).is_schedulable
    reopen_node(node(1), actor=COMMAND_LINE)
    scenario.settle()
    assert (node(1).is_schedulable, node(1).slices) == (True, {"3g.40gb": 16})


def test_preempting_gives_notice_uses_no_retry_and_spares_a_protected_job(make_scenario):
    scenario = make_scenario(nodes=2, a=(16, 16))
    scenario.submit("A1", "1x4", retries=0, **SAVES)
    scenario.submit("A2", "1x4", "critical", minutes=10)
    ask(scenario.skip_to(1), 1, preempt=True)
    scenario.at(2, step_s=30)
    job = scenario.job("A1")
    assert scenario.notices() == [(1, "A1", "drained")]
    assert (job.state, job.failures, scenario.attempts("A1")[0].lost_s, scenario.runs("A1")[1][2]) == (
        "running",
        0,
        0,
        [2],
    )
    assert LayoutStep.objects.get().message == "Waiting for the end of 1 job, which no change may preempt."
    scenario.skip_to(10).skip_to(13)
    assert states() == ["done"]


def test_cancelling_reopens_a_draining_node_and_lets_a_labelled_one_finish(make_scenario):
    scenario = make_scenario(nodes=3, a=(8, 8))
    scenario.submit("A1", "1x8")
    for change in (ask(scenario, 1), ask(scenario, 2, 3, layout=Layout.time_sliced(8, 4))):
        cancel_layout_change(change, actor=COMMAND_LINE)
    assert (states(), node(1).is_schedulable) == (["cancelled", "applying", "cancelled"], True)
    scenario.skip_to(3)
    assert [node(number).slices for number in (1, 2, 3)] == [{}, {"shared-4": 32}, {}]
    assert node(2).is_schedulable


def test_no_job_is_stopped_for_a_change_that_cannot_be_made_and_an_outage_only_delays_one(make_scenario, monkeypatch):
    scenario = make_scenario(nodes=2, a=(8, 8))
    scenario.submit("A1", "1x8")

    def raising(fault):
        def call(*_):
            raise fault

        return call

    with monkeypatch.context() as broken:
        broken.setattr(scenario.cluster.partitioner, "publish", raising(PartitioningError("No ClusterPolicy.")))
        ask(scenario, 1, preempt=True)
    assert (states(), scenario.notices(), node(1).is_schedulable) == (["failed"], [], True)

    with monkeypatch.context() as broken:
        broken.setattr(scenario.cluster.partitioner, "apply", raising(ClusterUnavailable("503")))
        ask(scenario, 2)
    scenario.skip_to(1).skip_to(4)
    assert states() == ["failed", "done"]


def test_an_observed_cluster_pauses_a_change_and_a_released_one_ends_it(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 8))
    ask(scenario, 1, 2)
    set_mode("observe")
    assert list(labels(scenario.skip_to(5))) == ["node-001"]
    assert states() == ["done", "queued"]
    with pytest.raises(Conflict, match="does not manage"):
        ask(scenario, 1, layout=Layout.whole(8))
    set_mode("released")
    scenario.settle()
    assert (states(), list(labels(scenario))) == (["done", "cancelled"], ["node-001"])


def test_a_node_stays_unschedulable_after_a_change_if_an_admin_has_cordoned_it(make_scenario, monkeypatch):
    scenario, cordoned = make_scenario(nodes=1, a=(8, 8)), set()
    monkeypatch.setattr(scenario.cluster.partitioner, "cordon", cordoned.add)
    monkeypatch.setattr(scenario.cluster.partitioner, "uncordon", cordoned.remove)
    ask(scenario, 1)
    cordon_nodes({"cluster": "lab", "nodes": ["node-001"], "reason": "Bad PSU"}, actor=COMMAND_LINE)
    scenario.skip_to(3)
    assert (states(), cordoned, Cordon.objects.get().is_written) == (["done"], {"node-001"}, True)


def test_a_node_that_is_labelled_when_its_cluster_is_released_is_uncordoned_once_it_is_done(make_scenario, monkeypatch):
    scenario, cordoned = make_scenario(nodes=1, a=(8, 8)), set()
    monkeypatch.setattr(scenario.cluster.partitioner, "cordon", cordoned.add)
    monkeypatch.setattr(scenario.cluster.partitioner, "uncordon", cordoned.remove)
    ask(scenario, 1)
    set_mode("released")
    scenario.settle()
    assert (states(), cordoned) == (["applying"], {"node-001"})
    scenario.skip_to(3)
    assert (states(), cordoned) == (["done"], set())


def test_a_node_that_loses_its_gpus_during_reconfiguration_stays_closed(make_scenario, monkeypatch):
    """With NVIDIA's daemons paused it may have neither devices nor labels."""
    scenario = make_scenario(nodes=1, a=(8, 8))
    monkeypatch.setattr(scenario.cluster.partitioner, "get_status", lambda order: PartitionStatus.PENDING)
    step, seen = ask(scenario, 1).steps.get(), scenario.cluster.observe()
    with monkeypatch.context() as paused:
        paused.setattr(scenario.cluster, "observe", lambda: replace(seen, nodes=()))
        scenario.settle()
    scenario.skip_to(4).submit("A1", "1x1", mig="1g.10gb")
    step.refresh_from_db()
    assert (step.state, step.has_cordoned, node(1).is_schedulable, scenario.attempts("A1")) == (
        "applying",
        True,
        False,
        [],
    )
