"""Replays a trace through a policy on a virtual clock."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Decision, Drain, Plan, PreemptionReason, Start
from scheduling.engine.explain.feasibility import infeasibility_reason
from scheduling.engine.explain.wording import Reason
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.stop_times import StopHistory
from scheduling.engine.tuning import DEFAULT_TUNING, Tuning
from scheduling.engine.verify.checks import verified
from scheduling.simulator.meter import Meter
from scheduling.simulator.model import Network, SimulatedAttempt
from scheduling.simulator.trace import Trace, TraceJob
from scheduling.simulator.translate import empty_snapshot, engine_jobs, tenants_at

Policy = Callable[[Snapshot, float], Plan]
MAINTENANCE = "maintenance"
STALLED = Reason("never_started", "It was still waiting when nothing else was left to happen.")


@dataclass
class Replay:
    """The result of a replay: every attempt, and the jobs that could not run."""

    attempts: list[SimulatedAttempt] = field(default_factory=list)  # in order of start
    refused: dict[str, Reason] = field(default_factory=dict)  # by job: those that could not run


def replay(
    trace: Trace,
    policy: Policy = plan,
    *,
    tuning: Tuning = DEFAULT_TUNING,
    until: float = inf,
    on_finish: Callable[[], None] = lambda: None,
) -> Replay:
    """Runs a trace under a policy, verifying each decision. `on_finish` is called as each job ends or is refused."""
    return _Runner(trace, policy, tuning, on_finish).run(until)


class _Runner:
    """The event loop of one replay. It runs a cycle after each event, and periodically while jobs wait."""

    def __init__(self, trace: Trace, policy: Policy, tuning: Tuning, on_finish: Callable[[], None]) -> None:
        self.trace, self.policy, self.on_finish = trace, policy, on_finish
        self.now = self.changed_at = min((job.submit_s for job in trace.jobs), default=0)
        self.snapshot = empty_snapshot(trace, tenants_at(trace, self.now), tuning)
        self.most_generous = empty_snapshot(trace, tenants_at(trace, None), tuning)
        self.jobs = engine_jobs(trace)
        self.network, self.meter = Network(trace), Meter(trace, self.snapshot, self.now)
        self.result = Replay()
        self.live: dict[int, SimulatedAttempt] = {}
        self.done: dict[int, float] = {}  # work kept, for each job that has been stopped
        self.histories: dict[str, StopHistory] = defaultdict(StopHistory)  # by team
        self.infeasibility: dict[Hashable, Reason | None] = {}
        self.events: list[tuple[float, int, Callable[..., bool], tuple[Any, ...]]] = []
        self.saves: list[tuple[float, int, int, SimulatedAttempt]] = []  # periodic checkpoints, which wake no cycle
        self.serial = count()
        # After this long with no event, no timer in the engine and no budget window can still run out.
        timers = [*(row.budget_window_s for row in trace.tenants), *(row.starvation_threshold_s for row in trace.pools)]
        self.longest_timer = max([7 * 86_400, *(timer + 86_400 for timer in timers)])

    def run(self, until: float) -> Replay:
        self._schedule_trace()
        while (due := self._next_time()) <= until and due < inf:
            self.now, woken = due, due >= self._next_periodic_cycle()
            while self.events and self.events[0][0] <= due:
                _, _, handler, arguments = heappop(self.events)
                woken |= handler(*arguments)
                self.changed_at = due
            if woken:
                self._cycle()
        if until == inf:
            self.result.refused |= {self.trace.jobs[job_id].job: STALLED for job_id in self.snapshot.waiting}
        return self.result

    def _schedule_trace(self) -> None:
        for job in self.jobs:
            self._at(job.submitted_at, self._submit, job.id)
        for grant in self.trace.grants:
            for moment in (grant.start_s, grant.end_s):
                if moment is not None and moment > self.now:
                    self._at(moment, self._change_quotas)
        graces = {tier.grace for tier in self.trace.tiers_by_name().values()}
        for window in self.trace.maintenance:
            for moment in (window.start_s - grace for grace in graces):
                if moment > self.now:
                    self._at(moment, lambda: True)
        for moment in {moment for window in self.trace.maintenance for moment in (window.start_s, window.end_s)}:
            self._at(max(moment, self.now), self._change_quotas)

    def _at(self, time: float, handler: Callable[..., bool], *arguments: Any) -> None:
        """Schedules an event. Its handler returns whether a cycle should follow."""
        heappush(self.events, (time, next(self.serial), handler, arguments))

    def _next_periodic_cycle(self) -> float:
        if not (self.snapshot.waiting or self.snapshot.spread_out or self.snapshot.shrunk) or (
            not self.live and self.now - self.changed_at > self.longest_timer
        ):
            return inf
        return max(
            self.now, round(self.snapshot.periodic_cycle_at + self.snapshot.tuning.periodic_cycle_every + 0.001, 3)
        )

    def _next_time(self) -> float:
        return min(self.events[0][0] if self.events else inf, self._next_periodic_cycle())

    def _cycle(self) -> None:
        self._report_saves()
        self.meter.read(self.now)
        decided = self.policy(self.snapshot, self.now)
        self.snapshot.remember(decided, self.now)
        if decided.is_unfinished:  # a live cluster has a cycle every second
            self._at(self.now + 1, lambda: True)
        for decision in verified(self.snapshot, decided.decisions, self.now):
            self.snapshot.apply(decision, self.now)
            self._carry_out(decision)

    def _report_saves(self) -> None:
        while self.saves and self.saves[0][0] <= self.now:
            saved_at, _, job_id, attempt = heappop(self.saves)
            if self.live.get(job_id) is attempt:
                every = attempt.job.checkpoint_every_s * attempt.slowdown
                saved_at += (self.now - saved_at) // every * every
                self.snapshot.runs[job_id].saved_at = saved_at
                heappush(self.saves, (max(saved_at + every, self.now + 0.001), next(self.serial), job_id, attempt))

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Start():
                self._start(decision)
            case Claim():
                for stop in decision.stops:
                    self._give_notice(stop.job, stop.reason, self.trace.jobs[decision.job])
            case Drain():
                self._give_notice(decision.job, MAINTENANCE, None)

    def _submit(self, job_id: int) -> bool:
        job = self.jobs[job_id]
        key = job.tenant, job.shape
        if key not in self.infeasibility:
            self.infeasibility[key] = infeasibility_reason(self.most_generous, job)
        if cause := self.infeasibility[key]:
            self.result.refused[self.trace.jobs[job_id].job] = cause
            self.on_finish()
        else:
            self.snapshot.enqueue(job)
        return True

    def _start(self, start: Start) -> None:
        job = self.trace.jobs[start.job]
        spread = self.network.spread(job, start.pool, start.nodes)
        attempt = self.live[start.job] = SimulatedAttempt(
            job,
            start.pool,
            start.nodes,
            start_s=self.now,
            working_from_s=self.now + (job.restore_s if start.job in self.done else 0),
            network_slowdown=self.network.slowdown(start.pool, spread),
            is_spread=spread > 0,
            done_before_s=self.done.get(start.job, 0),
            backfill_for=None if start.backfill_for is None else self.trace.jobs[start.backfill_for],
        )
        self.result.attempts.append(attempt)
        self.meter.count(self.snapshot.runs[start.job].job, start.pool, 1, self.now)
        self._at(attempt.finish_s, self._finish, start.job, attempt)
        if start.job in self.done:
            self._at(attempt.working_from_s, self._restored, start.job, attempt)
        if job.checkpoint_every_s and not job.saves_on_notice:
            first = attempt.working_from_s + job.checkpoint_every_s * attempt.slowdown
            heappush(self.saves, (first, next(self.serial), start.job, attempt))

    def _restored(self, job_id: int, attempt: SimulatedAttempt) -> bool:
        if self.live.get(job_id) is attempt:
            self.snapshot.runs[job_id].startup = attempt.job.restore_s
            self._learn(job_id, restore=attempt.job.restore_s)
        return False

    def _learn(self, job_id: int, *, save: float | None = None, restore: float | None = None) -> None:
        """Tells the engine of a time that has just been seen, as the live cycle would."""
        job = self.trace.jobs[job_id]
        history = self.histories[job.tenant]
        history.record(job_id, job.gpus, save=save, restore=restore)
        self.snapshot.update_stop_times({job.tenant: history.typical()})

    def _give_notice(self, job_id: int, reason: str, for_job: TraceJob | None) -> None:
        attempt = self.live[job_id]
        attempt.notice_s, attempt.reason, attempt.for_job = self.now, reason, for_job
        self._at(round(self.now + attempt.job.save_s, 7), self._leave, job_id, attempt)

    def _finish(self, job_id: int, attempt: SimulatedAttempt) -> bool:
        if attempt.notice_s is not None:
            return False
        self._end(job_id, attempt)
        self.snapshot.remove_run(self.snapshot.runs[job_id])
        self.on_finish()
        return True

    def _leave(self, job_id: int, attempt: SimulatedAttempt) -> bool:
        self._end(job_id, attempt)
        job = self.jobs[job_id]
        self.jobs[job_id] = replace(
            job,
            interruptions=job.interruptions + 1,
            run_time=job.run_time + self.now - attempt.start_s,
            queued_at=self.now,
            save_time=attempt.job.save_s,
            restore_time=attempt.job.restore_s if job_id in self.done else None,
        )
        self.done[job_id] = attempt.done_before_s + attempt.kept_s
        self.snapshot.requeue(self.jobs[job_id])
        self._learn(job_id, save=attempt.job.save_s)
        return True

    def _end(self, job_id: int, attempt: SimulatedAttempt) -> None:
        attempt.end_s = self.now
        del self.live[job_id]
        credit_s = 0 if attempt.reason is PreemptionReason.BUDGET else attempt.lost_s
        self.meter.count(self.snapshot.runs[job_id].job, attempt.pool, -1, self.now, credit_s)

    def _change_quotas(self) -> bool:
        self.snapshot.set_tenants(tenants_at(self.trace, self.now), self.now)
        self.meter.read(self.now, force=True)
        return True
