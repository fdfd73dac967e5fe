"""The base of all specs, the fields for amounts with units, and the conversion of DRF's errors to refusals."""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any, ClassVar

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from tenants.errors import Invalid
from tenants.formats import units
from tenants.formats.documents import MAX_PATH_LENGTH
from tenants.specs.sizes import why_too_small

MAX_GPUS = 1_000_000
CHECKED_ONE_BY_ONE = 1000


class StrictSerializer(serializers.Serializer[Any]):
    """Refuses a key that it does not know, since a misspelt one would otherwise be dropped in silence."""

    # What to say of a likely unknown key whose nearest known one would mislead.
    unknown_key_hints: ClassVar[Mapping[str, str]] = {}

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        for field in fields.values():
            if isinstance(field, serializers.ChoiceField):
                message = (
                    f"{field.error_messages['invalid_choice']} The choices are {', '.join(map(str, field.choices))}."
                )
                field.error_messages = {**field.error_messages, "invalid_choice": message}
        return fields

    def to_internal_value(self, data: Any) -> Any:
        known = [name for name, field in self.fields.items() if not field.read_only]
        unknown = [key for key in data if key not in self.fields] if isinstance(data, Mapping) else []
        if unknown:
            problems = {key: self.unknown_key_hints.get(key) or unknown_key(str(key), known) for key in unknown[:10]}
            raise serializers.ValidationError({_printable(key): [problem] for key, problem in problems.items()})
        if isinstance(data, Mapping):
            self._refuse_endless_lists(data)
        return super().to_internal_value(data)

    def _refuse_endless_lists(self, data: Mapping[str, Any]) -> None:
        """Refuses a list that is far too long at once, since DRF would validate each item before it counts them."""
        for name, value in data.items():
            field = self.fields[name]
            max_length = field.max_length if isinstance(field, serializers.ListField) and not field.read_only else None
            if max_length and isinstance(value, list) and len(value) > max(max_length, CHECKED_ONE_BY_ONE):
                raise serializers.ValidationError(
                    {name: [field.error_messages["max_length"].format(max_length=max_length)]}
                )


def _printable(key: object, longest: int = 100) -> str:
    return str(key)[:longest].encode(errors="replace").decode()


def unknown_key(key: str, known: list[str]) -> str:
    """Returns the message for an unknown field, with the nearest known one if there is a likely one."""
    nearest = get_close_matches(key[:100].lower(), known, n=1)
    return "Unknown field. " + (f"Did you mean {nearest[0]}?" if nearest else f"The fields are {', '.join(known)}.")


@extend_schema_field(str)
class Measure(serializers.Field[int, Any, str, Any]):
    """A field for an amount that is written with a unit and stored as an integer."""

    parse: Callable[[str], int]
    format: Callable[[int], str]

    def __init__(self, *, allow_zero: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.allow_zero = allow_zero

    def to_internal_value(self, data: Any) -> int:
        try:
            amount = self.parse(str(data))
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None
        if not amount and not self.allow_zero:
            raise serializers.ValidationError("This must be more than zero.")
        return amount

    def to_representation(self, value: int) -> str:
        return self.format(value)


class Duration(Measure):
    parse, format = staticmethod(units.parse_duration), staticmethod(units.format_duration)


class Bytes(Measure):
    parse, format = staticmethod(units.parse_bytes), staticmethod(units.format_bytes)

    def to_internal_value(self, data: Any) -> int:
        amount = super().to_internal_value(data)
        if problem := why_too_small(str(self.field_name), str(data), amount):
            raise serializers.ValidationError(problem)
        return amount


class Cpu(Measure):
    parse, format = staticmethod(units.parse_cpu), staticmethod(units.format_cpu)


@extend_schema_field(float)
class Gpus(serializers.ReadOnlyField):
    """A field for a count of GPUs: an integer in the JSON, unless slices make it a fraction."""


class ByName(serializers.SlugRelatedField[Any]):
    """A field that refers to a row by its name."""

    default_error_messages = {"does_not_exist": "There is none named {value!r}."}

    def __init__(self, **options: Any) -> None:
        super().__init__(slug_field="name", **options)

    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(serializers.CharField(max_length=100).run_validation(data))


def gpu_count(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(**{"min_value": 0, "max_value": MAX_GPUS, **options})


def validated(spec: serializers.BaseSerializer[Any]) -> Any:
    """Returns a spec's validated data, or raises Invalid with each field at fault."""
    if not spec.is_valid():
        raise Invalid(dict(flatten_errors(spec.errors)))
    return spec.validated_data


def validated_as(spec: type[StrictSerializer], data: Any) -> Any:
    """Validates data as `validated` does, with the cached instance of a spec that needs no context."""
    if not isinstance(data, Mapping):
        return validated(spec(data=data))
    try:
        return shared(spec).run_validation(data)
    except serializers.ValidationError as error:
        raise Invalid(dict(flatten_errors(error.detail))) from None


@cache
def shared(spec: type[serializers.Serializer[Any]]) -> serializers.Serializer[Any]:
    """Returns a cached instance of a spec, whose fields are slow to build.

    All threads share it, so it must not be changed.
    """
    return spec()


def flatten_errors(errors: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yields each message in DRF's nested errors, with the dotted path of its field."""
    if isinstance(errors, Mapping):
        for key, inner in errors.items():
            yield from flatten_errors(
                inner, path if key == "non_field_errors" else (*path, _printable(key, MAX_PATH_LENGTH))
            )
    elif isinstance(errors, str):  # DRF wraps a message in a list only at the top level
        yield ".".join(path), str(errors)
    elif errors and isinstance(errors[0], str):
        yield ".".join(path), " ".join(errors)
    else:
        for index, inner in enumerate(errors):
            yield from flatten_errors(inner, (*path, str(index)))
