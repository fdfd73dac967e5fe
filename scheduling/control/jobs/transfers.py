"""Finds the waiting jobs that named no pool, and that another of their teams' clusters could start now."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache

from django.db.models import Window
from django.db.models.functions import Coalesce, RowNumber

from scheduling.actions.attempts.lifecycle import FEW_JOBS
from scheduling.actions.jobs.cluster_choice import ClusterForecast, admit_anywhere, can_leave_usual_cluster
from scheduling.actions.jobs.pool_choice import assign_pools, list_team_pools
from scheduling.actions.jobs.preflight import list_responsive_clusters
from scheduling.actions.jobs.transfer import find_transferable_jobs, transfer_jobs
from scheduling.clusters.base import ClusterUnavailable
from scheduling.control.preflight.checks import check_draft
from scheduling.models import Job
from scheduling.snapshot.preflight import PASSED, PreflightResult
from tenants.errors import Refusal
from tenants.models import Cluster, Pool
from tenants.queries.effective_quotas import get_effective_quotas

OWN_CLUSTER_FIRST = timedelta(seconds=10)  # by which time a job's own cluster has started it, if it can
MAX_JOBS_OFFERED = 200  # to one cluster at a time


def transfer_waiting_jobs(now: datetime) -> None:
    """Transfers to each cluster the jobs of the others that its next cycle would start or make room for.

    A start estimate rests on time limits, so the cluster that a job was submitted to may not be the first with room.
    """
    offers = {}
    for cluster in Cluster.objects.filter(pk__in=list_responsive_clusters(now)).order_by("pk"):
        if cluster.is_managed:
            with suppress(ClusterUnavailable):
                forecast = ClusterForecast(cluster, now)
                offers[forecast] = _offer_jobs(forecast)
    if moved := {pk: offers[forecast][pk] for pk, forecast in admit_anywhere(list(offers)).items()}:
        transfer_jobs(moved, now)


def _offer_jobs(forecast: ClusterForecast) -> dict[int, Job]:
    """Offers a cluster those of the others' jobs that pass its preflight, and returns them by id."""
    jobs = {}
    findings: dict[str, PreflightResult] = {"": PASSED}
    for job in _draft_in(forecast.cluster, forecast.now):
        if (key := job.preflight or "") not in findings:
            findings[key] = check_draft(job)
        if findings[key].allows_start_in(job.pools):
            jobs[job.pk] = job
            forecast.offer(job.pk, job, findings[key])
    return jobs


def _draft_in(cluster: Cluster, now: datetime) -> Iterator[Job]:
    """Yields other clusters' jobs as they would be in this one: each person's oldest of each size, then their next."""
    teams = {team for team, _ in get_effective_quotas(now, list(cluster.pools.all()))}
    waiting = find_transferable_jobs().filter(tenant__in=teams).exclude(cluster=cluster)
    due = waiting.alias(since=Coalesce("released_at", "submitted_at")).filter(since__lte=now - OWN_CLUSTER_FIRST)
    turn = Window(RowNumber(), partition_by=["tenant", "owner", "tier", "workers", "gpus"], order_by="pk")
    ids = list(due.annotate(turn=turn).order_by("turn", "pk").values_list("pk", flat=True)[:MAX_JOBS_OFFERED])
    pools_of, resources = cache(list_team_pools), dict(Pool.objects.values_list("name", "resource"))
    rows = Job.objects.whole().filter(pk__in=ids).select_related("tenant", "tier").order_by("pk")
    for job in filter(can_leave_usual_cluster, rows.iterator(FEW_JOBS)):
        here = cluster.pk, resources[job.pools[0]]
        if pools := [pool for pool in pools_of(job.tenant) if (pool.cluster_id, pool.resource) == here]:
            with suppress(Refusal):
                assign_pools(job, pools)
                yield job
