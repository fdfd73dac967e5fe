"""Measures a replay: delay, waits, allocation, locality and waste.

Jobs that did not finish are counted, and left out of every other figure.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from scheduling.simulator.model import SimulatedAttempt
from scheduling.simulator.runner import Replay
from scheduling.simulator.trace import Trace, TraceJob

LARGE_GANG_GPUS = 32
LASTING_S = 600  # a start that is undone sooner does not end a wait


@dataclass(frozen=True, slots=True)
class Finished:
    """A job that ran to its end, with all its attempts."""

    job: TraceJob
    attempts: Sequence[SimulatedAttempt]

    @property
    def end_s(self) -> float:
        return _end(self.attempts[-1])

    @property
    def delay_s(self) -> float:
        """How much later the job finished than it would have alone: waiting, lost work and slowdown together."""
        return max(0, self.end_s - self.job.submit_s - self.job.duration_s)

    @property
    def wait_s(self) -> float:
        """The time from submission to the first attempt that was not preempted within `LASTING_S`."""
        lasting = (attempt for attempt in self.attempts if _held_s(attempt) >= LASTING_S)
        return next(lasting, self.attempts[-1]).start_s - self.job.submit_s

    @property
    def wasted_gpu_s(self) -> float:
        """The GPU time spent saving, restoring and redoing lost work."""
        *stopped, last = self.attempts
        restoring = (last.working_from_s - last.start_s) * last.gpus
        return sum((_held_s(one) - one.kept_s * one.slowdown) * one.gpus for one in stopped) + restoring


@dataclass(frozen=True)
class Figures:
    """The figures of one replay. A figure is None where there was nothing to measure."""

    jobs: int
    unfinished_jobs: int
    mean_delay_s: float | None
    large_gang_mean_wait_s: float | None
    in_guarantee_p99_wait_s: float | None
    allocation_when_full_pct: float | None
    gang_time_rack_local_pct: float | None
    wasted_by_preemption_pct: float | None
    preemptions: dict[str, int]  # by reason
    most_preemptions_of_one_job: int


def finished_jobs(replay: Replay) -> list[Finished]:
    by_job: dict[str, list[SimulatedAttempt]] = defaultdict(list)
    for attempt in replay.attempts:
        by_job[attempt.job.job].append(attempt)
    done = (attempts for attempts in by_job.values() if attempts[-1].end_s is not None)
    return [Finished(attempts[0].job, attempts) for attempts in done if attempts[-1].notice_s is None]


def measure(trace: Trace, replay: Replay) -> Figures:
    jobs = finished_jobs(replay)
    attempts = [attempt for one in jobs for attempt in one.attempts]
    gangs = [attempt for attempt in attempts if attempt.job.workers > 1]
    return Figures(
        jobs=len(jobs),
        unfinished_jobs=len(trace.jobs) - len(jobs),
        mean_delay_s=mean([one.delay_s for one in jobs]),
        large_gang_mean_wait_s=mean([one.wait_s for one in jobs if one.job.gpus >= LARGE_GANG_GPUS]),
        in_guarantee_p99_wait_s=percentile((one.wait_s for one in _inside_guarantee(trace, jobs)), 99),
        allocation_when_full_pct=_allocation_when_full(jobs, sum(node.gpus for node in trace.nodes)),
        gang_time_rack_local_pct=_percent(
            sum(_held_s(attempt) * attempt.gpus for attempt in gangs if not attempt.is_spread),
            sum(_held_s(attempt) * attempt.gpus for attempt in gangs),
        ),
        wasted_by_preemption_pct=_percent(
            sum(one.wasted_gpu_s for one in jobs), sum(one.job.duration_s * one.job.gpus for one in jobs)
        ),
        preemptions=dict(Counter(str(attempt.reason) for attempt in attempts if attempt.reason)),
        most_preemptions_of_one_job=max((len(one.attempts) - 1 for one in jobs), default=0),
    )


def mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def mean_gpus_held(jobs: Sequence[Finished], start_s: float, slot_s: float, slots: int) -> list[float]:
    """Returns the mean number of GPUs allocated in each of `slots` equal time slots."""
    held = [0.0] * slots
    for attempt in (attempt for one in jobs for attempt in one.attempts):
        first, last = (attempt.start_s - start_s) / slot_s, (_end(attempt) - start_s) / slot_s
        for slot in range(int(first), min(slots, int(last) + 1)):
            held[slot] += attempt.gpus * (min(last, slot + 1) - max(first, slot))
    return held


def _inside_guarantee(trace: Trace, jobs: Sequence[Finished]) -> Iterator[Finished]:
    """Yields the jobs that, with all their tenant's unfinished jobs, fitted its guarantee when they were submitted."""
    guarantees: Counter[str] = Counter()
    for row in trace.tenants:
        guarantees[row.tenant] += row.guaranteed_gpus
    events = [(one.job.submit_s, 1, one) for one in jobs] + [(one.end_s, -1, one) for one in jobs]
    asked: Counter[str] = Counter()
    for time_s, sign, one in sorted(events, key=lambda event: (event[0], event[1], event[2].job.job)):
        tenant = one.job.tenant
        asked[tenant] += sign * one.job.gpus
        if sign > 0 and one.job.gpus and asked[tenant] <= guarantees[tenant] + _granted(trace, tenant, time_s):
            yield one


def _granted(trace: Trace, tenant: str, time_s: float) -> int:
    begun = (grant for grant in trace.grants if grant.tenant == tenant and grant.start_s <= time_s)
    return sum(grant.guaranteed_gpus for grant in begun if grant.end_s is None or time_s < grant.end_s)


def _allocation_when_full(jobs: Sequence[Finished], capacity: int) -> float | None:
    """Returns the percentage of GPUs allocated during the time in which unfinished jobs requested all of them."""
    more_asked: dict[float, int] = defaultdict(int)
    more_held: dict[float, int] = defaultdict(int)
    for one in jobs:
        more_asked[one.job.submit_s] += one.job.gpus
        more_asked[one.end_s] -= one.job.gpus
        for attempt in one.attempts:
            more_held[attempt.start_s] += attempt.gpus
            more_held[_end(attempt)] -= attempt.gpus
    asked = held = 0
    since = full_s = held_gpu_s = 0.0
    for time_s in sorted(more_asked.keys() | more_held.keys()):
        if asked >= capacity:
            full_s += time_s - since
            held_gpu_s += held * (time_s - since)
        since, asked, held = time_s, asked + more_asked[time_s], held + more_held[time_s]
    return _percent(held_gpu_s, capacity * full_s)


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def _end(attempt: SimulatedAttempt) -> float:
    assert attempt.end_s is not None
    return attempt.end_s


def _held_s(attempt: SimulatedAttempt) -> float:
    return _end(attempt) - attempt.start_s


def percentile(values: Iterable[float], rank: int) -> float | None:
    """Returns the least of the values that `rank` per cent of them do not exceed, or None if there are none."""
    ordered = sorted(values)
    return ordered[(rank * len(ordered) - 1) // 100] if ordered else None
