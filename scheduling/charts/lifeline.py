"""Stretches of time in named lanes, with marks for moments. Times are seconds from the left edge."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduling.charts.frame import Frame, Markup, Series, across, element
from scheduling.charts.scales import Unit

BAR, LANE, LABEL_ROOM = 16, 28, 22
THINNEST = 0.004  # of the width, so that a short stretch can be seen and hovered


@dataclass(frozen=True)
class Stretch:
    lane: str
    kind: Series
    start: float
    end: float
    note: str


@dataclass(frozen=True)
class Moment:
    lane: str
    at: float
    note: str


def lifeline(title: str, stretches: Sequence[Stretch], moments: Sequence[Moment], moment: Series, unit: Unit) -> Markup:
    """A later stretch is drawn over an earlier one."""
    frame, end = Frame(title), max(1, *(stretch.end for stretch in stretches))
    lanes = list(dict.fromkeys([*(stretch.lane for stretch in stretches), *(each.lane for each in moments)]))
    top = {lane: index * LANE + (LANE - BAR) / 2 for index, lane in enumerate(lanes)}
    height, marks = len(lanes) * LANE, []
    for index, tick in enumerate(tick for tick in unit.ticks(end) if tick <= end):
        x = across(tick / end)
        marks.append(element("line", x1=x, x2=x, y2=height, class_="chart-grid" if tick else "chart-base"))
        kind = "chart-slot chart-minor" if index % 2 else "chart-slot"
        marks.append(element("text", unit.tick_text(tick), x=x, y=height + 16, class_=kind))
    marks += [element("text", lane, x=-8, y=top[lane] + BAR - 4, class_="chart-name") for lane in lanes]
    for stretch in stretches:
        width = across(max(THINNEST, (stretch.end - stretch.start) / end))
        block = frame.block(stretch.kind, x=across(stretch.start / end), y=top[stretch.lane], width=width, height=BAR)
        marks.append(element("g", element("title", stretch.note), block))
    for each in moments:
        place: dict[str, str | float] = {"cx": across(each.at / end), "cy": top[each.lane] + BAR / 2, "r": 4}
        marks.append(element("circle", element("title", each.note), class_=f"chart-dot {moment.colour}", **place))
    kinds = {stretch.kind.name: stretch.kind for stretch in stretches}
    keys = [frame.block_key(kind) for kind in (*kinds.values(), *[moment] * bool(moments))]
    return frame.figure("bars chart-lifeline", unit, keys, height + LABEL_ROOM, marks)
