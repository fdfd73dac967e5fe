"""When waiting jobs should start: the engine itself, run ahead on what is known of the future."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from math import inf

from scheduling.engine.costs import locality_wait
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Start
from scheduling.engine.reservations import expected_end
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.types import Run

MOST_STEPS = 60  # an answer is wanted at the speed of a page


def estimate_starts(snapshot: Snapshot, job_ids: Collection[int], now: float) -> dict[int, float]:
    """Assumes that nothing new arrives, that jobs use their whole time limits, and that those with none never end.

    A job whose start cannot be foreseen on those terms is left out.
    """
    starts: dict[int, float] = {}
    leaves_at: dict[int, float] = {}
    swept_at = snapshot.swept_at
    with snapshot.trial():
        snapshot.swept_at = -inf
        for _ in range(MOST_STEPS):
            for decision in plan(snapshot, now).decisions:
                snapshot.apply(decision, now)
                if isinstance(decision, Start) and decision.job in job_ids:
                    starts.setdefault(decision.job, now)
            for job_id, run in snapshot.runs.items():
                if run.stopping:
                    leaves_at.setdefault(job_id, now + _leaving_time(snapshot, run))
            ends = {job_id: leaves_at.get(job_id, expected_end(run, now)) for job_id, run in snapshot.runs.items()}
            now = min((*ends.values(), *(timer for timer in _timers(snapshot) if timer > now)), default=inf)
            if now == inf or len(starts) == len(job_ids):
                break
            for run in [snapshot.runs[job_id] for job_id, end in sorted(ends.items()) if end <= now]:
                if leaves_at.pop(run.job.id, None) is None:
                    snapshot.remove_run(run)
                else:
                    snapshot.requeue(replace(run.job, queued_at=now, interruptions=run.job.interruptions + 1))
    snapshot.swept_at = swept_at
    return starts


def _leaving_time(snapshot: Snapshot, run: Run) -> float:
    save_time = snapshot.tuning.assumed_save if run.job.save_time is None else run.job.save_time
    return min(save_time, run.job.tier.grace)


def _timers(snapshot: Snapshot) -> Iterator[float]:
    """Moments at which a waiting job may start with no other job having ended."""
    for queue in snapshot.queues.values():
        job = queue[0]
        yield job.not_before or 0
        for looseness in range(1, len(snapshot.levels) + 1) if job.workers > 1 else ():
            pool = snapshot.fleets[job.pools[0]].pool
            yield job.queued_at + locality_wait(job, pool, looseness, snapshot.tuning) + 1
    for fleet in snapshot.fleets.values():
        for host in fleet.under_maintenance:
            yield from (window.end for window in host.node.maintenance)
