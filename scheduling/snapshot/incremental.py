"""Keeps a large cluster's snapshot from cycle to cycle, since updating it costs much less than building a new one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter

from scheduling.engine import types
from scheduling.engine.state.hosts import ZonedHost
from scheduling.engine.state.snapshot import Snapshot
from scheduling.snapshot.cache import find_changed_keys
from scheduling.snapshot.fleet import FleetRows
from scheduling.snapshot.rows import LiveAttempt

MIN_JOBS = 2000  # with fewer, a new snapshot takes only some milliseconds

_get_run_fields = attrgetter(*(each.name for each in fields(types.Run)))


@dataclass(frozen=True)
class LoadedSnapshot:
    """A snapshot, with the cached values that it was built from."""

    snapshot: Snapshot
    fleet: FleetRows
    tenants: list[types.Tenant]
    jobs: Mapping[int, types.Job]
    attempts: Mapping[int, LiveAttempt]  # by job

    def find_changed_jobs(self, jobs: Mapping[int, types.Job], attempts: Mapping[int, LiveAttempt]) -> set[int]:
        """Returns the jobs whose own values or attempts are no longer those in the snapshot."""
        return find_changed_keys(self.jobs, jobs) | find_changed_keys(self.attempts, attempts)


class SnapshotCache:
    """Holds a cluster's last snapshot. It belongs to one thread, which may change the snapshot only inside trials."""

    def __init__(self) -> None:
        self._loaded: LoadedSnapshot | None = None

    def take(self, fleet: FleetRows) -> LoadedSnapshot | None:
        """Removes and returns the snapshot, unless its fleet has changed. So an update that fails leaves none here."""
        loaded, self._loaded = self._loaded, None
        return loaded if loaded and loaded.fleet.is_same_as(fleet) else None

    def put(self, loaded: LoadedSnapshot) -> None:
        """Stores the snapshot if it is large and has no NUMA zones, whose use by a run cannot be undone."""
        snapshot = loaded.snapshot
        has_zones = any(each.host_type is ZonedHost for each in snapshot.pool_states.values())
        if len(snapshot.waiting) + len(snapshot.runs) >= MIN_JOBS and not has_zones:
            self._loaded = loaded


def update_snapshot(
    snapshot: Snapshot,
    changed: Collection[int],
    runs: Mapping[int, types.Run],
    holds: Mapping[int, types.Hold],
    queue: Mapping[int, types.Job],
) -> None:
    """Replaces what the snapshot has of the `changed` jobs, which include all that have a hold or had one.

    A run or a waiting job that is equal to its replacement stays as it is.
    """
    for hold in list(snapshot.holds.values()):
        snapshot.remove_hold(hold)
    for pk in changed:
        if (run := snapshot.runs.get(pk)) and (pk not in runs or _get_run_fields(runs[pk]) != _get_run_fields(run)):
            snapshot.remove_run(run)
        if (job := snapshot.waiting.get(pk)) and queue.get(pk) != job:
            snapshot.dequeue(job)
    for pk in sorted(pk for pk in runs if pk not in snapshot.runs):
        snapshot.add_run(runs[pk])
    for hold in holds.values():
        snapshot.add_hold(hold)
    for pk in sorted(pk for pk in queue if pk not in snapshot.waiting):
        snapshot.enqueue(queue[pk])
