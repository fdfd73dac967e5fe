"""A sorted list of a report's jobs or waits, which may have a million entries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, overload

import polars as pl

Item = TypeVar("Item")
ROWS_PER_BATCH = 20_000


class Ranking(Sequence[Item]):
    """The rows of a table in the order of some keys, which `build` turns into objects only as they are read.

    Polars finds one slice of them, such as a page, without sorting the rest.
    """

    def __init__(
        self, rows: pl.DataFrame, keys: Sequence[pl.Expr], build: Callable[[pl.DataFrame], Iterable[Item]]
    ) -> None:
        self._rows, self._build = rows, build
        self._order = rows.lazy().with_row_index().sort(keys).select("index")

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Item]:
        for batch in self._order.collect().iter_slices(ROWS_PER_BATCH):
            yield from self._build(self._rows[batch["index"]])

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        ranks = range(len(self))[index]
        if isinstance(ranks, int):
            return self[ranks : ranks + 1][0]
        top = self._order.head(max(ranks[0], ranks[-1]) + 1 if ranks else 0).collect()
        return list(self._build(self._rows[top["index"].gather(list(ranks))]))
