"""Reads and writes CSV files as spreadsheets save them, with a dataclass whose fields are the columns."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import MISSING, Field, dataclass, fields
from difflib import get_close_matches
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

from tenants.formats.text import decode

Row = TypeVar("Row")
DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES, MAX_HEADER_LENGTH = 20, 100_000
MAX_NUMBER_LENGTH = 400
LARGEST = 1e12
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
BOOLEANS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)
GROUPED = {".": r"\d{1,3}(,\d{3})+(\.\d*)?", ",": r"\d{1,3}(\.\d{3})+(,\d*)?"}  # by decimal mark
TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum:?", re.IGNORECASE)
AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class TraceError(Exception):
    """A fault in a trace. The message names the file and, where there is one, the line and the column."""


@dataclass
class Table(Generic[Row]):
    """The rows of one file, with the line number of each."""

    name: str
    rows: list[Row]
    lines: list[int]

    def fault(self, index: int, column: str, problem: str) -> TraceError:
        return TraceError(f"{self.name}, line {self.lines[index]}, column {column}: {problem}")


def read_table(path: Path, kind: type[Row], max_rows: int) -> Table[Row]:
    """Reads a CSV file into instances of `kind`.

    Columns that are not fields are ignored, unless they look like a misspelling of a field that is absent.
    """
    try:
        text = decode(path.read_bytes())
    except OSError as fault:
        raise TraceError(f"{path}: {fault.strerror}.") from None
    except ValueError as fault:
        raise TraceError(f"{path.name}: {fault}") from None
    columns = {field.name: field.default is MISSING for field in _columns(kind)}
    delimiter, header_line, header = _find_header(path.name, text, columns)
    hints = get_type_hints(kind)
    mark = "." if delimiter == "," and '"' not in text else _decimal_mark(path.name, text, delimiter, header_line)
    readers = [(index, name, _reader(hints[name], mark)) for index, name in enumerate(header) if name in columns]
    table: Table[Row] = Table(path.name, [], [])

    def rows() -> Iterator[tuple[int, list[str]]]:
        records = _without_total(_records(path.name, text, delimiter, header_line))
        return (record for record in records if not _repeats(header, record[1]))

    # Counted first, so that a refusal takes neither the time nor the memory of the rows.
    if text.count("\n") > max_rows and any(islice(rows(), max_rows, None)):
        raise TraceError(f"{path.name} has more than the limit of {max_rows:,} rows.")
    for line, cells in rows():
        table.lines.append(line)
        if any(cells[len(header) :]):
            raise table.fault(-1, str(len(header) + 1), f"the row has more cells than the {len(header)} in the header.")
        values = {}
        for index, name, read in readers:
            try:
                if index < len(cells) and cells[index]:
                    values[name] = read(cells[index])
                elif columns[name]:
                    raise ValueError("it is empty.")
            except ValueError as fault:
                raise table.fault(-1, name, str(fault)) from None
        table.rows.append(kind(**values))
    return table


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows([_cell(value) for value in row] for row in rows)


def write_records(path: Path, kind: type[Row], rows: Sequence[Row]) -> None:
    """Writes dataclasses as a CSV file, leaving out each optional column that would hold only its default."""
    header = [
        field.name
        for field in _columns(kind)
        if field.default is MISSING or any(getattr(row, field.name) != field.default for row in rows)
    ]
    write_table(path, header, ([getattr(row, name) for name in header] for row in rows))


def _columns(kind: Any) -> list[Field[Any]]:
    return [field for field in fields(kind) if field.metadata.get("column", True)]


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return f"{value:.7f}".rstrip("0").rstrip(".")
    text = " ".join(value) if isinstance(value, tuple) else str(value)
    return f"'{text}" if text.startswith((*FORMULA_STARTS, "'")) else text  # or a spreadsheet would run it


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(" \t\"'\ufeff\u200b\xa0").lower())


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Returns whether a row repeats the header, as happens when files are concatenated."""
    return _column_name(cells[0]) == header[0] and [_column_name(cell) for cell in cells[:2]] == header[:2]


def _find_header(file: str, text: str, columns: dict[str, bool]) -> tuple[str, int, list[str]]:
    """Returns the delimiter, the line number and the columns of the header.

    It takes the line and delimiter that give the most known columns, so a title or a `sep=` line is skipped.
    """
    lines = [line.rstrip("\n")[:MAX_HEADER_LENGTH] for line in islice(_lines(text), HEADER_WITHIN_LINES)] or [""]
    options = [
        (delimiter, number, [_column_name(cell) for cell in line.split(delimiter)])
        for number, line in enumerate(lines, start=1)
        for delimiter in DELIMITERS
    ]
    delimiter, number, header = max(options, key=lambda option: len(columns.keys() & option[2]))
    if not columns.keys() & header:
        required = ", ".join(name for name, needed in columns.items() if needed)
        raise TraceError(f"{file}, line 1: there is no header row. It needs the columns {required}.")
    header = [_column_name(cell) for cell in next(csv.reader([lines[number - 1]], delimiter=delimiter))]
    absent = [name for name in columns if name not in header]
    for name in filter(None, header):
        if name in columns and header.count(name) > 1:
            raise TraceError(f"{file}, line {number}, column {name}: it is there twice.")
        if name not in columns and (meant := get_close_matches(name, absent, n=1, cutoff=0.8)):
            raise TraceError(f"{file}, line {number}, column {name}: it is unknown. Did you mean {meant[0]}?")
    for name in absent:
        if columns[name]:
            raise TraceError(f"{file}, line {number}, column {name}: it is missing from the header.")
    return delimiter, number, header


def _lines(text: str) -> Iterator[str]:
    """Yields the text's lines. StringIO would copy the whole text, at four bytes a character."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _records(file: str, text: str, delimiter: str, after_line: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(islice(_lines(text), after_line, None), delimiter=delimiter, skipinitialspace=True)
    line = after_line + 1
    try:
        for record in reader:
            cells = [cell.strip().strip("\u200b\ufeff") for cell in record]
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield line, cells
            line = after_line + reader.line_num + 1
    except csv.Error as fault:
        raise TraceError(f"{file}, line {line}: {fault}. Is a quote left open?") from None


def _without_total(records: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """Drops a last row of totals, which would pass for one more tenant and so halve every guarantee."""
    last = None
    for record in records:
        if last:
            yield last
        last = record
    if last and not TOTAL.fullmatch(last[1][0]):
        yield last


def _decimal_mark(file: str, text: str, delimiter: str, after_line: int) -> str | None:
    """Returns the file's decimal mark, from the first number that can be read only one way.

    Failing that it is a point in a comma-separated file, and otherwise unknown.
    """
    for _, cells in _records(file, text, delimiter, after_line):
        for cell in cells:
            if (
                ("." in cell or "," in cell)
                and re.fullmatch(r"\d[\d.,]*[.,]\d+", cell)
                and not AMBIGUOUS_NUMBER.fullmatch(cell)
            ):
                last = max(".,", key=cell.rfind)
                return last if cell.count(last) == 1 else ".,".replace(last, "")
    return "." if delimiter == "," else None


def _reader(hint: Any, mark: str | None) -> Callable[[str], object]:
    if get_origin(hint) is tuple:
        return cache(lambda cell: tuple(cell.split()))
    kind = next((option for option in get_args(hint) if option is not type(None)), hint)
    if kind is bool:
        return _boolean
    if kind is str:
        return _text
    return lambda cell: _number(cell, mark, whole=kind is int)


def _text(cell: str) -> str:
    """Returns a cell's text without a spreadsheet's escape. It is interned, as millions of rows repeat a few names."""
    return sys.intern(cell[1:] if cell[0] == "'" and cell[1:].startswith((*FORMULA_STARTS, "'")) else cell)


def _boolean(cell: str) -> bool:
    word = re.sub(r"(?<=\d)[.,]0+$", "", cell.lower())
    if word not in BOOLEANS:
        raise ValueError(f"{cell[:40]!r} is not 1 or 0.")
    return BOOLEANS[word]


def _number(cell: str, mark: str | None, *, whole: bool) -> float:
    if cell.isascii() and cell.isdigit() and len(cell) < 12:
        return int(cell)
    if len(cell) > MAX_NUMBER_LENGTH:
        raise ValueError(f"{cell[:40]!r} is not a number.")
    digits = re.sub(r"(?<=\d)[\s'’](?=\d{3}(\D|$))", "", cell.removeprefix("'").replace("−", "-"))
    if mark is None and AMBIGUOUS_NUMBER.fullmatch(digits):
        raise ValueError(f"{cell!r} could have a decimal mark or a thousands separator. Save it without separators.")
    mark = mark or ("," if "," in digits else ".")
    if re.fullmatch(GROUPED[mark], digits):
        digits = digits.replace(".,".replace(mark, ""), "")
    if not re.fullmatch(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d{{1,3}})?", digits):
        raise ValueError(f"{cell[:40]!r} is not a number.")
    number = float(digits.replace(",", "."))
    if not 0 <= number <= LARGEST:
        raise ValueError(f"{cell[:40]} is not between 0 and {LARGEST:.0e}.")
    if whole and not number.is_integer():
        raise ValueError(f"{cell[:40]} is not a whole number.")
    return int(number) if number.is_integer() else number
