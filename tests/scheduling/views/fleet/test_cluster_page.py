"""A cluster's page, and what the overview says of clusters."""

import re
from datetime import timedelta

import pytest

from scheduling import tasks
from scheduling.actions.jobs.adopt import adopt_unmanaged_pod
from scheduling.clusters.base import ClusterUnavailable, TenancyChange, UnmanagedPod
from scheduling.clusters.findings import ok, problem, warning
from scheduling.clusters.survey import FoundTenant, Survey
from scheduling.control.fleet.doctor_report import make_report
from scheduling.manifests.desired import RunRef
from scheduling.models import ClusterStatus, ImageBackoff, Job
from tenants.actions.fleet import save_cluster
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Cluster
from tests.support.doctor import ROBOTS
from tests.support.pages.reading import HTML_INJECTION

PAGE = "/admin/clusters/edge/"


@pytest.fixture
def browser(edge, inspector_results, visit):
    return visit("admin")


def mode():
    return Cluster.objects.get(name="edge").mode


def test_creating_a_kubernetes_cluster_redirects_to_its_page(world, visit):
    browser = visit("admin")
    page = browser.fill("/admin/clusters/new/", {"name": "edge", "backend": "kubernetes"})
    assert "only observes edge" in page.part("answer")
    assert "Waiting for a worker" in page.part("answer")
    assert "Observe only" in browser.open("/admin/fleet/").part("cluster-edge")
    assert f'href="{PAGE}"' in browser.open("/").html
    assert "only observed" not in visit("lead").open("/").text


def test_the_cluster_page_leads_from_fixing_findings_through_importing_to_managing(browser, inspector_results):
    inspector_results.run_checks = [
        ok("a", "Fine."),
        warning("b", "Odd.", "Look."),
        problem("c", "Broken.", "Do:", "kubectl get"),
    ]
    inspector_results.survey = Survey({"NVIDIA-L4": 8}, tenants=[ROBOTS], notes=["A guess."])
    inspector_results.preview = [TenancyChange("create", "Namespace", "", "robots", "robots", "+kind: Namespace")]
    tasks.make_reports()
    page = browser.open(PAGE)
    assert "mend the problem below" in page.part("answer")
    assert re.search(r"Broken\..*Do:.*kubectl get.*Odd\..*Fine\.", page.part("findings"))
    assert "The doctor finds 1 problem in edge: c." in browser.press(f"{PAGE}mode/", {"mode": "manage"}).text

    inspector_results.run_checks = []
    assert "Waiting for a worker" in browser.press(f"{PAGE}check/").part("answer")
    tasks.make_reports()
    page = browser.open(PAGE)
    assert "import what was found" in page.part("answer")
    assert "robots l4: 4 guaranteed, limit 6 1 note" in page.part("import")
    assert "Imported, with 3 changes" in browser.confirm(f"{PAGE}import/").text
    assert "There is nothing new to import" in browser.confirm(f"{PAGE}import/").part("import")
    assert "has not checked edge since" in browser.press(f"{PAGE}mode/", {"mode": "manage"}).text
    assert mode() == "observe"

    tasks.make_reports()
    assert "It is ready. Read the 1 change" in browser.open(PAGE).part("answer")
    assert "Fairway manages edge." in browser.confirm(f"{PAGE}mode/", {"mode": "manage"}).part("answer")
    assert "being released" in browser.confirm(f"{PAGE}mode/", {"mode": "released"}).part("answer")
    assert "The modes are" in browser.press(f"{PAGE}mode/", {"mode": "own"}).text


def test_the_isolation_page_has_the_storage_classes_of_the_latest_report(world, edge, inspector_results, visit):
    pool = {"name": "l4", "cluster": "edge", "model": "L4"}
    teams = [{"name": name, "quotas": {"l4": {}}} for name in ("a", "b", "c")]
    apply_platform({"pools": [pool], "tenants": teams}, actor=COMMAND_LINE)

    def shown(found):
        inspector_results.storage_classes = found
        make_report(edge)
        return visit("admin").open("/teams/a/isolation/").part("shared-storage_classes")

    text = shown({"team-a": {"nfs", "nvme"}, "team-b": {"nfs"}, "team-c": {"tape"}})
    assert ("nfs in edge With b. nvme in edge Its alone." in text, "tape" in text) == (True, False)
    assert "None in use" in shown({})
    assert "Every class in edge With b, c. Its claims have not been read." in shown(ClusterUnavailable("Forbidden"))


def test_a_clean_report_counts_only_for_its_settings_and_while_it_is_fresh(browser, edge, clock):
    tasks.make_reports()
    for context, wait in (("other", timedelta()), ("", timedelta(hours=1))):
        save_cluster(edge, {"context": context}, actor=COMMAND_LINE)
        clock.now += wait
        browser.press(f"{PAGE}mode/", {"mode": "manage"})
        assert mode() == "observe"


def test_managing_by_force_is_audited_and_the_first_page_keeps_the_problem_in_view(browser, inspector_results, visit):
    inspector_results.run_checks = [problem("rights", "Fairway may not list nodes.", "Grant it.")]
    tasks.make_reports()
    assert "Manage anyway" in browser.open(PAGE).part("modes")
    browser.confirm(f"{PAGE}mode/", {"mode": "manage", "force": "1"})
    assert mode() == "manage"
    assert "rights" in AuditEntry.objects.get(action="cluster.force", actor="admin").note
    assert "1 problem in edge. Fairway may not list nodes." in browser.open("/").part("unsettled-edge")
    assert "may not list" not in visit("lead").open("/").text


def test_the_diff_of_500_tenants_is_paged_and_searched_with_the_blocked_first(browser, inspector_results):
    inspector_results.preview = [
        TenancyChange("create", kind, f"team-{index}", "fairway", f"t{index:03}", "+a: b")
        for index in range(500)
        for kind in ("Role", "LimitRange")
    ]
    inspector_results.preview.append(
        TenancyChange("blocked", "Namespace", "", "zoo", "zoo", "+a: b", "It is not Fairway's.")
    )
    tasks.make_reports()
    page = browser.open(PAGE)
    assert re.search(r"1,001 objects.*Blocked 1 object.*It is not Fairway's.*t000.*1–20 of 501", page.part("diff"))
    assert len(page.html) < 60_000
    assert "t499" in browser.open(f"{PAGE}?page=26").part("diff")
    assert re.findall(r"t\d{3}", browser.open(f"{PAGE}?q=T317").part("diff")) == ["t317"]


def test_hostile_text_from_the_cluster_stays_text(browser, edge, inspector_results, clock):
    inspector_results.run_checks = [
        problem("a", HTML_INJECTION, HTML_INJECTION, HTML_INJECTION),
        ok("b", HTML_INJECTION),
    ]
    inspector_results.preview = [
        TenancyChange(action, *[HTML_INJECTION] * 4, f"+{HTML_INJECTION}", HTML_INJECTION)
        for action in ("blocked", "update")
    ]
    tenant = FoundTenant("a", HTML_INJECTION, True, None, HTML_INJECTION)
    inspector_results.survey = Survey({HTML_INJECTION: 8}, tenants=[tenant], notes=[HTML_INJECTION])
    ClusterStatus.objects.create(cluster=edge, error=HTML_INJECTION, leftovers=[HTML_INJECTION])
    ImageBackoff.objects.create(cluster=edge, image=HTML_INJECTION, until=clock.now)
    save_cluster(edge, {"mode": "manage"}, actor=COMMAND_LINE)
    tasks.make_reports()
    page, home = browser.open(f"{PAGE}?q={HTML_INJECTION}"), browser.open("/")
    parts = ("answer", "findings", "import", "diff", "leftovers", "backoffs")
    assert [part for part in parts if HTML_INJECTION not in page.part(part)] == []
    assert HTML_INJECTION in home.part("leftovers-edge")
    refused = browser.press(f"{PAGE}import/")
    assert "Nothing was imported" in refused.text
    for html in (page.html, home.html, refused.html):
        assert not re.search(r"<style|<[^>]+ (style|on[a-z]+)=|<script(?![^>]* src=)", html)


def test_an_unmanaged_pod_is_shown_for_a_day_to_admins_and_to_its_team(world, visit, clock):
    stray = UnmanagedPod(RunRef("pod-1", "team-vision"), "sneaky", "image", "node", 1, 1000, 2**30)
    adopt_unmanaged_pod(world.tenant("vision"), world.pool(), stray, clock.now)
    Job.objects.update(state="failed", finished_at=clock.now)

    def shown_to():
        return [name for name in ("admin", "viewer", "neighbour") if "sneaky" in visit(name).open("/").part("strays")]

    assert shown_to() == ["admin", "viewer"]
    clock.advance(hours=25)
    assert shown_to() == []
