"""One cluster at one moment, indexed for planning.

The live cycle keeps a snapshot in step with the database, and a replay feeds one with events. The engine changes it
only inside `Snapshot.trial`, and so always leaves it as it found it.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf
from operator import attrgetter
from typing import Any

from scheduling.engine.decisions import Claim, Decision, Drain, Plan, Release, Start
from scheduling.engine.placement.topology import spread
from scheduling.engine.resources import NOTHING, Resources
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.quota import Ledger
from scheduling.engine.state.shares import Excess
from scheduling.engine.stop_times import ASSUMED_TIMES, StopTimes, TeamStopTimes
from scheduling.engine.tuning import DEFAULT_TUNING, Tuning
from scheduling.engine.types import NO_POOL, Hold, Job, Node, Pool, Run, Tenant

SENIORITY = attrgetter("seniority")


def fifo_key(job: Job) -> tuple[float, int]:
    """Returns the key that sorts jobs by their time of submission."""
    return job.submitted_at, job.id


class Snapshot:
    """A cluster's nodes, quotas, running jobs, holds and queue, with the indexes that planning reads."""

    def __init__(
        self,
        levels: Iterable[str],
        pools: Iterable[Pool],
        nodes: Iterable[Node],
        tenants: Iterable[Tenant],
        tuning: Tuning = DEFAULT_TUNING,
        now: float = -inf,
    ) -> None:
        """Builds a snapshot with no jobs. `now` decides which maintenance is under way, and so shrinks guarantees."""
        self.levels, self.tuning = tuple(levels), tuning
        nodes, pools = list(nodes), sorted(pools, key=lambda pool: pool.name)
        self.cpu_nodes = PoolState(Pool(NO_POOL), (node for node in nodes if node.pool == NO_POOL))
        self.pool_states = {
            pool.name: PoolState(pool, (node for node in nodes if node.pool == pool.name), self.cpu_nodes)
            for pool in pools
            if not pool.flavor_of
        }
        for pool_state in self.pool_states.values():
            pool_state.others += [other for other in self.pool_states.values() if other is not pool_state]
        self.node_count = sum(len(each.hosts) for each in self.pool_states.values())  # only nodes with GPUs
        self.ledger = Ledger(tenants, self.pool_states, now)
        for flavor in (pool for pool in pools if pool.flavor_of):
            self.open_flavor(flavor, (node for node in nodes if node.pool == flavor.name))
        self.withheld: dict[tuple[str, str], int] = {}  # GPUs that nobody may be given, by pool and node
        self.waiting: dict[int, Job] = {}  # the jobs that have neither a run nor a hold
        self.queues: dict[tuple[str, Hashable], list[Job]] = {}  # the same jobs by team and shape, oldest first
        # The oldest of each shape, by pool and team, in order of seniority.
        self.team_heads: dict[str, dict[str, list[Job]]] = defaultdict(partial(defaultdict, list))
        self.lowest_non_borrowing_priority = inf  # of all the jobs that have ever waited
        self.runs: dict[int, Run] = {}
        # From here to `holds`, the indexes leave out the runs that are stopping.
        self.spread_out: dict[int, Run] = {}  # gangs that span more domains than they need
        self.shrunk: dict[int, Run] = {}  # elastic jobs below their full size
        self.without_gpus: dict[int, Run] = {}  # jobs that have no GPUs, and have a worker on a node that has some
        # By pool, with its flavors, the jobs that take more than their GPUs' share of a node. What a worker that names
        # no CPU or memory is given as it starts does not count.
        self.oversized: dict[str, dict[Run, dict[Host, Excess]]] = defaultdict(dict)
        self.runs_by_end_time: list[tuple[float, int, Run]] = []  # runs with a time limit, as (end, job id, run)
        self.backfilling: dict[int, dict[int, Run]] = {}  # by the job whose reservation they borrow
        self.holds: dict[int, Hold] = {}
        self.stop_times: dict[str, TeamStopTimes] = {}  # by team
        self.periodic_cycle_at = -inf  # the time of the last periodic cycle
        self.reserved_for: Mapping[str, int] = {}  # by pool, the job that has its reservation
        self.failed_turn_at: Mapping[str, float] = {}  # by team, its last turn out of order that admitted no job
        # Running totals of what has been computed on this snapshot, which budgets read. `trial` does not undo them.
        self.work = self.searches = 0
        self._undo: list[tuple[Callable[[Any, int], None], Any, int]] | None = None

    # The next five members, with `runs`, `holds`, `waiting` and `withheld`, make up `verify.inputs.ClusterState`.

    @property
    def tenants(self) -> Mapping[str, Tenant]:
        return self.ledger.tenants

    @property
    def quotas_at(self) -> float:
        """The time as of which the guarantees have been shrunk to fit the nodes in service."""
        return self.ledger.now

    @property
    def pools(self) -> Mapping[str, Pool]:
        return {name: pool_state.pool for name, pool_state in self.pool_states.items()}

    def nodes_of(self, pool: str) -> list[Node]:
        return [host.node for host in self.pool_states[pool].hosts.values()]

    def node(self, pool: str, name: str) -> Node | None:
        """Returns the node as this pool or flavor has it, or else wherever else the pool's jobs may be found."""
        host = self.pool_states[pool].host(name)
        return host.node if host else None

    def free(self, name: str) -> Resources:
        """Returns what is free on a node now, after holds and terminating pods. Its `gpus` are whole GPUs."""
        host = next(
            (each.hosts[name] for each in (*self.pool_states.values(), self.cpu_nodes) if name in each.hosts), None
        )
        if host is None:
            return NOTHING
        left = Counter({resource: host.left(resource) for resource in host.node.capacity})
        left["gpus"] -= host.gpus_of(host.terminating)
        for pods in (pods for each in (host, *host.siblings) for pods in each.terminating):
            left.subtract({"cpu": pods.cpu, "memory": pods.memory, "pods": 1, **dict(pods.extra)})
        return Resources(+left)

    def withhold_free_gpus(self, pool: str, name: str) -> None:
        """Keeps a node's free GPUs from all jobs, at no charge to anyone. `trial` does not undo this."""
        host = self.pool_states[pool].hosts[name]
        self.withheld[pool, name] = self.withheld.get((pool, name), 0) + max(0, host.free_gpus)
        self.pool_states[pool].withhold(host, max(0, host.free_gpus))

    def open_flavor(self, flavor: Pool, nodes: Iterable[Node] = ()) -> None:
        """Adds a flavor to its pool. `trial` does not undo this.

        A flavor that has nodes must be added before any run.
        """
        pool_state, quota_pool = PoolState(flavor, nodes, self.cpu_nodes), self.pool_states[flavor.flavor_of]
        pool_state.join(quota_pool, [quota_pool, *self.flavors_of(quota_pool.name)])
        self.pool_states[flavor.name] = pool_state
        self.ledger.share_accounts(pool_state)

    def flavors_of(self, pool: str) -> list[PoolState]:
        return [pool_state for pool_state in self.pool_states.values() if pool_state.pool.flavor_of == pool]

    def hosts_under_maintenance(self) -> list[Host]:
        """Returns the hosts, with GPUs or without, that have a maintenance window now or later."""
        return [
            host for pool_state in (*self.pool_states.values(), self.cpu_nodes) for host in pool_state.under_maintenance
        ]

    def heads(self, pool: str) -> list[Job]:
        """Returns the oldest job of each team and shape that accepts the pool, in no fixed order."""
        return [job for heads in self.team_heads[pool].values() for job in heads]

    def queue_of(self, job: Job) -> list[Job]:
        """Returns the waiting jobs with the same team and shape as this one, oldest first."""
        return self.queues.get(self._queue_key(job), [])

    @property
    def size(self) -> int:
        """How many nodes, running jobs and shapes of waiting job a pass has to go over."""
        return self.node_count + len(self.runs) + len(self.queues)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes every change made inside the block when it ends. Trials can be nested."""
        outer, self._undo = self._undo, []
        try:
            yield
        finally:
            for change, subject, sign in reversed(self._undo):
                change(subject, -sign)
            self._undo = outer

    def enqueue(self, job: Job) -> None:
        """Queues a job. An elastic one waits at its smallest size, which is all that it needs to start."""
        self._do(self._queue, job.smallest(), 1)

    def enqueue_all(self, jobs: Iterable[Job]) -> None:
        """Queues many jobs, more quickly than one by one. `trial` does not undo this."""
        for job in map(Job.smallest, jobs):
            self.waiting[job.id] = job
            self.queues.setdefault(self._queue_key(job), []).append(job)
            self._index_tier(job)
        self.team_heads.clear()
        for queue in self.queues.values():
            if len(queue) > 1:
                queue.sort(key=fifo_key)
            job = queue[0]
            for pool in job.pools:
                self.team_heads[pool][job.tenant].append(job)
        for by_team in self.team_heads.values():
            for heads in by_team.values():
                heads.sort(key=SENIORITY)

    def dequeue(self, job: Job) -> None:
        self._do(self._queue, job.smallest(), -1)

    def add_run(self, run: Run) -> None:
        self._do(self._run, run, 1)

    def remove_run(self, run: Run) -> None:
        self._do(self._run, run, -1)

    def add_hold(self, hold: Hold) -> None:
        self._do(self._hold, hold, 1)

    def remove_hold(self, hold: Hold) -> None:
        self._do(self._hold, hold, -1)

    def occupy(self, job: Job, pool: str, nodes: tuple[str, ...], sign: int = 1) -> None:
        """Takes (+1) or frees (-1) a job's node capacity, without charging quota."""
        self._do(self._occupy, (job, pool, nodes), sign)

    def charge(self, job: Job, pool: str, sign: int = 1) -> None:
        """Charges (+1) or refunds (-1) a job's quota, without taking node capacity."""
        self._do(self._charge, (job, pool), sign)

    def could_restart(self, run: Run) -> bool:
        """Returns whether quota would let the job start again if it were moved, as a limit may have been lowered."""
        team, ledger = run.job.tenant, self.ledger
        if run.job.tier.can_borrow and not ledger.is_capped(team) and ledger.available(team, run.pool) > 0:
            return True
        with self.trial():
            self.charge(run.job, run.pool, -1)
            return ledger.violation(run.job, run.pool) is None

    def apply(self, decision: Decision, now: float) -> None:
        """Changes the snapshot as the decision would change the cluster."""
        match decision:
            case Start():
                job = self._take(decision.job).resized(len(decision.nodes))
                run = Run(job, decision.pool, decision.nodes, now, now, backfill_for=decision.backfill_for)
                run.team_times = self.team_times(job)
                self.add_run(run)
            case Claim():
                for stop in decision.stops:
                    run = self.give_notice(stop.job)
                    if stop.destination and stop.job != decision.job:
                        self.add_hold(Hold(run.job_on_restart, run.pool, stop.destination, now))
                own_run = self.runs.get(decision.job)
                job = own_run.job_on_restart if own_run else self._take(decision.job)
                self.add_hold(Hold(job.resized(len(decision.nodes)), decision.pool, decision.nodes, now))
            case Release():
                job = self._take(decision.job)
                if job.id not in self.runs:
                    self.enqueue(job)
            case Drain():
                self.give_notice(decision.job)

    def is_periodic_cycle_due(self, now: float) -> bool:
        return now - self.periodic_cycle_at >= self.tuning.periodic_cycle_every

    def is_full_cycle_due(self, now: float) -> bool:
        """Returns whether this cycle is the first periodic one in a `full_cycle_every` period of the clock."""
        return self.is_periodic_cycle_due(now) and self.periodic_cycle_at < now - now % self.tuning.full_cycle_every

    def remember(self, plan: Plan, now: float) -> None:
        """Stores the state that one cycle's plan hands to the next. `trial` does not undo this."""
        self.periodic_cycle_at = now if plan.was_periodic else self.periodic_cycle_at
        self.reserved_for, self.failed_turn_at = plan.reserved_for, plan.failed_turn_at

    def give_notice(self, job_id: int) -> Run:
        """Marks a running job as stopping, and returns its run as it was."""
        run = self.runs[job_id]
        self.remove_run(run)
        self.add_run(replace(run, stopping=True))
        return run

    def requeue(self, job: Job) -> None:
        """Removes the job's stopped run, and queues the job again unless it has a hold."""
        self.remove_run(self.runs[job.id])
        if hold := self.holds.get(job.id):
            self.remove_hold(hold)
            self.add_hold(replace(hold, job=job.resized(len(hold.nodes))))
        else:
            self.enqueue(job)

    def set_tenants(self, tenants: Iterable[Tenant], now: float) -> None:
        """Replaces the tenants and their quotas. It must be called outside any trial."""
        self.ledger = Ledger(tenants, self.pool_states, now)
        for run in self.runs.values():
            self._charge_run(run, 1)
        for hold in self.holds.values():
            self._charge_hold(hold, 1)

    def team_times(self, job: Job) -> StopTimes:
        """Returns the save and restart times of the team's jobs of this job's size."""
        times = self.stop_times.get(job.tenant)
        return times.expected(job.total_gpus) if times else ASSUMED_TIMES

    def update_stop_times(self, by_team: Mapping[str, TeamStopTimes]) -> None:
        """Replaces these teams' save and restart times. It must be called outside any trial."""
        if changed := {team for team, times in by_team.items() if times != self.stop_times.get(team)}:
            self.stop_times.update(by_team)
            for run in self.runs.values():
                if run.job.tenant in changed:
                    run.team_times = self.team_times(run.job)

    def _take(self, job_id: int) -> Job:
        """Removes a job from its hold or from the queue, and returns it."""
        if hold := self.holds.get(job_id):
            self.remove_hold(hold)
            return hold.job
        job = self.waiting[job_id]
        self.dequeue(job)
        return job

    def _do(self, change: Callable[[Any, int], None], subject: Any, sign: int) -> None:
        """Makes a change, and records how to undo it if a trial is open."""
        change(subject, sign)
        if self._undo is not None:
            self._undo.append((change, subject, sign))

    def _queue_key(self, job: Job) -> tuple[str, Hashable]:
        may_backfill = job.interruptions < self.tuning.max_interruptions
        return job.tenant, (job.shape, may_backfill, job.run_time < self.tuning.long_job_after)

    def _index_tier(self, job: Job) -> None:
        if not job.tier.can_borrow:
            self.lowest_non_borrowing_priority = min(self.lowest_non_borrowing_priority, job.tier.priority)

    def _queue(self, job: Job, sign: int) -> None:
        key = self._queue_key(job)
        _put(self.waiting, job.id, job, sign)
        queue = self.queues.setdefault(key, [])
        before = queue[0] if queue else None
        if sign > 0:
            insort(queue, job, key=fifo_key)
            self._index_tier(job)
        elif len(queue) > 1:
            del queue[bisect_left(queue, fifo_key(job), key=fifo_key)]
        else:
            del self.queues[key]
            queue = []
        if not queue or queue[0] is not before:
            for pool in job.pools:
                heads = self.team_heads[pool][job.tenant]
                if before:
                    del heads[bisect_left(heads, before.seniority, key=SENIORITY)]
                if queue:
                    insort(heads, queue[0], key=SENIORITY)

    def _run(self, run: Run, sign: int) -> None:
        job, pool_state = run.job, self.pool_states[run.pool]
        _put(self.runs, job.id, run, sign)
        self._charge_run(run, sign)
        if run.stopping:
            for name, pods in job.workers_on(run.pool, run.nodes):
                if host := pool_state.host(name):
                    (host.terminating.append if sign > 0 else host.terminating.remove)(pods)
            return
        pool_state.occupy(job, run.nodes, sign)
        for host in filter(None, map(pool_state.host, set(run.nodes))):
            _put(host.runs, job.id, run, sign)
        if sign < 0:
            self.spread_out.pop(job.id, None)
        elif job.gpu_workers > 1 and spread(pool_state, job, run.nodes):
            self.spread_out[job.id] = run
        if job.missing_workers:
            _put(self.shrunk, job.id, run, sign)
        if not job.total_gpus and not pool_state.hosts.keys().isdisjoint(run.nodes):
            _put(self.without_gpus, job.id, run, sign)
        if sign < 0:
            self.oversized[pool_state.quota_pool].pop(run, None)
        elif excess := pool_state.excess(run.job_on_restart, run.nodes):
            self.oversized[pool_state.quota_pool][run] = excess
        if job.time_limit and sign > 0:
            insort(self.runs_by_end_time, (run.started_at + job.time_limit, job.id, run))
        elif job.time_limit:
            del self.runs_by_end_time[bisect_left(self.runs_by_end_time, (run.started_at + job.time_limit, job.id))]
        if run.backfill_for is not None:
            _put(self.backfilling.setdefault(run.backfill_for, {}), job.id, run, sign)

    def _charge_run(self, run: Run, sign: int) -> None:
        if run.stopping:
            self.ledger.charge_stopping(run.job, run.pool, sign)
        else:
            self.ledger.charge(run.job, run.pool, sign)
            team = self.ledger.account(run.job, run.pool)
            _put(team.runs, run.job.id, run, sign)
            team.by_priority[run.job.tier.priority] += sign * self.pool_states[run.pool].charge(run.job)

    def _hold(self, hold: Hold, sign: int) -> None:
        _put(self.holds, hold.job.id, hold, sign)
        self.pool_states[hold.pool].occupy(hold.job, hold.nodes, sign)
        self._charge_hold(hold, sign)

    def _charge_hold(self, hold: Hold, sign: int) -> None:
        self.ledger.charge(hold.job, hold.pool, sign)
        _put(self.ledger.account(hold.job, hold.pool).holds, hold.job.id, hold, sign)

    def _occupy(self, subject: tuple[Job, str, tuple[str, ...]], sign: int) -> None:
        job, pool, nodes = subject
        self.pool_states[pool].occupy(job, nodes, sign)

    def _charge(self, subject: tuple[Job, str], sign: int) -> None:
        self.ledger.charge(*subject, sign)


def _put(index: dict[int, Any], key: int, entry: object, sign: int) -> None:
    """Adds (+1) or removes (-1) the entry."""
    if sign > 0:
        index[key] = entry
    else:
        del index[key]
