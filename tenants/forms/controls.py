"""The form field and widget for each kind of field in a spec. They only collect text, which the spec validates."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from django import forms
from rest_framework import serializers

from tenants.errors import Refusal
from tenants.formats.documents import Document, read_document, write_document
from tenants.forms.times import DurationControl, TimeControl
from tenants.hardware.pool_membership import format_selector
from tenants.specs.base import Duration
from tenants.specs.pods import PodLayer, TextMap

SpecField = serializers.Field[Any, Any, Any, Any]
NOT_IN_NAME, NOT_IN_VALUE = "=\r\n", "\r\n"  # of a pair, unless it is quoted
MAX_INPUT_LENGTH = 1000  # text that may be longer gets a box of several lines
MAX_YAML_BYTES, MAX_ROWS = 2**20, 30


class LimitedTextField(forms.CharField):
    """A text field that refuses too long a value. Given `maxlength`, a browser would cut it short silently."""

    def widget_attrs(self, widget: forms.Widget) -> dict[str, Any]:
        return {}


class TolerantSelect(forms.Select):
    """A select that also lists an initial value that is not a choice, which a browser would replace with the first."""

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        choices = list(self.choices)
        unlisted = [(value, f"{value} (not available)")] if value and value not in dict(choices) else []
        return forms.Select(self.attrs, choices + unlisted).get_context(name, value, attrs)


class WordListField(forms.CharField):
    """A field for a list, written with commas or spaces between its items."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return str(super().clean(value)).replace(",", " ").split()


class PairsField(forms.CharField):
    """A field for a mapping, written as one NAME=value a line. A value of several lines is a JSON string."""

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        return "\n".join(
            f"{_quoted(name, NOT_IN_NAME)}={_quoted(str(text), NOT_IN_VALUE)}" for name, text in value.items()
        )

    def clean(self, value: Any) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for number, line in enumerate(super().clean(value).replace("\r\n", "\n").split("\n"), start=1):
            name, equals, text = _split_pair(line)
            if line.strip() and not equals:
                raise forms.ValidationError(f"Line {number} is not of the form NAME=value.")
            if (name := _unquoted(name.strip(), NOT_IN_NAME)) in pairs:
                raise forms.ValidationError(f"Line {number} sets {name} a second time.")
            if equals:
                pairs[name] = _unquoted(text.strip() if self.strip else text, NOT_IN_VALUE)
        return pairs


def _split_pair(line: str) -> tuple[str, str, str]:
    quoted = re.fullmatch(r'("(?:[^"\\]|\\.)*")=(.*)', line)
    return (quoted[1], "=", quoted[2]) if quoted else line.partition("=")


def _quoted(text: str, barred: str) -> str:
    """Returns the text as a JSON string if it has a barred character, or would itself be read as such a string."""
    needs_quotes = any(character in text for character in barred) or _unquoted(text, barred) != text
    return json.dumps(text, ensure_ascii=False) if needs_quotes else text


def _unquoted(text: str, barred: str) -> str:
    """Undoes `_quoted`. Quotes that were not needed are part of the text."""
    with suppress(ValueError):
        if text.startswith('"') and _quoted(inner := json.loads(text), barred) != inner:
            return str(inner)
    return text


class YamlField(forms.CharField):
    """A field for a mapping of any depth, written as YAML or JSON."""

    document = Document()  # what was last read

    def prepare_value(self, value: Any) -> Any:
        return (write_document(value) if value else "") if isinstance(value, Mapping) else value

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            self.document = read_document(text.encode(), max_bytes=MAX_YAML_BYTES) if text.strip() else Document({})
        except Refusal as refusal:
            raise forms.ValidationError(str(refusal)) from None
        return self.document.data

    def locate_error(self, path: str, problem: str) -> str:
        """Returns a problem prefixed with its line and path in the text."""
        return prefix_location(problem, path, self.document.line_of(path))


def prefix_location(problem: str, path: str, line: int | None = None) -> str:
    """Returns a problem prefixed with its location in a box of text, as in `Line 4, spec.nodeName: ...`."""
    place = ", ".join(filter(None, (f"Line {line}" if line else "", path)))
    return f"{place}: {problem}" if place else problem


@dataclass(frozen=True)
class Cell:
    """One input of a `TableField`, as its template draws it."""

    name: str
    label: str
    value: object
    placeholder: object
    at_fault: bool
    choices: Mapping[str, str]  # labels by value, if it is a menu


class TableInput(forms.Widget):
    """Reads the rows of a `TableField`. Every input of a column has the same name, so rows need no numbering."""

    def __init__(self, columns: list[str]) -> None:
        super().__init__()
        self.columns = columns

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[dict[str, str]]:
        typed = zip_longest(*(data.getlist(f"{name}.{column}") for column in self.columns), fillvalue="")
        rows = (
            {key: text.strip() for key, text in zip(self.columns, row, strict=True) if text.strip()} for row in typed
        )
        return [row for row in rows if row]


class BoundTable(forms.BoundField):
    field: "TableField"

    def rows(self) -> Iterator[list[Cell]]:
        """Yields the rows that are filled in, and then an empty one."""
        filled: list[dict[str, str]] = self.value() or []
        for index, row in enumerate([*filled, {}]):
            yield [
                Cell(
                    name=f"{self.html_name}.{name}",
                    label=label,
                    value=_as_text(row.get(name, ""), is_map=name in self.field.maps),
                    placeholder=self.field.placeholders.get(name, ""),
                    at_fault=f"{index}.{name}" in self.field.faults,
                    choices=self.field.choices.get(name, {}),
                )
                for name, label in self.field.columns.items()
            ]


def _as_text(cell: object, *, is_map: bool) -> object:
    if isinstance(cell, bool):
        return str(cell).lower()
    if not isinstance(cell, Mapping):
        return cell
    return format_selector(cell) if is_map else " + ".join(f"{count} x {name}" for name, count in cell.items())


class TableField(forms.Field):
    """A field for a list of small records, shown as a table of inputs."""

    bound_field_class = BoundTable
    template = "components/rows_field.html"

    def __init__(self, columns: Mapping[str, SpecField]) -> None:
        super().__init__(required=False, widget=TableInput(list(columns)))
        self.columns = {name: label_for(name) for name in columns}
        self.placeholders = {name: default_of(field) or "" for name, field in columns.items()}
        self.maps = {name for name, field in columns.items() if isinstance(field, TextMap)}  # as a=1,b=2
        # An unticked box would send nothing, and so shift its column.
        booleans = (name for name, field in columns.items() if isinstance(field, serializers.BooleanField))
        self.choices = {name: {"": "No", "true": "Yes"} for name in booleans}
        self.faults: set[str] = set()

    def clean(self, value: Any) -> list[dict[str, Any]]:
        pairs = PairsField(required=False)
        return [
            row | {name: pairs.clean(row[name].replace(",", "\n")) for name in self.maps & row.keys()} for row in value
        ]

    def locate_error(self, cell: str, problem: str) -> str:
        """Marks the cell at a path such as `0.nodes`, and returns the problem prefixed with its row and column."""
        index, column, *_ = *cell.split("."), ""
        self.faults.add(f"{index}.{column}")
        return f"Row {int(index) + 1}, {self.columns[column]}: {problem}" if column in self.columns else problem


def control_for(field: SpecField) -> forms.Field:
    """Returns the form field for a field of a spec."""
    match field:
        case serializers.BooleanField():
            return forms.BooleanField(required=False)
        case serializers.ListField() if isinstance(field.child, serializers.Serializer):
            return TableField(field.child.fields)
        case serializers.ListField():
            return WordListField(required=False)
        case serializers.DateTimeField():
            return TimeControl()
        case Duration():
            return DurationControl()
        case serializers.DictField():
            return PairsField(required=False, strip=False, widget=code_box())
        case TextMap():
            return PairsField(required=False, widget=code_box())
        case PodLayer():
            return YamlField(required=False, strip=False, widget=code_box())
    return forms.CharField(required=False, widget=_widget_for(field))


def _widget_for(field: SpecField) -> forms.Widget:
    match field:
        case serializers.ChoiceField():
            return forms.Select(choices=list(field.choices.items()))
        case serializers.RelatedField():
            return name_select(list(field.choices), "None" if field.allow_null else "")
        case serializers.IntegerField():
            return forms.TextInput({"inputmode": "numeric"})
        case serializers.CharField(max_length=int(longest)) if longest > MAX_INPUT_LENGTH:
            return forms.Textarea({"rows": 3})
    return forms.TextInput({"autocomplete": "off", "spellcheck": "false", "autocapitalize": "none"})


def name_select(names: list[str], neither: str = "") -> forms.Select:
    """Returns a select of these names. If `neither` is given, it labels an empty first choice."""
    return forms.Select(choices=([("", neither)] if neither else []) + [(name, name) for name in names])


class CodeBox(forms.Textarea):
    """A box that opens tall enough for its text, so that no setting is out of sight."""

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        lines = min(MAX_ROWS, len(str(value or "").splitlines()))
        return super().get_context(name, value, {**(attrs or {}), "rows": max(lines, self.attrs["rows"])})


def code_box() -> forms.Textarea:
    return CodeBox({"rows": 2, "class": "code", "spellcheck": "false"})


def default_of(field: SpecField) -> Any:
    return None if field.default is serializers.empty else field.default


def label_for(name: str) -> str:
    words = name.replace("_", " ").replace(".", " ").capitalize()
    return " ".join(
        {"gpus": "GPUs", "gpu": "GPU", "cpu": "CPU", "mig": "MIG"}.get(word.lower(), word) for word in words.split()
    )
