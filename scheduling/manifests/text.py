"""Manifests as YAML for people to read and to apply."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import yaml

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeDumper
else:
    from yaml import CSafeDumper as SafeDumper  # several times as fast, which tells over thousands of objects


class _Dumper(SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def as_yaml(document: object) -> str:
    return as_yaml_stream([document])


def as_yaml_stream(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=120)
