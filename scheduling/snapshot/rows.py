"""The cached tenants, nodes and live attempts. Threads share these rows, so copy one before changing it."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import NamedTuple

from django.db.models import OuterRef, QuerySet, Subquery

from scheduling.models import Attempt, Checkpoint, Job, Node
from scheduling.snapshot.cache import CachedRows, Row
from tenants.models import Cluster, Tenant

JOB_FIELDS_OF_ATTEMPT = ("job__origin", "job__time_limit_s", "job__tolerations")


class LiveAttempt(NamedTuple):
    row: Attempt
    saved_at: datetime | None  # when its last checkpoint was complete


_tenants: CachedRows[Tenant, Tenant] = CachedRows(Tenant.objects.all())


def get_tenants() -> dict[int, Tenant]:
    """Returns every tenant by id, in the order of their names."""
    return {row.pk: row for row in sorted(_tenants.read(_load_rows).values(), key=lambda row: row.name)}


def get_nodes(cluster: Cluster) -> dict[str, Node]:
    """Returns the cluster's nodes by name."""
    return {row.name: row for row in _get_node_cache(cluster.pk).read(_load_rows).values()}


def get_live_attempts(cluster: Cluster) -> Mapping[int, LiveAttempt]:
    """Returns the attempts that have not ended, by id and oldest first.

    Of an attempt's job, use only JOB_FIELDS_OF_ATTEMPT. Any other field would cost a query for each attempt.
    """
    return _get_attempt_cache(cluster.pk).read(_load_attempts)


def list_live_attempts(cluster: Cluster) -> list[Attempt]:
    """Returns the rows of `get_live_attempts`."""
    return [attempt.row for attempt in get_live_attempts(cluster).values()]


def get_last_saves(attempts: QuerySet[Attempt]) -> dict[int, datetime]:
    """Returns, by attempt, when its last checkpoint was complete. It asks the database, and not the cache."""
    saves = Checkpoint.objects.filter(attempt=OuterRef("pk")).exclude(completed_at=None).order_by("-completed_at")
    latest = attempts.order_by().values_list("pk", Subquery(saves.values("completed_at")[:1]))
    return {pk: saved_at for pk, saved_at in latest if saved_at}


@cache
def _get_node_cache(cluster_id: int) -> CachedRows[Node, Node]:
    return CachedRows(Node.objects.filter(cluster=cluster_id))


@cache
def _get_attempt_cache(cluster_id: int) -> CachedRows[Attempt, LiveAttempt]:
    return CachedRows(Attempt.objects.live().filter(pool__cluster=cluster_id), {Job: "job", Checkpoint: "pk"})


def _load_rows(rows: QuerySet[Row]) -> Iterator[tuple[int, Row]]:
    return ((row.pk, row) for row in rows)


def _load_attempts(attempts: QuerySet[Attempt]) -> Iterator[tuple[int, LiveAttempt]]:
    own = (field.name for field in Attempt._meta.concrete_fields)
    rows, saves = list(attempts.select_related("job").only(*own, *JOB_FIELDS_OF_ATTEMPT)), get_last_saves(attempts)
    return ((row.pk, LiveAttempt(row, saves.get(row.pk))) for row in rows)
