"""What the reports do alike with the archive's tables: select, label, cut and rank their rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar, overload

import numpy as np

from scheduling.reports.archive.blocks import in_blocks
from scheduling.reports.archive.selection import Selection
from scheduling.reports.archive.sorting import Column, order_of
from scheduling.reports.archive.table import Table, instant, names
from scheduling.reports.labels import ANY_STOP, SIZES, Labels, size_of, sizes_of, units_in
from scheduling.reports.period import Period
from scheduling.reports.scope import Scope

Item = TypeVar("Item")
ITEMS_AT_ONCE = 1000
LABELS = {"team": int, "pool": str, "person": str, "tier": str, "units": int, "stop": str}


def selection(scope: Scope) -> Selection:
    """Of the scope's period, teams and pool, whatever its other filters."""
    pools = [scope.pool.name] if scope.pool else None
    return Selection(scope.period.start, scope.period.end, list(scope.teams), pools, scope.spans)


def codes(table: Table, dimension: str) -> Column:
    """Each row's label, as a narrow number that `label` reads."""
    column = table.narrow({"size": "units", "tenant": "team"}.get(dimension, dimension))
    return sizes_of(column) if dimension == "size" else column


def label(scope: Scope, dimension: str, code: int) -> str:
    return (
        list(SIZES)[code] if dimension == "size" else scope.teams[code].name if dimension == "tenant" else names[code]
    )


def matching(table: Table, scope: Scope) -> Column:
    """Which rows have the labels that the scope asks for."""
    is_match = np.ones(len(table), bool)
    for dimension, value in scope.filters.items():
        if (dimension, value) == ("stop", ANY_STOP):
            is_match &= is_stopped(table)
        else:
            found = codes(table, dimension)
            is_match &= found == (list(SIZES).index(value) if dimension == "size" else names.find(value))
    return is_match


def is_stopped(table: Table) -> Column:
    found: Column = table.narrow("stop") != names.code("")
    return found


def labels_of(table: Table, scope: Scope, stops: Column | None = None) -> Iterator[Labels]:
    columns = [table[name].tolist() for name in ("team", "pool", "person", "tier", "units")]
    for team, pool, person, tier, units, stop in zip(
        *columns, [0] * len(table) if stops is None else stops.tolist(), strict=True
    ):
        yield Labels(scope.teams[team].name, names[pool], names[person], names[tier], size_of(units), names[stop])


def label_row(labels: Labels, scope: Scope) -> tuple[int | str, ...]:
    """In the columns of LABELS."""
    team = next(pk for pk, team in scope.teams.items() if team.name == labels.tenant)
    return team, labels.pool, labels.person, labels.tier, units_in(labels.size), labels.stop


def edges_of(period: Period) -> Column:
    return np.array([instant(edge) for edge in period.edges])


def cut(table: Table, period: Period) -> Table:
    """As `spread`, with the parts of each row next to each other."""
    parts = spread(table, period)
    return parts.take(order_of(parts["row"]))


def spread(table: Table, period: Period) -> Table:
    """A part of each row for every bucket that it touches, with the `bucket`, the `row` and its own two ends.

    The first part of each row keeps its place, and the others follow. One that only touches a bucket has no length.
    """
    edges = edges_of(period)
    buckets_at = _bucket_finder(edges)
    first = in_blocks(np.min_scalar_type(len(edges)), buckets_at, table["since"])
    long = np.flatnonzero(in_blocks(bool, lambda ends, at: ends >= edges[1:].take(at), table["until"], first))
    counts = buckets_at(table["until"].take(long)) - first.take(long)
    rows = np.repeat(long, counts)
    buckets = np.arange(len(rows)) + np.repeat(first.take(long) + 1 + counts - np.cumsum(counts), counts)
    since = np.concatenate([table["since"], edges.take(buckets)])
    until = np.concatenate([table["until"], np.minimum(table["until"].take(rows), edges[1:].take(buckets))])
    until[long] = edges[1:].take(first.take(long))
    np.maximum(until, np.maximum(since, edges[0], out=since), out=until)

    def read(name: str) -> Column:
        column = np.arange(len(table), dtype=np.uint32) if name == "row" else table.narrow(name)
        return np.concatenate([column, column.take(rows)])

    bucket = np.concatenate([first, buckets.astype(first.dtype)])
    return Table(len(since), read).having(bucket=bucket, since=since, until=until)


def _bucket_finder(edges: Column) -> Callable[[Column], Column]:
    """Buckets are nearly all alike, so most times need no search."""
    inner = edges[1:-1]
    if len(inner) < 2:
        return lambda times: np.searchsorted(inner, times, "right")
    step, bounds = np.median(np.diff(inner)), np.concatenate([[-np.inf], inner, [np.inf]])

    def buckets_at(times: Column) -> Column:
        found: Column = np.clip((times - (inner[0] - step)) / step, 0, len(inner)).astype(int)
        wrong = np.flatnonzero((times < bounds.take(found)) | (times >= bounds[1:].take(found)))
        found[wrong] = np.searchsorted(inner, times.take(wrong), "right")
        return found

    return buckets_at


class Listing(Sequence[Item]):
    """Too many items to make an object of each until it is asked for."""

    def _at(self, first: int, end: int) -> list[Item]:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        places = range(len(self))[index]
        if isinstance(places, int):
            return self._at(places, places + 1)[0]
        if not places:
            return []
        first, last = sorted((places[0], places[-1]))
        return self._at(first, last + 1)[:: places.step]

    def __iter__(self) -> Iterator[Item]:
        for first in range(0, len(self), ITEMS_AT_ONCE):
            yield from self[first : first + ITEMS_AT_ONCE]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


class Ranking:
    """Rows by the first key, then by the next. One page of them is found without sorting the rest."""

    def __init__(self, *keys: Column) -> None:
        self._keys, self._is_used = keys, False

    def rows(self, first: int, end: int) -> Column:
        if self._is_used:
            return self._order[first:end]
        self._is_used, main = True, self._keys[0]
        lowest, highest = (np.partition(main, place)[place] for place in (first, end - 1))
        near, before = np.flatnonzero((main >= lowest) & (main <= highest)), np.count_nonzero(main < lowest)
        return near[np.lexsort([key[near] for key in reversed(self._keys)])][first - before : end - before]

    @cached_property
    def _order(self) -> Column:
        return np.lexsort(self._keys[::-1])
