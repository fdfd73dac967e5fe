"""Writes manifests as YAML, and parses other programs' YAML."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import yaml

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeDumper
else:
    from yaml import CSafeDumper as SafeDumper  # several times as fast, which matters for thousands of objects


class _Dumper(SafeDumper):
    """Writes a repeated object in full each time, since YAML anchors are hard to read."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def from_yaml(text: str) -> Any:
    """Parses YAML, and raises only YAMLError.

    PyYAML raises other errors for a bad date, a wrong tag or endless nesting.
    """
    try:
        return yaml.safe_load(text)
    except (RecursionError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise yaml.YAMLError from error


def as_yaml(document: object) -> str:
    return as_yaml_stream([document])


def as_yaml_stream(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=120)
