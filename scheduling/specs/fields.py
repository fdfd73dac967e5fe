"""Serializer fields for the text in a job: commands, variables, paths and the names of objects."""

import posixpath
import re
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from tenants.formats.labels import why_reserved
from tenants.formats.shell_words import split_words

OBJECT_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"  # a DNS subdomain, as Kubernetes names most objects
TEXT_OR_LIST = {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}


class Verbatim(serializers.CharField):
    """Text that goes to a program exactly as it was given."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_blank=True, trim_whitespace=False, **options)

    def to_internal_value(self, data: Any) -> str:
        return str(data).lower() if isinstance(data, bool) else super().to_internal_value(data)


class AbsolutePath(serializers.CharField):
    """An absolute path inside a container, which is normalised."""

    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=1000, **options)

    def to_internal_value(self, data: Any) -> str:
        path = super().to_internal_value(data)
        if not path.startswith("/") or not path.isprintable():
            raise serializers.ValidationError("This must be an absolute path, such as /ckpt.")
        return posixpath.normpath("/" + path.lstrip("/"))


@extend_schema_field(TEXT_OR_LIST)
class Command(serializers.ListField):
    """A list, or one string that is split into words as a shell would, with nothing expanded."""

    child = Verbatim()

    def to_internal_value(self, data: Any) -> list[str]:
        if isinstance(data, str):
            try:
                data = split_words(re.sub(r"\\\r?\n", "", data))
            except ValueError as error:
                raise serializers.ValidationError(f"{error}.") from None
        return super().to_internal_value(data)


@extend_schema_field(TEXT_OR_LIST)
class PoolNames(serializers.ListField):
    """One pool's name or a list of names, read as a list without repeats."""

    child = serializers.CharField(max_length=40)

    def to_internal_value(self, data: Any) -> list[str]:
        return list(dict.fromkeys(super().to_internal_value([data] if isinstance(data, str) else data)))


def object_name(kind: str) -> serializers.RegexField:
    """Returns a field for the name of a Kubernetes object. It allows no slash, so it cannot name another namespace."""
    return serializers.RegexField(
        rf"\A{OBJECT_NAME}\Z", error_messages={"invalid": f"This is not the name of a {kind}."}
    )


def check_variable(name: str) -> None:
    """Refuses a name that an environment variable cannot have, or that Fairway sets itself."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]{0,250}", name):
        raise serializers.ValidationError(f"{name[:40]!r} cannot be the name of a variable.")
    if reason := why_reserved(name):
        raise serializers.ValidationError(reason)
