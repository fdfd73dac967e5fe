"""Percentiles by nearest rank, which is also how the portal's wait report defines them."""

from collections.abc import Iterable


def percentile(values: Iterable[float], rank: int) -> float | None:
    """Returns the least of the values that `rank` per cent of them do not exceed, or None if there are none."""
    ordered = sorted(values)
    return ordered[(rank * len(ordered) - 1) // 100] if ordered else None
