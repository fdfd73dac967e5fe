"""Reconciles the cluster's Services and PodDisruptionBudgets with its jobs."""

from collections import Counter, defaultdict
from typing import Any

from django.db.models import Exists, OuterRef

from scheduling.clusters.base import Backend
from scheduling.manifests.desired import AuxiliaryObjects, JobEndpoint, TeamWorkers
from scheduling.models import Attempt, Job
from scheduling.models.attempt import WORKERS
from tenants.models import Cluster, Tenant


def reconcile_services_and_budgets(cluster: Cluster, backend: Backend) -> None:
    serving = cluster.jobs.unfinished().exclude(kind=Job.Kind.BATCH)
    endpoints = (_endpoint(*row) for row in serving.values_list("tenant__namespace", "pk", "ports", "role_counts"))
    backend.apply_auxiliary_objects(AuxiliaryObjects(_list_team_workers(cluster), tuple(filter(None, endpoints))))


def _endpoint(namespace: str, job_id: int, ports: list[int], roles: list[dict[str, Any]]) -> JobEndpoint | None:
    """Returns the ports and the first worker of the first role that has any."""
    rank = 0
    for role in roles or [{"workers": 1}]:
        if own := role.get("ports", ports):
            return JobEndpoint(namespace, job_id, tuple(own), rank)
        rank += role["workers"]
    return None


def _list_team_workers(cluster: Cluster) -> tuple[TeamWorkers, ...]:
    """Returns the workers that each team's disruption budget counts.

    An evicted job counts as missing until it runs again, or a drain could take the rest bit by bit.
    """
    ran_since = Attempt.objects.filter(job=OuterRef("job"), number__gt=OuterRef("number")).exclude(running_at=None)
    evictions = Attempt.objects.filter(
        ~Exists(ran_since), job__in=cluster.jobs.unfinished(), outcome=Attempt.Outcome.EVICTED
    )
    missing = {job: (team, workers) for job, team, workers in evictions.values_list("job", "tenant", WORKERS)}
    evicted: Counter[int] = Counter()
    for team, workers in missing.values():
        evicted[team] += workers
    gangs: dict[int, dict[str, int]] = defaultdict(dict)
    for attempt in Attempt.objects.live().filter(pool__cluster=cluster, outcome="").exclude(job__in=missing):
        gangs[attempt.tenant_id][attempt.key] = len(attempt.nodes)
    teams = Tenant.objects.filter(pk__in=gangs)
    return tuple(TeamWorkers(team.namespace, gangs[team.pk], evicted[team.pk], team.drain_protected) for team in teams)
