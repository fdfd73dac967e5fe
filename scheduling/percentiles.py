"""One definition of a percentile, for the portal's pages and the simulator's figures alike."""

from collections.abc import Iterable


def percentile(values: Iterable[float], rank: int) -> float | None:
    """By nearest rank: the least value that `rank` per cent of them do not exceed. None if there are none."""
    ordered = sorted(values)
    return ordered[(rank * len(ordered) - 1) // 100] if ordered else None
