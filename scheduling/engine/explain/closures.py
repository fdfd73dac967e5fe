"""Finds out whether a job waits because nodes are closed, by maintenance, a cordon, a drain, a fault or MIG changes."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start
from scheduling.engine.explain.wording import Reason, format_duration, join_words
from scheduling.engine.placement.fit import needed_until
from scheduling.engine.placement.topology import required_level
from scheduling.engine.state.hosts import DRAINED, Host, ZonedHost
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.quota import QuotaViolation
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import MAX_NAMED_NODES
from scheduling.engine.types import Closure, Job, Node, PodSet

STATES = {
    Closure.CORDON: "cordoned",
    Closure.DRAIN: "being drained",
    Closure.FAULT: "closed for a GPU fault",
    Closure.DOWN: "down",
    Closure.QUARANTINE: "quarantined",
    Closure.LAYOUT: "closed for a layout change",
    None: "out of service",
}
NODE_STATE_TAINTS = "node.kubernetes.io/"  # Kubernetes puts these on a node that is cordoned or not ready


class ClosedNodes(NamedTuple):
    """A summary of the closed nodes that matter most to a job."""

    words: str  # such as "n1 is cordoned and 4 nodes are due for maintenance in 3 h"
    nodes: int
    gpus: int
    next_window: float  # when the first maintenance to come begins on them, or else now
    could_hold_a_worker: bool


class Closures:
    """Compares a snapshot with a copy in which every node is open. The snapshot must not change meanwhile."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.snapshot, self.now = snapshot, now
        windows = (window for host in snapshot.hosts_under_maintenance() for window in host.node.maintenance)
        self._window_starts = sorted({window.start for window in windows})
        self._split: dict[tuple[str, int], tuple[list[Host], list[Host]]] = {}
        self._blockers: dict[Hashable, ClosedNodes] = {}

    def closed_to(self, job: Job, pool: str) -> list[Host]:
        """Returns the nodes that are closed to the job and affect its capacity or its guarantee in the pool."""
        _, closed = self._open_and_closed(self.snapshot.pool_states[self.snapshot.pool_states[pool].quota_pool], job)
        if job.gpu_workers < job.workers:
            return closed + self._open_and_closed(self.snapshot.cpu_nodes, job)[1]
        return closed

    def blocks_pool(self, job: Job, pool: str) -> bool:
        """Returns whether the job would fit on all the pool's nodes if they were empty, but not on the open ones."""
        if not self.closed_to(job, pool):
            return False
        pool_state, pod_sets = self.snapshot.pool_states[pool], job.pod_sets(pool)

        def fits_on_open_nodes(pods: PodSet) -> bool:
            return _would_fit(
                job, pods, (self._open_and_closed(each, job)[0] for each in pool_state.usable_pools(pods))
            )

        def fits_on_all_nodes(pods: PodSet) -> bool:
            return _would_fit(
                job, pods, (each.schedulable for each in self.reopened.pool_states[pool].usable_pools(pods))
            )

        return not all(map(fits_on_open_nodes, pod_sets)) and all(map(fits_on_all_nodes, pod_sets))

    def would_start(self, job: Job, pool: str) -> bool:
        """Returns whether the job would be admitted to the pool, ahead of other jobs, if all nodes were open."""
        return bool(self.closed_to(job, pool)) and self._starts.get(job.id) == pool

    def violation(self, job: Job, pool: str) -> QuotaViolation | None:
        """Returns the quota rule that would block the job even if closed nodes had not shrunk any guarantee."""
        return (self.reopened if self.closed_to(job, pool) else self.snapshot).ledger.violation(job, pool)

    def reason(self, job: Job, pool: str, opening: str, *, cuts_quota: bool = False) -> Reason:
        """Returns a reason that names, after `opening`, the closed nodes that matter most to the job."""
        closed = self.blockers(job, pool, cuts_quota=cuts_quota)
        text = f"{opening} {closed.words}."
        if (backfill_window := closed.next_window - self.now - job.tier.grace) >= 60:
            text += f" A time limit of up to {format_duration(backfill_window)} would end before that maintenance."
        figures = {"wanted": job.total_gpus, "free": self.snapshot.pool_states[pool].free_gpus}
        return Reason("nodes_closed", text, figures | {"closed": closed.gpus, "closed_nodes": closed.nodes})

    def blockers(self, job: Job, pool: str, *, cuts_quota: bool = False) -> ClosedNodes:
        """Summarises the closed nodes that could hold one of the job's workers, or that shrink quota, or else all.

        The result is shared by jobs whose workers are alike and would run into the same maintenance windows.
        """
        key = pool, self._windows_met(job), cuts_quota, *(pods.shape for pods in job.pod_sets(pool))
        if key not in self._blockers:
            self._blockers[key] = self._summarise(job, pool, cuts_quota)
        return self._blockers[key]

    def _summarise(self, job: Job, pool: str, cuts_quota: bool) -> ClosedNodes:
        closed, pool_state = self.closed_to(job, pool), self.snapshot.pool_states[pool]
        usable = [host for host in closed if self._would_hold(job, pool, host.name)]
        if cuts_quota:  # maintenance shrinks guarantees only once it has begun
            hosts = [h for h in closed if not (h.node.schedulable and h.is_open(self.now, self.now + 1))] or closed
        else:
            hosts = usable or closed
        upcoming_starts = (
            start for host in hosts if host.node.schedulable and (start := self._window(host)[0]) > self.now
        )
        gpus = sum(pool_state.hosts[host.name].total_gpus for host in hosts if host.name in pool_state.hosts)
        return ClosedNodes(
            self._described(hosts), len(hosts), gpus, min(upcoming_starts, default=self.now), bool(usable)
        )

    def _described(self, hosts: Iterable[Host]) -> str:
        groups: dict[str, list[Host]] = defaultdict(list)
        for host in hosts:
            groups[self._state(host)].append(host)
        parts = []
        for state, alike in groups.items():
            who = (
                join_words([host.name for host in alike]) if len(alike) <= MAX_NAMED_NODES else f"{len(alike):,} nodes"
            )
            parts.append(f"{who} {'is' if len(alike) == 1 else 'are'} {state}{self._timing(alike)}")
        return join_words(parts)

    @cached_property
    def reopened(self) -> Snapshot:
        """A copy of the snapshot with every node open. It has the runs and the holds, but no queue yet."""
        real = self.snapshot
        nodes = [
            _opened(host.node)
            for pool_state in (*real.pool_states.values(), real.cpu_nodes)
            for host in pool_state.hosts.values()
        ]
        copy = Snapshot(real.levels, real.pools.values(), nodes, real.tenants.values(), real.tuning, self.now)
        for run in real.runs.values():
            copy.add_run(run)
            hosts = map(real.pool_states[run.pool].hosts.get, run.nodes)
            if any(isinstance(host, ZonedHost) and run.job.id in host.allocated for host in hosts):
                copy.pool_states[run.pool].mark_allocated(run)
        for hold in real.holds.values():
            copy.add_hold(hold)
        for pool, name in real.withheld:
            copy.withhold_free_gpus(pool, name)
        copy.periodic_cycle_at, copy.reserved_for = self.now, real.reserved_for  # so that no periodic cycle is due
        return copy

    @cached_property
    def _starts(self) -> dict[int, str]:
        """The pool to which a cycle on the `reopened` copy admits each job."""
        self.reopened.enqueue_all(self.snapshot.waiting.values())
        decisions = plan(self.reopened, self.now).decisions
        return {each.job: each.pool for each in decisions if isinstance(each, Start | Claim)}

    def _windows_met(self, job: Job) -> int:
        """Counts the distinct starts of maintenance that fall before the job would be done with its nodes."""
        return bisect_left(self._window_starts, needed_until(job, self.now, self.snapshot.tuning))

    def _open_and_closed(self, pool_state: PoolState, job: Job) -> tuple[list[Host], list[Host]]:
        """Splits a pool's hosts into those open and those closed to the job. The result is cached."""
        if (key := (pool_state.name, self._windows_met(job))) not in self._split:
            until = needed_until(job, self.now, self.snapshot.tuning)
            are_open, closed = self._split[key] = [], []
            for host in pool_state.hosts.values():
                (are_open if host.node.schedulable and host.is_open(self.now, until) else closed).append(host)
        return self._split[key]

    def _would_hold(self, job: Job, pool: str, name: str) -> bool:
        pool_state = self.reopened.pool_states[pool]
        return any(
            host.suits(pods) and host.slots(pods, DRAINED)
            for pods in job.pod_sets(pool)
            for each in pool_state.usable_pools(pods)
            if (host := each.hosts.get(name))
        )

    def _window(self, host: Host) -> tuple[float, float]:
        """Returns the start and the end of its present or next maintenance."""
        return min((window.start, window.end) for window in host.node.maintenance if window.end > self.now)

    def _state(self, host: Host) -> str:
        if not host.node.schedulable:
            return STATES[host.node.closure]
        return "under maintenance" if self._window(host)[0] <= self.now else "due for maintenance"

    def _timing(self, alike: list[Host]) -> str:
        if not alike[0].node.schedulable:
            return ""
        starts, ends = zip(*map(self._window, alike), strict=True)
        if min(starts) > self.now:
            return f"{', the first' * (len(set(starts)) > 1)} in {format_duration(min(starts) - self.now)}"
        return f" for {'up to ' * (len(set(ends)) > 1)}{format_duration(max(ends) - self.now)} more"


def _would_fit(job: Job, pods: PodSet, hosts: Iterable[list[Host]]) -> bool:
    """Returns whether these workers would fit on these hosts if all other jobs had left."""
    level = required_level(job) if pods.gpus else -1
    slots: Counter[str] = Counter()
    for host in chain.from_iterable(hosts):
        if host.suits(pods):
            slots[domain := host.path[level] if level >= 0 else ""] += host.slots(pods, DRAINED)
            if slots[domain] >= pods.count:
                return True
    return False


def _opened(node: Node) -> Node:
    if node.schedulable:
        return replace(node, maintenance=()) if node.maintenance else node
    taints = frozenset(taint for taint in node.taints if not taint.startswith(NODE_STATE_TAINTS))
    return replace(node, schedulable=True, closure=None, maintenance=(), taints=taints)
