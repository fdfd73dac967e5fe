"""Defers the columns that can each hold a megabyte, so that they are read only where they are needed."""

from typing import Any, Self, TypeVar

from django.db import models

Row = TypeVar("Row", bound=models.Model)


def large_fields_of(model: type[models.Model]) -> tuple[str, ...]:
    """Returns the fields that a model names in `LARGE_FIELDS`, in the order of their columns.

    They are the last columns of its table, since SQLite must read through a row to reach any column behind them.
    """
    return getattr(model, "LARGE_FIELDS", ())


class DeferringQuerySet(models.QuerySet[Row]):
    """A queryset whose `select_related` defers the large fields of the joined rows."""

    def select_related(self, *fields: Any) -> Self:
        large = []
        for path in filter(None, fields):
            model: Any = self.model
            for depth, step in enumerate(steps := path.split("__"), start=1):
                model = model._meta.get_field(step).related_model
                large += ["__".join([*steps[:depth], name]) for name in large_fields_of(model)]
        joined = super().select_related(*fields)
        return joined.defer(*large) if large else joined

    def only(self, *fields: Any) -> Self:
        """Reads only these fields, even one that was deferred before, which Django would pass over."""
        return super(DeferringQuerySet, self.whole()).only(*fields)

    def whole(self) -> Self:
        """Reads every field, also of the rows that are joined so far."""
        return self.defer(None)

    def including(self, *names: str) -> Self:
        """Reads these large fields, and defers the others. Call it before any join."""
        return self.whole().defer(*(name for name in large_fields_of(self.model) if name not in names))
