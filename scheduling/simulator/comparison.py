"""Replays one workload under two sets of quotas, and tells a real change in a team's waits from noise.

The engine is deterministic, but a job that arrives a moment later can land elsewhere and change all that follows. So
each side is replayed several times with jittered submission times, and the range of those replays is the noise.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean
from typing import Literal

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Plan
from scheduling.engine.state.snapshot import Snapshot
from scheduling.simulator.figures import percentile
from scheduling.simulator.runner import Replay, replay
from scheduling.simulator.trace import Trace, TraceJob, TraceTenant

ROUNDS = 4  # with three, the range is too often small by chance
JITTER_S = 60
MIN_CHANGE_S = 30  # the smallest change in a mean wait that is reported, however little the replays differ
CPU_BUDGET_S = 30.0  # for the first replay; the others stop at the simulated time that it reached

Verdict = Literal["shorter", "longer", "noise", "same"]


@dataclass(frozen=True)
class Side:
    """A team's figures under one set of quotas. A job's wait is all its queued time, including after each stop."""

    mean_wait_s: float
    p95_wait_s: float
    stops: float


@dataclass(frozen=True)
class TeamChange:
    """How one team's waits differ between the two sets of quotas."""

    team: str
    jobs: int
    before: Side
    after: Side
    noise_s: float
    verdict: Verdict


@dataclass(frozen=True)
class Comparison:
    until_s: float  # earlier than was asked for, if the budget ran out
    teams: Sequence[TeamChange]
    unfit: int  # jobs that cannot run under one of the two sets of quotas, and so are in no figure


@dataclass(frozen=True)
class _Outcome:
    waits: Mapping[str, float]  # by job, without those that were refused
    stops: Counter[str]


def compare(
    trace: Trace,
    changed: tuple[TraceTenant, ...],
    until_s: float,
    on_progress: Callable[[float], None] = lambda share: None,
    budget_s: float = CPU_BUDGET_S,
) -> Comparison:
    """Replays the trace with its own tenants and with `changed`, and returns the difference for each team."""
    outcomes: list[_Outcome] = []
    begins_s, deadline = min(job.submit_s for job in trace.jobs), time.process_time() + budget_s

    def policy(snapshot: Snapshot, now: float) -> Plan:
        nonlocal until_s
        if not outcomes and now > begins_s and time.process_time() > deadline:
            until_s = now
            raise _OutOfBudget
        on_progress((len(outcomes) + (now - begins_s) / max(1, until_s - begins_s)) / (2 * ROUNDS))
        return plan(snapshot, now)

    for number in range(ROUNDS):
        jobs = _jittered(trace.jobs, number)
        for tenants in (trace.tenants, changed):
            variant = replace(trace, jobs=jobs, tenants=tenants)
            try:
                replayed = replay(variant, policy, until=until_s)
            except _OutOfBudget:
                deadline = float("inf")
                replayed = replay(variant, policy, until=until_s)
            outcomes.append(_outcome(jobs, replayed, until_s))
    by_team: dict[str, list[str]] = defaultdict(list)
    unfit = 0
    for job in trace.jobs:
        if all(job.job in outcome.waits for outcome in outcomes):
            by_team[job.tenant] += [job.job] if job.submit_s <= until_s else []
        else:
            unfit += 1
    teams = [_change(team, jobs, outcomes) for team, jobs in sorted(by_team.items()) if jobs]
    return Comparison(until_s, teams, unfit)


class _OutOfBudget(Exception):
    pass


def _jittered(jobs: tuple[TraceJob, ...], seed: int) -> tuple[TraceJob, ...]:
    """Returns the jobs, each submitted up to `JITTER_S` earlier so that none leaves the period. Seed 0 changes none."""
    random = Random(seed)
    if not seed:
        return jobs
    return tuple(replace(job, submit_s=round(job.submit_s - random.uniform(0, JITTER_S), 3)) for job in jobs)


def _outcome(jobs: Sequence[TraceJob], replayed: Replay, until_s: float) -> _Outcome:
    """Sums each job's waits and stops. A job that is still queued at the end counts with its wait so far."""
    queued_since = {job.job: job.submit_s for job in jobs if job.job not in replayed.refused}
    waits, stops = dict.fromkeys(queued_since, 0.0), Counter[str]()
    for attempt in replayed.attempts:
        name = attempt.job.job
        waits[name] += attempt.start_s - queued_since.pop(name)
        if attempt.notice_s is not None:
            stops[name] += 1
            if attempt.end_s is not None:
                queued_since[name] = attempt.end_s
    for name, since in queued_since.items():
        waits[name] += max(0, until_s - since)
    return _Outcome(waits, stops)


def _change(team: str, jobs: Collection[str], outcomes: Sequence[_Outcome]) -> TeamChange:
    sides = [_side(jobs, outcome) for outcome in outcomes]
    befores, afters = sides[::2], sides[1::2]
    before, after = _mean(befores), _mean(afters)
    noise_s = max(MIN_CHANGE_S, _spread(befores), _spread(afters))
    change_s = after.mean_wait_s - before.mean_wait_s
    verdict: Verdict = "longer" if change_s > 0 else "shorter"
    if abs(change_s) <= noise_s:
        verdict = "same" if abs(change_s) < 1 else "noise"
    return TeamChange(team, len(jobs), before, after, noise_s, verdict)


def _side(jobs: Collection[str], outcome: _Outcome) -> Side:
    waits = [outcome.waits[job] for job in jobs]
    return Side(fmean(waits), percentile(waits, 95) or 0, sum(outcome.stops[job] for job in jobs))


def _mean(sides: Sequence[Side]) -> Side:
    return Side(
        fmean(side.mean_wait_s for side in sides),
        fmean(side.p95_wait_s for side in sides),
        fmean(side.stops for side in sides),
    )


def _spread(sides: Sequence[Side]) -> float:
    return max(side.mean_wait_s for side in sides) - min(side.mean_wait_s for side in sides)
