"""Estimates when waiting jobs will start, by running the engine forward in simulated time."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from heapq import nsmallest
from math import inf
from statistics import median

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Start
from scheduling.engine.preemption.cost import locality_wait, starvation_threshold, stop_cost
from scheduling.engine.queue.reserved_nodes import expected_end
from scheduling.engine.state.snapshot import Snapshot, fifo_key
from scheduling.engine.tuning import (
    DETAILED_ESTIMATE_STEPS,
    GUESSED_RUNTIME_PER_AGE,
    MAX_ESTIMATE_STEPS,
    MIN_GUESSED_RUNTIME,
)
from scheduling.engine.types import Job, Run


@dataclass(frozen=True, slots=True)
class Estimate:
    """The time at which a job is expected to start."""

    start: float
    is_rough: bool  # it rests on a guess at when jobs with no time limit will end


def estimate_starts(
    snapshot: Snapshot, job_ids: Collection[int], now: float, should_continue: Callable[[], bool] = lambda: True
) -> dict[int, Estimate]:
    """Returns when these jobs should start, if nothing new arrives and jobs use their whole time limits.

    Where the limits give no start, a job without one is taken to be halfway through: run times have a long tail, so the
    longer a job has run, the longer it is likely to go on. A job whose start is still not in sight is left out.
    `should_continue` is called before each step.
    """
    firm = _simulate_starts(snapshot, job_ids, now, expected_end, should_continue)
    estimates = {job_id: Estimate(start, is_rough=False) for job_id, start in firm.items()}
    ages = [now - run.started_at for run in snapshot.runs.values() if not run.job.time_limit]
    if ages and (unknown := set(job_ids) - set(firm)):
        typical = max(GUESSED_RUNTIME_PER_AGE * median(ages), MIN_GUESSED_RUNTIME)

        def guessed_end(run: Run, moment: float) -> float:
            if run.job.time_limit:
                return expected_end(run, moment)
            return (
                run.started_at + typical
                if run.started_at > now
                else now + max(now - run.started_at, MIN_GUESSED_RUNTIME)
            )

        rough = _simulate_starts(snapshot, unknown, now, guessed_end, should_continue)
        estimates |= {job_id: Estimate(start, is_rough=True) for job_id, start in rough.items()}
    return estimates


def _simulate_starts(
    snapshot: Snapshot,
    job_ids: Collection[int],
    now: float,
    end_of: Callable[[Run, float], float],
    should_continue: Callable[[], bool],
) -> dict[int, float]:
    """Plans, advances to the next event and repeats, and returns when each of these jobs started."""
    starts: dict[int, float] = {}
    leaves_at: dict[int, float] = {}
    windows = (window for host in snapshot.hosts_under_maintenance() for window in host.node.maintenance)
    edges = {edge for window in windows for edge in (window.start, window.end)}
    close_steps = min(DETAILED_ESTIMATE_STEPS, snapshot.tuning.sample_size(snapshot.size, 0))
    with _estimate_trial(snapshot, now, own_ledger=bool(edges)):
        for step in range(MAX_ESTIMATE_STEPS):
            if not should_continue():
                break
            if now in edges:
                snapshot.set_tenants(snapshot.ledger.tenants.values(), now)
            for decision in plan(snapshot, now).decisions:
                snapshot.apply(decision, now)
                if isinstance(decision, Start) and decision.job in job_ids:
                    starts.setdefault(decision.job, now)
            for job_id, run in snapshot.runs.items():
                if run.stopping:
                    leaves_at.setdefault(job_id, now + run.save_time)
            ends = {job_id: leaves_at.get(job_id, end_of(run, now)) for job_id, run in snapshot.runs.items()}
            watched = _jobs_with_timers(snapshot, job_ids)
            timers = [*edges, *_timers(snapshot, watched)]
            timers += _chances_to_preempt(snapshot, watched) if step < close_steps else ()
            before, now = now, min((*ends.values(), *(timer for timer in timers if timer > now)), default=inf)
            if now == inf or len(starts) == len(job_ids):
                break
            _add_to_past_use(snapshot, now - before)
            for run in [snapshot.runs[job_id] for job_id, end in sorted(ends.items()) if end <= now]:
                if leaves_at.pop(run.job.id, None) is None:
                    snapshot.remove_run(run)
                else:
                    snapshot.requeue(run.job_once_stopped(now))
            _save_when_due(snapshot, now)
    return starts


@contextmanager
def _estimate_trial(snapshot: Snapshot, now: float, *, own_ledger: bool) -> Iterator[None]:
    """Opens a trial in which every cycle is periodic. With `own_ledger`, guarantees may be recomputed in it."""
    periodic_cycle_at, ledger = snapshot.periodic_cycle_at, snapshot.ledger
    snapshot.periodic_cycle_at = -inf
    tenants = ledger.tenants.copy()
    quotas = {account: account.quota for accounts in ledger.accounts.values() for account in accounts.values()}
    if own_ledger:
        snapshot.set_tenants(ledger.tenants.values(), now)
    try:
        with snapshot.trial():
            yield
    finally:
        snapshot.periodic_cycle_at, snapshot.ledger = periodic_cycle_at, ledger
        ledger.tenants = tenants
        for account, quota in quotas.items():
            account.quota = quota


def _add_to_past_use(snapshot: Snapshot, seconds: float) -> None:
    """Adds what people hold to their past use, in the teams that have jobs waiting, since it decides their turns."""
    waiting = {
        (team, snapshot.pool_states[pool].quota_pool)
        for pool, by_team in snapshot.team_heads.items()
        for team, heads in by_team.items()
        if heads
    }
    for team, pool in waiting:
        account, settings = snapshot.ledger.accounts[pool][team], snapshot.pool_states[pool].pool
        past_use = settings.past_use_after(seconds, account.quota.past_use_by_person, account.by_person)
        snapshot.ledger.record_use(team, pool, past_use_by_person=past_use)


def _save_when_due(snapshot: Snapshot, now: float) -> None:
    """Records the periodic checkpoints that running jobs would have saved by now."""
    for run in list(snapshot.runs.values()):
        every = run.job.checkpoint_every
        if every and not run.job.saves_on_notice and now - run.saved_at >= every:
            snapshot.remove_run(run)
            snapshot.add_run(replace(run, saved_at=now - (now - run.saved_at) % every))


def _jobs_with_timers(snapshot: Snapshot, job_ids: Collection[int]) -> list[Job]:
    """Returns the waiting jobs whose timers are simulated: those asked about, and a sample of the oldest."""
    heads = (queue[0] for queue in snapshot.queues.values())
    oldest = nsmallest(snapshot.tuning.sample_size(len(snapshot.queues), 0), heads, key=fifo_key)
    return list(dict.fromkeys([*filter(None, map(snapshot.waiting.get, job_ids)), *oldest]))


def _chances_to_preempt(snapshot: Snapshot, jobs: list[Job]) -> Iterator[float]:
    """Yields the moments at which a lower tier in a waiting job's team becomes cheap enough to stop."""
    tuning = snapshot.tuning
    for job in jobs:
        for run in snapshot.ledger.account(job, job.pools[0]).runs.values():
            if run.job.tier.priority < job.tier.priority:
                yield run.started_at + run.job.tier.min_run
                yield run.saved_at + (run.job.checkpoint_every or 0)
                yield job.queued_at + starvation_threshold(job, snapshot.pool_states[run.pool].pool)
                yield job.queued_at + stop_cost(run, run.saved_at, tuning) / (job.total_gpus + tuning.owner_gpus) + 1


def _timers(snapshot: Snapshot, jobs: list[Job]) -> Iterator[float]:
    """Yields the moments at which one of these jobs may start, or a job be drained, with no other job having ended."""
    for job in jobs:
        yield job.not_before or 0
        for spread in range(1, len(snapshot.levels) + 1) if job.gpu_workers > 1 else ():
            yield (
                job.queued_at + locality_wait(job, snapshot.pool_states[job.pools[0]].pool, spread, snapshot.tuning) + 1
            )
    for host in snapshot.hosts_under_maintenance():
        yield from (w.start - run.job.tier.grace for w in host.node.maintenance for run in host.runs.values())
