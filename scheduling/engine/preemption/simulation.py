"""Simulates a preemption on the snapshot, to prove that it works before any job is stopped."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf
from operator import attrgetter

from scheduling.engine.decisions import PreemptionReason, Stop
from scheduling.engine.placement.fit import needed_until, place
from scheduling.engine.placement.topology import spread
from scheduling.engine.preemption.oversized import looping_stop
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.victims import HostVictims, Victim
from scheduling.engine.state.hosts import Host, Workers
from scheduling.engine.tuning import SEARCH_WORK, VICTIM_WORK
from scheduling.engine.types import Run

BY_SIZE = attrgetter("size")


class Infeasible(Exception):
    """The simulated preemption does not work. `victim` is the job at fault, if one is."""

    def __init__(self, victim: Victim | None = None) -> None:
        self.victim = victim


@dataclass(frozen=True, slots=True)
class Eviction:
    """A victim's stop, after which it is either requeued or moved."""

    victim: Victim
    stop: Stop

    @property
    def price(self) -> float:
        return self.victim.cost if self.stop.destination else self.victim.eviction_price or 0


class Simulation:
    """One way of making room, carried out inside a trial.

    The preemptor takes its nodes but is never charged, so that the policy and the ledger can be asked throughout.
    """

    def __init__(
        self, policy: PreemptionPolicy, evictable: Sequence[Victim], avoid: Collection[Host], consolidating: bool
    ) -> None:
        self.policy, self.snapshot, self.pool, self.now = policy, policy.snapshot, policy.pool, policy.now
        self.pool_state = self.snapshot.pool_states[self.pool]
        self.evictable = evictable  # cheapest first
        self.avoid = avoid
        self.consolidating = consolidating  # the preemptor is running, and so needs no more quota
        self.gone: set[Victim] = set()
        self.evictions: list[Eviction] = []
        self._work_before = self.snapshot.work

    def run(self, nodes: tuple[str, ...], victims: Sequence[Victim]) -> list[Eviction]:
        """Returns the stops that give the preemptor these nodes, all needed. Raises `Infeasible` if none do."""
        self.snapshot.work += VICTIM_WORK * len(nodes)
        for victim in victims:
            self._remove(victim)
        self.snapshot.occupy(self.policy.preemptor, self.pool, nodes)
        # Smallest first, since a team's last victim may take it below its guarantee.
        for victim in sorted((victim for victim in victims if not victim.movable), key=BY_SIZE):
            if not self._evict(victim):
                raise Infeasible(victim)
        for victim in sorted((victim for victim in victims if victim.movable), key=BY_SIZE, reverse=True):
            if not (self._move(victim) or self._evict(victim) or (self._displace(victim) and self._move(victim))):
                raise Infeasible(victim)
        if not self.consolidating:
            self._free_quota()
        self._reprieve_victims()
        for eviction in self.evictions:
            if eviction.stop.reason is PreemptionReason.FAIR_SHARE and not self.policy.is_fair(eviction.victim.run):
                raise Infeasible(eviction.victim)
        by_stop = {eviction.stop: eviction.victim for eviction in self.evictions}
        if stop := looping_stop(self.policy, nodes, by_stop):
            raise Infeasible(by_stop[stop])
        return self.evictions

    def _remove(self, victim: Victim) -> None:
        self.gone.add(victim)
        self.snapshot.work += VICTIM_WORK * len(victim.run.nodes)
        self.snapshot.occupy(victim.run.job, victim.run.pool, victim.run.nodes, -1)

    def _spend(self, work: int) -> None:
        """Counts work, and gives up past a limit. The limit grows with the victims, so that large gangs are placed."""
        self.snapshot.work += work
        if self.snapshot.work - self._work_before > self.snapshot.tuning.search_work + SEARCH_WORK * len(self.gone):
            raise Infeasible

    def _evict(self, victim: Victim) -> bool:
        if victim.reason is None or self.policy.eviction_reason(victim.run) is not victim.reason:
            return False
        self.snapshot.charge(victim.run.job, victim.run.pool, -1)
        self.evictions.append(Eviction(victim, Stop(victim.run.job.id, victim.reason)))
        return True

    def _move(self, victim: Victim) -> bool:
        self._spend(VICTIM_WORK)
        job = victim.run.job_on_restart
        max_spread = spread(self.pool_state, job, victim.run.nodes)
        nodes = place(self.snapshot, job, self.pool, self.now, avoid=self.avoid, max_spread=max_spread)
        if nodes is None or spread(self.pool_state, job, nodes) > max_spread:
            return False
        self.snapshot.occupy(job, self.pool, nodes)
        self.evictions.append(Eviction(victim, Stop(job.id, PreemptionReason.MOVE, nodes)))
        return True

    def _displace(self, mover: Victim) -> bool:
        """Evicts jobs elsewhere to make room for a job that must be moved, and returns whether it did.

        That lets a team reclaim its guarantee on the nodes that it needs, even if the borrowers run on others.
        """
        job = mover.run.job_on_restart
        if job.workers > 1:
            return False
        (pods,), until = job.pod_sets(self.pool), needed_until(job, self.now, self.snapshot.tuning)
        best: tuple[float, list[Victim]] = inf, []
        by_host: dict[Host, dict[Victim, Workers]] = {}
        spent = []  # victims that later movers need not look at again
        for victim in self._spare:
            if (victim.eviction_price or 0) >= best[0]:
                break
            self._spend(1)
            if victim in self.gone or self.policy.eviction_reason(victim.run) is not victim.reason:
                spent.append(victim)
                continue
            for host in filter(None, map(self.pool_state.hosts.get, dict.fromkeys(victim.run.nodes))):
                if host not in self.avoid and host.is_usable(pods, self.now, until):
                    by_host.setdefault(host, {})[victim] = host.workers_of(victim.run)
                    if cleared := HostVictims(host, by_host[host]).select([pods]):
                        price = sum(victim.eviction_price or 0 for victim in cleared)
                        best = min(best, (price, cleared), key=lambda option: option[0])
        for victim in spent:
            del self._spare[victim]
        for victim in sorted(best[1], key=BY_SIZE):
            self._remove(victim)
            if not self._evict(victim):
                raise Infeasible(victim)
        return bool(best[1])

    @cached_property
    def _spare(self) -> dict[Victim, None]:
        """The victims that could still be evicted to make room for a moved job, cheapest first."""
        return dict.fromkeys(self.evictable)

    def _free_quota(self) -> None:
        """Evicts more victims while a limit blocks the preemptor, or its department would pass its guarantee."""
        ledger, preemptor = self.snapshot.ledger, self.policy.preemptor
        untried: dict[Hashable, dict[Victim, None]] = defaultdict(lambda: dict.fromkeys(self.evictable))
        while violation := ledger.violation(preemptor, self.pool):
            self._evict_to_change(
                lambda: ledger.violation(preemptor, self.pool),
                untried[violation.rule, violation.tenant, violation.resource],
            )
        while branch := self.policy.branch_past_guarantee(eviction.stop for eviction in self.evictions):
            self._evict_to_change(partial(attrgetter("used"), branch), untried[branch])

    def _evict_to_change(self, obstacle: Callable[[], object], untried: dict[Victim, None]) -> None:
        """Evicts the cheapest victim that changes `obstacle()`. Each victim that is tried is removed from `untried`."""
        before = obstacle()
        moves = {eviction.victim: eviction for eviction in self.evictions if eviction.stop.destination}
        for victim in list(untried):
            self._spend(1)
            moved = moves.get(victim)
            if victim in self.gone and not moved:
                del untried[victim]
            if victim not in untried or self.policy.eviction_reason(victim.run) is not victim.reason:
                continue
            del untried[victim]
            with self.snapshot.trial():
                self.snapshot.charge(victim.run.job, victim.run.pool, -1)
                helps = obstacle() != before
            if helps:
                if moved:
                    self.evictions.remove(moved)
                    self.snapshot.occupy(victim.run.job_on_restart, self.pool, moved.stop.destination, -1)
                else:
                    self._remove(victim)
                self._evict(victim)
                return
        raise Infeasible

    def _reprieve_victims(self) -> None:
        """Takes back each stop that turns out not to be needed, the most costly first."""
        spared = True
        while spared:  # sparing a mover frees its destination, which may spare another
            spared = False
            for eviction in sorted(self.evictions, key=lambda eviction: -eviction.price):
                if not is_needed(
                    self.policy, eviction.stop, (other.stop for other in self.evictions), self.consolidating
                ):
                    restore_victim(self.policy, eviction.victim.run, eviction.stop)
                    self.evictions.remove(eviction)
                    spared = True


def restore_victim(policy: PreemptionPolicy, run: Run, stop: Stop) -> None:
    """Undoes a simulated stop."""
    policy.snapshot.occupy(run.job, run.pool, run.nodes)
    if stop.destination:
        policy.snapshot.occupy(run.job_on_restart, run.pool, stop.destination, -1)
    else:
        policy.snapshot.charge(run.job, run.pool)


def is_needed(policy: PreemptionPolicy, stop: Stop, among: Iterable[Stop], consolidating: bool) -> bool:
    """Returns whether a node or a quota would be exceeded if this victim stayed.

    The preemptor must have been placed, and all the victims removed.
    """
    snapshot, run = policy.snapshot, policy.snapshot.runs[stop.job]
    pool_state, job = snapshot.pool_states[run.pool], run.job
    pool_state.occupy(job, run.nodes, 1)
    if stop.destination:
        pool_state.occupy(run.job_on_restart, stop.destination, -1)
    overbooks = [
        host.is_overbooked(pods)
        for name, pods in job.workers_on(run.pool, run.nodes)
        if (host := pool_state.host(name))
    ]
    if stop.destination:
        pool_state.occupy(run.job_on_restart, stop.destination, 1)
    pool_state.occupy(job, run.nodes, -1)
    if any(overbooks) or consolidating:
        return any(overbooks)
    with snapshot.trial():
        if not stop.destination:
            snapshot.charge(job, run.pool)
        others = (other for other in among if other != stop)
        return bool(snapshot.ledger.violation(policy.preemptor, policy.pool) or policy.branch_past_guarantee(others))
