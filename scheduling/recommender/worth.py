"""What a pool's supply of devices is worth against its demand, and the best way to cut one node's cards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import sqrt

from scheduling.recommender.demand import UNCUT_NODE, WHOLE_GPU, Demand
from tenants.hardware.accelerators import WHOLE, Card, why_illegal

Mix = Mapping[str, int]  # one card's slices; empty for a whole card

PRESENT = 0.6  # the weight of the present; the recent past has the rest
SPARE = 0.5  # the weight of a rise of each demand by `RISE`, so that the next job finds room
RISE = 1.5
FAR_RISES, FAR = (2, 3, 5, 8, 13, 30, 60), 0.002  # these only share out spare cards, in proportion to the demand
OVERDUE = 1.0  # the weight that a slice gains each time that its job's wait doubles
LEFT_WHOLE = 0.02  # what a card that nobody wants is worth whole, which is how it is given back


def offer(cards: Sequence[Mix]) -> Counter[str]:
    supply = Counter({WHOLE_GPU: sum(not mix for mix in cards), UNCUT_NODE: 0 if any(cards) else len(cards)})
    for mix in cards:
        supply.update(mix)
    return supply


class Appraiser:
    """The demand that a supply would serve, where a whole GPU counts 1.

    A slice counts the square root of its share. By share alone, a full pool would never cut a card for seven
    notebooks; by jobs alone, it would never give one back.
    """

    def __init__(self, card: Card, demand: Demand) -> None:
        present = demand.running + demand.waiting
        past = (1 - PRESENT) / len(demand.recent)
        self.cases: list[tuple[float, Mapping[str, float]]] = [(PRESENT, present), *((past, c) for c in demand.recent)]
        self.cases.append((SPARE, Counter({kind: int(count * RISE) for kind, count in present.items()})))
        self.cases += [(FAR / rise, Counter({kind: n * rise for kind, n in present.items()})) for rise in FAR_RISES]
        for late in demand.overdue:
            slices = late.keys() - {WHOLE_GPU, UNCUT_NODE}
            self.cases.append((OVERDUE, Counter({kind: demand.running[kind] + late[kind] for kind in slices})))
        wanted = [profile for profile in card.profiles if any(case[profile.name] for _, case in self.cases)]
        self.each = {profile.name: sqrt(card.units(profile) / WHOLE) for profile in wanted}
        self.mixes = list(_fullest_mixes(card, {profile.name: profile.most for profile in wanted}))
        self._served: dict[tuple[str, int], float] = {}

    def worth(self, supply: Counter[str]) -> float:
        whole, uncut = supply[WHOLE_GPU], supply[UNCUT_NODE]
        served = sum(w * min(whole, case[WHOLE_GPU] + min(uncut, case[UNCUT_NODE])) for w, case in self.cases)
        return served + LEFT_WHOLE * whole + sum(self._of_slices(name, supply[name]) for name in self.each)

    def best_cards(self, others: Counter[str], cards: int, *, in_part: bool) -> list[Mix]:
        """For a node beside the supply of the `others`. Cuts one more card at a time, and keeps the best of those."""
        cut: list[Mix] = []
        supply = others.copy()
        options: list[list[Mix]] = [[{}] * cards]
        while self.mixes and len(cut) < cards:
            cut.append(max(self.mixes, key=lambda mix: self._added(supply, mix)))
            supply.update(cut[-1])
            if in_part or len(cut) == cards:
                options.append([*sorted(cut, key=self.mixes.index), *[{}] * (cards - len(cut))])
        return max(options, key=lambda option: self.worth(others + offer(option)))

    def _added(self, supply: Counter[str], mix: Mix) -> float:
        return sum(self._of_slices(n, supply[n] + more) - self._of_slices(n, supply[n]) for n, more in mix.items())

    def _of_slices(self, name: str, count: int) -> float:
        if (name, count) not in self._served:
            self._served[name, count] = self.each[name] * sum(w * min(count, case[name]) for w, case in self.cases)
        return self._served[name, count]


def _fullest_mixes(card: Card, most: Mapping[str, int]) -> Iterator[Mix]:
    """The legal mixes of these profiles that have room for no more of them."""
    for counts in product(*(range(count + 1) for count in most.values())):
        mix = {name: count for name, count in zip(most, counts, strict=True) if count}
        if mix and not why_illegal(card, mix) and all(why_illegal(card, {**mix, n: mix.get(n, 0) + 1}) for n in most):
            yield mix
