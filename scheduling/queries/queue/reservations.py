"""The nodes that are reserved for waiting jobs, and the large gangs that have no reservation yet.

Only admins see these.
"""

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

CACHE_S = 30  # finding a reservation's nodes takes a whole snapshot, and they change slowly
MAX_GANGS = 5


@dataclass(frozen=True)
class NodeReservation:
    """The nodes that one waiting job will start on."""

    job: Job
    nodes: Sequence[str]
    is_held: bool  # True: the victims there are stopping. False: each node is taken as it becomes free.
    ready_at: datetime | None = None  # when time limits will have emptied it, if they will
    fillers: int = 0  # how many backfill jobs run there, and must make way


def list_reservations(cluster: Cluster, now: datetime) -> list[NodeReservation]:
    """Returns the cluster's reservations for starving jobs, and then the nodes held for preemptors."""
    reserved = _get_reserved_nodes(cluster, now)
    holds = dict(Hold.objects.filter(pool__cluster=cluster).values_list("job", "nodes"))
    jobs = cluster.jobs.unfinished().select_related("tenant").in_bulk([*holds, *reserved])
    filling = Attempt.objects.live().filter(backfill_for__in=list(reserved)).order_by().values_list("backfill_for")
    fillers = dict(filling.annotate(Count("pk")))
    reservations = [
        NodeReservation(jobs[pk], nodes, is_held=False, ready_at=ready_at, fillers=fillers.get(pk, 0))
        for pk, (nodes, ready_at) in reserved.items()
        if pk in jobs and pk not in holds and jobs[pk].state == Job.State.WAITING
    ]
    return reservations + [
        NodeReservation(jobs[pk], sorted(set(holds[pk])), is_held=True) for pk in holds if pk in jobs
    ]


def _get_reserved_nodes(cluster: Cluster, now: datetime) -> dict[int, tuple[list[str], datetime | None]]:
    """Returns the reserved nodes and when they should be empty, by job id.

    The cycle stores only which job has each pool's reservation, since it picks the nodes again each time.
    """
    reserved_for = ClusterStatus.objects.filter(cluster=cluster).values_list("reserved_for", flat=True).first()
    if not reserved_for or not cluster.is_managed:
        return {}
    key = f"reserved:{cluster.uid}:{'-'.join(map(str, sorted(reserved_for.values())))}"
    found: dict[int, tuple[list[str], datetime | None]] | None = cache.get(key)
    if found is None:
        snapshot = load_snapshot(cluster, now)
        found = {
            reservation.job.id: (
                sorted(host.name for host in reservation.hosts),
                datetime.fromtimestamp(reservation.ready_at, UTC) if reservation.ready_at < inf else None,
            )
            for pool in reserved_for.keys() & snapshot.pool_states.keys()
            if (reservation := reserve_nodes(snapshot, pool, now.timestamp()))
        }
        cache.set(key, found, CACHE_S)
    return found


def list_unreserved_gangs(cluster: Cluster, reservations: Sequence[NodeReservation]) -> list[Job]:
    """Returns the largest waiting gangs that have no reservation."""
    gangs = (
        cluster.jobs.queued()
        .filter(workers__gt=1, gpus__gt=0, device_units=WHOLE)
        .exclude(pk__in=[reservation.job.pk for reservation in reservations])
    )
    return list(gangs.select_related("tenant").order_by(TOTAL_GPUS.desc(), "pk")[:MAX_GANGS])
