"""Edit forms with optimistic locking, so that saving one does not undo what was saved while it was open.

A form carries a digest of each value that was stored when it was opened. Saving compares those with the row, under its
lock. If one has changed, nothing is saved: the form comes back with what was typed, and with the newer values in the
fields that were not touched. Saving it again then succeeds.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.db import models, transaction
from django.http import QueryDict
from django.shortcuts import get_object_or_404

from tenants.errors import Invalid
from tenants.forms.base import SpecForm
from tenants.forms.controls import BoundTable
from tenants.models import AuditEntry
from tenants.models.locks import lock_platform

Row = TypeVar("Row", bound=models.Model)
Inputs = dict[str, list[str]]  # what a browser sends for one field, by the name of each input

SEEN = "seen"
EXISTS = "_exists"
CHANGED = "This was changed after you opened the form."
MAX_ENTRIES = 100  # of the audit log, in which to look for who made a change


@dataclass(frozen=True)
class NewerChange:
    """A field that someone else changed while the form was open."""

    label: str
    by: AuditEntry | None
    theirs: str
    yours: str | None  # None if the person did not touch the field


def encode_digests(values: Mapping[str, object]) -> str:
    """Returns the text that a form carries in order to tell later which of these values have changed."""
    return urlencode({name: _digest(value) for name, value in values.items()})


def changed_since(seen: str, values: Mapping[str, object]) -> list[str]:
    """Returns the names of the values that are not those that `seen` was made from."""
    known = dict(parse_qsl(seen))
    return [name for name, value in values.items() if name in known and known[name] != _digest(value)]


class EditForm(SpecForm, Generic[Row]):
    """A form for a stored row, or for a new one. Write inside `with form.unchanged()`."""

    audited_as: ClassVar[str] = ""  # how the names of its actions begin, if not with its model's

    def __init__(self, data: QueryDict | None, row: Row, /, **suggested: Any) -> None:
        super().__init__(data, row, **suggested)
        self.row = row
        self.newer: list[NewerChange] = []

    def lock(self) -> Row:
        """Reads the row again, and locks it until the transaction ends."""
        return get_object_or_404(self.row.__class__._default_manager.select_for_update(no_key=True), pk=self.row.pk)

    @property
    def seen(self) -> str:
        """The digests of the values that were stored when the form was opened."""
        return str(self.data.get(SEEN) or encode_digests(self._state()))

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Opens a transaction, locks the row, and refuses if it has changed since the form was opened."""
        with transaction.atomic():
            self._set_inputs({SEEN: [self.seen]})
            self.row = self.lock()
            self.stored = self.read(self.row)
            self.refuse_if_changed()
            yield

    def refuse_if_changed(self) -> None:
        """Refuses if the row has changed since the form was opened. It takes no lock, so a preview can call it."""
        stored, typed = self._state(), {field.name: inputs_of(field) for field in self}
        changed, touched = changed_since(self.seen, stored), changed_since(self.seen, typed)
        self._set_inputs({SEEN: [encode_digests(stored)]})
        if EXISTS in changed and self.row.pk is None:
            removal = self._history().first()
            who = removal.actor if removal else "Someone"
            raise Invalid({"": f"{who} removed {self.row} after you opened the form. Saving again brings it back."})
        for name in changed:
            if name != EXISTS and typed[name] != stored[name]:
                yours = _text(self[name]) if name in touched else None
                self.newer.append(
                    NewerChange(str(self[name].label), self._author(name), _text(self._stored(name)), yours)
                )
                if yours is None:
                    self._set_inputs(inputs_of(self._stored(name)))
        if self.newer:
            raise Invalid({"": CHANGED})

    def _state(self) -> dict[str, object]:
        editable = (name for name, field in self.fields.items() if not field.disabled)
        return {EXISTS: self.row.pk is not None} | {name: inputs_of(self._stored(name)) for name in editable}

    def _stored(self, name: str) -> forms.BoundField:
        return self.fields[name].get_bound_field(forms.Form(initial=self.stored), name)

    def _set_inputs(self, inputs: Inputs) -> None:
        data = QueryDict(mutable=True)
        data.update(self.data)
        for name, values in inputs.items():
            data.setlist(name, values)
        self.data = data

    def _history(self) -> models.QuerySet[AuditEntry]:
        action = self.audited_as or f"{self.row._meta.model_name}."
        return AuditEntry.objects.filter(action__startswith=action, target=str(self.row))

    def _author(self, name: str) -> AuditEntry | None:
        """Returns the latest audit entry that changed this field, if there is one."""
        key = re.split("[.-]", name)[0]
        return next((entry for entry in self._history()[:MAX_ENTRIES] if key in entry.new or key in entry.old), None)


class PlatformForm(EditForm[Row]):
    """The edit form of a cluster, pool, tier, tenant or quota, whose actions keep the values that are left out."""

    def lock(self) -> Row:
        lock_platform()
        row: Row = self.row.__class__._default_manager.get(pk=self.row.pk) if self.row.pk else self.row
        return row

    def values(self) -> dict[str, Any]:
        """Returns only the changed values, since a control might not give a stored one back exactly."""
        same = {field.name for field in self if self.row.pk and inputs_of(field) == inputs_of(self._stored(field.name))}
        return {name: value for name, value in super().values().items() if name not in same}


def inputs_of(field: forms.BoundField) -> Inputs:
    """Returns what a browser would send for a field, alike whether its value was stored or typed."""
    if isinstance(field, BoundTable):
        inputs: Inputs = {}
        for row in field.rows():
            for cell in row:
                is_off_the_menu = cell.choices and cell.value not in cell.choices
                inputs.setdefault(cell.name, []).append("" if is_off_the_menu else _plain(cell.value))
        return inputs
    if isinstance(field.field, forms.BooleanField):
        return {field.html_name: ["on"] if field.value() else []}
    return {field.html_name: [_plain(field.value())]}


def _text(field: forms.BoundField) -> str:
    """Returns a field's value as lines to read, with a row of a table on each."""
    if isinstance(field.field, forms.BooleanField):
        return "Yes" if field.value() else "No"
    rows = zip(*inputs_of(field).values(), strict=True)
    return "\n".join(", ".join(filter(None, row)) for row in rows).strip()


def _plain(value: object) -> str:
    return "" if value is None else str(value).replace("\r\n", "\n").strip()


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
