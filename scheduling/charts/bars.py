"""Horizontal bars that compare named things, each with its value written beside it."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduling.charts.frame import Frame, Markup, Series, as_percent, element, hover_text, largest
from scheduling.charts.scales import Unit

BAR, GAP, PADDING, LABEL_ROOM = 14, 2, 6, 22
MAX_LABEL_LENGTH = 14  # characters; the whole name shows on hover


@dataclass(frozen=True)
class Row:
    """One named row of a bar chart."""

    name: str
    colour: str = ""  # in place of each series' own


def bars(title: str, rows: Sequence[Row], series: Sequence[Series], unit: Unit, *, stacked: bool = False) -> Markup:
    """Draws a horizontal bar chart. A row's series lie end to end if `stacked`, and otherwise one under another."""
    frame, ticks = Frame(title), unit.ticks(largest(series, stacked=stacked))
    lanes = [series] if stacked else [[one] for one in series]
    row_height = len(lanes) * (BAR + GAP) - GAP + 2 * PADDING
    height, marks = len(rows) * row_height, []

    def x(value: float) -> str:
        return as_percent(value / ticks[-1])

    for index, tick in enumerate(ticks):
        marks.append(element("line", x1=x(tick), x2=x(tick), y2=height, class_="chart-grid" if tick else "chart-base"))
        kind = "chart-slot chart-minor" if index % 2 and len(ticks) > 3 else "chart-slot"
        marks.append(element("text", unit.tick_text(tick), x=x(tick), y=height + 16, class_=kind))
    for index, row in enumerate(rows):
        top = index * row_height
        label = row.name if len(row.name) <= MAX_LABEL_LENGTH else f"{row.name[: MAX_LABEL_LENGTH - 1]}…"
        marks.append(element("text", label, x=-8, y=top + row_height / 2 + 4, class_="chart-name"))
        for position, lane in enumerate(lanes):
            y, total = top + PADDING + position * (BAR + GAP), 0.0
            for one in lane:
                if value := one.values[index]:
                    marks.append(frame.block(one, row.colour, x=x(total), y=y, width=x(value), height=BAR))
                    total += value
            text = "–" if all(one.values[index] is None for one in lane) else unit.text(total)
            marks.append(element("text", text, x=x(total), dx=6, y=y + BAR - 3, class_="chart-value"))
        hover = hover_text(row.name, series, index, unit)
        marks.append(element("rect", hover, y=top, width="100%", height=row_height, class_="chart-hover"))
    keys = [frame.block_key(one) for one in series] if len(series) > 1 else []
    return frame.figure("bars", unit, keys, height + LABEL_ROOM, marks)
