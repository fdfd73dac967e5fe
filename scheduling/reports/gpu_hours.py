"""An amount of GPU-hours and its cost, alone or in a long series."""

from dataclasses import dataclass

import numpy as np

from scheduling.reports.archive.sorting import Column
from scheduling.reports.archive.table import Table
from scheduling.reports.columns import Listing

PLACES = 8  # what lies beyond is the error of floats
Figures = tuple[float, ...]  # those of GpuHours, in order: there are too many parts to make an object of each
FIGURES = ("guaranteed", "borrowed", "lost", "priced", "cost")


def rounded(figure: float, places: int) -> float:
    """As `round`, which takes several times as long when it is given places."""
    return round(figure * (scale := 10.0**places)) / scale


@dataclass(frozen=True)
class GpuHours:
    guaranteed: float = 0
    borrowed: float = 0
    lost: float = 0  # to stops; a part of the two above
    priced: float = 0  # the billed ones for which their pool had a rate
    cost: float = 0

    def __add__(self, other: "GpuHours") -> "GpuHours":
        return GpuHours(*(round(getattr(self, name) + getattr(other, name), PLACES) for name in FIGURES))

    @property
    def held(self) -> float:
        return self.guaranteed + self.borrowed

    @property
    def billed(self) -> float:
        return max(0.0, rounded(self.guaranteed + self.borrowed - self.lost, PLACES))

    @property
    def unpriced(self) -> float:
        return max(0.0, rounded(self.guaranteed + self.borrowed - self.lost - self.priced, PLACES - 2))


class HoursSeries(Listing[GpuHours]):
    """A year's report has one for each team and day."""

    def __init__(self, sums: Table) -> None:
        self._sums = sums

    def __len__(self) -> int:
        return len(self._sums)

    def _at(self, first: int, end: int) -> list[GpuHours]:
        return list(map(GpuHours, *(self._sums[name][first:end].tolist() for name in FIGURES)))

    def columns(self) -> dict[str, Column]:
        """One for each field and property of GpuHours."""
        found = {name: self._sums[name] for name in FIGURES}
        held = found["guaranteed"] + found["borrowed"]
        kept = held - found["lost"]
        billed, unpriced = kept.round(PLACES), (kept - found["priced"]).round(PLACES - 2)
        return found | {"held": held, "billed": _positive(billed), "unpriced": _positive(unpriced)}


def _positive(figures: Column) -> Column:
    """And never -0.0, which JSON would show."""
    return np.where(figures > 0, figures, 0.0)
