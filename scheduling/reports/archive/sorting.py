"""Ordering and grouping a million rows of whole numbers, none of them negative.

NumPy sorts values several times as fast as it finds their order, so each row's number is packed into its value.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]

BITS = 63
MOST_CODES_COUNTED = 2**22


def order_of(values: Column) -> Column:
    """As a stable argsort."""
    row_bits, value_bits = len(values).bit_length(), _bits(values)
    dropped = max(0, row_bits + value_bits - BITS)
    kind = np.uint32 if row_bits + value_bits <= 32 else np.int64
    keys: Column = (values >> dropped if dropped else values).astype(kind)
    keys <<= row_bits
    keys |= np.arange(len(keys), dtype=keys.dtype)
    keys.sort()
    keys &= (1 << row_bits) - 1
    order = keys.astype(np.intp, copy=False)
    if dropped and ((nearly := values.take(order))[1:] < nearly[:-1]).any():
        return order.take(np.argsort(nearly, kind="stable"))
    return order


def at_places(groups: Column, values: Column, places: Column) -> Column:
    """The values that stand there once the rows are in order of group, and then of value."""
    bits = _bits(values)
    if bits + _bits(groups) > BITS:
        return values.take(np.lexsort((values, groups)).take(places))
    keys = np.left_shift(groups, bits, dtype=np.int64)
    keys |= values
    keys.sort()
    found: Column = keys.take(places) & ((1 << bits) - 1)
    return found


def numbered(codes: Column) -> tuple[list[int], Column]:
    """The distinct codes, and the place of each row's among them."""
    if (highest := int(codes.max(initial=0))) > MOST_CODES_COUNTED:
        distinct, places = np.unique(codes, return_inverse=True)
        return distinct.tolist(), places
    is_used, places, codes = np.zeros(highest + 1, bool), np.empty(highest + 1, int), codes.astype(int, copy=False)
    is_used[codes] = True
    used = np.flatnonzero(is_used)
    places[used] = np.arange(len(used))
    return used.tolist(), places.take(codes)


def combined(columns: Sequence[Column], length: int) -> tuple[list[Column], Column]:
    """The distinct rows of these columns, and the place of each row among them."""
    codes, spans = np.zeros(length, np.intp), list[int]()
    for done, column in enumerate(columns):
        span = int(column.max(initial=0)) + 1
        if done > 1 and prod(spans) * span > MOST_CODES_COUNTED:
            distinct, places = _distinct(codes, spans)
            (earlier, *later), places = combined([places, *columns[done:]], length)
            return [*(each.take(earlier) for each in distinct), *later], places
        codes *= span
        codes += column
        spans.append(span)
    return _distinct(codes, spans)


def _distinct(codes: Column, spans: list[int]) -> tuple[list[Column], Column]:
    used, places = numbered(codes)
    return list(np.unravel_index(np.array(used, int), spans)) if spans else [], places


def grouped(codes: Column) -> Iterator[tuple[int, Column]]:
    """Each distinct code with its rows, both in order."""
    counts, order = np.bincount(codes), order_of(codes)
    used = np.flatnonzero(counts)
    ends = np.cumsum(counts[used]).tolist()
    for code, first, end in zip(used.tolist(), [0, *ends], ends, strict=False):
        yield code, order[first:end]


def _bits(values: Column) -> int:
    return int(values.max(initial=0)).bit_length()
