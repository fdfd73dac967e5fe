"""The first page: what can I run, how are my jobs, and what needs me."""

from collections.abc import Sequence
from datetime import timedelta
from heapq import nlargest

from django.db.models import Count, FloatField, Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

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
from scheduling.views.tenants.tenant_pages import Branch, tree
from tenants.access import actor_of
from tenants.actor import Role
from tenants.hardware.accelerators import WHOLE, round_gpus
from tenants.models import Cluster, Pool, Quota, QuotaRequest, Tenant
from tenants.views.pages import render_live

MOST_JOBS, MOST_REQUESTS, MOST_NOTICES, MOST_TEAMS = 6, 4, 3, 30
MOST_CONCERNS = 8
MAINTENANCE_SHOWN_AHEAD = timedelta(days=7)
STRAYS_SHOWN_FOR = timedelta(hours=24)


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    actor, now = actor_of(request), timezone.now()
    loads = list_pool_loads()
    every_standing = list_quota_usage(actor, now)
    held = [standing for standing in every_standing if standing.tenant.is_team]
    jobs = Job.objects.visible_to(actor).select_related("tenant", "tier", "cluster")
    mine = jobs.filter(owner=actor.user_id, sweep=None).order_by("-pk")
    own = [*mine.unfinished()[:MOST_JOBS], *mine.exclude(state__in=Job.UNFINISHED)[:MOST_JOBS]][:MOST_JOBS]
    longest = list(jobs.queued().order_by("pk")[:MOST_JOBS])
    rows = job_rows([*own, *longest])  # together, as each call looks at the whole queue
    running = jobs.filter(state=Job.State.RUNNING).order_by("-pk")[:MOST_JOBS]
    pending = QuotaRequest.objects.visible_to(actor, Role.LEAD).filter(state=QuotaRequest.State.PENDING)
    maintenance = Maintenance.objects.unexpired(now).filter(starts_at__lt=now + MAINTENANCE_SHOWN_AHEAD)
    own_pools = {standing.pool.name for standing in held}
    closing = [
        closure
        for closure in list_window_extents(maintenance.select_related("cluster"), now)
        if actor.is_admin or not own_pools.isdisjoint(closure.gpus)
    ]
    # A stray is dated from its binding, which may be long before it was found and stopped.
    strays = jobs.filter(origin=Job.Origin.STRAY).exclude(finished_at__lt=now - STRAYS_SHOWN_FOR)
    context = {
        "rooms": list(list_available_gpus(actor, held, now)),
        "pools": [(load, [standing for standing in held if standing.pool == load.pool]) for load in loads],
        "branches": _busiest(teams := tree(Tenant.objects.visible_to(actor).not_removed().teams(), held)),
        "team_count": len(teams),
        "own_jobs": rows[: len(own)],
        "sweeps": list_own_sweeps(actor, now),
        "concerns": (own_concerns := list_job_alerts(actor, now, MOST_CONCERNS + 1))[:MOST_CONCERNS],
        "has_more_concerns": len(own_concerns) > MOST_CONCERNS,
        "shown_at": now.isoformat(),
        "team_jobs": [] if own or actor.is_admin else job_rows(running),
        "waiting_jobs": rows[len(own) :],
        "requests": pending.select_related("tenant", "pool").order_by("pk")[:MOST_REQUESTS],
        "request_count": pending.count(),
        "troubled": [health for health in list_cluster_health(now) if health.state in ("unreachable", "overdue")],
        "closures": closing[:MOST_NOTICES],
        "more_closures": len(closing[MOST_NOTICES:]),
        "overspent": [standing for standing in held if standing.overspent][:MOST_NOTICES],
        "unsynced": [standing for standing in held if standing.sync == "failed"],
        "strays": strays.order_by("-pk")[:MOST_NOTICES],
        "warned": list_idle_warnings(actor, now)[:MOST_NOTICES],
        "stray_count": strays.count,
        "may_submit": may_submit(actor) and bool(held),
    }
    if actor.is_admin:
        context |= {"attention": list_admin_alerts(actor, every_standing, loads, now), **_for_admin(held, loads)}
    return render_live(request, "home/overview.html", context)


def _busiest(teams: Sequence[Branch]) -> list[Branch]:
    """Those that hold the most GPUs, in their own order."""
    most = nlargest(MOST_TEAMS, teams, key=lambda team: sum(standing.used for standing in team.standings))
    shown = {team.tenant for team in most}
    return [team for team in teams if team.tenant in shown]


def _for_admin(held: Sequence[QuotaUsage], loads: Sequence[PoolLoad]) -> dict[str, object]:
    totals = {"jobs": Count("pk"), "total_gpus": Sum(TOTAL_UNITS / float(WHOLE), default=0, output_field=FloatField())}
    first_team = Tenant.objects.not_removed().teams().first()
    done = [Cluster.objects.exists(), Pool.objects.exists(), bool(first_team), bool(held) or Quota.objects.exists()]
    waiting = Job.objects.queued().aggregate(**totals)
    return {
        "setup_step": None if all(done) else done.index(False) + 1,
        "first_team": first_team,
        "gpus": sum(load.gpus for load in loads),
        "used": round_gpus(sum(load.used for load in loads)),
        "free": round_gpus(sum(load.free for load in loads)),
        "borrowed": round_gpus(sum(standing.borrowed for standing in held)),
        "running": Job.objects.unfinished().exclude(state=Job.State.WAITING).count(),
        "waiting": {name: round_gpus(total) for name, total in waiting.items()},
    }
