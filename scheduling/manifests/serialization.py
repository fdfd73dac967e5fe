"""Manifests as YAML for people to read and to apply, and other programs' YAML."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import yaml

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeDumper
else:
    from yaml import CSafeDumper as SafeDumper  # several times as fast, which tells over thousands of objects


class _Dumper(SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def from_yaml(text: str) -> Any:
    """Raises only YAMLError, where PyYAML lets out whatever a bad date, a false tag or endless nesting causes."""
    try:
        return yaml.safe_load(text)
    except (RecursionError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise yaml.YAMLError from error


def as_yaml(document: object) -> str:
    return as_yaml_stream([document])


def as_yaml_stream(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=120)
