"""Which nodes of a pool to cut another way, and which waiting jobs each change would start."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Start
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.snapshot import Snapshot
from scheduling.recommender.demand import UNCUT_NODE, WHOLE_GPU, Use, Wishes, measure
from scheduling.recommender.repartition import RolesByFlavor, repartitioned
from scheduling.recommender.worth import Appraiser, Mix, offer
from scheduling.snapshot.flavor_pools import split_flavor
from tenants.hardware.accelerators import Card, get_card, time_slice_replicas

MOST_NODES = 4  # recommended at once
# In a larger pool a node is cut all through or not at all. Else each rise in demand spoils one more for wide workers.
SMALL_POOL = 3  # nodes
SETTLE_S = 3600  # how long a node keeps a layout before another is recommended
LEAST_GAIN = 0.015  # for each card of the node, in GPUs' worth of demand
DRAIN_COST = 0.4  # for each GPU's worth of jobs that would have to leave


@dataclass(frozen=True, slots=True)
class Situation:
    """What a snapshot does not tell."""

    wishes: Wishes = field(default_factory=dict)
    uses: Sequence[Use] = ()
    under_way: Mapping[str, Sequence[Mix]] = field(default_factory=dict)  # by node, the cards that it is getting
    changed_at: Mapping[str, float] = field(default_factory=dict)  # by node
    roles: RolesByFlavor = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Recommendation:
    node: str
    cards: tuple[Mix, ...]
    in_the_way: frozenset[int]  # the jobs that run on the node or hold a place there
    starts: tuple[int, ...] = ()  # once the node is empty, and after the recommendations before this one


@dataclass(frozen=True, slots=True)
class _Site:
    name: str
    cards: int
    supply: Counter[str]
    jobs: frozenset[int]
    drain_cost: float


def recommend(
    snapshot: Snapshot, pool: str, situation: Situation, now: float, *, only_idle: bool = False
) -> list[Recommendation]:
    """The best first. A busy node is named only if the engine would then start a job that it otherwise could not."""
    card = get_card(snapshot.pool_states[pool].pool.model)
    chosen = list(_choose(snapshot, pool, card, situation, now, only_idle)) if card else []
    if chosen and snapshot.waiting:
        chosen = list(_with_starts(snapshot, pool, situation, chosen, now))
    while chosen and chosen[-1].in_the_way and not chosen[-1].starts:  # one before it may be half of a gang's room
        chosen.pop()
    return chosen


def _choose(
    snapshot: Snapshot, pool: str, card: Card, situation: Situation, now: float, only_idle: bool
) -> Iterator[Recommendation]:
    supply = sum(map(offer, situation.under_way.values()), Counter[str]())
    sites = []
    for site, may_change in _sites(snapshot, pool, situation.under_way):
        supply += site.supply
        is_settled = now - situation.changed_at.get(site.name, now - SETTLE_S) >= SETTLE_S
        if may_change and is_settled and not (only_idle and site.jobs):
            sites.append(site)
    if not sites:
        return
    appraiser = Appraiser(card, measure(snapshot, pool, situation.wishes, situation.uses, now))
    is_small = len(snapshot.pool_states[pool].hosts) <= SMALL_POOL
    sites.sort(key=lambda site: -site.drain_cost)
    for _ in range(min(MOST_NODES, len(sites))):
        before, options = appraiser.worth(supply), []
        for site in {frozenset(site.supply.items()): site for site in sites}.values():  # the idlest of each layout
            cards = appraiser.best_cards(supply - site.supply, site.cards, in_part=is_small)
            gain = appraiser.worth(supply - site.supply + offer(cards)) - before
            options.append((gain - site.drain_cost - LEAST_GAIN * site.cards, site, cards))
        worthwhile = [option for option in options if option[0] > 0]
        if not worthwhile:
            return
        _, site, cards = max(worthwhile, key=lambda option: (not option[1].jobs, option[0]))
        yield Recommendation(site.name, tuple(cards), site.jobs)
        supply = supply - site.supply + offer(cards)
        sites.remove(site)


def _sites(snapshot: Snapshot, pool: str, changing: Collection[str]) -> Iterator[tuple[_Site, bool]]:
    """Each open node, and whether it may be changed. Whether to time-slice is left to an admin."""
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
        supply = +Counter({split_flavor(host.node.pool)[1]: host.size - host.node.external.gpus for host in hosts})
        supply[UNCUT_NODE] = 0 if whole.node.split else supply[WHOLE_GPU]
        busy = sum(
            (h.size - h.gpus) * flavor.pool.cost**0.5 for flavor in flavors if (h := flavor.hosts.get(whole.name))
        )
        site = _Site(whole.name, whole.size + whole.node.split, supply, frozenset(jobs.get(whole.name, ())), 0)
        is_pinned = any(host.node.external.gpus for host in hosts) or any(map(time_slice_replicas, supply))
        is_pinned |= any(not run.job.tier.preemptible for host in hosts for run in host.runs.values())
        yield (
            replace(site, drain_cost=DRAIN_COST * busy),
            not (is_pinned or whole.node.taints or whole.node.maintenance),
        )


def _with_starts(
    snapshot: Snapshot, pool: str, situation: Situation, chosen: Sequence[Recommendation], now: float
) -> Iterator[Recommendation]:
    """A job that emptying the node would start anyway is not the layout's doing."""

    def starts(layouts: Mapping[str, Sequence[Mix]], emptied: Collection[str] = ()) -> set[int]:
        decisions = plan(
            repartitioned(snapshot, pool, layouts, situation.wishes, now, emptied, situation.roles), now
        ).decisions
        return {one.job for one in decisions if isinstance(one, Start) and one.job in snapshot.waiting}

    layouts = dict(situation.under_way)
    counted = starts(layouts)
    for recommendation in chosen:
        if recommendation.in_the_way:
            counted |= starts(layouts, [recommendation.node])
        layouts[recommendation.node] = recommendation.cards
        started = starts(layouts)
        yield replace(recommendation, starts=tuple(sorted(started - counted)))
        counted |= started
