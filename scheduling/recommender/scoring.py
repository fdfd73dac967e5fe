"""Scores a pool's supply of devices against its demand, and finds the best MIG layout for one node."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import sqrt

from scheduling.recommender.demand import WHOLE_GPU, WHOLE_NODE, Demand
from tenants.hardware.accelerators import WHOLE, Card, why_illegal

Mix = Mapping[str, int]  # one card's slices; empty for a whole card

PRESENT_WEIGHT = 0.6  # the weight of the present; the recent past has the rest
SPARE_WEIGHT = 0.5  # the weight of a rise of each demand by `RISE`, so that the next job finds room
RISE = 1.5
FAR_RISES, FAR_WEIGHT = (2, 3, 5, 8, 13, 30, 60), 0.002  # these only share out spare cards, in proportion to the demand
OVERDUE_WEIGHT = 1.0  # the weight that a slice gains each time that its job's wait doubles
WHOLE_CARD_SCORE = 0.02  # the score of an unwanted card that is left whole, which is why idle slices are undone


def supply_of(cards: Sequence[Mix]) -> Counter[str]:
    """Counts the devices of each kind that a node with these cards offers."""
    supply = Counter({WHOLE_GPU: sum(not mix for mix in cards), WHOLE_NODE: 0 if any(cards) else len(cards)})
    for mix in cards:
        supply.update(mix)
    return supply


class SupplyScorer:
    """Scores a supply of devices by the weighted demand that it would serve, where a whole GPU counts 1.

    A slice counts the square root of its share of a card. By share alone, a full pool would never partition a card for
    seven notebooks; by jobs alone, it would never give one back.
    """

    def __init__(self, card: Card, demand: Demand) -> None:
        present = demand.running + demand.waiting
        past = (1 - PRESENT_WEIGHT) / len(demand.recent)
        self.cases: list[tuple[float, Mapping[str, float]]] = [
            (PRESENT_WEIGHT, present),
            *((past, c) for c in demand.recent),
        ]
        self.cases.append((SPARE_WEIGHT, Counter({kind: int(count * RISE) for kind, count in present.items()})))
        self.cases += [
            (FAR_WEIGHT / rise, Counter({kind: n * rise for kind, n in present.items()})) for rise in FAR_RISES
        ]
        for late in demand.overdue:
            slices = late.keys() - {WHOLE_GPU, WHOLE_NODE}
            self.cases.append((OVERDUE_WEIGHT, Counter({kind: demand.running[kind] + late[kind] for kind in slices})))
        wanted = [profile for profile in card.profiles if any(case[profile.name] for _, case in self.cases)]
        self.each = {profile.name: sqrt(card.units(profile) / WHOLE) for profile in wanted}
        self.mixes = list(_fullest_mixes(card, {profile.name: profile.max_per_card for profile in wanted}))
        self._served: dict[tuple[str, int], float] = {}

    def score(self, supply: Counter[str]) -> float:
        whole, uncut = supply[WHOLE_GPU], supply[WHOLE_NODE]
        served = sum(w * min(whole, case[WHOLE_GPU] + min(uncut, case[WHOLE_NODE])) for w, case in self.cases)
        return served + WHOLE_CARD_SCORE * whole + sum(self._of_slices(name, supply[name]) for name in self.each)

    def best_cards(self, others: Counter[str], cards: int, *, in_part: bool) -> list[Mix]:
        """Returns the best layout for one node, given the supply of the `others`.

        It partitions one more card at a time, greedily. Without `in_part`, all the cards are partitioned or none.
        """
        partitioned: list[Mix] = []
        supply = others.copy()
        options: list[list[Mix]] = [[{}] * cards]
        while self.mixes and len(partitioned) < cards:
            partitioned.append(max(self.mixes, key=lambda mix: self._added(supply, mix)))
            supply.update(partitioned[-1])
            if in_part or len(partitioned) == cards:
                options.append([*sorted(partitioned, key=self.mixes.index), *[{}] * (cards - len(partitioned))])
        return max(options, key=lambda option: self.score(others + supply_of(option)))

    def _added(self, supply: Counter[str], mix: Mix) -> float:
        return sum(self._of_slices(n, supply[n] + more) - self._of_slices(n, supply[n]) for n, more in mix.items())

    def _of_slices(self, name: str, count: int) -> float:
        if (name, count) not in self._served:
            self._served[name, count] = self.each[name] * sum(w * min(count, case[name]) for w, case in self.cases)
        return self._served[name, count]


def _fullest_mixes(card: Card, most: Mapping[str, int]) -> Iterator[Mix]:
    """Yields the legal mixes of these profiles that have no room for one more slice."""
    for counts in product(*(range(count + 1) for count in most.values())):
        mix = {name: count for name, count in zip(most, counts, strict=True) if count}
        if mix and not why_illegal(card, mix) and all(why_illegal(card, {**mix, n: mix.get(n, 0) + 1}) for n in most):
            yield mix
