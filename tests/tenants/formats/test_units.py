from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenants.formats import units

GI = 2**30


@pytest.mark.parametrize("text", ["90m", "1h30m", "1h 30m", "1.5h", "1:30:00", "5400", " 90 Minutes ", "0-1:30:00"])
def test_a_duration_is_read_however_it_is_written(text):
    assert units.parse_duration(text) == 5400


@pytest.mark.parametrize(
    ("text", "days"), [("1 week", 7), ("2w", 14), ("1.5 Days", 1.5), ("1 year", 365), ("1 week, 2 days and 12 h", 9.5)]
)
def test_a_long_duration_is_read_in_words(text, days):
    assert units.parse_duration(text) == days * 86_400


@pytest.mark.parametrize("text", ["", "1,5 h", "1:30", "-5m", "1h30", "soon", "3 months", "1e3", "NaN", "٣m", "3651d"])
def test_an_ambiguous_or_absurd_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        units.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "amount"),
    [("256Gi", 256 * GI), ("256 GiB", 256 * GI), ("256 GB", 256 * 10**9), ("500M", 500_000_000), ("0.5Gi", GI // 2)],
)
def test_memory_keeps_binary_and_decimal_units_apart(text, amount):
    assert units.parse_bytes(text) == amount


@pytest.mark.parametrize(("text", "shown"), [("4Ti", "4096Gi"), ("8589934592", "8Gi"), ("500M", "500M")])
def test_memory_is_shown_in_the_plainest_exact_unit(text, shown):
    assert units.format_bytes(units.parse_bytes(text)) == shown


@pytest.mark.parametrize(
    ("text", "hint"), [("500m", "Write 500Mi or 500M"), ("500mi", "like 512Mi"), ("-1Gi", "like"), (str(2**63), "most")]
)
def test_memory_that_would_be_misread_is_refused_with_a_hint(text, hint):
    with pytest.raises(ValueError, match=hint):
        units.parse_bytes(text)


@pytest.mark.parametrize(("text", "millis"), [("32", 32_000), ("0.5", 500), ("500m", 500), ("0.0001", 1)])
def test_cpu_is_rounded_up_to_thousandths(text, millis):
    assert units.parse_cpu(text) == millis


@pytest.mark.parametrize(
    ("seconds", "shown"), [(0.2, "0 s"), (59.6, "1 min"), (12_010, "3 h 20 min"), (86_400 + 59 * 60, "1 d")]
)
def test_a_rough_duration_has_two_units_at_most(seconds, shown):
    assert units.rough_duration(seconds) == shown


@given(st.integers(0, units.MAX_DURATION_S))
def test_durations_round_trip(seconds):
    assert units.parse_duration(units.format_duration(seconds)) == seconds


@given(st.integers(0, 2**20), st.sampled_from([1, 1000, 1024, 10**6, 2**20, 10**9, GI, 2**40]))
def test_memory_round_trips(count, unit):
    assert units.parse_bytes(units.format_bytes(count * unit)) == count * unit


@given(st.integers(0, units.MAX_CPUS * 1000))
def test_cpu_round_trips(millis):
    assert units.parse_cpu(units.format_cpu(millis)) == millis


@pytest.mark.parametrize("parse", [units.parse_duration, units.parse_bytes, units.parse_cpu])
@given(text=st.text() | st.text("0123456789.:- dhmsKMGTPiBe"))
def test_any_text_is_refused_or_fits_a_database_column(parse, text):
    with suppress(ValueError):
        assert 0 <= parse(text) < 2**63
