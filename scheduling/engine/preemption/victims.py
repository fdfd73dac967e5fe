"""Prices the jobs that could be preempted, and selects the victims on one host."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scheduling.engine.decisions import PreemptionReason
from scheduling.engine.preemption.cost import stop_cost, unsaved_work
from scheduling.engine.state.hosts import PLANNED, Host, Workers
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import IMMOVABLE, LAST_RESORT_PRICE, Tuning
from scheduling.engine.types import Job, Run


@dataclass(slots=True, eq=False)
class Victim:
    """A running job that could be evicted or moved, with the price of each."""

    run: Run
    cost: float  # of stopping it, which is the same for an eviction and a move
    eviction_price: float | None = None  # None: it may only be moved
    reason: PreemptionReason | None = None
    movable: bool = False
    price: float = 0  # the expected cost of removing it, whether it is moved or evicted

    @property
    def hosts(self) -> int:
        return len(set(self.run.nodes))

    @property
    def size(self) -> tuple[int, int]:
        return self.run.job.total_gpus, self.run.job.id


def cheapest_first(victim: Victim) -> tuple[float, float, int]:
    """Returns the key that sorts victims by price, and newest first among equals."""
    return victim.price, -victim.run.started_at, -victim.run.job.id


def priced_victim(run: Run, reason: PreemptionReason, now: float, lowest_priority: int, tuning: Tuning) -> Victim:
    """Returns a run as a victim, with the price of evicting it under this rule."""
    cost = stop_cost(run, now, tuning)
    price = eviction_price(run, cost, lowest_priority, tuning, is_backfill=reason is PreemptionReason.BACKFILL)
    return Victim(run, cost, price, reason, price=price)


def eviction_price(run: Run, cost: float, lowest_priority: int, tuning: Tuning, *, is_backfill: bool = False) -> float:
    """Returns the price that ranks a run among victims, given the `cost` of stopping it.

    It adds the owner's new wait, and a penalty for a tier above `lowest_priority`. A backfilling job agreed to be
    preempted, so it gets no penalty.
    """
    job, price = run.job, cost + tuning.owner_gpus * tuning.wait_after_eviction
    if is_backfill:
        return price
    if job.tier.priority > lowest_priority:
        price += job.total_gpus * tuning.higher_tier_penalty
    if not job.tier.preemptible:
        price += LAST_RESORT_PRICE
    return price


def price_for_lone_worker(victims: Iterable[Victim], snapshot: Snapshot, preemptor: Job, pool: str, now: float) -> None:
    """Adjusts the victims' prices for a preemptor of one worker, by what each eviction does for other jobs.

    Such a preemptor has many victims to choose from, so it can prefer one that frees GPUs for several waiting jobs.
    """
    pool_state, smaller_jobs = snapshot.pool_states[pool], None
    penalty = snapshot.tuning.fragmentation_penalty if preemptor.migration_cost == IMMOVABLE else 0
    for victim in victims:
        job = victim.run.job
        # An eviction that starts several waiting jobs saves each of them a preemption or a wait, so they share its
        # price.
        places = job.total_gpus // preemptor.total_gpus if job.workers == 1 else 1
        if places > 1 and unsaved_work(victim.run, now) <= snapshot.tuning.max_unsaved_work:
            smaller_jobs = smaller_jobs or max(1, _count_smaller_waiting(snapshot, preemptor, pool))
            victim.price /= min(smaller_jobs, places)
        # The more immovable workers a rack has already, the less one more matters.
        if penalty and (host := pool_state.hosts.get(victim.run.nodes[0])):
            victim.price += penalty / (1 + pool_state.migration_cost_in[host.nearest] / (2 * IMMOVABLE))
        victim.eviction_price = victim.price


def _count_smaller_waiting(snapshot: Snapshot, preemptor: Job, pool: str) -> int:
    """Counts the waiting jobs that are no larger than the preemptor, up to as many as one node could start.

    A very long queue is assumed to have that many.
    """
    most, count = snapshot.pool_states[pool].max_node_gpus, 0
    shapes = sum(map(len, snapshot.team_heads[pool].values()))
    if shapes > snapshot.tuning.sample_size(shapes, 0):
        return most
    for job in snapshot.heads(pool):
        if count < most and 0 < job.total_gpus <= preemptor.total_gpus and not snapshot.ledger.violation(job, pool):
            count += len(snapshot.queue_of(job))
    return min(count, most)


class HostVictims:
    """The jobs that could leave one host, from which it selects cheap sets. The host must not change meanwhile."""

    def __init__(self, host: Host, there: Mapping[Victim, Workers]) -> None:
        """`there` maps each candidate to its workers on the host."""
        self.host, self.there = host, there
        self._frees = {victim: host.gpus_of(theirs) for victim, theirs in there.items()}
        self._cheapest: dict[int, list[Victim]] = {}  # by the GPUs to free, since a gang's roles ask for the same

    def select(self, workers: Workers) -> list[Victim] | None:
        """Returns a cheap, minimal set of victims that makes room for these workers, or None."""
        host, there = self.host, self.there

        def suffice(victims: Iterable[Victim]) -> bool:
            return host.fits(workers, PLANNED, [pods for victim in victims for pods in there[victim]])

        short = max(0, host.gpus_of(workers) - host.free_gpus)
        if sum(self._frees.values()) < short:
            return None
        if short not in self._cheapest:
            self._cheapest[short] = self._cheapest_to_free(short)
        if suffice(chosen := list(self._cheapest[short])):
            return chosen
        # Another resource is short as well.
        if not suffice(there):
            return None
        for victim in sorted(there, key=cheapest_first):
            if victim not in chosen:
                chosen.append(victim)
                if suffice(chosen):
                    break
        for victim in sorted(chosen, key=lambda victim: -victim.price):
            if suffice(rest := [other for other in chosen if other is not victim]):
                chosen = rest
        return chosen

    def _cheapest_to_free(self, gpus: int) -> list[Victim]:
        """Solves a knapsack over GPUs: it keeps the cheapest set for each number freed, up to this one."""
        if sum(self._frees.values()) == gpus:
            return [victim for victim, frees in self._frees.items() if frees]
        best: dict[int, tuple[float, list[Victim]]] = {0: (0, [])}
        for victim in sorted(self.there, key=cheapest_first):
            for freed, (price, victims) in list(best.items()):
                more = min(gpus, freed + self._frees[victim])
                if more > freed and (more not in best or price + victim.price < best[more][0]):
                    best[more] = price + victim.price, [*victims, victim]
        return best[gpus][1]
