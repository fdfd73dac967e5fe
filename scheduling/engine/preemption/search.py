"""Searches for the cheapest set of evictions and moves that makes room for a job."""

from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from math import inf

from scheduling.engine.decisions import Claim, PreemptionReason
from scheduling.engine.placement.assignment import cheapest_assignments
from scheduling.engine.placement.cpu_workers import Prices, add_cpu_workers
from scheduling.engine.placement.domains import Assignment, Spans, nodes_by_rank, with_gpus
from scheduling.engine.placement.fit import place_without
from scheduling.engine.placement.topology import bounds_by_spread, spread
from scheduling.engine.preemption.candidates import Candidates
from scheduling.engine.preemption.cost import spread_cost, stop_cost
from scheduling.engine.preemption.node_costs import NodeCosts, Shortfall
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.simulation import Infeasible, Simulation
from scheduling.engine.preemption.victims import Victim, cheapest_first, price_for_lone_worker, priced_victim
from scheduling.engine.state.hosts import Host
from scheduling.engine.tuning import BUDGETS_IN_ALL, PRICING_ROUNDS, SEARCH_WORK, SIMULATIONS
from scheduling.engine.types import NO_POOL, Run

UNCONDITIONAL_REASONS = (PreemptionReason.RECLAIM, PreemptionReason.BUDGET, PreemptionReason.BACKFILL)


@dataclass(frozen=True, slots=True)
class Preemption:
    """A way to make room for a job, and its total price."""

    claim: Claim
    price: float


class PreemptionSearch:
    """One search for a preemptor's victims in one pool.

    Each slot on each candidate node is priced, and the cheapest assignments are then simulated. Reclaiming and ending a
    backfill are allowed at any cost. All other costs, including the gang's own spread, must fit the allowance.
    """

    def __init__(
        self,
        policy: PreemptionPolicy,
        candidates: Candidates,
        allowance: float,
        avoid: Collection[Host],
        *,
        consolidating: bool = False,
    ) -> None:
        """Prices the candidate victims.

        `consolidating` means that the preemptor is a running gang, which may move other jobs but not evict them.
        """
        self.policy, self.hosts, self.allowance, self.avoid = policy, candidates.hosts, allowance, avoid
        self.snapshot, self.job, self.pool, self.now = policy.snapshot, policy.preemptor, policy.pool, policy.now
        self.pool_state, self.tuning = self.snapshot.pool_states[self.pool], self.snapshot.tuning
        self.pod_sets = with_gpus(self.job.pod_sets(self.pool))
        self.consolidating, self.is_guaranteed = consolidating, policy.is_guaranteed and not consolidating
        self.work_before = self.snapshot.work
        self.snapshot.searches += 1
        self.snapshot.work += SEARCH_WORK + candidates.work + len(candidates.evictable)
        self.evictable = self._priced(candidates.evictable)
        self.free = self.pool_state.free_gpus - sum(max(0, host.free_gpus) for host in avoid)

    def cheapest(self, below: float = inf) -> Preemption | None:
        """Returns the best way to make room that is priced under `below`."""
        job, best, evictable = self.job, None, self.evictable
        short = max(0, job.total_gpus - self.free)
        # Without enough free GPUs at least one job must stop, so stopping only the cheapest is optimal if it works.
        if job.workers == 1 and short and evictable and (found := self._in_place_of(evictable[0])):
            return found if found.price < below else None
        if (price_per_gpu := self._price_per_gpu(short)) is None:
            return None
        costs = self._node_costs(Shortfall(short, price_per_gpu))
        for max_spread, bounds in enumerate(
            bounds_by_spread(self.pool_state, job)[: 1 if self.consolidating else None]
        ):
            spread_price = spread_cost(job, self.pool_state.pool, max_spread, self.tuning)
            if spread_price >= below or (spread_price > self.allowance and not self.is_guaranteed):
                break
            # Victims that were infeasible for a closer assignment may work for this one, so a guaranteed job tries them
            # again.
            if self.is_guaranteed and len(self.evictable) < len(evictable):
                self.evictable = evictable
                costs = self._node_costs(costs.short)
            if found := self._search(costs, bounds, spread_price, below):
                best, below = found, found.price
        # Prices are by the slot, and so overstate the cost of one victim that frees several.
        if job.workers > 1:
            enough = max(min(job.total_gpus, 2 * job.worker_gpus), short)
            large = [victim for victim in evictable if victim.run.job.total_gpus >= enough]
            for victim in dict.fromkeys([*self._stopped_for_cpu_workers(best, large), *large[:SIMULATIONS]]):
                if self._is_out_of_budget(best):
                    break
                is_cheap = (victim.eviction_price or 0) < below
                if is_cheap and (found := self._in_place_of(victim)) and found.price < below:
                    best, below = found, found.price
        # Pricing gives one role after another its cheapest slots, which can leave none for the last.
        if below == inf and len(job.pod_sets(self.pool)) > 1:
            return self._in_place_of_the_cheapest(evictable)
        return best

    def _is_out_of_budget(self, best: Preemption | None) -> bool:
        spent = self.snapshot.work - self.work_before
        return spent > self.tuning.search_work * (1 if best else BUDGETS_IN_ALL)

    def _stopped_for_cpu_workers(self, best: Preemption | None, victims: list[Victim]) -> list[Victim]:
        """Returns those of the victims that `best` stops on the nodes of its workers without GPUs.

        Those workers are assigned last, so the GPUs that such a victim frees elsewhere have not been counted.
        """
        if best is None or self.job.gpu_workers == self.job.workers:
            return []
        nodes = {name for name, pods in self.job.workers_on(self.pool, best.claim.nodes) if not pods.gpus}
        stopped = {stop.job for stop in best.claim.stops}
        return [each for each in victims if each.run.job.id in stopped and not nodes.isdisjoint(each.run.nodes)]

    def _node_costs(self, short: Shortfall) -> NodeCosts:
        return NodeCosts(self.policy, self.hosts, self.evictable, self.avoid, short, self.allowance)

    def _in_place_of(self, victim: Victim) -> Preemption | None:
        """Tries to place the job by stopping only this victim."""
        nodes = place_without(self.snapshot, self.job, self.pool, self.now, [victim.run], self.avoid)
        with suppress(Infeasible):
            if nodes and (found := self._simulate(nodes, [victim])) and len(found.claim.stops) == 1:
                return found
        return None

    def _in_place_of_the_cheapest(self, evictable: list[Victim]) -> Preemption | None:
        """Tries to place the job by stopping the cheapest victims: the fewest that give as close a placement as all."""
        victims = []
        with self.snapshot.trial():
            for victim in evictable:
                if self.policy.eviction_reason(victim.run) is victim.reason:
                    self.snapshot.charge(victim.run.job, victim.run.pool, -1)
                    victims.append(victim)

        @cache
        def nodes_after(count: int) -> tuple[str, ...]:
            self.snapshot.work += count
            runs = [victim.run for victim in victims[:count]]
            return place_without(self.snapshot, self.job, self.pool, self.now, runs, self.avoid) or ()

        def spread_after(count: int) -> float:
            return spread(self.pool_state, self.job, nodes) if (nodes := nodes_after(count)) else inf

        if not victims or (closest := spread_after(len(victims))) == inf:
            return None
        count = bisect_left(range(len(victims)), True, key=lambda count: spread_after(count) <= closest)
        taken = set(nodes := nodes_after(count))
        with suppress(Infeasible):
            return self._simulate(nodes, [each for each in victims[:count] if not taken.isdisjoint(each.run.nodes)])
        return None

    def _priced(self, found: list[tuple[Run, PreemptionReason]]) -> list[Victim]:
        """Returns the victims that the preemptor could afford, cheapest first."""
        lowest = min((run.job.tier.priority for run, _ in found), default=0)
        victims = [priced_victim(run, reason, self.now, lowest, self.tuning) for run, reason in found]
        affordable = [
            v
            for v in victims
            if v.reason in UNCONDITIONAL_REASONS or self._allowance_used(v, v.reason) <= self.allowance
        ]
        if affordable and self.job.workers == 1:
            price_for_lone_worker(affordable, self.snapshot, self.job, self.pool, self.now)
        return sorted(affordable, key=cheapest_first)

    def _allowance_used(self, victim: Victim, reason: PreemptionReason | None) -> float:
        """Returns what this stop takes from the allowance."""
        is_entitled = reason in UNCONDITIONAL_REASONS or (reason is PreemptionReason.TIER and self.is_guaranteed)
        if reason is PreemptionReason.FAIR_SHARE and not self.policy.evens_out_shares:
            return 0
        if is_entitled or (reason is PreemptionReason.MOVE and victim.reason in UNCONDITIONAL_REASONS):
            return 0
        # A starving preemptor pays the victim's cost as of when its wait began. A victim that never saves has more to
        # lose with each minute, and would otherwise keep it out for ever.
        waited = self.now - self.job.queued_at
        if reason is not PreemptionReason.MOVE and waited >= self.pool_state.pool.starvation_threshold:
            return stop_cost(victim.run, self.job.queued_at, self.tuning)
        return victim.cost

    def _price_per_gpu(self, short: int) -> float | None:
        """Returns the price of a GPU if the cheapest evictions met the shortfall, or None if it cannot be met."""
        if not short:
            return 0
        sized = [(victim, gpus) for victim in self.evictable if (gpus := self.pool_state.devices(victim.run.job))]
        spent = 0.0
        for charge, price, gpus in sorted(
            (self._allowance_used(v, v.reason) / gpus, v.price / gpus, gpus) for v, gpus in sized
        ):
            spent += charge * min(gpus, short)
            if (short := short - gpus) <= 0:
                return price if spent <= self.allowance else None
        return None

    def _search(self, costs: NodeCosts, bounds: Spans, spread_price: float, below: float) -> Preemption | None:
        """Searches within one bound on the spread. Each round leaves out the victims that proved infeasible."""
        for _ in range(PRICING_ROUNDS):
            best, refused = self._try_assignments(costs, costs.prices, bounds, spread_price, below)
            if any(victim.reason for victim in refused):
                allowed = costs.prices_within_policy(bounds)
                best = (
                    self._try_assignments(costs, allowed, bounds, spread_price, best.price if best else below)[0]
                    or best
                )
            if best or not refused or self._is_out_of_budget(None):
                return best
            self.evictable = [victim for victim in self.evictable if victim not in refused]
            for victim in refused:
                costs.exclude(victim)
        return None

    def _try_assignments(
        self, costs: NodeCosts, prices: Prices, bounds: Spans, spread_price: float, below: float
    ) -> tuple[Preemption | None, list[Victim]]:
        """Simulates the cheapest few assignments. Returns the best that works, and the victims that broke others."""
        best, refused = None, []
        self.snapshot.work += len(costs.hosts) * len(self.pod_sets)
        for estimate, gang in cheapest_assignments(self.pod_sets, costs.hosts, prices, bounds)[:SIMULATIONS]:
            if estimate + spread_price >= below:
                break
            try:
                found = self._simulate_assignment(costs, gang)
            except Infeasible as infeasible:
                found = None
                refused += [infeasible.victim] if infeasible.victim else []
            if found and found.price < below:
                best, below = found, found.price
            if self._is_out_of_budget(best):
                break
        return best, refused

    def _simulate_assignment(self, costs: NodeCosts, gang: Assignment) -> Preemption | None:
        """Adds the workers without GPUs, which may have to stop jobs too, and simulates the whole."""
        whole: Assignment | None = gang
        if self.job.gpu_workers < self.job.workers:
            of_victims = (self.pool_state.host(name) for victim in self.evictable for name in victim.run.nodes)
            also = [*costs.hosts, *(host for host in of_victims if host and host.node.pool in (self.pool, NO_POOL))]
            whole = add_cpu_workers(
                self.pool_state, self.job, gang, costs.prices, self.now, costs.until, self.avoid, also
            )
        return self._simulate(nodes_by_rank(whole), costs.blockers(whole)) if whole else None

    def _simulate(self, nodes: tuple[str, ...], victims: list[Victim]) -> Preemption | None:
        """Returns the preemption that gives the job these nodes, or None if it costs more than the allowance."""
        simulation = Simulation(self.policy, self.evictable, self.avoid, self.consolidating)
        with self.snapshot.trial():
            evictions = simulation.run(nodes, victims)
        spread_price = spread_cost(
            self.job, self.pool_state.pool, spread(self.pool_state, self.job, nodes), self.tuning
        )
        spent = sum(self._allowance_used(eviction.victim, eviction.stop.reason) for eviction in evictions)
        if spent + (0 if self.is_guaranteed else spread_price) > self.allowance:
            return None
        claim = Claim(self.job.id, self.pool, nodes, tuple(eviction.stop for eviction in evictions))
        return Preemption(claim, spread_price + sum(eviction.price for eviction in evictions))
