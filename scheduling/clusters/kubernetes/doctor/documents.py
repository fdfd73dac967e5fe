"""Reading another program's settings, which may hold anything. No error quotes them."""

from typing import Any, TypeVar

import yaml

from scheduling.manifests.names import Manifest
from scheduling.manifests.serialization import from_yaml

Value = TypeVar("Value")
NOUNS = {dict: "a mapping", list: "a list", str: "text", bool: "true or false"}


class Unreadable(Exception):
    """The text ends a sentence."""


def parse(text: str) -> Manifest:
    try:
        document = from_yaml(text)
    except yaml.YAMLError as fault:
        mark = getattr(fault, "problem_mark", None)
        raise Unreadable("it is not valid YAML" + (f" (line {mark.line + 1})." if mark else ".")) from None
    if not isinstance(document, dict):
        raise Unreadable("it is not a mapping of settings.")
    return document


def setting(document: Manifest, path: str, default: Value) -> Value:
    """What is at the dotted path, which must be of the default's type."""
    parent, _, key = path.rpartition(".")
    holder: Manifest = setting(document, parent, {}) if parent else document
    value = holder.get(key)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise Unreadable(f"{path} is not {NOUNS[type(default)]}.")
    return value


def items(document: Manifest, path: str, kind: type[Value]) -> list[Value]:
    found: list[Any] = setting(document, path, [])
    if not all(isinstance(item, kind) for item in found):
        raise Unreadable(f"an item of {path} is not {NOUNS[kind]}.")
    return found
