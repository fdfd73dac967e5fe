"""Parses Kueue's and Volcano's settings files. They may hold anything, so no error message quotes them."""

from typing import Any, TypeVar

import yaml

from scheduling.manifests.serialization import from_yaml
from scheduling.pods import Manifest

Value = TypeVar("Value")
NOUNS = {dict: "a mapping", list: "a list", str: "text", bool: "true or false"}


class UnreadableSettings(Exception):
    """A settings file cannot be checked. The message is the end of a sentence."""


def parse_settings(text: str) -> Manifest:
    try:
        document = from_yaml(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise UnreadableSettings("it is not valid YAML" + (f" (line {mark.line + 1})." if mark else ".")) from None
    if not isinstance(document, dict):
        raise UnreadableSettings("it is not a mapping of settings.")
    return document


def get_setting(document: Manifest, path: str, default: Value) -> Value:
    """Returns the value at a dotted path, or the default.

    Raises UnreadableSettings if its type is not the default's.
    """
    parent, _, key = path.rpartition(".")
    holder: Manifest = get_setting(document, parent, {}) if parent else document
    value = holder.get(key)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise UnreadableSettings(f"{path} is not {NOUNS[type(default)]}.")
    return value


def get_items(document: Manifest, path: str, kind: type[Value]) -> list[Value]:
    """Returns the list at a dotted path. Raises UnreadableSettings if an item is not of this type."""
    found: list[Any] = get_setting(document, path, [])
    if not all(isinstance(item, kind) for item in found):
        raise UnreadableSettings(f"an item of {path} is not {NOUNS[kind]}.")
    return found
