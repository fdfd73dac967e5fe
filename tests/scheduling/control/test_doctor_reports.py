"""When a worker makes a cluster's doctor report, and how much of it is stored."""

import json

import pytest
from django.core.cache import cache

from scheduling import tasks
from scheduling.actions.fleet.clusters import manage_cluster, request_cluster_check
from scheduling.clusters.base import ClusterUnavailable, TenancyChange
from scheduling.clusters.findings import problem
from scheduling.clusters.kubernetes.inspector import Inspector
from scheduling.control.fleet import doctor_report
from scheduling.models import ClusterReport, ClusterStatus
from tenants.actions.fleet import save_cluster, save_pool
from tenants.actor import COMMAND_LINE


@pytest.fixture
def reports_after(edge, inspector_results, clock):
    def reports(**span):
        clock.advance(**span)
        tasks.make_reports()
        return ClusterReport.objects.get().made_at == clock.now

    assert reports(seconds=1)
    return reports


def test_a_report_is_made_every_minute_while_observed_and_every_ten_while_managed(edge, reports_after):
    assert [reports_after(seconds=30) for _ in range(4)] == [False, True, False, True]
    manage_cluster(edge, [], actor=COMMAND_LINE)
    assert [reports_after(minutes=minutes) for minutes in (0.01, 9, 1)] == [True, False, True]


@pytest.mark.parametrize(
    "change",
    [
        lambda edge: save_cluster(edge, {"queueing_namespace": "queues"}, actor=COMMAND_LINE),
        lambda edge: save_pool(None, {"name": "l4", "cluster": "edge", "model": "L4"}, actor=COMMAND_LINE),
        lambda edge: ClusterStatus.objects.create(cluster=edge, tenancy_digest="applied"),
    ],
)
def test_a_report_is_made_soon_after_a_change_of_settings(edge, reports_after, change):
    change(edge)
    assert [reports_after(seconds=15) for _ in range(2)] == [True, False]


def test_a_request_for_a_report_is_not_lost_while_another_is_being_made(edge, reports_after, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Inspector, "preview", lambda *_: request_cluster_check(edge, actor=COMMAND_LINE) or [])
        assert reports_after(minutes=1)
    assert [reports_after(seconds=1) for _ in range(2)] == [True, False]


def test_only_one_worker_reports_at_a_time(reports_after):
    cache.add("reporting", True)
    assert not reports_after(minutes=5)


def test_a_tick_asks_for_reports_only_if_there_is_a_real_cluster(world, monkeypatch):
    sent = []
    for task in (tasks.cycle, tasks.read_logs, tasks.make_reports):
        monkeypatch.setattr(task, "apply_async", lambda *_, name=task.name, **__: sent.append(name))
    tasks.tick()
    assert tasks.make_reports.name not in sent
    save_cluster(None, {"name": "edge", "backend": "kubernetes"}, actor=COMMAND_LINE)
    tasks.tick()
    tasks.tick()
    assert sent.count(tasks.make_reports.name) == 1


def test_a_cluster_that_cannot_be_reached_gets_a_report_that_says_so(edge):
    tasks.make_reports()
    assert [each["code"] for each in edge.report.findings if each["level"] == "problem"] == ["connection"]
    assert "missing or unusable" in edge.report.changes["error"]
    assert edge.report.survey == edge.report.changes | {"storage": edge.report.changes}


def test_one_failing_part_hides_no_other(edge, inspector_results):
    inspector_results.run_checks, inspector_results.preview, inspector_results.survey = (
        [problem("a", "b", "c")],
        ClusterUnavailable("No."),
        KeyError(),
    )
    tasks.make_reports()
    assert (edge.report.findings[0]["code"], edge.report.changes) == ("a", {"error": "No."})
    assert "not understood" in edge.report.survey["error"]


def test_what_is_stored_is_bounded_and_the_page_says_so(edge, inspector_results, visit, monkeypatch):
    monkeypatch.setattr(doctor_report, "MAX_CHANGES", 300)
    monkeypatch.setattr(doctor_report, "MAX_ALL_DIFFS", 50_000)
    inspector_results.run_checks = [
        problem("a", "b" * 9000, "c", "kubectl get nodes\n" * 9000),
        *[problem("a", "b", "c")] * 200,
    ]
    inspector_results.preview = [
        TenancyChange("create", "Role", "", "a", f"team-{index}", "+a: b\n" * 9000) for index in range(400)
    ]
    tasks.make_reports()
    assert len(json.dumps([edge.report.findings, edge.report.changes])) < 200_000
    assert set(edge.report.findings[0]["snippet"].splitlines()) == {"kubectl get nodes", f"# {doctor_report.CUT}"}
    page = visit("admin").open("/admin/clusters/edge/")
    assert "400 to create. That is more than this page can hold" in page.part("diff")
    assert "There are 102 more findings" in page.part("findings")
