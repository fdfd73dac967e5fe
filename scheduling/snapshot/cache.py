"""Keeping a large cluster's snapshot from cycle to cycle, as bringing it up to date costs less than a new one."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from django.forms import model_to_dict

from scheduling.engine import types
from scheduling.engine.state.hosts import ZonedHost
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Attempt, Cordon, Maintenance, Node
from scheduling.snapshot.jobs import JobInPlay
from scheduling.snapshot.row_cache import version_of_tables
from tenants.models import Cluster, Pool

FEWEST_JOBS = 2000  # with fewer, a new one takes only some milliseconds

_particulars = attrgetter("job", "pool", "nodes", "started_at", "saved_at", "stopping", "backfill_for", "as_queued")


class KnownRun(NamedTuple):
    """A run, and what it was made from. The row caches hand out the same objects until their rows change."""

    run: types.Run
    job: JobInPlay
    attempt: Attempt
    saved_at: datetime | None


@dataclass
class Standing:
    """Only one thread at a time may have it, and that must change the snapshot only inside trials."""

    snapshot: Snapshot | None = None
    frame: object = None  # all that the snapshot was built on, but for jobs and quotas
    tenants: list[types.Tenant] = field(default_factory=list)
    runs: dict[int, KnownRun] = field(default_factory=dict)  # by job

    def take(self, cluster: Cluster, pools: list[Pool], tenants: list[types.Tenant], now: datetime) -> Snapshot | None:
        """The snapshot, unless its nodes have changed. It is no longer kept until `keep` is called."""
        snapshot, earlier, self.snapshot = self.snapshot, self.frame, None
        if earlier is not None:
            under_way = [(window.pk, window.starts_at <= now) for window in cluster.maintenance.unexpired(now)]
            settings = [model_to_dict(row) for row in (cluster, *pools)]  # as they were read, which may be earlier
            self.frame = version_of_tables(Node, Cordon, Maintenance), settings, under_way
        former, self.tenants = self.tenants, tenants
        if snapshot is None or earlier != self.frame:
            return None
        if tenants != former:  # as they do each minute, by their past use
            snapshot.set_tenants(tenants, now.timestamp())
        return snapshot

    def keep(self, snapshot: Snapshot, runs: dict[int, KnownRun]) -> None:
        if len(snapshot.waiting) + len(snapshot.runs) < FEWEST_JOBS:
            self.frame = None
        elif self.frame is None:
            self.frame = ()  # so the next is framed, which a small cluster is spared
        elif not any(fleet.host_type is ZonedHost for fleet in snapshot.pool_states.values()):  # `mark_allocated` lasts
            self.snapshot, self.runs = snapshot, runs


def bring_up_to_date(
    snapshot: Snapshot,
    runs: Mapping[int, types.Run],
    holds: Iterable[types.Hold],
    queue: Mapping[int, types.Job],
    among: Collection[int] | None,
) -> None:
    """If `among` is given, `queue` tells only of those jobs."""
    for hold in list(snapshot.holds.values()):
        snapshot.remove_hold(hold)
    for pk, run in list(snapshot.runs.items()):
        if (present := runs.get(pk)) is not run and (not present or _particulars(present) != _particulars(run)):
            snapshot.remove_run(run)
    waiting = snapshot.waiting
    known = waiting.values() if among is None else [waiting[pk] for pk in among if pk in waiting]
    for job in [job for job in known if (latest := queue.get(job.id)) is not job and latest != job]:
        snapshot.dequeue(job)
    for pk in sorted(runs.keys() - snapshot.runs.keys()):
        snapshot.add_run(runs[pk])
    for hold in holds:
        snapshot.add_hold(hold)
    for pk in sorted(queue.keys() - waiting.keys()):
        snapshot.enqueue(queue[pk])
