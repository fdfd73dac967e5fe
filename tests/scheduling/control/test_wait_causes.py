"""The live cycle records why jobs wait, and the reports add it up."""

from dataclasses import replace
from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling.actions.fleet.maintenance import plan_maintenance
from scheduling.models import CauseSpan, Node
from scheduling.reports.scope import read_scope
from scheduling.reports.waits import measure_waits
from tenants.actor import COMMAND_LINE
from tests.support.scenario import Scenario


def minutes_by_cause(scenario, name):
    waits = measure_waits(read_scope({"start": scenario.zero}, COMMAND_LINE, scenario.clock.now))
    [wait] = [wait for wait in waits.each if wait.job_id == scenario.job(name).pk]
    return {cause: round(hours * 60, 2) for cause, hours in wait.causes.items() if hours}


def test_a_wait_is_split_as_its_cause_changes_and_an_outage_has_none(db, clock, monkeypatch):
    scenario = Scenario(clock, monkeypatch, nodes=2, a=(0, 8), b=(16, 16))
    for name in ("B1", "B2"):
        scenario.submit(name, "1x5")
    scenario.submit("A1", "1x4")
    scenario.at(2, 60).change("a", {"limit": 4})
    scenario.submit("A2", "1x1")
    scenario.at(5, 60).change("a", {"limit": 8})
    scenario.submit("B3", "1x3")
    scenario.at(9, 60)
    assert minutes_by_cause(scenario, "A1") == {"topology": 3, "quota": 3, "capacity": 3}

    clock.advance(minutes=30)
    assert minutes_by_cause(scenario, "A1")["unrecorded"] == 30
    scenario.settle()
    scenario.at(40, 60)
    assert minutes_by_cause(scenario, "A1") == {"topology": 3, "quota": 3, "capacity": 4, "unrecorded": 30}


def test_jobs_of_one_shape_share_a_row_and_an_unchanged_queue_writes_none(db, clock, monkeypatch):
    scenario = Scenario(clock, monkeypatch, nodes=2, a=(8, 8))
    for name in ("A1", "A2", "A3", "A4"):
        scenario.submit(name, "1x8")
    scenario.at(1, 30).clock.advance(minutes=1)
    with CaptureQueriesContext(connection) as queries:
        scenario.world.cycle()
    writes = {query["sql"].split('"')[1] for query in queries if query["sql"].startswith(("INSERT", "UPDATE", "DEL"))}
    assert (writes, CauseSpan.objects.count()) == ({"scheduling_clusterstatus"}, 1)
    assert minutes_by_cause(scenario, "A4") == {"quota": 2}


def test_jobs_that_differ_only_in_their_pod_or_time_limit_have_their_own_causes(db, clock, monkeypatch):
    scenario = Scenario(clock, monkeypatch, nodes=2, a=(0, 64))
    scenario.submit("A0", "2x8")
    first, second = (node.name for node in Node.objects.all())
    window = {"starts_at": clock.now + timedelta(hours=3), "ends_at": clock.now + timedelta(hours=4)}
    plan_maintenance({"cluster": "lab", "nodes": [first], "reason": "Fans", **window}, actor=COMMAND_LINE)
    for name, node, fields in (("A1", first, {}), ("A2", second, {}), ("A3", first, {"time_limit": "1h"})):
        scenario.submit(name, "1x8", pod={"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}, **fields)
    scenario.at(3, 60)

    causes = [minutes_by_cause(scenario, name) for name in ("A1", "A2", "A3")]
    assert causes == [{"closed": 3}, {"capacity": 3}, {"capacity": 3}]


def test_a_wait_for_another_layout_is_attributed_to_neither_capacity_nor_quota(db, clock, monkeypatch):
    scenario = Scenario(clock, monkeypatch, nodes=2, a=(16, 16))
    scenario.submit("A0", "1x8")
    scenario.submit("A1", "2x8")
    busy, free = scenario.cluster.nodes
    scenario.cluster.nodes, scenario.cluster.partitioner = (
        (busy, replace(free, gpus=4, split_cards=4, slices={"shared-4": 16})),
        None,
    )
    scenario.at(3, 60)

    assert "the present layouts of h100 hold 1" in scenario.wait("A1").text
    assert minutes_by_cause(scenario, "A1") == {"quota": 1, "closed": 2}
