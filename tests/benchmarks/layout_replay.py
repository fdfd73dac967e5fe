"""Replays arrivals through the engine, and lets the recommender change layouts, on a clock of five-minute steps."""

from dataclasses import dataclass, field, replace
from math import inf

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start
from scheduling.engine.resources import Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import DEFAULT_TIERS, Node, Pool, Quota, Tenant
from scheduling.engine.verify.checks import verified
from scheduling.recommender.demand import RECENT_S, PastAttempt
from scheduling.recommender.recommend import RecommenderInput, recommend
from scheduling.recommender.repartition import repartitioned, requeued
from tenants.formats.units import GIB
from tenants.hardware.accelerators import get_card
from tests.benchmarks.mixes import CARDS, KINDS, MODEL
from tests.support.engine.jobs import gang

POOL, CARD = "gpu", get_card(MODEL)
STEP = 300
RECONFIGURE = 600  # from an empty node to an open one, after the step that its jobs take to leave
RESTART = 300  # the work that a stop costs
ADMIN_EVERY = 1800  # how often a busy node may be chosen


@dataclass
class Outcome:
    waits: dict = field(default_factory=dict)  # by job, the seconds for which it did not run, stops included
    held: float = 0  # GPU-seconds, while jobs were arriving
    needed: float = 0  # the part of those that the densest partitioning would have taken
    changes: int = 0
    stops: int = 0


class Replay:
    """A replay. `policy` is None for fixed layouts, "idle" to reconfigure only idle nodes, or "all" for any node."""

    def __init__(self, arrivals, layouts, policy=None):
        self.arrivals, self.policy, self.now, self.outcome = arrivals, policy, 0, Outcome()
        self.accepted_devices = {number: _devices_that_fit(one.gib) for number, one in enumerate(arrivals) if one.gib}
        self.left = {number: one.length for number, one in enumerate(arrivals)}  # work, of each unfinished job
        self.ends, self.uses, self.changed_at, self.under_way = {}, {}, {}, {}
        self.opens_at = None  # of the node that is changing: they go one at a time
        capacity = Resources(gpus=CARDS, cpu=1, memory=1, pods=110)
        nodes = [Node(f"n{n:02}", POOL, capacity, (f"r{n // 4}",)) for n in range(len(layouts))]
        share = len(nodes) * CARDS // 8
        teams = [Tenant(name, {POOL: Quota(share * (4 if name == "training" else 1))}) for name in KINDS]
        whole = Snapshot(["rack"], [Pool(POOL, model=MODEL)], nodes, teams)
        self.snapshot = repartitioned(
            whole, POOL, {node.name: cut for node, cut in zip(nodes, layouts, strict=True)}, {}, 0
        )

    def run(self, give_up_at=inf):
        """Returns the outcome, or None as soon as the waits are sure to add up to more than `give_up_at`."""
        submitted = waited = 0
        while self.left:
            self.now += STEP
            while submitted < len(self.arrivals) and self.arrivals[submitted].at <= self.now:
                self._submit(submitted)
                submitted += 1
            for number in [number for number, end in self.ends.items() if end <= self.now]:
                self._end(number)
            self._follow_change()
            self._cycle()
            if self.policy:
                self._apply_recommendation()
            if submitted < len(self.arrivals):
                self._meter()
            for number in [*self.snapshot.waiting, *(self.snapshot.holds.keys() - self.snapshot.runs.keys())]:
                self.outcome.waits[number] += STEP
                waited += STEP
            if waited > give_up_at:
                return None
        return self.outcome

    def _submit(self, number):
        one, self.outcome.waits[number] = self.arrivals[number], 0
        job = gang(number, one.kind, DEFAULT_TIERS[1], (POOL,), one.workers, one.gpus, submitted_at=self.now)
        job = replace(job, queued_at=self.now, saves_on_notice=one.kind == "training")
        self.snapshot.enqueue(requeued(self.snapshot, job, POOL, self.accepted_devices))

    def _cycle(self):
        decided = plan(self.snapshot, self.now)
        self.snapshot.remember(decided, self.now)
        for decision in verified(self.snapshot, decided.decisions, self.now):
            self.snapshot.apply(decision, self.now)
            if isinstance(decision, Start):
                one, end = self.arrivals[decision.job], self.now + self.left[decision.job]
                self.ends[decision.job] = end
                device = self.accepted_devices.get(decision.job, [""])[0]
                self.uses[decision.job, self.now] = PastAttempt(device, one.workers, one.gpus, self.now, inf)
            for stop in decision.stops if isinstance(decision, Claim) else ():
                self._stopping(stop.job)

    def _stopping(self, number):
        self.left[number] = self.ends[number] - self.now + RESTART
        self.ends[number] = self.now + STEP
        self.outcome.stops += 1

    def _end(self, number):
        run = self.snapshot.runs[number]
        del self.ends[number]
        self.uses[number, run.started_at] = replace(self.uses[number, run.started_at], end=self.now)
        if not run.stopping:
            self.snapshot.remove_run(run)
            del self.left[number]
            return
        job = replace(run.job, interruptions=run.job.interruptions + 1, queued_at=self.now)
        is_moving = number in self.snapshot.holds
        self.snapshot.requeue(job if is_moving else requeued(self.snapshot, job, POOL, self.accepted_devices))

    def _meter(self):
        for number, run in self.snapshot.runs.items():
            self.outcome.held += STEP * self.snapshot.pool_states[run.pool].charge(run.job)
            self.outcome.needed += STEP * self.arrivals[number].need

    def _apply_recommendation(self):
        if self.under_way:
            return
        self.uses = {key: use for key, use in self.uses.items() if use.end > self.now - RECENT_S}
        situation = RecommenderInput(self.accepted_devices, list(self.uses.values()), self.under_way, self.changed_at)
        only_idle = self.policy == "idle" or self.now % ADMIN_EVERY > 0
        for advice in recommend(self.snapshot, POOL, situation, self.now, only_idle=only_idle)[:1]:
            self.under_way[advice.node] = advice.cards
            for fleet in self.snapshot.pool_states.values():
                if host := fleet.hosts.get(advice.node):
                    host.node = replace(host.node, schedulable=False)
            self.snapshot = repartitioned(self.snapshot, POOL, {}, self.accepted_devices, self.now)
            self._follow_change()

    def _follow_change(self):
        for node in list(self.under_way):
            runs = [run for run in self.snapshot.runs.values() if node in run.nodes]
            for run in runs:
                if not run.stopping:
                    self.snapshot.give_notice(run.job.id)
                    self._stopping(run.job.id)
            if not runs and self.opens_at is None:
                self.opens_at = self.now + RECONFIGURE
            if not runs and self.now >= self.opens_at:
                self.snapshot = repartitioned(
                    self.snapshot, POOL, {node: self.under_way.pop(node)}, self.accepted_devices, self.now
                )
                self.changed_at[node], self.opens_at = self.now, None
                self.outcome.changes += 1


def _devices_that_fit(gib):
    fits = (p.name for p in CARD.profiles if CARD.memory_bytes(p) >= gib * GIB and not p.has_media_engines)
    return [*fits, ""]
