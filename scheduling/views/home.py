"""The overview page, which shows what a person can run now and what needs them, and its full lists of alerts."""

from collections.abc import Sequence
from datetime import timedelta
from heapq import nlargest

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, FloatField, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.jobs.dismissals import dismiss_failures
from scheduling.models import Job, Maintenance
from scheduling.models.job import TOTAL_UNITS
from scheduling.queries.alerts.ranking import list_admin_alerts
from scheduling.queries.fleet.cluster_health import list_cluster_health
from scheduling.queries.fleet.gpu_use import list_idle_warnings
from scheduling.queries.fleet.maintenance import list_window_extents
from scheduling.queries.fleet.pool_load import PoolLoad, list_pool_loads
from scheduling.queries.jobs.alerts import list_job_alerts, list_own_sweeps
from scheduling.queries.queue.available_gpus import list_available_gpus
from scheduling.queries.quotas.quota_usage import QuotaUsage, list_quota_usage
from scheduling.views.jobs.job_pages import job_rows, may_submit
from scheduling.views.tenants.tenant_pages import TreeRow, flatten_tree
from tenants.access import actor_of
from tenants.actor import Role
from tenants.hardware.accelerators import WHOLE, round_gpus
from tenants.models import Cluster, Pool, Quota, QuotaRequest, Tenant
from tenants.views.pages import PAGE_SIZE, get_admin_actor, render_live

MAX_JOBS, MAX_REQUESTS, MAX_NOTICES, MAX_TEAMS = 6, 4, 3, 30
MAX_ALERTS = 8
MAINTENANCE_SHOWN_AHEAD = timedelta(days=7)
STRAYS_SHOWN_FOR = timedelta(hours=24)


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    actor, now = actor_of(request), timezone.now()
    loads = list_pool_loads()
    all_quota_usages = list_quota_usage(actor, now)
    team_usages = [usage for usage in all_quota_usages if usage.tenant.is_team]
    jobs = Job.objects.visible_to(actor).select_related("tenant", "tier", "cluster")
    mine = jobs.filter(owner=actor.user_id, sweep=None).order_by("-pk")
    own = [*mine.unfinished()[:MAX_JOBS], *mine.exclude(state__in=Job.UNFINISHED)[:MAX_JOBS]][:MAX_JOBS]
    longest = list(jobs.queued().order_by("pk")[:MAX_JOBS])
    rows = job_rows([*own, *longest])  # in one call, as each call looks at the whole queue
    running = jobs.filter(state=Job.State.RUNNING).order_by("-pk")[:MAX_JOBS]
    pending = QuotaRequest.objects.visible_to(actor, Role.LEAD).filter(state=QuotaRequest.State.PENDING)
    maintenance = Maintenance.objects.unexpired(now).filter(starts_at__lt=now + MAINTENANCE_SHOWN_AHEAD)
    own_pools = {usage.pool.name for usage in team_usages}
    closing = [
        window_extent
        for window_extent in list_window_extents(maintenance.select_related("cluster"), now)
        if actor.is_admin or not own_pools.isdisjoint(window_extent.gpus)
    ]
    # An unmanaged pod's job is dated from when the pod was bound, which may be long before it was found and stopped.
    strays = jobs.filter(origin=Job.Origin.STRAY).exclude(finished_at__lt=now - STRAYS_SHOWN_FOR)
    context = {
        "availabilities": list(list_available_gpus(actor, team_usages, now)),
        "pools": [(load, [usage for usage in team_usages if usage.pool == load.pool]) for load in loads],
        "tree_rows": _busiest(
            teams := flatten_tree(Tenant.objects.visible_to(actor).not_removed().teams(), team_usages)
        ),
        "team_count": len(teams),
        "own_jobs": rows[: len(own)],
        "sweeps": list_own_sweeps(actor, now),
        "alerts": (own_alerts := list_job_alerts(actor, now, MAX_ALERTS + 1))[:MAX_ALERTS],
        "has_more_alerts": len(own_alerts) > MAX_ALERTS,
        "shown_at": now.isoformat(),
        "team_jobs": [] if own or actor.is_admin else job_rows(running),
        "waiting_jobs": rows[len(own) :],
        "requests": pending.select_related("tenant", "pool").order_by("pk")[:MAX_REQUESTS],
        "request_count": pending.count(),
        "unhealthy_clusters": [
            health for health in list_cluster_health(now) if health.state in ("unreachable", "overdue")
        ],
        "window_extents": closing[:MAX_NOTICES],
        "more_windows": len(closing[MAX_NOTICES:]),
        "overspent": [usage for usage in team_usages if usage.overspent][:MAX_NOTICES],
        "unsynced": [usage for usage in team_usages if usage.sync == "failed"],
        "strays": strays.order_by("-pk")[:MAX_NOTICES],
        "warned": list_idle_warnings(actor, now)[:MAX_NOTICES],
        "stray_count": strays.count,
        "may_submit": may_submit(actor) and bool(team_usages),
    }
    if actor.is_admin:
        context |= {
            "admin_alerts": list_admin_alerts(actor, all_quota_usages, loads, now),
            **_admin_context(team_usages, loads),
        }
    return render_live(request, "home/overview.html", context)


def _busiest(teams: Sequence[TreeRow]) -> list[TreeRow]:
    """Returns the teams that hold the most GPUs, in their original order."""
    busiest = nlargest(MAX_TEAMS, teams, key=lambda team: sum(usage.used for usage in team.quota_usages))
    shown = {team.tenant for team in busiest}
    return [team for team in teams if team.tenant in shown]


def _admin_context(team_usages: Sequence[QuotaUsage], loads: Sequence[PoolLoad]) -> dict[str, object]:
    """Returns the fleet's totals, and the next set-up step of a new portal."""
    totals = {"jobs": Count("pk"), "total_gpus": Sum(TOTAL_UNITS / float(WHOLE), default=0, output_field=FloatField())}
    first_team = Tenant.objects.not_removed().teams().first()
    done = [
        Cluster.objects.exists(),
        Pool.objects.exists(),
        bool(first_team),
        bool(team_usages) or Quota.objects.exists(),
    ]
    waiting = Job.objects.queued().aggregate(**totals)
    return {
        "setup_step": None if all(done) else done.index(False) + 1,
        "first_team": first_team,
        "gpus": sum(load.gpus for load in loads),
        "used": round_gpus(sum(load.used for load in loads)),
        "free": round_gpus(sum(load.free for load in loads)),
        "borrowed": round_gpus(sum(usage.borrowed for usage in team_usages)),
        "running": Job.objects.unfinished().exclude(state=Job.State.WAITING).count(),
        "waiting": {name: round_gpus(total) for name, total in waiting.items()},
    }


@require_safe
def needs_you(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    page = Paginator(list_job_alerts(actor_of(request), now), PAGE_SIZE).get_page(request.GET.get("page"))
    return render_live(request, "home/needs_you.html", {"alerts": page, "page": page, "shown_at": now.isoformat()})


@require_POST
def dismiss(request: HttpRequest) -> HttpResponse:
    values = {name: request.POST[name] for name in ("job", "sweep", "until") if name in request.POST}
    count = dismiss_failures(values, actor=actor_of(request))
    messages.success(request, f"Dismissed {count:,} failure{pluralize(count)}.")
    return redirect("needs-you" if "page" in request.POST else "home")


@require_safe
def attention_group(request: HttpRequest, key: str) -> HttpResponse:
    """Lists the alerts that one line of "Needs attention" groups. It is empty once they are too few to be grouped."""
    actor, now = get_admin_actor(request), timezone.now()
    found = list_admin_alerts(actor, list_quota_usage(actor, now), list_pool_loads(), now)
    group = next((each for alert in found for each in (alert, *alert.members) if each.key == key), None)
    page = Paginator(group.members if group else (), PAGE_SIZE).get_page(request.GET.get("page"))
    return render_live(request, "home/admin_alert_group.html", {"group": group, "admin_alerts": page, "page": page})
