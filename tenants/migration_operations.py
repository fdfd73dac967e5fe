"""Operations that migrations share. What one does must never change once it is released."""

from copy import copy
from typing import Any

from django.db.migrations.operations.base import Operation


class MoveColumnsLast(Operation):
    """Makes these fields the last columns of their table on SQLite, in this order. See `tenants/db/large_fields.py`.

    PostgreSQL keeps large values apart from their rows, so nothing is done there.
    """

    def __init__(self, model_name: str, names: list[str]) -> None:
        self.model_name, self.names = model_name, names

    def describe(self) -> str:
        return f"Move {', '.join(self.names)} to the end of {self.model_name}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        fields = state.models[app_label, self.model_name].fields
        for name in self.names:
            fields[name] = fields.pop(name)
        state.reload_model(app_label, self.model_name, delay=True)

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if schema_editor.connection.vendor == "sqlite":
            # To alter a column, Django builds the table again, in the order of the model's fields.
            model = to_state.apps.get_model(app_label, self.model_name)
            field = model._meta.get_field(self.names[-1])
            other = copy(field)
            other.null = not field.null
            schema_editor.alter_field(model, other, field)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        """The order of columns means nothing to older code."""
