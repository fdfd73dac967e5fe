"""Quick tests that rule out most of a long queue before any placement is tried.

They may pass a job that does not fit. While free capacity only shrinks, they never rule out one that does.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection
from functools import cached_property
from math import inf

from scheduling.engine.placement.fit import needed_until
from scheduling.engine.queue.admission import NO_HOSTS, Admission
from scheduling.engine.queue.ordering import has_earlier_turn
from scheduling.engine.state.hosts import Host
from scheduling.engine.tuning import ROUNDING
from scheduling.engine.types import MAX_WORKERS, Job, WorkerShape


class Prefilter:
    """Rules out the waiting jobs that could not start in one pass over a pool.

    Its first loops run for every waiting job, so they avoid function calls.
    """

    def __init__(self, admission: Admission) -> None:
        self.admission, self.snapshot, self.pool = admission, admission.snapshot, admission.pool
        self.pool_state, self.accounts = admission.pool_state, self.snapshot.ledger.accounts[self.pool]
        self._anywhere = _FreeCapacityFilter(admission, NO_HOSTS)
        self._unreserved: _FreeCapacityFilter | None = None

    def front_of_queue(self, team: str) -> list[Job]:
        """Returns the part of a team's queue that could hold a job inside its guarantee."""
        heads, account = self.snapshot.team_heads[self.pool][team], self.accounts[team]
        if account.used < account.guaranteed:
            return heads
        return heads[
            : bisect_right(heads, -self.snapshot.lowest_non_borrowing_priority, key=lambda job: job.seniority[0])
        ]

    def filter_guaranteed(self, team: str, jobs: list[Job]) -> list[Job]:
        """Returns those of the team's jobs that may be inside its guarantee."""
        account = self.accounts[team]
        most = self._devices(account.guaranteed - account.used)
        most_if_non_borrowing = self._devices(account.guaranteed - account.non_borrowing)
        return [job for job in jobs if 0 < job.total_gpus <= (most if job.tier.can_borrow else most_if_non_borrowing)]

    def with_room(self, team: str, jobs: list[Job], *, coarse: bool = False) -> list[Job]:
        """Returns those of a team's jobs that may fit in free capacity and under quota.

        With `coarse` it is quicker, and lets more jobs through.
        """
        if not jobs:
            return []
        most = min(self.pool_state.free_gpus, self._devices(self.snapshot.ledger.available(team, self.pool)))
        jobs = self._anywhere.coarse_filter(jobs, max(0, most))
        if coarse:
            return jobs
        if jobs and self.snapshot.ledger.is_capped(team):
            jobs = self._under_caps(jobs)
        jobs = list(filter(self._anywhere.may_fit, jobs))
        return jobs and self._filter_by_reservation(team, jobs)

    def has_room(self, job: Job) -> bool:
        """Returns whether one job may fit in free capacity and under quota."""
        fits = job.total_gpus <= self.pool_state.free_gpus and self._anywhere.may_fit(job)
        is_allowed = fits and not self.snapshot.ledger.violation(job, self.pool)
        return is_allowed and bool(self._filter_by_reservation(job.tenant, [job]))

    def invalidate(self, job: Job) -> None:
        """Drops cached slot counts after a job has passed the filter and still found no placement."""
        for capacity_filter in filter(None, (self._anywhere, self._unreserved)):
            capacity_filter.invalidate(job)

    def _devices(self, gpus: float) -> float:
        """Converts GPUs of quota to the pool's own devices, which are slices in a flavor."""
        return gpus / self.pool_state.pool.cost + ROUNDING

    def _under_caps(self, jobs: list[Job]) -> list[Job]:
        samples = {(job.owner, job.has_pods): job for job in jobs}
        left = {key: self.snapshot.ledger.left_under_caps(job, self.pool) for key, job in samples.items()}
        jobs = [job for job in jobs if job.total_gpus <= left[job.owner, job.has_pods]["gpus"] + ROUNDING]
        for resource in {resource for caps in left.values() for resource in caps} - {"gpus"}:
            jobs = [job for job in jobs if job.total(self.pool, resource) <= left[job.owner, job.has_pods][resource]]
        return jobs

    @cached_property
    def _widest_backfill(self) -> int:
        """The most GPUs that are free now on one reserved node. A backfilling job cannot wait for more."""
        reserved = self.admission.reservations.node_reservation
        hosts = reserved.hosts if reserved else NO_HOSTS
        return max([0, *(host.free_gpus - host.gpus_of(host.terminating) for host in hosts)])

    def _filter_by_reservation(self, team: str, jobs: list[Job]) -> list[Job]:
        """Drops the jobs that fit only on reserved nodes and may not backfill them."""
        if any(account.used < account.guaranteed for account in self.accounts[team].path):
            return jobs  # a guarantee beats a reservation
        reserved = self.admission.reservations.node_reservation
        if not reserved or reserved.job.id not in self.snapshot.waiting:
            return jobs
        elsewhere = self._unreserved = self._unreserved or _FreeCapacityFilter(self.admission, reserved.hosts)
        longest = reserved.backfill_window(self.admission.now, self.snapshot.tuning) + ROUNDING
        return [
            job
            for job in jobs
            if (job.saves_on_notice and job.pod_sets(self.pool)[-1].gpus <= self._widest_backfill)
            or (job.time_limit or inf) <= longest
            or not job.tier.can_borrow
            or job.id == reserved.job.id
            or has_earlier_turn(self.snapshot, job, reserved.job, self.pool)
            or elsewhere.may_fit(job)
        ]


class _FreeCapacityFilter:
    """Tests jobs against cached counts of the free slots on all hosts but those in `avoid`.

    Jobs that would run into the same maintenance windows share their counts.
    """

    def __init__(self, admission: Admission, avoid: Collection[Host]) -> None:
        self.admission, self.pool_state, self.pool, self.avoid = admission, admission.pool_state, admission.pool, avoid
        hosts = (*self.pool_state.under_maintenance, *admission.snapshot.cpu_nodes.under_maintenance)
        starts = {window.start for host in hosts for window in host.node.maintenance}
        self._window_starts = [*sorted(start for start in starts if start > admission.now), inf]
        self._reset()

    def coarse_filter(self, jobs: list[Job], most_gpus: float) -> list[Job]:
        """Returns the jobs of up to `most_gpus` GPUs whose largest role may fit."""
        slots = self._open_until(self._window_starts[0])
        return [job for job in jobs if job.total_gpus <= most_gpus and job.coarse_count <= slots[job.coarse_shape]]

    def may_fit(self, job: Job) -> bool:
        """Returns whether each of the job's roles may fit, taken alone."""
        window_start = inf
        if len(self._window_starts) > 1:
            until = needed_until(job, self.admission.now, self.admission.tuning)
            window_start = self._window_starts[bisect_left(self._window_starts, until)]
        slots = self._open_until(window_start)
        return job.coarse_count <= slots[job.coarse_shape] and not [
            pods for pods in job.pod_sets(self.pool) if pods.count > slots[pods.shape]
        ]

    def invalidate(self, job: Job) -> None:
        """Drops counts after a job failed to fit: all for a single worker, and only its own for a gang.

        A gang can fail for its topology, which says nothing of the other counts.
        """
        if job.workers == 1 and self.pool_state.free_gpus != self._free_gpus:
            self._reset()
        for slots in self._slot_counts.values():
            for pods in job.pod_sets(self.pool):
                slots.pop(pods.shape, None)

    def _reset(self) -> None:
        self._free_gpus = self.pool_state.free_gpus
        self._slot_counts: dict[float, _SlotCounts] = {}

    def _open_until(self, window_start: float) -> "_SlotCounts":
        if not self._free_gpus / 2 <= self.pool_state.free_gpus <= self._free_gpus:
            self._reset()
        if window_start not in self._slot_counts:
            self._slot_counts[window_start] = _SlotCounts(self.admission, self.avoid, window_start)
        return self._slot_counts[window_start]


class _SlotCounts(dict[WorkerShape, int]):
    """An upper bound on the number of workers of each shape that fit, computed on first use."""

    def __init__(self, admission: Admission, avoid: Collection[Host], until: float) -> None:
        self.admission, self.avoid, self.until = admission, avoid, until

    def __missing__(self, shape: WorkerShape) -> int:
        slots = 0
        for pool_state in self.admission.pool_state.usable_pools(shape):
            index = pool_state.free_capacity()
            hosts = index.with_room(index.usable(shape, self.admission.now, self.until, self.avoid), shape)
            if shape.exclusive:
                slots += hosts.bit_count()
            else:
                slots += index.count_slots(hosts, shape.gpus) if shape.gpus else hosts.bit_count() * MAX_WORKERS
        self[shape] = slots
        return slots
