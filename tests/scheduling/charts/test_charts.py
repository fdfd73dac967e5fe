"""The SVG charts and their axes."""

from xml.etree import ElementTree

import pytest
from hypothesis import given, strategies

from scheduling.charts import scales
from scheduling.charts.bars import Row, bars
from scheduling.charts.frame import Series
from scheduling.charts.timeline import HEIGHT, Slot, columns, lines

HOURS = scales.Unit("GPU-hours")
DAYS = [Slot("Monday", "Mon"), Slot("Tuesday", "Tue")]
USE = [Series("Guaranteed", [10, 20]), Series("Borrowed", [0, 20], marked=True)]


def plot(chart):
    return ElementTree.fromstring(chart).find("div/svg")


def fills(chart, *names):
    shapes = [shape for shape in plot(chart) if "chart-fill" in shape.get("class", "")]
    return [tuple(float(shape.get(name).rstrip("%")) for name in names) for shape in shapes]


@pytest.mark.parametrize(
    ("unit", "largest", "labels"),
    [
        (HOURS, 9300, ["0", "3k", "6k", "9k", "12k"]),
        (HOURS, 0.3, ["0", "0.1", "0.2", "0.3"]),
        (scales.whole("Stops"), 0, ["0", "1"]),
        (scales.duration("Wait"), 5000, ["0", "30 min", "1 h", "90 min"]),
        (scales.percent("Share"), 97, ["0%", "25%", "50%", "75%", "100%"]),
    ],
)
def test_ticks_are_round_in_their_unit(unit, largest, labels):
    assert [unit.tick_text(tick) for tick in unit.ticks(largest)] == labels


@given(strategies.floats(0, 1e12), strategies.sampled_from([HOURS, scales.duration(""), scales.percent("")]))
def test_an_axis_reaches_any_value_in_a_few_ticks(largest, unit):
    ticks = unit.ticks(largest)
    assert ticks[-1] >= largest * (1 - 1e-6)
    assert 2 <= len(ticks) <= scales.MAX_INTERVALS + 1


def test_numbers_are_rounded_to_three_significant_figures_or_a_whole():
    assert [scales.number(value) for value in (0, 0.25, 10, 99.96, 12_345.6)] == ["0", "0.25", "10", "100", "12,346"]


def test_columns_stack_in_proportion():
    quarter = HEIGHT / 4
    assert fills(columns("Use", DAYS, USE, HOURS), "y", "height") == [
        (3 * quarter, quarter),
        (2 * quarter, 2 * quarter),
        (0, 2 * quarter),
    ]


def test_bars_lie_end_to_end_or_side_by_side():
    rows = [Row("vision"), Row("speech")]
    assert fills(bars("Use", rows, USE, HOURS, stacked=True), "x", "width") == [(0, 25), (0, 50), (50, 50)]
    assert fills(bars("Use", rows, USE, HOURS), "x", "width") == [(0, 50), (0, 100), (0, 100)]


def test_a_marked_series_is_hatched_in_the_plot_and_the_legend():
    chart = ElementTree.fromstring(columns("Use", DAYS, USE, HOURS))
    hatched = f"rect[@fill='url(#{chart.find('.//pattern').get('id')})']"
    assert len(chart.findall(f"div/svg/{hatched}")) == 1
    assert ["".join(key.itertext()) for key in chart.iter("li") if key.findall(f"svg/{hatched}")] == ["Borrowed"]


def test_hovering_gives_every_value_with_its_unit():
    texts = [title.text for title in plot(columns("Use", DAYS, USE, HOURS)).iter("title")]
    assert texts[1] == "Tuesday · GPU-hours\nGuaranteed: 20\nBorrowed: 20"


def test_a_line_breaks_where_nothing_was_measured():
    chart = lines("Waits", DAYS * 2, [Series("Median", [0, 4, None, 2])], HOURS)
    assert plot(chart).find("svg/path").get("d") == f"M0.5 {HEIGHT}L1.5 0M3.5 {HEIGHT // 2}"


@pytest.mark.parametrize(("draw", "place"), [(columns, Slot), (lines, Slot), (bars, Row)])
def test_any_text_is_escaped_and_nothing_is_styled_inline(draw, place):
    text = '"><b style="x">&'
    chart = ElementTree.fromstring(draw(text, [place(text, text)], [Series(text, [1])] * 2, scales.Unit(text)))
    assert not [node for node in chart.iter() if node.tag == "b" or "style" in node.attrib]
    assert chart.find("div/svg").get("aria-label") == text


@pytest.mark.parametrize("draw", [columns, lines, bars])
def test_no_data_still_gives_axes(draw):
    assert plot(draw("Use", [], [Series("Guaranteed", [])], HOURS)).findall("line")
