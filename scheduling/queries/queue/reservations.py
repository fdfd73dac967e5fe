"""Nodes that are being kept for waiting jobs, and the large gangs that have none yet. For admins."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from django.core.cache import cache
from django.db.models import Count

from scheduling.engine.queue.reservations import reserve_nodes
from scheduling.models import Attempt, ClusterStatus, Hold, Job
from scheduling.models.job import TOTAL_GPUS
from scheduling.snapshot.load import load_snapshot
from tenants.hardware.accelerators import WHOLE
from tenants.models import Cluster

CACHE_S = 30  # a reservation's nodes take a whole snapshot to work out, and drift slowly
MOST_GANGS = 5


@dataclass(frozen=True)
class NodeReservation:
    job: Job
    nodes: Sequence[str]
    is_held: bool  # proven, and its jobs are leaving. Else reserved: taken node by node as they free up.
    ready_at: datetime | None = None  # when time limits will have emptied it, if they will
    fillers: int = 0  # jobs that use the gaps, and must make way


def list_reservations(cluster: Cluster, now: datetime) -> list[NodeReservation]:
    reserved = _get_reserved_nodes(cluster, now)
    holds = dict(Hold.objects.filter(pool__cluster=cluster).values_list("job", "nodes"))
    jobs = cluster.jobs.unfinished().select_related("tenant").in_bulk([*holds, *reserved])
    filling = Attempt.objects.live().filter(backfill_for__in=list(reserved)).order_by().values_list("backfill_for")
    fillers = dict(filling.annotate(Count("pk")))
    places = [
        NodeReservation(jobs[pk], nodes, is_held=False, ready_at=ready_at, fillers=fillers.get(pk, 0))
        for pk, (nodes, ready_at) in reserved.items()
        if pk in jobs and pk not in holds and jobs[pk].state == Job.State.WAITING
    ]
    return places + [NodeReservation(jobs[pk], sorted(set(holds[pk])), is_held=True) for pk in holds if pk in jobs]


def _get_reserved_nodes(cluster: Cluster, now: datetime) -> dict[int, tuple[list[str], datetime | None]]:
    """The cycle records only whose turn it is, since it picks the nodes afresh each time."""
    turns = ClusterStatus.objects.filter(cluster=cluster).values_list("reserved_for", flat=True).first()
    if not turns or not cluster.is_managed:
        return {}
    key = f"reserved:{cluster.uid}:{'-'.join(map(str, sorted(turns.values())))}"
    found: dict[int, tuple[list[str], datetime | None]] | None = cache.get(key)
    if found is None:
        snapshot = load_snapshot(cluster, now)
        found = {
            reservation.job.id: (
                sorted(host.name for host in reservation.hosts),
                datetime.fromtimestamp(reservation.ready_at, UTC) if reservation.ready_at < inf else None,
            )
            for pool in turns.keys() & snapshot.pool_states.keys()
            if (reservation := reserve_nodes(snapshot, pool, now.timestamp()))
        }
        cache.set(key, found, CACHE_S)
    return found


def list_unreserved_gangs(cluster: Cluster, reservations: Sequence[NodeReservation]) -> list[Job]:
    """The largest that have no nodes kept for them."""
    gangs = (
        cluster.jobs.queued()
        .filter(workers__gt=1, gpus__gt=0, throttled=False, device_units=WHOLE)
        .exclude(pk__in=[place.job.pk for place in reservations])
    )
    return list(gangs.select_related("tenant").order_by(TOTAL_GPUS.desc(), "pk")[:MOST_GANGS])
