"""How a node's cards are partitioned: a mix of MIG profiles for each, or time slices for all."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, Self

from tenants.hardware.accelerators import (
    MAX_REPLICAS,
    Card,
    Profile,
    device_noun,
    time_slice,
    time_slice_replicas,
    why_illegal,
)

Mix = tuple[str, ...]  # the profile of each slice of one card, in the order of `mix_of`; empty: the card is whole
Placement = tuple[tuple[Profile, int], ...]  # each slice with its first memory slice, from left to right


def normalise_mix(slices: Mapping[str, int] | Iterable[str]) -> Mix:
    """Returns these slices as a `Mix`, in the one canonical order: the most compute first."""
    return tuple(sorted(Counter(slices).elements(), reverse=True))


def describe_mix(mix: Mix) -> str:
    return " + ".join(name if count == 1 else f"{count} x {name}" for name, count in Counter(mix).items()) or "whole"


@dataclass(frozen=True)
class Layout:
    """The partitioning of all the cards of one node."""

    mixes: tuple[Mix, ...]  # by the cards' index
    replicas: int | None = None  # time slices of each card; if set, no card has a MIG mix

    @classmethod
    def of(cls, mixes: Iterable[Mapping[str, int] | Iterable[str]], replicas: int | None = None) -> Self:
        return cls(tuple(map(normalise_mix, mixes)), replicas)

    @classmethod
    def whole(cls, cards: int) -> Self:
        return cls(((),) * cards)

    @classmethod
    def time_sliced(cls, cards: int, replicas: int) -> Self:
        return cls(((),) * cards, replicas)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls.of(document["cards"], document.get("time_slices"))

    def to_json(self) -> dict[str, Any]:
        return {"cards": [dict(Counter(mix)) for mix in self.mixes], "time_slices": self.replicas}

    @property
    def cards(self) -> int:
        return len(self.mixes)

    @property
    def has_mig(self) -> bool:
        return any(self.mixes)

    @property
    def gpus(self) -> int:
        """The number of cards that stay whole GPUs."""
        return 0 if self.replicas else self.mixes.count(())

    @property
    def slices(self) -> dict[str, int]:
        if self.replicas:
            return {time_slice(self.replicas): self.cards * self.replicas}
        return dict(Counter(normalise_mix(name for mix in self.mixes for name in mix)))

    @property
    def devices(self) -> dict[str, int]:
        """The count of each device that a node with this layout advertises. Whole GPUs are under the empty name."""
        return ({"": self.gpus} if self.gpus else {}) | self.slices

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.mixes, self.replicas]).encode()).hexdigest()[:10]

    def __str__(self) -> str:
        return describe_devices(self.devices)

    def why_illegal(self, card: Card | None) -> str:
        if self.replicas is not None and self.has_mig:
            return "A node has MIG slices or time slices, never both."
        if self.replicas is not None and not 2 <= self.replicas <= MAX_REPLICAS:
            return f"A card has from 2 to {MAX_REPLICAS} time slices."
        problems = ((index, why_illegal(card, Counter(mix))) for index, mix in enumerate(self.mixes) if mix)
        return next((f"Card {index}: {problem}" for index, problem in problems if problem), "")


def describe_devices(devices: Mapping[str, int]) -> str:
    return ", ".join(_counted(device, count) for device, count in devices.items() if count) or "nothing"


def _counted(device: str, count: int) -> str:
    if device and not time_slice_replicas(device):
        return f"{count} \N{MULTIPLICATION SIGN} {device}"
    return f"{count} {'' if device else 'whole '}{device_noun(device, count)}"


@cache
def placements(card: Card) -> tuple[Placement, ...]:
    """Returns every legal arrangement of MIG instances on the card, the empty one included."""
    found: list[Placement] = [()]
    for placement in found:
        end = placement[-1][1] + placement[-1][0].memory_slices if placement else 0
        found += [(*placement, added) for added in _additions(card, placement) if added[1] >= end]
    return tuple(found)


def maximal_placements(card: Card) -> list[Placement]:
    return [placement for placement in placements(card) if not _additions(card, placement)]


def _additions(card: Card, placement: Placement) -> list[tuple[Profile, int]]:
    taken = {start + offset for profile, start in placement for offset in range(profile.memory_slices)}
    present = [profile for profile, _ in placement]
    return [
        (profile, start)
        for profile in card.profiles
        if present.count(profile) < profile.max_per_card
        if not (profile.has_media_engines and any(other.has_media_engines for other in present))
        for start in profile.starts
        if taken.isdisjoint(range(start, start + profile.memory_slices))
    ]


@cache
def legal_mixes(card: Card) -> Mapping[Mix, Placement]:
    """Returns each non-empty mix that the card can hold, with one placement that has the largest slices first."""
    placed: dict[Mix, Placement] = {}
    for placement in sorted(placements(card), key=lambda found: [(start, -p.memory_slices) for p, start in found]):
        placed.setdefault(normalise_mix(profile.name for profile, _ in placement), placement)
    return {mix: placed[mix] for mix in sorted(placed, reverse=True) if mix}


@cache
def maximal_mixes(card: Card) -> tuple[Mix, ...]:
    """Returns the mixes to which no slice can be added, however they are placed."""
    legal = legal_mixes(card)
    return tuple(mix for mix in legal if not any(normalise_mix((*mix, p.name)) in legal for p in card.profiles))


def inferred_layout(card: Card | None, gpus: int, split_cards: int, slices: Mapping[str, int]) -> Layout | None:
    """Returns a layout that would advertise these totals, or None. A node reports only its totals."""
    if not slices:
        return Layout.whole(gpus) if gpus and not split_cards else None
    if replicas := time_slice_replicas(min(slices)):
        layout = Layout.time_sliced(gpus + split_cards, replicas)
        return layout if layout.slices == slices and not gpus else None
    mixes = _distribute_slices(card, slices, split_cards) if card and split_cards else None
    return Layout((*mixes, *[()] * gpus)) if mixes else None


def _distribute_slices(card: Card, slices: Mapping[str, int], cards: int) -> tuple[Mix, ...] | None:
    """Divides slices among cards as evenly as it can, since most nodes have one mix on all their cards."""
    names = sorted(slices)
    profiles = [profile for name in names if (profile := card.profile(name))]
    if len(profiles) < len(names):
        return None
    choices = [
        (counts, mix)
        for counts in product(*(range(profile.max_per_card + 1) for profile in profiles))
        if (mix := normalise_mix(dict(zip(names, counts, strict=True)))) in legal_mixes(card)
    ]

    @cache
    def share(left: tuple[int, ...], among: int) -> tuple[Mix, ...] | None:
        needed = [profile for profile, count in zip(profiles, left, strict=True) for _ in range(count)]
        if (
            min(left) < 0
            or len(needed) < among
            or sum(profile.memory_slices for profile in needed) > among * card.memory_slices
            or sum(profile.compute_slices for profile in needed) > among * card.compute_slices
        ):
            return None
        if not among:
            return ()
        for counts, mix in sorted(
            choices, key=lambda c: sum(abs(n * among - m) for n, m in zip(c[0], left, strict=True))
        ):
            if (rest := share(tuple(m - n for n, m in zip(counts, left, strict=True)), among - 1)) is not None:
                return (mix, *rest)
        return None

    return share(tuple(slices[name] for name in names), cards)
