"""A cluster's nodes and live attempts, which each cycle reads several times. Copy one before changing it."""

from datetime import datetime

from django.db.models import OuterRef, QuerySet, Subquery

from scheduling.models import Attempt, Checkpoint, Job, Node
from scheduling.row_cache import RowCache
from tenants.models import Cluster

OF_ITS_JOB = ("job__origin", "job__time_limit_s", "job__tolerations")

_nodes: RowCache[Node, Node] = RowCache(Node)
_attempts: RowCache[Attempt, Attempt] = RowCache(Attempt, Job)


def nodes_of(cluster: Cluster) -> dict[str, Node]:
    rows = _nodes.read(cluster.pk, Node.objects.filter(cluster=cluster), lambda row: row)
    return {row.name: row for row in rows.values()}


def live_attempts(cluster: Cluster) -> list[Attempt]:
    """Oldest first, each with a few fields of its job. Reading any other would keep it too, and unchecked."""
    own = (field.name for field in Attempt._meta.concrete_fields)
    rows = Attempt.objects.live().filter(pool__cluster=cluster).select_related("job").only(*own, *OF_ITS_JOB)
    return list(_attempts.read(cluster.pk, rows, lambda row: row).values())


def last_saves(attempts: QuerySet[Attempt]) -> dict[int, datetime]:
    """By attempt, when its last checkpoint was complete."""
    saves = Checkpoint.objects.filter(attempt=OuterRef("pk")).exclude(completed_at=None).order_by("-completed_at")
    latest = attempts.order_by().values_list("pk", Subquery(saves.values("completed_at")[:1]))
    return {pk: saved_at for pk, saved_at in latest if saved_at}
