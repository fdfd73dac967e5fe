"""A Gantt chart: intervals in named lanes, with dots for events. Times are seconds from the left edge."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduling.charts.frame import Frame, Markup, Series, as_percent, element
from scheduling.charts.scales import Unit

BAR, LANE, LABEL_ROOM = 16, 28, 22
THINNEST = 0.004  # of the width, so that a short interval can be seen and hovered over


@dataclass(frozen=True)
class Interval:
    lane: str
    kind: Series
    start: float
    end: float
    note: str


@dataclass(frozen=True)
class Marker:
    lane: str
    at: float
    note: str


def gantt(title: str, intervals: Sequence[Interval], moments: Sequence[Marker], moment: Series, unit: Unit) -> Markup:
    """Draws the intervals and events. A later interval is drawn over an earlier one."""
    frame, end = Frame(title), max(1, *(interval.end for interval in intervals))
    lanes = list(dict.fromkeys([*(interval.lane for interval in intervals), *(each.lane for each in moments)]))
    top = {lane: index * LANE + (LANE - BAR) / 2 for index, lane in enumerate(lanes)}
    height, marks = len(lanes) * LANE, []
    for index, tick in enumerate(tick for tick in unit.ticks(end) if tick <= end):
        x = as_percent(tick / end)
        marks.append(element("line", x1=x, x2=x, y2=height, class_="chart-grid" if tick else "chart-base"))
        kind = "chart-slot chart-minor" if index % 2 else "chart-slot"
        marks.append(element("text", unit.tick_text(tick), x=x, y=height + 16, class_=kind))
    marks += [element("text", lane, x=-8, y=top[lane] + BAR - 4, class_="chart-name") for lane in lanes]
    for interval in intervals:
        width = as_percent(max(THINNEST, (interval.end - interval.start) / end))
        block = frame.block(
            interval.kind, x=as_percent(interval.start / end), y=top[interval.lane], width=width, height=BAR
        )
        marks.append(element("g", element("title", interval.note), block))
    for each in moments:
        place: dict[str, str | float] = {"cx": as_percent(each.at / end), "cy": top[each.lane] + BAR / 2, "r": 4}
        marks.append(element("circle", element("title", each.note), class_=f"chart-dot {moment.colour}", **place))
    kinds = {interval.kind.name: interval.kind for interval in intervals}
    keys = [frame.block_key(kind) for kind in (*kinds.values(), *[moment] * bool(moments))]
    return frame.figure("bars chart-gantt", unit, keys, height + LABEL_ROOM, marks)
