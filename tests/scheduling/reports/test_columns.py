"""The quick ways to sort, group and cut columns, against the plain ones."""

import json
from datetime import UTC, datetime, timedelta
from io import BytesIO
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from scheduling.reports.archive.selecting import Ranks
from scheduling.reports.archive.sorting import at_places, combined, order_of
from scheduling.reports.archive.table import Table, instant, moment_of, narrowed
from scheduling.reports.archive.volumes import packed, unpacked
from scheduling.reports.columns import cut
from scheduling.reports.gpu_hours import FIGURES, HoursSeries
from scheduling.reports.period import Period, Step
from scheduling.reports.records import busy_records, cost_record, hours_record

# With the last, a value and its row or its group no longer fit in one number.
SPANS = [1, 7, 2**30, 2**62]


def drawn(span, length, seed):
    """Many are equal or nearly so."""
    chance = np.random.default_rng(seed)
    return chance.choice(chance.integers(0, span, 20), length) + chance.integers(0, 3, length)


@pytest.mark.parametrize("length", [0, 1, 500])
@pytest.mark.parametrize("span", SPANS)
def test_orders_are_those_of_a_stable_sort(span, length):
    values, groups = drawn(span, length, 1), drawn(40, length, 2)

    assert order_of(values).tolist() == sorted(range(length), key=values.__getitem__)
    in_order = [value for _, value in sorted(zip(groups, values, strict=True))]
    assert at_places(groups, values, np.arange(length)).tolist() == in_order


@pytest.mark.parametrize("count", [1, 3, 300])
@pytest.mark.parametrize("span", SPANS)
def test_ranks_are_those_of_a_full_sort(span, count):
    chance = np.random.default_rng(1)
    values = drawn(span, 2000, 1) >> chance.integers(0, span.bit_length(), 2000)
    groups, places = narrowed(chance.integers(0, count, 2000)), chance.integers(0, 2000, (10, 3))

    ranks, in_order = Ranks(groups, values, count), np.array(sorted(zip(groups.tolist(), values.tolist(), strict=True)))

    assert ranks.at(places).tolist() == in_order[places, 1].tolist()
    assert ranks.counts.tolist() == [groups.tolist().count(group) for group in range(count)]


@pytest.mark.parametrize("spans", [(), (3,), (5, 400, 2), (9000, 9000, 9000, 9000, 9000, 9000)])
@pytest.mark.parametrize("length", [0, 300])
def test_combined_columns_give_back_each_row(spans, length):
    columns = [drawn(span, length, seed) for seed, span in enumerate(spans)]

    distinct, places = combined(columns, length)

    assert [each.take(places).tolist() for each in distinct] == [column.tolist() for column in columns]
    assert len(set(places.tolist())) == len({tuple(column[row] for column in columns) for row in range(length)})


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"])
@pytest.mark.parametrize(
    ("step", "days"), [(Step.DAY, 0.1), (Step.DAY, 1), (Step.DAY, 253), (Step.DAY, 300), (Step.HOUR, 9)]
)
def test_columns_are_cut_as_single_stretches_are(zone, step, days):
    start = datetime(2011, 9, 28, 5, 6, tzinfo=UTC)  # Samoa skipped a day that December
    period, chance = Period(start, start + timedelta(days=days), step, ZoneInfo(zone)), np.random.default_rng(1)
    anywhen = [start + timedelta(days=days * share) for share in chance.uniform(-0.2, 1.2, 300)]
    stretches = [sorted(pair) for pair in chance.choice([*anywhen, *period.edges], (60, 2))]

    times = [(instant(since), instant(until)) for since, until in stretches]
    parts = cut(Table.of_rows({"since": float, "until": float}, times), period)

    found = zip(*(parts[name].tolist() for name in ("row", "bucket", "since", "until")), strict=True)
    assert [
        (row, bucket, moment_of(since), moment_of(until)) for row, bucket, since, until in found if since < until
    ] == [(row, *part) for row, stretch in enumerate(stretches) for part in period.cut(*stretch)]


@pytest.mark.parametrize("values", [[], [255], [256, 0], [2**32 - 1], [2**53 + 1, 3], [-1, 200]])
def test_a_column_that_is_kept_narrow_is_read_whole_from_rows_and_from_a_volume(values):
    layout = {"since": float, "units": int}
    rows = Table.of_rows(layout, [(value / 3, value) for value in values])
    file = BytesIO()  # as released versions wrote it, with uint64 for the largest
    np.savez(
        file, since=rows["since"], units=np.array(values, np.result_type(np.uint8, *map(np.min_scalar_type, values)))
    )

    joined = Table.joined(layout, [rows, unpacked(layout, file.getvalue()), unpacked(layout, packed(layout, rows))])

    assert (joined["units"] * 4).tolist() == [4 * value for value in values] * 3
    assert joined["since"].tolist() == [value / 3 for value in values] * 3


def test_a_series_of_hours_is_written_as_each_of_them_would_be():
    chance = np.random.default_rng(1)
    sums = {name: (chance.uniform(0, 50, 400) * chance.integers(0, 2, 400)).round(8) for name in FIGURES}
    series, times = HoursSeries(Table(400, sums.__getitem__)), [{"start": day} for day in range(400)]

    singly = [when | hours_record(one) | cost_record(one) for when, one in zip(times, series, strict=True) if one.held]

    assert json.dumps(busy_records(times, series)) == json.dumps(singly)
