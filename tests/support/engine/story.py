"""Drives the engine through a sequence of submissions and events on a small cluster, with times in minutes.

Nodes have 8 GPUs and ample CPU and memory. The grace period is 2 minutes and victims use all of it. Unless a story says
otherwise there is no minimum run time, no moves, and no waiting for a cheaper preemption. The first letter of a job's
name is its team.

The snapshot is rebuilt for each cycle, so every story also survives a restart at any point. Every decision is verified,
and each cycle is run twice to show that the second finds nothing to do.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from math import inf

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Drain, Start
from scheduling.engine.explain.estimates import estimate_starts
from scheduling.engine.explain.feasibility import infeasibility_reason
from scheduling.engine.explain.reasons import explain
from scheduling.engine.resources import Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import NO_POOL, Node, Pool, Quota, Role, Run, Tenant, Tier
from scheduling.engine.verify.checks import verified
from tests.support.engine.jobs import gang

MINUTE = 60
GRACE = 2 * MINUTE
HIGH, NORMAL, LOW = (
    Tier(name, rank, grace=GRACE, min_run=0) for name, rank in (("high", 3), ("normal", 2), ("low", 1))
)
PROTECTED = Tier("protected", 4, preemptible=False, can_borrow=False, grace=GRACE, min_run=0)
AT_ANY_COST = Tuning(allowance=10**9)
POOL = "gpu"
RACK = {"level": 1, "required": True}


def team(name, guaranteed, limit=None, parent=None, **quota):
    return Tenant(name, {POOL: Quota(guaranteed, limit, **quota)}, parent)


def racks(*sizes, per_block=4, pool=POOL, first=1, gpus=8):
    """Returns nodes in racks of these sizes: racks(2, 2) is n1 and n2 in one rack, and n3 and n4 in another."""
    placed = [rack for rack, size in enumerate(sizes) for _ in range(size)]
    capacity = Resources(gpus=gpus, cpu=128_000, memory=2**40, pods=110)
    return [
        Node(f"n{number}", pool, capacity, (f"{pool}-b{rack // per_block + 1}", f"r{rack + 1}"))
        for number, rack in enumerate(placed, start=first)
    ]


def cpu_node(name, rack="r1", cpu=64_000):
    return Node(name, NO_POOL, Resources(cpu=cpu, memory=2**38, pods=110), (f"{POOL}-b1", rack))


def role(name, shape, resources=(), *, cpu=0, memory=0, nodes=None, **fields):
    """Returns a role: role("trainer", "4x8") is four workers of 8 GPUs. `nodes` has spaces between the names."""
    count, gpus = map(int, shape.split("x"))
    eligible = None if nodes is None else frozenset(nodes.split())
    return Role(name, count, Resources(resources, gpus=gpus, cpu=cpu, memory=memory), eligible, **fields)


@dataclass
class Story:
    """A cluster's jobs and clock, with a record of the starts and stops that the engine has decided."""

    nodes: list
    tenants: list
    moves: bool = False
    fair_share: bool = False
    tuning: Tuning = AT_ANY_COST
    pool_settings: dict = field(default_factory=dict)
    may_run_out_of_budget: bool = False  # and so leave work for a second cycle
    now: float = 0
    jobs: dict = field(default_factory=dict)  # by name
    waiting: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    holds: list = field(default_factory=list)
    periodic_cycle_at: float = -inf
    reserved_for: dict = field(default_factory=dict)
    failed_turn_at: dict = field(default_factory=dict)
    ends: dict = field(default_factory=dict)  # by id: when its attempt goes
    lengths: dict = field(default_factory=dict)  # by id: minutes of each attempt, and minutes from notice to exit
    starts: list = field(default_factory=list)  # minute, job, nodes
    stops: list = field(default_factory=list)  # minute, job, why

    def job(self, name, shape, tier=NORMAL, *, minutes=inf, exits_in=2, limit=None, **fields):
        """Builds a job without submitting it. `shape` is workers times GPUs, as in "2x8", or else a list of roles."""
        workers, gpus = map(int, shape.split("x")) if isinstance(shape, str) else (1, 1)
        fields = {"pools": (POOL,), "tenant": name[0], "submitted_at": self.now, "queued_at": self.now, **fields}
        job = gang(
            len(self.jobs) + 1, tier=tier, workers=workers, gpus=gpus, time_limit=limit and limit * MINUTE, **fields
        )
        if not isinstance(shape, str):
            job = replace(job, roles=dict.fromkeys(job.pools, tuple(shape)))
        self.jobs[name], self.lengths[job.id] = job, (min(minutes, limit or inf), exits_in)
        return job

    def running(self, name, shape, nodes, tier=NORMAL, *, since=0, saved=None, **fields):
        """Adds a job that is already running on these nodes."""
        job = self.job(name, shape, tier, submitted_at=since * MINUTE, **fields)
        saved_at = (since if saved is None else saved) * MINUTE
        self.runs.append(Run(job, job.pools[0], tuple(nodes.split()), since * MINUTE, saved_at))
        self.ends[job.id] = (since + self.lengths[job.id][0]) * MINUTE

    def submit(self, name, shape, tier=NORMAL, **fields):
        """Queues a job, or returns the reason why it can never run."""
        job = self.job(name, shape, tier, **fields)
        if cause := infeasibility_reason(self.snapshot(), job):
            return cause
        self.waiting.append(job)
        return None

    def cancel(self, name):
        job_id = self.jobs[name].id
        self.waiting = [job for job in self.waiting if job.id != job_id]
        self.holds = [hold for hold in self.holds if hold.job.id != job_id]
        self.runs = [run for run in self.runs if run.job.id != job_id]

    def change_node(self, name, **fields):
        self.nodes = [replace(node, **fields) if node.name == name else node for node in self.nodes]

    def checkpoint(self, name):
        next(run for run in self.runs if run.job.id == self.jobs[name].id).saved_at = self.now

    def at(self, minute, step=1):
        """Runs a cycle at each minute before this one, so that what the story does next happens at this one."""
        while self.now < minute * MINUTE:
            self.cycle()
            self.now = min(self.now + step * MINUTE, minute * MINUTE)
        return self

    def through(self, minute, step=1):
        """Runs the cycles up to and including this minute's."""
        self.at(minute, step).cycle()
        return self

    def pools(self):
        names = {node.pool for node in self.nodes} - {NO_POOL}
        return [Pool(name, self.moves, self.fair_share, **self.pool_settings) for name in names]

    def snapshot(self, order=list):
        pools = self.pools()
        snapshot = Snapshot(
            ("block", "rack"), order(pools), order(self.nodes), order(self.tenants), self.tuning, self.now
        )
        snapshot.periodic_cycle_at, snapshot.reserved_for = self.periodic_cycle_at, self.reserved_for
        snapshot.failed_turn_at = self.failed_turn_at
        for run in order(self.runs):
            snapshot.add_run(run)
        for hold in order(self.holds):
            snapshot.add_hold(hold)
        for job in order(self.waiting):
            snapshot.enqueue(job)
        return snapshot

    def cycle(self):
        snapshot = self.snapshot()
        for run in [run for run in self.runs if self.ends[run.job.id] <= self.now]:
            if run.stopping:
                snapshot.requeue(run.job_once_stopped(self.now))
            else:
                snapshot.remove_run(run)
        self._keep(snapshot)
        decided = plan(snapshot, self.now)
        assert decided == plan(self.snapshot(order=lambda items: list(items)[::-1]), self.now)
        for decision in verified(snapshot, decided.decisions, self.now):
            snapshot.apply(decision, self.now)
            self._record(decision)
        self._keep(snapshot)
        snapshot.remember(decided, self.now)
        self.periodic_cycle_at, self.reserved_for = snapshot.periodic_cycle_at, snapshot.reserved_for
        self.failed_turn_at = snapshot.failed_turn_at
        assert self.may_run_out_of_budget or plan(self.snapshot(), self.now).decisions == ()
        return decided

    def _keep(self, snapshot):
        self.waiting, self.runs = list(snapshot.waiting.values()), list(snapshot.runs.values())
        self.holds = list(snapshot.holds.values())

    def _record(self, decision):
        names, minute = {job.id: name for name, job in self.jobs.items()}, self.now / MINUTE
        if isinstance(decision, Start):
            self.starts.append((minute, names[decision.job], " ".join(decision.nodes)))
            self.ends[decision.job] = self.now + self.lengths[decision.job][0] * MINUTE
        stops = [(stop.job, stop.reason) for stop in decision.stops] if isinstance(decision, Claim) else []
        for job_id, why in [(decision.job, "drain")] if isinstance(decision, Drain) else stops:
            self.stops.append((minute, names[job_id], why))
            self.ends[job_id] = self.now + self.lengths[job_id][1] * MINUTE

    def held(self):
        """Returns the GPUs that each team holds, those of stopping jobs included."""
        held = Counter()
        for run in self.runs:
            held[run.job.tenant] += run.job.total_gpus
        return held

    def why_waiting(self, name):
        snapshot, job_id = self.snapshot(), self.jobs[name].id
        return explain(snapshot, snapshot.waiting.get(job_id) or snapshot.holds[job_id].job, self.now)

    def estimate(self, name):
        estimate = estimate_starts(self.snapshot(), {self.jobs[name].id}, self.now).get(self.jobs[name].id)
        return estimate and estimate.start / MINUTE
