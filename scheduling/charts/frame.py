"""The parts that all charts share: series, legend, escaping and the surrounding figure.

Horizontal positions are percentages and vertical ones pixels, with no viewBox, so a chart fills any width while its
text keeps its size. All styling is by classes in charts.css, which a strict Content-Security-Policy allows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from html import escape
from zlib import crc32

from scheduling.charts.scales import Unit


class Markup(str):
    """Text that is already escaped. Django's templates know it by `__html__`."""

    def __html__(self) -> str:
        return self


@dataclass(frozen=True)
class Series:
    """One named series of values, and its colour."""

    name: str
    values: Sequence[float | None]  # None: nothing was measured
    colour: str = "series-0"  # a class that sets --series or --tenant
    marked: bool = False  # hatched or dashed, so that colour is not all that tells it apart


def element(tag: str, *children: str, **attributes: str | float) -> Markup:
    """Returns an element, escaping its attributes and each child that is not `Markup`.

    Write `class_` for class, and `aria_label` for aria-label.
    """
    values = [_escaped(value) if isinstance(value, str) else f"{value:g}" for value in attributes.values()]
    return Markup(_pattern(tag, *attributes).format(*values, joined(children) if children else ""))


_escaped = lru_cache(4096)(escape)  # a year's chart repeats the same few attributes thousands of times


@cache
def _pattern(tag: str, *attributes: str) -> str:
    written = "".join(f' {name.rstrip("_").replace("_", "-")}="{{}}"' for name in attributes)
    return f"<{tag}{written}>{{}}</{tag}>"


def joined(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else escape(part) for part in parts))


def as_percent(share: float) -> str:
    return f"{round(100 * share, 3):g}%"


def hover_text(heading: str, series: Sequence[Series], index: int, unit: Unit) -> Markup:
    measured = [(one.name, value) for one in series if (value := one.values[index]) is not None]
    lines = [f"{name}: {unit.text(value)}" for name, value in measured] or ["Nothing measured"]
    return element("title", "\n".join([f"{heading} · {unit.name}", *lines]))


def largest(series: Sequence[Series], *, stacked: bool) -> float:
    combine = sum if stacked else max
    slots = zip(*(one.values for one in series), strict=True)
    return max((combine(value or 0 for value in slot) for slot in slots), default=0)


class Frame:
    """The figure around one chart. Its title names it to a screen reader, and makes its hatch pattern's id unique."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.hatch_id = f"hatch-{crc32(title.encode()):x}"

    def block(self, series: Series, colour: str = "", **box: str | float) -> Markup:
        fill = element("rect", class_=f"chart-fill {colour or series.colour}", **box)
        return joined([fill, element("rect", fill=f"url(#{self.hatch_id})", **box)]) if series.marked else fill

    def block_key(self, series: Series) -> Markup:
        return _key(series, self.block(series, width=18, height=12))

    def line_key(self, series: Series) -> Markup:
        return _key(series, element("path", d="M0 6H18", class_=line_class(series)))

    def figure(self, kind: str, unit: Unit, keys: Sequence[Markup], height: float, marks: Iterable[Markup]) -> Markup:
        stripe = element("rect", width=2.5, height=6, class_="chart-hatch")
        hatch = element(
            "pattern", stripe, id=self.hatch_id, width=6, height=6, patternUnits="userSpaceOnUse",
            patternTransform="rotate(45)",
        )  # fmt: skip
        plot = element(
            "svg", element("defs", hatch), *marks, width="100%", height=height, role="img", aria_label=self.title
        )
        caption = element(
            "figcaption", element("span", unit.name, class_="chart-unit"), element("ul", *keys, class_="chart-legend")
        )
        return element("figure", caption, element("div", plot, class_="chart-plot"), class_=f"chart chart-{kind}")


def line_class(series: Series) -> str:
    return f"chart-line {series.colour}" + (" chart-dashed" if series.marked else "")


def _key(series: Series, sample: Markup) -> Markup:
    return element("li", element("svg", sample, width=18, height=12, aria_hidden="true"), series.name)
