"""Maintenance windows: draining before one, which jobs may start, and the downtime that is counted."""

import pytest

from scheduling.actions.fleet.maintenance import end_maintenance, plan_maintenance
from scheduling.models import Maintenance
from scheduling.queries.fleet.maintenance import measure_downtime
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.models import AuditEntry
from tests.support.pages.reading import Visitor
from tests.support.scenario import SAVES


def close(scenario, start, end, *nodes):
    values = {"cluster": "lab", "nodes": list(nodes), "reason": "New drivers"}
    return plan_maintenance(
        values | {"starts_at": scenario.time(start), "ends_at": scenario.time(end)}, actor=COMMAND_LINE
    )


def test_a_job_saves_before_the_window_and_resumes_elsewhere(make_scenario):
    scenario = make_scenario(nodes=2, per_rack=1, a=(16, 16))
    scenario.submit("A1", "1x8", **SAVES)
    close(scenario, 10, 60, "rack-01")

    assert scenario.at(10).notices() == [(8, "A1", "drained")]
    assert scenario.runs("A1") == [(0, 8.25, [1]), (8.25, None, [2])]
    assert (scenario.attempts("A1")[0].lost_s, scenario.job("A1").failures) == (0, 0)


def test_downtime_counts_each_nodes_closed_time_once_and_only_so_far(make_scenario):
    scenario = make_scenario(nodes=2, per_rack=1, a=(16, 16))
    close(scenario, 60, 180, "rack-01")
    close(scenario, 90, 100, "rack-01")
    close(scenario, 120, 240)
    scenario.skip_to(130)

    moments = (30, 150, 600, 30 * 24 * 60 + 180)
    assert [measure_downtime(scenario.time(minute)).gpu_hours for minute in moments] == [0, 12 + 4, 24 + 16, 8 + 8]


def test_only_a_job_that_will_be_done_in_time_starts_before_the_window(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    close(scenario, 30, 60)
    scenario.submit("A1", "1x1", time_limit="29m")
    scenario.submit("A2", "1x1")
    scenario.submit("A3", "1x1", time_limit="28m", minutes=20)

    assert [scenario.job(name).state for name in ("A1", "A2", "A3")] == ["waiting", "waiting", "running"]
    assert (scenario.wait("A1").code, scenario.minute(scenario.wait("A1").estimated_start)) == ("nodes_closed", 60)
    assert scenario.at(60, step_s=120).runs("A2") == [(60, None, [1])]


def test_ending_a_window_early_opens_the_nodes_and_keeps_its_history(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    window = close(scenario, 0, 600, "h100")
    scenario.submit("A1", "1x8")

    for _ in range(2):
        end_maintenance(window, actor=scenario.at(5).world.actor("admin"))

    assert scenario.at(6).runs("A1") == [(5.25, None, [1])]
    assert scenario.minute(Maintenance.objects.get().ends_at) == 5
    assert AuditEntry.objects.filter(action="maintenance.end").count() == 1


@pytest.mark.parametrize(
    ("span", "node", "problem"),
    [((5, 9), "node-01", "nothing named 'node-01'. Did you mean node-001"), ((9, 5), "h100", "after the start")],
)
def test_an_invalid_window_is_refused(make_scenario, span, node, problem):
    with pytest.raises(Invalid, match=problem):
        close(make_scenario(nodes=1, a=(8, 8)), *span, node)


def test_an_admin_schedules_a_window_in_the_pages_and_everyone_sees_it(make_scenario, client):
    scenario = make_scenario(nodes=2, a=(8, 8))
    visitor, times = Visitor(client), [f"{scenario.time(minute):%Y-%m-%dT%H:%M}" for minute in (60, 120)]
    client.force_login(scenario.world.user("admin"))

    form = {"nodes": "node-001, node-002", "starts_at": times[0], "ends_at": times[1], "reason": "<b>Power</b>"}
    page, window = visitor.fill("/admin/maintenance/new/", form), Maintenance.objects.get()

    assert "<b>Power</b> Scheduled node-001, node-002 in lab" in page.part("maintenance")
    client.force_login(scenario.world.user("a-member"))
    assert "Maintenance in lab: <b>Power</b>" in visitor.open("/").text
    client.force_login(scenario.world.user("admin"))
    assert "None is planned" in visitor.confirm(f"/admin/maintenance/{window.pk}/end/").part("maintenance")
