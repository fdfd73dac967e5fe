"""Charts of values over equal slots of time: stacked columns, and lines."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scheduling.charts.frame import Frame, Markup, Series, as_percent, element, hover_text, largest, line_class
from scheduling.charts.scales import Unit

HEIGHT, LABEL_ROOM = 220, 24
MAX_LABELS, MAX_LABELS_WHEN_NARROW = 12, 4
MAX_DOTS = 48
COLUMN_SHARE = 0.76  # of its slot


@dataclass(frozen=True)
class Slot:
    """One slot of time on the horizontal axis."""

    name: str  # in full, on hover
    label: str = ""  # on the axis, if there is room


def columns(title: str, slots: Sequence[Slot], series: Sequence[Series], unit: Unit) -> Markup:
    """Draws stacked columns, one for each slot."""
    frame, axes = Frame(title), _Axes(slots, unit, largest(series, stacked=True))
    marks = list(axes.marks())
    width = as_percent(COLUMN_SHARE / max(1, len(slots)))
    for index in range(len(slots)):
        left, total = as_percent((index + (1 - COLUMN_SHARE) / 2) / len(slots)), 0.0
        for one in series:
            if value := one.values[index]:
                bottom, top = axes.y(total), axes.y(total + value)
                marks.append(frame.block(one, x=left, y=top, width=width, height=bottom - top))
                total += value
    keys = [frame.block_key(one) for one in series]
    return frame.figure("timeline", unit, keys, HEIGHT + LABEL_ROOM, [*marks, *axes.hovers(series)])


def lines(title: str, slots: Sequence[Slot], series: Sequence[Series], unit: Unit) -> Markup:
    """Draws a line for each series, with a gap wherever nothing was measured."""
    frame, axes = Frame(title), _Axes(slots, unit, largest(series, stacked=False))
    paths, dots = [], []
    for one in series:
        steps, padded = [], [None, *one.values, None]
        for index, value in enumerate(one.values):
            if value is None:
                continue
            before, after = padded[index], padded[index + 2]
            steps.append(f"{'M' if before is None else 'L'}{index + 0.5:g} {axes.y(value):g}")
            if len(slots) <= MAX_DOTS or (before is None and after is None):
                dot = element("circle", cx=axes.x(index), cy=axes.y(value), r=3, class_=f"chart-fill {one.colour}")
                dots.append(dot)
        paths.append(element("path", d="".join(steps), class_=line_class(one)))
    # A path cannot be given in percentages, so it is stretched instead.
    stretched = element("svg", *paths, viewBox=f"0 0 {len(slots)} {HEIGHT}", height=HEIGHT, preserveAspectRatio="none")
    marks = [*axes.marks(), stretched, *dots, *axes.hovers(series)]
    return frame.figure("timeline", unit, [frame.line_key(one) for one in series], HEIGHT + LABEL_ROOM, marks)


class _Axes:
    def __init__(self, slots: Sequence[Slot], unit: Unit, largest_value: float) -> None:
        self.slots, self.unit, self.ticks = slots, unit, unit.ticks(largest_value)

    def x(self, index: int) -> str:
        return as_percent((index + 0.5) / len(self.slots))

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - value / self.ticks[-1]), 1)

    def marks(self) -> Iterator[Markup]:
        for tick in self.ticks:
            y = self.y(tick)
            yield element("line", x2="100%", y1=y, y2=y, class_="chart-grid" if tick else "chart-base")
            yield element("text", self.unit.tick_text(tick), x=-8, y=y + 4, text_anchor="end")
        labelled = [index for index, slot in enumerate(self.slots) if slot.label]
        labelled = labelled[:: math.ceil(len(labelled) / MAX_LABELS) or 1]
        kept_when_narrow = labelled[:: math.ceil(len(labelled) / MAX_LABELS_WHEN_NARROW) or 1]
        for index in labelled:
            kind = "chart-slot" if index in kept_when_narrow else "chart-slot chart-minor"
            yield element("text", self.slots[index].label, x=self.x(index), y=HEIGHT + 18, class_=kind)

    def hovers(self, series: Sequence[Series]) -> Iterator[Markup]:
        for index, slot in enumerate(self.slots):
            text, width = hover_text(slot.name, series, index, self.unit), 1 / len(self.slots)
            yield element(
                "rect", text, x=as_percent(index * width), width=as_percent(width), height=HEIGHT, class_="chart-hover"
            )
