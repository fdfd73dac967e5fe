"""Builds forms from specs, so that a field added to a spec appears in its page with no further change."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from django import forms
from django.db import models
from django.http import QueryDict
from django.utils import timezone
from rest_framework import serializers

from tenants.errors import Forbidden, NotFound, Refusal
from tenants.forms.controls import (
    PairsField,
    SpecField,
    TableField,
    YamlField,
    control_for,
    default_of,
    label_for,
    prefix_location,
)

GO_BACK = "go_back"  # posted with a form that is to be shown again, and not acted on


class PostedForm(forms.Form):
    """The base of each form that writes. It is not valid when it is posted only to be shown again as it was typed."""

    def is_valid(self) -> bool:
        return super().is_valid() and GO_BACK not in self.data


class SpecForm(PostedForm):
    """A form with a control for each field of `spec`. A nested field is named by its dotted path, as in a refusal."""

    spec: ClassVar[type[serializers.Serializer[Any]]]
    omitted: ClassVar[Sequence[str]] = ()
    fixed: ClassVar[Sequence[str]] = ()  # can be set only at creation
    layout: ClassVar[Mapping[str, Sequence[str]]] = {"": ()}  # fields by heading; the rest go under the last
    labels: ClassVar[Mapping[str, str]] = {}
    hints: ClassVar[Mapping[str, str]] = {}
    examples: ClassVar[Mapping[str, str]] = {}

    def __init__(self, data: QueryDict | None, row: models.Model | None = None, /, **initial: Any) -> None:
        self.stored = self.read(row) if row else {}
        super().__init__(data, initial=self.stored | initial)
        self.spec_fields = {path: field for path, field in fields_by_path(self.spec()) if path not in self.omitted}
        for path, field in self.spec_fields.items():
            control = self.fields[path] = self.control_for(path, field)
            control.label = self.labels.get(path) or label_for(path)
            if isinstance(field, serializers.DateTimeField):
                control.label = f"{control.label} ({timezone.get_current_timezone_name()})"
            control.help_text = self.hints.get(path, str(field.help_text or "").replace("if absent", "if empty"))
            control.initial = default_of(field)
            control.disabled = bool(row and row.pk) and path in self.fixed
            if path in self.examples:
                control.widget.attrs["placeholder"] = self.examples[path]
            if field.required and not (field.allow_null or getattr(field, "allow_blank", False)) and "." not in path:
                control.widget.attrs["aria-required"] = "true"

    def read(self, row: Any) -> dict[str, Any]:
        """Returns what is stored in a row, by the names of the form's fields."""
        return dict(self.spec(row).data)

    def control_for(self, path: str, field: SpecField) -> forms.Field:
        return control_for(field)

    def sections(self) -> Iterator[tuple[str, list[forms.BoundField]]]:
        """Yields each heading of the layout with its fields."""
        placed = {path for paths in self.layout.values() for path in paths}
        last = list(self.layout)[-1]
        for heading, paths in self.layout.items():
            rest = [path for path in self.fields if path not in placed] if heading == last else []
            yield heading, [self[path] for path in (*paths, *rest)]

    def values(self) -> dict[str, Any]:
        """Returns what was entered, as the document that an action takes."""
        values: dict[str, Any] = {}
        for path, field in self.spec_fields.items():
            value = self.cleaned_data[path]
            group, _, name = path.rpartition(".")
            if self.fields[path].disabled or (group and not self._is_filled(group)):
                continue
            if value == "" and path not in self.data and not (field.allow_null or getattr(field, "allow_blank", False)):
                continue  # not emptied, but left out by whoever posted the form
            if value == "" and field.allow_null:
                value = None
            elif value == "" and self.stored.get(path) in (None, ""):
                continue  # a stored value that was emptied is sent, since leaving it out would keep it
            (values.setdefault(group, {}) if group else values)[name] = value
        return values

    @contextmanager
    def showing_refusals(self) -> Iterator[None]:
        """Shows a refusal raised inside the block beside the fields at fault. Forbidden and NotFound pass through."""
        try:
            yield
        except (Forbidden, NotFound):
            raise
        except Refusal as refusal:
            for path, problem in refusal.problems.items():
                self._add_field_error(path, problem, refusal.lines.get(path))

    def _add_field_error(self, path: str, problem: str, line: int | None) -> None:
        name, _, inner = path.partition(".")
        control = self.fields.get(name)
        if isinstance(control, TableField | YamlField) and inner:
            problem = control.locate_error(inner, problem)
        elif isinstance(control, PairsField) or line:
            problem = prefix_location(problem, inner, line)
        within = (other for other in self.fields if other.startswith(f"{path}."))
        self.add_error(path if path in self.fields else name if control else next(within, None), problem)

    def _is_filled(self, group: str) -> bool:
        return any(value for path, value in self.cleaned_data.items() if path.startswith(f"{group}."))


def fields_by_path(spec: serializers.Serializer[Any], prefix: str = "") -> Iterator[tuple[str, SpecField]]:
    """Yields each writable field of a spec and of its nested specs, with its dotted path."""
    for name, field in spec.fields.items():
        if isinstance(field, serializers.Serializer):
            yield from fields_by_path(field, f"{prefix}{name}.")
        elif not field.read_only:
            yield prefix + name, field
