"""Working through long columns a block at a time, so that what is made on the way stays in the processor's cache."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from scheduling.reports.archive.sorting import Column

ROWS_A_BLOCK = 2**15


def count_blocks(length: int) -> int:
    """At least one."""
    return length // ROWS_A_BLOCK + 1


def blocks(length: int) -> Iterator[slice]:
    return (slice(first, first + ROWS_A_BLOCK) for first in range(0, length, ROWS_A_BLOCK))


def in_blocks(kind: DTypeLike, work: Callable[..., Column], *columns: Column) -> Column:
    """As `work(*columns)`, which must take each row by itself."""
    found = np.empty(len(columns[0]), kind)
    for block in blocks(len(found)):
        found[block] = work(*(column[block] for column in columns))
    return found
