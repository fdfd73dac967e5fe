"""Prices each slot on each host for a preemptor, by the jobs that would have to leave it."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from math import fsum

from scheduling.engine.placement.cpu_workers import Prices
from scheduling.engine.placement.domains import Assignment, Spans, by_domain, with_gpus
from scheduling.engine.placement.fit import needed_until, place
from scheduling.engine.placement.topology import spread
from scheduling.engine.preemption.cost import is_movable, stop_cost
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.victims import HostVictims, Victim
from scheduling.engine.state.hosts import PLANNED, Host, Workers
from scheduling.engine.tuning import VICTIM_WORK
from scheduling.engine.types import PodSet, Run

PricedSlot = tuple[
    float, list[Victim]
]  # one more slot: its price, and all the victims that must have left the host for it


@dataclass(frozen=True, slots=True)
class Shortfall:
    """The GPUs that the preemptor needs beyond all that are free in the pool, and their likely price."""

    gpus: int
    price_per_gpu: float  # if they came from the cheapest evictions


class NodeCosts:
    """The price and the victims of each slot on the candidate hosts, computed on first use."""

    def __init__(
        self,
        policy: PreemptionPolicy,
        hosts: Sequence[Host],
        evictable: Sequence[Victim],
        avoid: Collection[Host],
        short: Shortfall,
        max_move_cost: float,
    ) -> None:
        """Sets up pricing for one search. `max_move_cost` is the highest cost that moving one job may have."""
        self.policy, self.snapshot, self.job, self.now = policy, policy.snapshot, policy.preemptor, policy.now
        self.pool_state, self.until = (
            self.snapshot.pool_states[policy.pool],
            needed_until(self.job, self.now, self.snapshot.tuning),
        )
        self.avoid, self.short, self.max_move_cost = avoid, short, max_move_cost
        self._evictions = {victim.run.job.id: victim for victim in evictable}
        self._victims: dict[int, Victim | None] = {}  # by job; None: it must stay
        self._on_host: dict[Host, HostVictims] = {}
        self._has_free_place: dict[Hashable, bool] = {}
        self._slots: dict[
            Host, dict[tuple[PodSet, ...], list[PricedSlot]]
        ] = {}  # by the role and the workers beside it

        freeable = self._freeable_gpus(evictable)
        self._max_movable_gpus = max(freeable.values(), default=0) if self.pool_state.pool.moves else 0
        if self.job.workers == 1 and short.gpus:  # moving a job as large as the preemptor gains nothing
            self._max_movable_gpus = min(self._max_movable_gpus, self.job.total_gpus - 1)
        # A slot comes from an eviction, or from moving smaller jobs into the scattered free GPUs.
        self.hosts = [
            host
            for host in hosts
            if host not in avoid and (self._max_movable_gpus or host.free_gpus > 0 or host in freeable)
        ]

    def prices(self, host: Host, pods: PodSet, beside: Workers) -> list[float]:
        return [price for price, _ in self._slots_on(host, pods, beside)]

    def prices_within_policy(self, bounds: Spans) -> Prices:
        """Returns prices that leave out the slots which the policy would not allow together.

        Each host is priced as if it were the only one, but over a whole domain a team gives up no more than it borrows.
        """
        level, allowed = bounds.count(1) - 1, dict.fromkeys(self.hosts, frozenset[Victim]())
        for domain in by_domain(allowed, level) if level >= 0 else [allowed]:
            allowed |= dict.fromkeys(domain, frozenset(self._evictable_together(list(domain))))

        def prices(host: Host, pods: PodSet, beside: Workers) -> list[float]:
            found = []
            for price, victims in self._slots_on(host, pods, beside):
                if any(victim.reason and victim not in allowed[host] for victim in victims):
                    break
                found.append(price)
            return found

        return prices

    def blockers(self, assignment: Assignment) -> list[Victim]:
        """Returns all the victims that must leave for this assignment, whose slots have been priced."""
        found: dict[Victim, None] = {}
        for host, workers in assignment.items():
            first = workers.index(workers[-1])  # of the role that came last
            found |= dict.fromkeys(self._slots_on(host, workers[-1], workers[:first])[len(workers) - first - 1][1])
        return list(found)

    def exclude(self, victim: Victim) -> None:
        """Rules a victim out, so that its hosts are priced again with it staying."""
        self._victims[victim.run.job.id] = None
        for host in filter(None, map(self.pool_state.host, victim.run.nodes)):
            self._slots.pop(host, None)
            self._on_host.pop(host, None)

    def _freeable_gpus(self, evictable: Sequence[Victim]) -> Counter[Host]:
        """Returns the GPUs that the emptiest host and each victim's host would have free if all were evicted."""
        index, freeable = self.pool_state.free_capacity(), Counter[Host]()
        if emptiest := next((host for host in index.with_free_gpus() if host not in self.avoid), None):
            freeable[emptiest] = emptiest.free_gpus
        for victim in evictable:
            for name, pods in victim.run.job.workers_on(victim.run.pool, victim.run.nodes):
                if (host := self.pool_state.hosts.get(name)) and host not in self.avoid:
                    freeable[host] = freeable.get(host, max(0, host.free_gpus)) + (
                        host.total_gpus if pods.exclusive else pods.gpus
                    )
        return freeable

    def _slots_on(self, host: Host, pods: PodSet, beside: Workers) -> list[PricedSlot]:
        known = self._slots.setdefault(host, {})
        if (key := (pods, *beside)) not in known:
            known[key] = self._price(host, pods, beside) if host.is_usable(pods, self.now, self.until) else []
        return known[key]

    def _price(self, host: Host, pods: PodSet, beside: Workers) -> list[PricedSlot]:
        each = host.gpus_of((pods,))
        most = min(pods.count, (host.total_gpus - host.gpus_of(beside)) // each) if each else pods.count
        for run in host.runs.values():
            if not self._victim(run) and host.total_gpus - run.job.pod_sets(run.pool)[-1].gpus < each:
                return []
        candidates = self._victims_on(host)
        priced_slots: list[PricedSlot] = []
        paid = self._total(candidates.select(beside) or []) if beside else 0.0
        if not beside or host.fits(beside):
            priced_slots += [(0, [])] * min(host.slots(pods, PLANNED, beside), most)
        while candidates.there and len(priced_slots) < most:
            self.snapshot.work += VICTIM_WORK
            if (victims := candidates.select([*beside, *[pods] * (len(priced_slots) + 1)])) is None:
                break
            total = self._total(victims)
            priced_slots.append((max(total - paid, priced_slots[-1][0] if priced_slots else 0), victims))
            paid = total
        return priced_slots

    def _victims_on(self, host: Host) -> HostVictims:
        if host not in self._on_host:
            runs = [*host.runs.values(), *(host.runs_of_other_flavors() if self.policy.oversized else ())]
            there = {victim: host.workers_of(run) for run in runs if (victim := self._victim(run))}
            self._on_host[host] = HostVictims(host, there)
        return self._on_host[host]

    def _total(self, victims: list[Victim]) -> float:
        """Returns the victims' price on one host. A gang's price is divided between the nodes that could be used."""
        return fsum([victim.price / min(victim.hosts, self.job.workers) for victim in victims])

    def _victim(self, run: Run) -> Victim | None:
        """Returns the run as a priced victim, or None if it can be neither evicted nor moved."""
        job = run.job
        if job.id not in self._victims:
            victim = self._evictions.get(job.id)
            if self._could_move(run):
                victim = victim or Victim(run, stop_cost(run, self.now, self.snapshot.tuning))
                victim.movable = True
                # Moved jobs that find no free GPUs must be evicted after all, or have others evicted for them.
                evicted_share = self.short.gpus / self.job.total_gpus
                if victim.eviction_price is not None:
                    victim.price = victim.cost + evicted_share * (victim.eviction_price - victim.cost)
                elif victim.cost <= self.max_move_cost:
                    victim.price = victim.cost + evicted_share * self.short.price_per_gpu * job.total_gpus
                else:
                    victim = None
            self._victims[job.id] = victim
        return self._victims[job.id]

    def _could_move(self, run: Run) -> bool:
        """Returns whether the policy lets the run be moved, and other nodes are likely to have room for it."""
        job, pool = run.job_on_restart, self.pool_state.name
        if job.worker_gpus > self._max_movable_gpus or run.pool != pool or not is_movable(job, self.pool_state.pool):
            return False
        is_too_young = self.now - run.started_at < max(job.tier.min_run, 1)
        if is_too_young or not self.job.may_move(job) or not self.snapshot.could_restart(run):
            return False
        if job.workers == 1:
            return True
        key = job.level, *((pods.count, pods.shape) for pods in job.pod_sets(pool))
        if key not in self._has_free_place:
            nodes = place(self.snapshot, job, pool, self.now, avoid=self.avoid, max_spread=0)
            self._has_free_place[key] = nodes is not None and not spread(self.pool_state, job, nodes)
        return self._has_free_place[key]

    def _evictable_together(self, hosts: list[Host]) -> set[Victim]:
        """Returns the victims of the cheapest slots on these hosts, for as long as the policy allows one more."""
        gone: set[Victim] = set()
        with self.snapshot.trial():
            for pods in with_gpus(self.job.pod_sets(self.pool_state.name)):
                by_host = {host: self._slots_on(host, pods, ()) for host in hosts}
                priced_slots = [
                    (price, host.order, rank, host) for host in hosts for rank, (price, _) in enumerate(by_host[host])
                ]
                taken: Counter[Host] = Counter()
                for _, _, rank, host in sorted(priced_slots, key=lambda place: place[:3]):
                    victims = [victim for victim in by_host[host][rank][1] if victim.reason and victim not in gone]
                    if taken[host] == rank and self._refund_all(victims):
                        gone.update(victims)
                        taken[host] += 1
        self.snapshot.work += VICTIM_WORK * len(gone)
        return gone

    def _refund_all(self, victims: list[Victim]) -> bool:
        """Refunds these victims' quota and returns True if all may be evicted. Otherwise it refunds none."""
        refunded: list[Run] = []
        for victim in sorted(victims, key=lambda victim: victim.size):
            if self.policy.eviction_reason(victim.run) is not victim.reason:
                for run in refunded:
                    self.snapshot.charge(run.job, run.pool)
                return False
            self.snapshot.charge(victim.run.job, victim.run.pool, -1)
            refunded.append(victim.run)
        return True
