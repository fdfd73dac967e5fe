"""A cluster's page: the doctor's findings, what can be imported, and what managing it would change."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.fleet import clusters as actions
from scheduling.clusters.base import TenancyChange
from scheduling.clusters.findings import LEVELS, format_count
from scheduling.clusters.survey import Survey
from scheduling.control.fleet.doctor_report import change_cluster_mode, current_findings, stored_survey
from scheduling.models import ClusterReport, ClusterStatus
from scheduling.queries.fleet.cluster_health import list_cluster_health
from tenants.errors import Refusal
from tenants.models import Cluster
from tenants.views.confirmation import Question, confirming
from tenants.views.pages import get_admin_actor, render_live

GROUPS_A_PAGE, CHANGES_A_GROUP, MAX_ROWS = 20, 100, 50


@dataclass(frozen=True)
class Group:
    """Changes that are shown together: the blocked ones, those for all tenants, or one tenant's."""

    title: str
    changes: list[TenancyChange]
    is_blocked: bool

    @property
    def counts(self) -> list[tuple[str, int]]:
        return Counter(change.action for change in self.changes).most_common()


@require_safe
def page(request: HttpRequest, name: str) -> HttpResponse:
    get_admin_actor(request)
    cluster, now = get_object_or_404(Cluster, name=name), timezone.now()
    report = ClusterReport.objects.filter(cluster=cluster).first()
    findings = current_findings(cluster, report, now)
    context = {
        "cluster": cluster,
        "health": next(health for health in list_cluster_health(now) if health.cluster == cluster),
        "status": ClusterStatus.objects.filter(cluster=cluster).defer("consumption").first(),
        "report": report,
        "is_checked": findings is not None,
        "findings": {level: [f for f in report.findings if f["level"] == level] for level in LEVELS} if report else {},
        "backoffs": cluster.image_backoffs.order_by("-until")[:MAX_ROWS],
        "now": now,
    }
    if report:
        context |= _importable(cluster, report.survey) | _diff(request, report.changes)
    return render_live(request, "fleet/cluster/detail.html", context)


def _importable(cluster: Cluster, stored: dict[str, Any]) -> dict[str, Any]:
    if "found" not in stored:
        return {}
    survey = Survey.from_json(stored["found"])
    proposal = actions.build_import_proposal(cluster, survey)
    pools, tenants = (proposal.document.get(section, []) for section in ("pools", "tenants"))
    return {
        "survey": survey,
        "proposal": proposal,
        "new_pools": [(pool, survey.gpus[pool["model"]]) for pool in pools],
        "new_tenants": tenants[:MAX_ROWS],
        "more_tenants": len(tenants[MAX_ROWS:]),
    }


def _diff(request: HttpRequest, stored: dict[str, Any]) -> dict[str, Any]:
    search = request.GET.get("q", "").strip().lower()
    changes = [TenancyChange(**fields) for fields in stored.get("kept", ())]
    grouped = defaultdict(list)
    for change in changes:
        if search in f"{change.tenant} {change.kind} {change.namespace}/{change.name}".lower():
            grouped[(False, "") if change.action == "blocked" else (True, change.tenant)].append(change)
    groups = [
        Group(
            (tenant or "Shared by all tenants") if is_free else "Blocked", held[at : at + CHANGES_A_GROUP], not is_free
        )
        for (is_free, tenant), held in sorted(grouped.items())
        for at in range(0, len(held), CHANGES_A_GROUP)
    ]
    return {
        "page": Paginator(groups, GROUPS_A_PAGE).get_page(request.GET.get("page")),
        "change_count": sum(stored.get("counts", {}).values()),
        "search": search,
    }


@require_POST
def check(request: HttpRequest, name: str) -> HttpResponse:
    actor = get_admin_actor(request)
    actions.request_cluster_check(get_object_or_404(Cluster, name=name), actor=actor)
    return redirect("cluster", name)


@require_POST
def import_found(request: HttpRequest, name: str) -> HttpResponse:
    actor, cluster = get_admin_actor(request), get_object_or_404(Cluster, name=name)
    effects = ["What its page lists is added to the portal. Nothing that the portal has is overwritten."]
    if cluster.is_managed:
        effects.append(f"As {cluster} is managed, the new teams’ queues are then written to it.")
    try:
        with confirming(
            request, Question(f"Import from {cluster}?", effects, "Import", reverse("cluster", args=[name]))
        ):
            changes, _ = actions.import_survey(cluster, stored_survey(cluster), actor=actor)
    except Refusal as refusal:
        messages.error(request, f"Nothing was imported. {refusal.detail}")
    else:
        done = f"Imported, with {format_count(len(changes), 'change')}. The audit log has them, and the notes."
        messages.success(request, done if changes else "There is nothing new to import.")
    return redirect("cluster", name)


@require_POST
def change_mode(request: HttpRequest, name: str) -> HttpResponse:
    actor, cluster = get_admin_actor(request), get_object_or_404(Cluster, name=name)
    mode, force = request.POST.get("mode", ""), "force" in request.POST
    try:
        with confirming(request, _mode_question(cluster, mode, force)):
            change_cluster_mode(cluster, mode, actor=actor, force=force)
    except Refusal as refusal:
        messages.error(request, f"The mode was not changed. {refusal.detail}")
    return redirect("cluster", name)


def _mode_question(cluster: Cluster, mode: str, force: bool) -> Question:
    """Returns the question for a change of mode. It names the present mode, so a stale page asks again."""
    if mode == Cluster.Mode.OBSERVE:
        verb, effects = "Only observe", ["Running jobs carry on, but Fairway starts and stops none."]
        if not ClusterStatus.objects.filter(cluster=cluster, handed_back_at__isnull=False).exists():
            effects.append("Its policies stay, so new GPU jobs wait or are refused until you manage or release it.")
    elif mode == Cluster.Mode.RELEASED:
        verb = "Release"
        effects = [
            "No job is stopped. Queues and quotas stay, Fairway’s policies go, and it starts no more jobs there."
        ]
    else:
        verb, effects = "Manage", ["Fairway writes what the cluster’s page lists, and starts jobs there."]
        if force:
            effects.append("The doctor has found problems. Jobs may never start, or be stopped by others.")
    effects.append(f"Its mode is {cluster.mode} now.")
    return Question(f"{verb} {cluster}?", effects, verb, reverse("cluster", args=[cluster.name]))
