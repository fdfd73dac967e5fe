"""Finds the admin alerts about quotas, requests and jobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db.models import Count, Q, Sum
from django.urls import reverse

from scheduling.models import Attempt, GpuUse, Job
from scheduling.models.telemetry import BARS_BORROWING_AFTER_S
from scheduling.queries.alerts.alert import Alert, Urgency, collapse_alerts, format_count, group_alerts
from scheduling.queries.fleet.gpu_use import JobUse
from scheduling.queries.fleet.pool_load import PoolLoad
from scheduling.queries.queue.overdue import OverdueJob, list_overdue_jobs
from scheduling.queries.queue.publisher import get_waits
from scheduling.queries.quotas.quota_usage import QuotaUsage
from tenants.actor import Actor
from tenants.formats.units import rough_duration
from tenants.models import QuotaRequest, TeamRequest
from tenants.queries.effective_quotas import GuaranteeSchedule

RECENT = timedelta(hours=24)
MANY_INTERRUPTIONS = 3  # within RECENT


def quota_alerts(usages: Sequence[QuotaUsage], loads: Sequence[PoolLoad], now: datetime) -> Iterator[Alert]:
    """Yields alerts for quotas that a cluster refused, spent budgets, and guarantees that exceed what is available."""
    refused, spent = [], []
    for each in usages:
        key, url, gpus = f"{each.tenant}-{each.pool}", reverse("tenant", args=[each.tenant]), each.quota.guaranteed
        if each.sync == "failed":
            title = f"The cluster refused the quota of {each.tenant} in {each.pool}."
            refused.append(Alert(f"unsynced-{key}", Urgency.BROKEN, title, each.sync_error, url, gpus))
        if each.overspent:
            barred = "start jobs" if each.quota.budget.hard else "borrow"
            title = f"{each.tenant} has spent its budget in {each.pool}, so it cannot {barred} there for now."
            spent.append(Alert(f"overspent-{key}", Urgency.ADVICE, title, "", url, each.waiting))
    yield from collapse_alerts(refused, "unsynced", "quotas were refused")
    yield from collapse_alerts(spent, "overspent", "budgets are spent")
    for excess in GuaranteeSchedule(now).overcommitments(now).values():
        if name := excess.department:
            under, url = f"under {name} in {excess.pool}", reverse("tenant", args=[name])
            title = f"{excess.promised} GPUs are guaranteed {under}, but it has only {excess.available}."
            yield Alert(f"excess-{name}-{excess.pool}", Urgency.WAITING, title, "", url, excess.excess)
    for load in loads:
        promised = sum(each.quota.guaranteed for each in usages if each.pool == load.pool and not each.tenant.parent_id)
        if load.nodes and load.usable < promised:
            title = f"{promised} GPUs are guaranteed in {load.pool}, but it has only {load.usable}."
            detail = f"Every guarantee there is cut to {load.usable / promised:.0%} until the nodes are back."
            url = f"{reverse('map-cluster', args=[load.pool.cluster])}?pool={load.pool}&state=closed"
            yield Alert(f"short-{load.pool}", Urgency.WAITING, title, detail, url, promised - load.usable)


def overdue_job_alerts(actor: Actor, now: datetime) -> Iterator[Alert]:
    """Yields an alert, with the cause, for each team and pool in which jobs are overdue inside the guarantee.

    A team's jobs share one alert, so that its backlog cannot hide another team's job.
    """
    overdue, by_quota = list_overdue_jobs(actor, now), defaultdict(list)
    waits = get_waits([each.job for each in overdue], allow_pending=True)
    for each in (each for each in overdue if each.job.pk in waits):
        by_quota[each.job.tenant, each.pool].append(each)
    found = []
    for (team, pool), jobs in by_quota.items():
        alerts = [_overdue_job_alert(each, waits[each.job.pk].text, now) for each in jobs]
        waited = rough_duration((now - jobs[0].since).total_seconds())
        title = f"Several jobs of {team} have waited up to {waited} inside its guarantee in {pool}."
        group = group_alerts(alerts, f"overdue-{team.pk}-{pool}", title, alerts[0].detail)
        found.append(group if len(alerts) > 1 else alerts[0])
    yield from collapse_alerts(found, "overdue", "guarantees are not being met")


def _overdue_job_alert(overdue: OverdueJob, cause: str, now: datetime) -> Alert:
    job, waited = overdue.job, rough_duration((now - overdue.since).total_seconds())
    title = f"{job.name} of {job.tenant} has waited {waited} inside its guarantee in {overdue.pool}."
    url = reverse("job", args=[job.pk])
    return Alert(f"overdue-{job.pk}", Urgency.WAITING, title, cause, url, job.charged_gpus, overdue.since)


def request_alerts() -> Iterator[Alert]:
    """Yields an alert for each pending request for quota or for a new team."""
    pending = []
    for request in QuotaRequest.objects.filter(state=QuotaRequest.State.PENDING).select_related("tenant", "pool"):
        gpus, url = request.guaranteed or request.limit, reverse("request", args=[request.pk])
        purpose = "" if request.guaranteed else ", to borrow"
        title = f"{request.tenant} asks for +{format_count(gpus, 'GPU')} in {request.pool}{purpose}."
        pending.append(
            Alert(f"request-{request.pk}", Urgency.WAITING, title, request.reason, url, gpus, request.requested_at)
        )
    for team in TeamRequest.objects.filter(state=TeamRequest.State.PENDING).select_related("requester"):
        title, url = f"{team.requester} asks for a new team, {team.name}.", reverse("team-request", args=[team.pk])
        pending.append(Alert(f"team-request-{team.pk}", Urgency.WAITING, title, team.reason, url, 0, team.requested_at))
    yield from collapse_alerts(pending, "requests", "requests wait for a decision")


def unschedulable_and_stray_alerts(now: datetime) -> Iterator[Alert]:
    """Yields alerts for admitted jobs whose pods cannot be scheduled, and for pods that bypassed the scheduler."""
    unschedulable = [
        Alert(
            f"unschedulable-{attempt.job_id}",
            Urgency.BROKEN,
            f"{attempt.job.name} of {attempt.tenant} holds quota while its pods cannot be scheduled.",
            attempt.message,
            reverse("job", args=[attempt.job_id]),
            attempt.charged_gpus,
            attempt.unschedulable_since,
        )
        for attempt in Attempt.objects.unschedulable(now).select_related("job", "tenant")
    ]
    yield from collapse_alerts(unschedulable, "unschedulable", "jobs have pods that cannot be scheduled")
    # A stray is dated from its binding, which may be long before it was found and stopped.
    strays = Job.objects.filter(Q(finished_at=None) | Q(finished_at__gte=now - RECENT), origin=Job.Origin.STRAY)
    pods = [
        Alert(f"stray-{pk}", Urgency.WASTEFUL, f"{name} of {team}", "", reverse("job", args=[pk]))
        for pk, name, team in strays.values_list("pk", "name", "tenant__name")
    ]
    if pods:
        title = f"{format_count(len(pods), 'pod')} took GPUs without a place from the scheduler in the last 24 hours."
        detail = f"Such a pod is stopped, and its team is charged. The latest is {pods[0].title}."
        yield group_alerts(pods, "strays", title, detail)


def interruption_alerts(now: datetime) -> Iterator[Alert]:
    """Yields alerts for unfinished jobs that have been interrupted repeatedly in the last day."""
    stops = Attempt.objects.filter(
        ended_at__gt=now - RECENT, outcome__in=Attempt.INTERRUPTIONS, job__state__in=Job.UNFINISHED
    ).exclude(outcome=Attempt.Outcome.RESIZED)
    often = stops.order_by().values_list("job").annotate(stops=Count("pk"), lost=Sum("lost_s"))
    counts = {job: (times, lost_s) for job, times, lost_s in often.filter(stops__gte=MANY_INTERRUPTIONS)}
    found = []
    for job in Job.objects.select_related("tenant").in_bulk(counts).values():
        times, lost_s = counts[job.pk]
        title = f"{job.name} of {job.tenant} has been stopped {times} times in 24 hours."
        detail = f"It has lost {rough_duration(lost_s)} of work." if lost_s >= 1 else "It saved its work each time."
        url = reverse("job", args=[job.pk])
        found.append(Alert(f"restless-{job.pk}", Urgency.WASTEFUL, title, detail, url, job.charged_gpus))
    yield from collapse_alerts(found, "restless", "jobs keep being stopped")


def idle_job_alerts(actor: Actor, now: datetime) -> Iterator[Alert]:
    """Yields alerts for jobs that have had an idle warning, or have idled for longer than loading data takes."""
    idle = (
        GpuUse.objects.visible_to(actor)
        .idle(now)
        .filter(Q(idle_s__gte=BARS_BORROWING_AFTER_S) | ~Q(warned_after_s=None))
    )
    found = []
    for use in idle.select_related("attempt__job__tier", "attempt__tenant", "attempt__pool__cluster").defer("slots"):
        attempt, stop_at = use.attempt, JobUse(use.attempt, use, now).stop_at
        title = f"{attempt.job.name} of {attempt.tenant} has left its GPUs idle for {rough_duration(use.idle_s)}."
        left_s = max(0, (stop_at - now).total_seconds()) if stop_at else None
        detail = "" if left_s is None else f"Unless it uses them, it is stopped in {rough_duration(left_s)}."
        url = reverse("job", args=[attempt.job_id])
        found.append(Alert(f"idle-{attempt.job_id}", Urgency.WASTEFUL, title, detail, url, attempt.charged_gpus))
    yield from collapse_alerts(found, "idle", "jobs leave their GPUs idle")
