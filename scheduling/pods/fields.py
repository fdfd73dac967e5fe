"""Reads a manifest that nobody has validated yet, with errors that name the field."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scheduling.pods import Manifest

Path = tuple[str | int, ...]


class InvalidField(ValueError):
    """A manifest cannot be run because of the field at `path`."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(message)
        self.path = path


@dataclass(frozen=True)
class Field:
    """A value in a manifest, and the path to it. `value` is None for a field that is absent."""

    value: Any
    path: Path = ()

    def __getitem__(self, key: str) -> "Field":
        return Field(self.mapping().get(key), (*self.path, key))

    def __bool__(self) -> bool:
        return bool(self.value)

    def error(self, message: str) -> InvalidField:
        return InvalidField(self.path, message)

    def required(self) -> "Field":
        if not self.value:
            raise self.error("This field is required.")
        return self

    def mapping(self) -> Manifest:
        if not isinstance(self.value, dict | None):
            raise self.error("This must be a mapping.")
        return self.value or {}

    def entries(self) -> list["Field"]:
        if not isinstance(self.value, list | None):
            raise self.error("This must be a list.")
        return [Field(item, (*self.path, index)) for index, item in enumerate(self.value or ())]

    def walk(self) -> Iterator["Field"]:
        """Yields this field and every field below it."""
        yield self
        for each in self._inner():
            yield from each.walk()

    def _inner(self) -> list["Field"]:
        if isinstance(self.value, dict):
            return [self[key] for key in self.value]
        return self.entries() if isinstance(self.value, list) else []

    def mappings_named(self, *keys: str) -> Iterator["Field"]:
        """Yields each mapping below this field that is under one of these keys, however deep."""
        steps = [(key,) for key in keys]
        return (each for each in self.walk() if isinstance(each.value, dict) and each.path[-1:] in steps)

    def text(self, default: str = "") -> str:
        if not isinstance(self.value, str | None):
            raise self.error("This must be text.")
        return self.value or default

    def count(self, default: int) -> int:
        if self.value is None:
            return default
        if type(self.value) is not int or self.value < 0:
            raise self.error("This must be a whole number, 0 or more, without quotes.")
        return self.value


def put(manifest: Manifest, path: Path, value: Any) -> None:
    """Sets the field at `path`, and makes the mappings that lead to it."""
    holder: Any = manifest
    for key in path[:-1]:
        if isinstance(key, str) and holder.get(key) is None:
            holder[key] = {}
        holder = holder[key]
    holder[path[-1]] = value


def remove(manifest: Manifest, path: tuple[str, ...]) -> None:
    """Removes the field at `path`, if it is there."""
    for key in path[:-1]:
        manifest = manifest.get(key) or {}
    manifest.pop(path[-1], None)
