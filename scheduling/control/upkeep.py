"""Jobs -> the cluster's disruption budgets and Services."""

from collections import Counter, defaultdict

from django.db.models import Exists, OuterRef

from scheduling.clusters.base import Backend
from scheduling.manifests.desired import Crew, Endpoint, Upkeep
from scheduling.models import Attempt, Job
from tenants.models import Cluster, Tenant


def reconcile_upkeep(cluster: Cluster, backend: Backend) -> None:
    serving = cluster.jobs.unfinished().exclude(kind=Job.Kind.BATCH).values_list("tenant__namespace", "pk", "ports")
    endpoints = tuple(Endpoint(namespace, pk, tuple(ports)) for namespace, pk, ports in serving if ports)
    backend.apply_upkeep(Upkeep(_crews(cluster), endpoints))


def _crews(cluster: Cluster) -> tuple[Crew, ...]:
    """An evicted job counts as missing until it runs again, or a drain could take the rest bit by bit."""
    ran_since = Attempt.objects.filter(job=OuterRef("job"), number__gt=OuterRef("number")).exclude(running_at=None)
    evictions = Attempt.objects.filter(
        ~Exists(ran_since), job__in=cluster.jobs.unfinished(), outcome=Attempt.Outcome.EVICTED
    )
    missing = {job: (team, workers) for job, team, workers in evictions.values_list("job", "tenant", "job__workers")}
    evicted: Counter[int] = Counter()
    for team, workers in missing.values():
        evicted[team] += workers
    gangs: dict[int, dict[str, int]] = defaultdict(dict)
    for attempt in Attempt.objects.live().filter(pool__cluster=cluster, outcome="").exclude(job__in=missing):
        gangs[attempt.tenant_id][attempt.key] = len(attempt.nodes)
    teams = Tenant.objects.filter(pk__in=gangs)
    return tuple(Crew(team.namespace, gangs[team.pk], evicted[team.pk], team.drain_protected) for team in teams)
