"""The job form's control for roles, with one card of inputs for each role."""

import shlex
from collections.abc import Mapping
from typing import Any

from django import forms

from scheduling.specs.workers import RoleSpec
from tenants.forms.controls import TableField, YamlField

OWN_INPUTS = ("workers", "gpus", "cpu", "memory", "image", "command", "wait_for")
OTHERS = "others"  # the box that takes the rest of a role's fields, as YAML
EXAMPLE = "env: {NCCL_DEBUG: INFO}\nresources: {hugepages-2Mi: 5Gi}"


class RoleCards(TableField):
    template = "jobs/role_cards.html"

    def __init__(self) -> None:
        fields = RoleSpec().fields
        super().__init__({name: fields[name] for name in OWN_INPUTS})
        self.columns = {"name": "Name", **self.columns, "wait_for": "At the end", OTHERS: "Other fields"}
        self.widget.columns = list(self.columns)
        self.placeholders = {"name": "trainer", "image": "The job's", "command": "The job's", OTHERS: EXAMPLE}
        self.choices = {"wait_for": {"": "Default", "true": "Wait for it", "false": "Stop it"}}
        self._boxes: list[YamlField] = []  # one for each role, which knows its lines
        self._names: list[str] = []

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        return [_card(name, role or {}) for name, role in value.items()]

    def clean(self, value: Any) -> list[dict[str, Any]]:
        self._boxes, self._names, roles = [], [row.get("name", "") for row in value], []
        for index, row in enumerate(value):
            self._boxes.append(box := YamlField(required=False))
            own = {name: text.replace("\r\n", "\n") for name, text in row.items() if name != OTHERS}
            try:
                others = box.clean(row.get(OTHERS, ""))
                if not isinstance(others, dict):
                    raise forms.ValidationError("Write each as name: value.")
                if twice := sorted(others.keys() & own.keys()):
                    raise forms.ValidationError(f"{twice[0]} is filled in above as well.")
            except forms.ValidationError as fault:
                raise forms.ValidationError(self._about(index, OTHERS, fault.messages[0])) from None
            roles.append(own | others)
        return roles

    def locate_error(self, cell: str, problem: str) -> str:
        """Marks the input at a path such as `trainer.gpus` as faulty, and returns the message with its location.

        A role that has no name is addressed by its index.
        """
        name = max((name for name in self._names if f"{cell}.".startswith(f"{name}.")), key=len, default=None)
        if name is None:
            step = cell.partition(".")[0]
            return self._about(int(step), "name", problem) if step.isdecimal() else problem
        index, path = self._names.index(name), cell[len(name) + 1 :] or "name"
        box, column = self._boxes[index], path.partition(".")[0]
        if column in self.columns and column not in box.document.lines:
            return self._about(index, column, problem)
        return self._about(index, OTHERS, box.locate_error(path, problem))

    def _about(self, index: int, column: str, problem: str) -> str:
        self.faults.add(f"{index}.{column}")
        role = "".join(self._names[index : index + 1])[:60] or index + 1
        return f"Role {role}, {self.columns[column]}: {problem}"


def _card(name: str, role: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values of a role's inputs. An empty input inherits, so an empty command goes in the YAML box."""
    own = {key: role[key] for key in OWN_INPUTS if role.get(key) not in (None, [], "")}
    others = {key: value for key, value in role.items() if key not in own}
    if isinstance(own.get("command"), list):
        own["command"] = shlex.join(map(str, own["command"]))
    return {"name": name, **own, OTHERS: YamlField().prepare_value(others)}
