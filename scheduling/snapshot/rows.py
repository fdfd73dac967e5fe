"""The tenants, and a cluster's nodes and live attempts, which cycles read often. Copy one before changing it."""

from collections.abc import Collection
from datetime import datetime

from django.db.models import OuterRef, Q, QuerySet, Subquery

from scheduling.models import Attempt, Checkpoint, Job, Node
from scheduling.snapshot.row_cache import RowCache
from tenants.models import Cluster, Tenant

OF_ITS_JOB = ("job__origin", "job__time_limit_s", "job__tolerations")

_tenants: RowCache[Tenant, Tenant] = RowCache(Tenant)
_nodes: RowCache[Node, Node] = RowCache(Node)
_attempts: RowCache[Attempt, Attempt] = RowCache(Attempt, Job)


def get_tenants() -> dict[int, Tenant]:
    """By id, in the order of their names."""
    rows = _tenants.read(None, Tenant.objects.all(), lambda row: row)
    return {row.pk: row for row in sorted(rows.values(), key=lambda row: row.name)}


def get_nodes(cluster: Cluster) -> dict[str, Node]:
    rows = _nodes.read(cluster.pk, Node.objects.filter(cluster=cluster), lambda row: row)
    return {row.name: row for row in rows.values()}


def list_live_attempts(cluster: Cluster, of_jobs: Collection[int] | None = None) -> list[Attempt]:
    """Oldest first, each with a few fields of its job. Reading any other would keep it too, and unchecked."""
    own = (field.name for field in Attempt._meta.concrete_fields)
    rows = Attempt.objects.live().filter(pool__cluster=cluster).select_related("job").only(*own, *OF_ITS_JOB)
    some = None if of_jobs is None else Q(job__in=of_jobs)
    return list(_attempts.read(cluster.pk, rows, lambda row: row, some=some).values())


def get_last_saves(attempts: QuerySet[Attempt]) -> dict[int, datetime]:
    """By attempt, when its last checkpoint was complete."""
    saves = Checkpoint.objects.filter(attempt=OuterRef("pk")).exclude(completed_at=None).order_by("-completed_at")
    latest = attempts.order_by().values_list("pk", Subquery(saves.values("completed_at")[:1]))
    return {pk: saved_at for pk, saved_at in latest if saved_at}
