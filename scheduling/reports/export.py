"""Streams a table of usage or waits as a CSV file that a spreadsheet can safely open."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, tzinfo

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework import serializers

from scheduling.reports.records import PLACES, Record, usage_table, waits_table
from scheduling.reports.scope import ReportScope, UsageSpec, WaitsSpec
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads the file in the machine's legacy encoding
FORMULA_STARTS = ("=", "+", "-", "@")
ROWS = ["job", "time", "tenant", "person", "pool", "tier", "size"]


class UsageExportSpec(UsageSpec):
    by = serializers.ChoiceField([*ROWS, "tenant-pool", "stop"], default="job", help_text="What each row is.")


class WaitsExportSpec(WaitsSpec):
    by = serializers.ChoiceField(ROWS, default="job", help_text="What each row is.")


def stream_usage_csv(scope: ReportScope) -> StreamingHttpResponse:
    return _build_response("usage", usage_table(measure_usage(scope), scope.parameters["by"]), scope)


def stream_waits_csv(scope: ReportScope) -> StreamingHttpResponse:
    return _build_response("waits", waits_table(measure_waits(scope), scope.parameters["by"]), scope)


def _build_response(subject: str, records: Iterable[Record], scope: ReportScope) -> StreamingHttpResponse:
    period = scope.period
    first, last = (
        moment.astimezone(period.zone).date() for moment in (period.start, period.end - timedelta.resolution)
    )
    disposition = content_disposition_header(True, f"{subject}-by-{scope.parameters['by']}-{first}-to-{last}.csv")
    return StreamingHttpResponse(
        _write_lines(records, period.zone),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": disposition, "Cache-Control": "no-store"},
    )


class _Echo:
    """A file whose `write` returns its text, so that `csv.writer` hands back each line."""

    def write(self, line: str) -> str:
        return line


def _write_lines(records: Iterable[Record], zone: tzinfo) -> Iterator[str]:
    writer = csv.writer(_Echo(), quoting=csv.QUOTE_ALL)
    yield BYTE_ORDER_MARK
    for index, record in enumerate(records):
        if index == 0:
            yield writer.writerow(record)
        yield writer.writerow([_format_cell(value, zone) for value in record.values()])


def _format_cell(value: object, zone: tzinfo) -> object:
    if isinstance(value, datetime):
        return value.astimezone(zone).isoformat(timespec="seconds")
    if isinstance(value, float):
        return f"{value:.{PLACES}f}".rstrip("0").rstrip(".")
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each, in quotes or not.
    return ";".join(map(_escape_formula, value.split(";"))) if isinstance(value, str) else value


def _escape_formula(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run, also in full-width signs or after blanks."""
    visible = "".join(character for character in unicodedata.normalize("NFKC", text) if character.isprintable())
    return f"'{text}" if visible.lstrip(' "').startswith(FORMULA_STARTS) or text.startswith(("\t", "\r")) else text
