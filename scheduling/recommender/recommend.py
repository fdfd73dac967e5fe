"""Recommends which nodes of a pool to repartition, and finds the waiting jobs that each change would start."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Start
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.snapshot import Snapshot
from scheduling.recommender.demand import WHOLE_GPU, WHOLE_NODE, AcceptedDevices, PastAttempt, measure_demand
from scheduling.recommender.repartition import RolesByFlavor, repartitioned
from scheduling.recommender.scoring import Mix, SupplyScorer, supply_of
from scheduling.snapshot.flavor_pools import split_flavor
from tenants.hardware.accelerators import Card, get_card, time_slice_replicas

MAX_RECOMMENDATIONS = 4  # recommended at once
# In a larger pool all of a node's cards are partitioned or none. Otherwise each rise in demand would spoil one more
# node for large workers.
SMALL_POOL = 3  # nodes
COOLDOWN_S = 3600  # how long a node keeps a layout before another is recommended
MIN_GAIN = 0.015  # for each card of the node, in GPUs' worth of demand
DRAIN_COST = 0.4  # for each GPU's worth of jobs that would have to leave


@dataclass(frozen=True, slots=True)
class RecommenderInput:
    """What the recommender needs beyond a snapshot."""

    accepted_devices: AcceptedDevices = field(default_factory=dict)
    uses: Sequence[PastAttempt] = ()
    under_way: Mapping[str, Sequence[Mix]] = field(default_factory=dict)  # by node, the cards that it is getting
    changed_at: Mapping[str, float] = field(default_factory=dict)  # by node
    roles: RolesByFlavor = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Recommendation:
    """A new MIG layout for one node."""

    node: str
    cards: tuple[Mix, ...]
    in_the_way: frozenset[int]  # the jobs that run on the node or hold a place there
    starts: tuple[int, ...] = ()  # once the node is empty, and after the recommendations before this one


@dataclass(frozen=True, slots=True)
class _CandidateNode:
    name: str
    cards: int
    supply: Counter[str]
    jobs: frozenset[int]
    drain_cost: float


def recommend(
    snapshot: Snapshot, pool: str, inputs: RecommenderInput, now: float, *, only_idle: bool = False
) -> list[Recommendation]:
    """Returns a pool's recommendations, best first.

    A busy node is recommended only if the engine would then start a job that it otherwise could not.
    """
    card = get_card(snapshot.pool_states[pool].pool.model)
    chosen = list(_choose(snapshot, pool, card, inputs, now, only_idle)) if card else []
    if chosen and snapshot.waiting:
        chosen = list(_with_starts(snapshot, pool, inputs, chosen, now))
    while chosen and chosen[-1].in_the_way and not chosen[-1].starts:  # one before it may be half of a gang's room
        chosen.pop()
    return chosen


def _choose(
    snapshot: Snapshot, pool: str, card: Card, inputs: RecommenderInput, now: float, only_idle: bool
) -> Iterator[Recommendation]:
    """Yields the node and layout that raise the pool's score most, one after another."""
    supply = sum(map(supply_of, inputs.under_way.values()), Counter[str]())
    candidates = []
    for candidate, may_change in _candidate_nodes(snapshot, pool, inputs.under_way):
        supply += candidate.supply
        is_settled = now - inputs.changed_at.get(candidate.name, now - COOLDOWN_S) >= COOLDOWN_S
        if may_change and is_settled and not (only_idle and candidate.jobs):
            candidates.append(candidate)
    if not candidates:
        return
    scorer = SupplyScorer(card, measure_demand(snapshot, pool, inputs.accepted_devices, inputs.uses, now))
    is_small = len(snapshot.pool_states[pool].hosts) <= SMALL_POOL
    candidates.sort(key=lambda candidate: -candidate.drain_cost)
    for _ in range(min(MAX_RECOMMENDATIONS, len(candidates))):
        before, options = scorer.score(supply), []
        for candidate in {
            frozenset(candidate.supply.items()): candidate for candidate in candidates
        }.values():  # the idlest of each layout
            cards = scorer.best_cards(supply - candidate.supply, candidate.cards, in_part=is_small)
            gain = scorer.score(supply - candidate.supply + supply_of(cards)) - before
            options.append((gain - candidate.drain_cost - MIN_GAIN * candidate.cards, candidate, cards))
        worthwhile = [option for option in options if option[0] > 0]
        if not worthwhile:
            return
        _, candidate, cards = max(worthwhile, key=lambda option: (not option[1].jobs, option[0]))
        yield Recommendation(candidate.name, tuple(cards), candidate.jobs)
        supply = supply - candidate.supply + supply_of(cards)
        candidates.remove(candidate)


def _candidate_nodes(snapshot: Snapshot, pool: str, changing: Collection[str]) -> Iterator[tuple[_CandidateNode, bool]]:
    """Yields each open node, and whether its layout may be changed. Time-sliced nodes are left to an admin."""
    jobs: dict[str, set[int]] = {}
    for places in (snapshot.runs, snapshot.holds):
        for job_id in places:
            for name in places[job_id].nodes:
                jobs.setdefault(name, set()).add(job_id)
    flavors = [snapshot.pool_states[pool], *snapshot.flavors_of(pool)]
    for whole in snapshot.pool_states[pool].schedulable:
        if whole.name in changing:
            continue
        hosts: list[Host] = [whole, *whole.siblings]
        supply = +Counter(
            {split_flavor(host.node.pool)[1]: host.total_gpus - host.node.external.gpus for host in hosts}
        )
        supply[WHOLE_NODE] = 0 if whole.node.split else supply[WHOLE_GPU]
        busy = sum(
            (h.total_gpus - h.free_gpus) * flavor.pool.cost**0.5
            for flavor in flavors
            if (h := flavor.hosts.get(whole.name))
        )
        candidate = _CandidateNode(
            whole.name, whole.total_gpus + whole.node.split, supply, frozenset(jobs.get(whole.name, ())), 0
        )
        is_pinned = any(host.node.external.gpus for host in hosts) or any(map(time_slice_replicas, supply))
        is_pinned |= any(not run.job.tier.preemptible for host in hosts for run in host.runs.values())
        yield (
            replace(candidate, drain_cost=DRAIN_COST * busy),
            not (is_pinned or whole.node.taints or whole.node.maintenance),
        )


def _with_starts(
    snapshot: Snapshot, pool: str, inputs: RecommenderInput, chosen: Sequence[Recommendation], now: float
) -> Iterator[Recommendation]:
    """Yields each recommendation with the jobs that it would start, except those that draining alone would start."""

    def starts(layouts: Mapping[str, Sequence[Mix]], emptied: Collection[str] = ()) -> set[int]:
        decisions = plan(
            repartitioned(snapshot, pool, layouts, inputs.accepted_devices, now, emptied, inputs.roles), now
        ).decisions
        return {one.job for one in decisions if isinstance(one, Start) and one.job in snapshot.waiting}

    layouts = dict(inputs.under_way)
    counted = starts(layouts)
    for recommendation in chosen:
        if recommendation.in_the_way:
            counted |= starts(layouts, [recommendation.node])
        layouts[recommendation.node] = recommendation.cards
        started = starts(layouts)
        yield replace(recommendation, starts=tuple(sorted(started - counted)))
        counted |= started
