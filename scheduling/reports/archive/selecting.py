"""Finding a few values by their rank in each of many groups, without sorting all the rest."""

import numpy as np

from scheduling.reports.archive.blocks import in_blocks
from scheduling.reports.archive.sorting import Column, at_places

BINS = 256  # four to each doubling of a value


class Ranks:
    """Rows are counted by group and rough value. Only those in the bins that hold a wanted rank are sorted."""

    def __init__(self, groups: Column, values: Column, count: int) -> None:
        """Groups go from 0 up to `count`, and no value is negative."""
        self._groups, self._values = groups, values
        bins = BINS if count * BINS <= len(values) else 1
        self._bins = in_blocks(int, _bins_of, groups, values) if bins > 1 else groups
        self._filled = np.bincount(self._bins, minlength=count * bins)
        self.counts: Column = self._filled.reshape(count, bins).sum(axis=1)

    def at(self, places: Column) -> Column:
        """As `at_places`."""
        wanted, is_wanted = np.searchsorted(np.cumsum(self._filled), places, "right"), np.zeros(len(self._filled), bool)
        is_wanted[wanted] = True
        rows, passed_over = np.flatnonzero(is_wanted.take(self._bins)), np.cumsum(np.where(is_wanted, 0, self._filled))
        return at_places(self._groups.take(rows), self._values.take(rows), places - passed_over.take(wanted))


def _bins_of(groups: Column, values: Column) -> Column:
    """A float's leading bits are its exponent, which is 127 for a value of 1."""
    rough = (values.astype(np.float32).view(np.int32) >> 21) - (127 * 4 - 1)
    found: Column = groups.astype(int) * BINS + rough.clip(0, BINS - 1)
    return found
