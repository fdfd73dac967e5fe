"""One definition of a percentile, for the portal's pages and the simulator's figures alike."""

from collections.abc import Iterable
from typing import Any, TypeVar

Whole = TypeVar("Whole", int, Any)  # or an array of them


def percentile(values: Iterable[float], rank: int) -> float | None:
    """By nearest rank: the least value that `rank` per cent of them do not exceed. None if there are none."""
    ordered = sorted(values)
    return ordered[place_of(rank, len(ordered))] if ordered else None


def place_of(rank: Whole, count: Whole) -> Whole:
    """That of the percentile among so many values in order, from 0."""
    return (rank * count - 1) // 100
