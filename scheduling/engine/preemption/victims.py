"""Ranking the jobs that could be stopped, and choosing among those on one host."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from scheduling.engine.decisions import PreemptionReason
from scheduling.engine.preemption.cost import stop_cost, unsaved_work
from scheduling.engine.state.hosts import PLANNED, Host, Workers
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import IMMOVABLE, LAST_RESORT_PRICE, MAX_SHAPES_COUNTED, Tuning
from scheduling.engine.types import Job, Run


@dataclass(slots=True, eq=False)
class Victim:
    run: Run
    cost: float  # of stopping it, whether to wait or to move
    eviction_price: float | None = None  # None: it may only be moved
    reason: PreemptionReason | None = None
    movable: bool = False
    price: float = 0  # a guess at what clearing it away will come to

    @property
    def hosts(self) -> int:
        return len(set(self.run.nodes))

    @property
    def size(self) -> tuple[int, int]:
        return self.run.job.total_gpus, self.run.job.id


def cheapest_first(victim: Victim) -> tuple[float, float, int]:
    """A sort key. Of victims at one price, the newest is taken first."""
    return victim.price, -victim.run.started_at, -victim.run.job.id


def priced_victim(run: Run, reason: PreemptionReason, now: float, lowest_priority: int, tuning: Tuning) -> Victim:
    cost = stop_cost(run, now, tuning)
    price = cost + tuning.owner_gpus * tuning.wait_after_eviction
    if reason is not PreemptionReason.BACKFILL:
        price = _with_surcharges(price, run, now, lowest_priority, tuning)
    return Victim(run, cost, price, reason, price=price)


def eviction_price(run: Run, now: float, lowest_priority: int, tuning: Tuning) -> float:
    """Returns the price of evicting a run that is not backfilling, among victims of this priority and higher."""
    price = stop_cost(run, now, tuning) + tuning.owner_gpus * tuning.wait_after_eviction
    return _with_surcharges(price, run, now, lowest_priority, tuning)


def _with_surcharges(price: float, run: Run, now: float, lowest_priority: int, tuning: Tuning) -> float:
    job = run.job
    if job.tier.priority > lowest_priority:
        price += job.total_gpus * tuning.higher_tier_penalty
    if now - run.started_at < job.tier.min_run:
        price += job.total_gpus * tuning.min_run_penalty
    if not job.tier.preemptible:
        price += LAST_RESORT_PRICE
    return price


def price_for_lone_worker(victims: Iterable[Victim], snapshot: Snapshot, preemptor: Job, pool: str, now: float) -> None:
    """Adjusts the victims' prices by what each one's going does for other jobs, as a lone worker has a wide choice."""
    pool_state, smaller_jobs = snapshot.pool_states[pool], None
    penalty = snapshot.tuning.fragmentation_penalty if preemptor.migration_cost == IMMOVABLE else 0
    for victim in victims:
        job = victim.run.job
        # One stop that starts several waiting jobs spares each of them a stop of its own, or a wait.
        places = job.total_gpus // preemptor.total_gpus if job.workers == 1 else 1
        if places > 1 and unsaved_work(victim.run, now) <= snapshot.tuning.max_unsaved_work:
            smaller_jobs = smaller_jobs or max(1, _count_smaller_waiting(snapshot, preemptor, pool))
            victim.price /= min(smaller_jobs, places)
        # The more immovable workers a rack has already, the less one more matters.
        if penalty and (host := pool_state.hosts.get(victim.run.nodes[0])):
            victim.price += penalty / (1 + pool_state.migration_cost_in[host.nearest] / (2 * IMMOVABLE))
        victim.eviction_price = victim.price


def _count_smaller_waiting(snapshot: Snapshot, preemptor: Job, pool: str) -> int:
    """Counts the waiting jobs that are no larger, up to as many as one node could start. A long queue has that many."""
    most, count = snapshot.pool_states[pool].max_node_gpus, 0
    heads = list(islice((job for heads in snapshot.team_heads[pool].values() for job in heads), MAX_SHAPES_COUNTED))
    if len(heads) == MAX_SHAPES_COUNTED:
        return most
    for job in heads:
        if count < most and 0 < job.total_gpus <= preemptor.total_gpus and not snapshot.ledger.violation(job, pool):
            count += len(snapshot.queue_of(job))
    return min(count, most)


def select_victims(host: Host, workers: Workers, there: Mapping[Victim, Workers]) -> list[Victim] | None:
    """Returns a cheap set of victims whose leaving makes room on the host for these workers, with none to spare.

    `there` has the candidates, each with its workers on the host.
    """
    candidates = list(there)
    frees = {victim: host.gpus_of(theirs) for victim, theirs in there.items()}

    def suffice(victims: Sequence[Victim]) -> bool:
        return host.fits(workers, PLANNED, [pods for victim in victims for pods in there[victim]])

    short, freeable = max(0, host.gpus_of(workers) - host.gpus), sum(frees.values())
    if freeable < short or not suffice(candidates):
        return None
    if short and (len(candidates) == 1 or (freeable == short and all(frees.values()))):
        return list(candidates)
    by_price = sorted(candidates, key=cheapest_first)
    # Exact for GPUs: the cheapest set for each number freed, counted up to what is short.
    best: dict[int, tuple[float, list[Victim]]] = {0: (0, [])}
    for victim in by_price:
        for freed, (price, victims) in list(best.items()):
            more = min(short, freed + frees[victim])
            if more > freed and (more not in best or price + victim.price < best[more][0]):
                best[more] = price + victim.price, [*victims, victim]
    chosen = best[short][1]
    if suffice(chosen):
        return chosen
    # Another resource is short as well.
    for victim in by_price:
        if victim not in chosen and not suffice(chosen):
            chosen.append(victim)
    for victim in sorted(chosen, key=lambda victim: -victim.price):
        if suffice(rest := [other for other in chosen if other is not victim]):
            chosen = rest
    return chosen
