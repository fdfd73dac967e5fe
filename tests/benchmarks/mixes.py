"""Synthetic mixes of notebooks, inference and training, whose demand shifts from day to day."""

from dataclasses import dataclass
from math import exp
from random import Random

from scheduling.simulator.generate import DAY, HOUR, activity

NODES, CARDS, DAYS = 8, 8, 4
MODEL = "H100-80GB"
SPREAD = 0.7  # of the logarithm of a job's length


@dataclass(frozen=True)
class Kind:
    hours: float  # the median
    sizes: dict  # each with its weight: GiB of one GPU's memory, or else workers and whole GPUs
    follows_daylight: bool = True


KINDS = {
    "notebooks": Kind(2, {8: 70, 16: 25, 32: 5}),
    "inference": Kind(6, {8: 25, 16: 35, 32: 40}),
    "training": Kind(4, {(1, 1): 20, (1, 2): 20, (1, 4): 25, (1, 8): 28, (2, 8): 7}, follows_daylight=False),
}
SHARE_OF_A_CARD = {8: 1 / 7, 16: 1 / 4, 32: 1 / 2}  # at the densest partitioning


@dataclass(frozen=True)
class Mix:
    load: float  # of the fleet on average, if every card were partitioned perfectly
    small: tuple  # the least and the most of a day's load that is notebooks and inference


MIXES = {
    "shifting": Mix(0.7, (0.05, 0.55)),
    "light": Mix(0.5, (0.05, 0.55)),
    "crowded": Mix(0.85, (0.05, 0.55)),
    "training": Mix(0.7, (0.02, 0.15)),
    "steady": Mix(0.7, (0.3, 0.3)),
}


@dataclass(frozen=True)
class Arrival:
    kind: str
    at: float
    length: float
    workers: int
    gpus: int
    gib: int | None  # None: whole GPUs

    @property
    def need(self):
        return self.workers * self.gpus if self.gib is None else SHARE_OF_A_CARD[self.gib]


def arrivals(mix, seed, days=DAYS, nodes=NODES):
    """Generates jobs. The small jobs' share of the load swings between its extremes, from a day that the seed picks."""
    chance = Random(seed)
    least, most = mix.small
    wave = [least + (most - least) * abs(2 * day / days - 1) for day in range(days)]
    first, found = chance.randrange(days), []
    for day, small in enumerate(wave[first:] + wave[:first]):
        notebooks = small * chance.uniform(0.25, 0.6)
        for name, share in (("notebooks", notebooks), ("inference", small - notebooks), ("training", 1 - small)):
            found += _one_day(name, day, share * mix.load * nodes * CARDS, chance)
    return sorted(found, key=lambda arrival: arrival.at)


def _one_day(name, day, gpus, chance):
    kind = KINDS[name]

    def arrival(size, at=0, length=0):
        return Arrival(name, at, length, *((*size, None) if isinstance(size, tuple) else (1, 1, size)))

    mean_need = sum(arrival(size).need * weight for size, weight in kind.sizes.items()) / sum(kind.sizes.values())
    per_second, at = gpus / (mean_need * kind.hours * HOUR * exp(SPREAD**2 / 2)), day * DAY
    while (at := at + chance.expovariate(2 * per_second)) < (day + 1) * DAY:
        if 2 * chance.random() < (activity(at) if kind.follows_daylight else 1):
            [size] = chance.choices(list(kind.sizes), list(kind.sizes.values()))
            yield arrival(size, round(at), round(kind.hours * HOUR * chance.lognormvariate(0, SPREAD)))
