"""Quick tests that rule out most of a long queue. While room only shrinks, they are never wrong when they say no."""

from collections.abc import Collection
from math import inf

from scheduling.engine.admission import NOWHERE, Admission
from scheduling.engine.fleet import Host
from scheduling.engine.types import Job

ROUNDING = 1e-6  # of sums of slices


class Sieve:
    """Its loops run for every waiting job, and so make no calls."""

    def __init__(self, admission: Admission) -> None:
        self.admission, self.snapshot, self.pool = admission, admission.snapshot, admission.pool
        self.fleet, self.accounts = admission.fleet, self.snapshot.ledger.accounts[self.pool]
        self._anywhere = _Places(admission, NOWHERE)
        self._unreserved: _Places | None = None

    def entitled(self, team: str, jobs: list[Job]) -> list[Job]:
        """Those of the team's jobs that may be inside its guarantee."""
        account, cost = self.accounts[team], self.fleet.pool.cost
        most = (account.guaranteed - account.used) / cost + ROUNDING
        most_if_protected = (account.guaranteed - account.unborrowable) / cost + ROUNDING
        return [job for job in jobs if job.total_gpus <= (most if job.tier.can_borrow else most_if_protected)]

    def with_room(self, team: str, jobs: list[Job]) -> list[Job]:
        """Those of the team's jobs that may fit in free room, and under its limits."""
        headroom = self.snapshot.ledger.headroom(team, self.pool) / self.fleet.pool.cost + ROUNDING
        if not jobs or (most := min(self.fleet.free_gpus, headroom)) < 1:
            return []
        jobs = self._anywhere.holding(jobs, most)
        reserved = self.admission.of_nodes if jobs else None
        if not reserved or reserved.job.tenant == team or reserved.job.id not in self.snapshot.waiting:
            return jobs
        if any(account.used < account.guaranteed for account in self.accounts[team].path):
            return jobs  # a guarantee beats a reservation
        self._unreserved = self._unreserved or _Places(self.admission, reserved.hosts)
        longest = reserved.gap(self.admission.now, self.snapshot.tuning)
        elsewhere = {job.id for job in self._unreserved.holding(jobs, most)}
        return [
            job
            for job in jobs
            if job.id in elsewhere
            or job.saves_on_notice
            or (job.time_limit or inf) <= longest + ROUNDING
            or not job.tier.can_borrow
        ]

    def has_room(self, job: Job) -> bool:
        fits = self._anywhere.holding([job], self.fleet.free_gpus)
        return bool(fits) and not self.snapshot.ledger.barrier(job, self.pool)

    def look_again(self, job: Job) -> None:
        """It has found no room, so what is known of jobs like it may be out of date."""
        for places in (self._anywhere, self._unreserved):
            if places is not None:
                places.forget(job)


Needs = tuple[int, int, int, frozenset[str], frozenset[str]]


class _Places(dict[Needs, int]):
    """At most how many workers there is room for, by what each needs, with CPU and memory rounded down."""

    def __init__(self, admission: Admission, avoid: Collection[Host]) -> None:
        self.snapshot, self.fleet, self.avoid = admission.snapshot, admission.fleet, avoid
        self.free_gpus = self.fleet.free_gpus
        self._steps: tuple[int, int] | None = None

    def __bool__(self) -> bool:
        return True

    def holding(self, jobs: list[Job], most_gpus: float) -> list[Job]:
        if not self.free_gpus / 2 <= self.fleet.free_gpus <= self.free_gpus:
            self.clear()
            self.free_gpus = self.fleet.free_gpus
        cpu, memory = self.steps()
        return [
            job
            for job in jobs
            if job.total_gpus <= most_gpus
            and job.workers <= self[job.gpus, job.cpu // cpu, job.memory // memory, job.tolerations, job.needs]
        ]

    def forget(self, job: Job) -> None:
        cpu, memory = self.steps()
        self.pop((job.gpus, job.cpu // cpu, job.memory // memory, job.tolerations, job.needs), None)

    def steps(self) -> tuple[int, int]:
        if self._steps is None:
            index = self.snapshot.vacancies(self.fleet.name)
            self._steps = index.cpu_step, index.memory_step
        return self._steps

    def __missing__(self, needs: Needs) -> int:
        gpus, cpu, memory, tolerations, traits = needs
        index = self.snapshot.vacancies(self.fleet.name)
        hosts = index.open_to(lambda host: host.node.taints <= tolerations and traits <= host.node.traits, self.avoid)
        hosts = index.with_room(hosts, gpus, cpu * index.cpu_step, memory * index.memory_step)
        self[needs] = index.places(hosts, gpus) if hosts else 0
        return self[needs]
