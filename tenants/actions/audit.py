"""Writes the audit log, and saves a row from its spec together with the audit entry of the change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID, uuid4

from django.db import models
from rest_framework.serializers import ModelSerializer

from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.models import AuditEntry, Tenant
from tenants.specs.base import validated
from tenants.specs.sizes import allowing_sizes_of

Row = TypeVar("Row", bound=models.Model)

_act: ContextVar[UUID | None] = ContextVar("act", default=None)


@contextmanager
def group_audit_entries() -> Iterator[None]:
    """Gives the entries recorded inside the block one `act` id, so that they are reverted together or not at all."""
    marker = _act.set(_act.get() or uuid4())
    try:
        yield
    finally:
        _act.reset(marker)


def record(
    action: str,
    target: object,
    *,
    actor: Actor,
    tenant: Tenant | None = None,
    old: Mapping[str, Any] | None = None,
    new: Mapping[str, Any] | None = None,
    note: str = "",
    reverts: AuditEntry | None = None,
) -> AuditEntry:
    """Writes an audit entry. Call it inside the action's transaction, so that both commit or neither does."""
    return AuditEntry.objects.create(
        actor=actor.name,
        sponsor=actor.sponsor,
        action=action,
        target=str(target),
        tenant=tenant,
        old=old or {},
        new=new or {},
        note=note,
        reverts=reverts,
        act=_act.get(),
    )


def record_each(action: str, entries: Iterable[Mapping[str, Any]], *, actor: Actor, **common: Any) -> None:
    """Records one action on many targets. Each entry has its own fields, such as `target`, and all share `common`."""
    common |= {"actor": actor.name, "sponsor": actor.sponsor, "action": action}
    AuditEntry.objects.bulk_create(AuditEntry(**common, **entry) for entry in entries)


def save_from_spec(
    row: Row,
    spec: type[ModelSerializer[Row]],
    values: Any,
    *,
    actor: Actor,
    fixed: Sequence[str] = ("name",),
    note: str = "",
) -> Row:
    """Applies `values` to a new or stored row, validates the result, and saves and audits what changed.

    The `fixed` fields can be set only at creation.
    """
    if not isinstance(values, Mapping):
        raise Invalid({"": "Expected field names with values."})
    # In YAML, a key with nothing after it is null.
    may_be_blank = {name for name, field in spec().fields.items() if getattr(field, "allow_blank", False)}
    values = {name: "" if value is None and name in may_be_blank else value for name, value in values.items()}
    creating = row.pk is None
    if not creating:
        row.refresh_from_db()
    old = {} if creating else dict(spec(row).data)
    for name in fixed:
        if not creating and values.get(name, old[name]) != old[name]:
            raise Invalid({name: f"This cannot change from {old[name] or 'empty'}."})
    with allowing_sizes_of(old):
        checked = validated(spec(None if creating else row, data={**old, **values}))
    for attribute, value in checked.items():
        setattr(row, attribute, value)
    new = {name: value for name, value in spec(row).data.items() if creating or value != old[name]}
    if new:
        row.save()
        record(
            f"{row._meta.model_name}.{'create' if creating else 'update'}",
            row,
            actor=actor,
            tenant=row if isinstance(row, Tenant) else getattr(row, "tenant", None),
            old={name: old[name] for name in new if not creating},
            new=new,
            note=note,
        )
    return row
