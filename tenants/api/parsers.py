"""Reads a JSON body within the limits, and refuses what a database could not store."""

import json
import math
import re
from collections.abc import Mapping
from typing import IO, Any

from django.conf import settings
from rest_framework.parsers import BaseParser

from tenants.errors import Invalid, Refusal
from tenants.formats.documents import MAX_DEPTH

UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


class TooLarge(Refusal):
    status = 413


class BoundedJSONParser(BaseParser):
    media_type = "application/json"

    def parse(
        self, stream: IO[bytes], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        content = stream.read(limit + 1)
        if len(content) > limit:
            raise TooLarge("too_large", f"The body is larger than the limit of {limit // 2**20} MiB.")
        try:
            data = json.loads(content, object_pairs_hook=_without_repeats)
        except RecursionError:
            raise _too_deep() from None
        except json.JSONDecodeError as error:
            raise Refusal("unreadable", f"The body is not JSON. {error}.") from None
        except ValueError:
            raise Refusal("unreadable", "The body is not UTF-8, or holds a number of absurd length.") from None
        if not isinstance(data, dict):
            raise Invalid({"": "The body must be a JSON object."})
        _check(data, ())
        return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Refusal("unreadable", f"The key {key[:100]!r} is repeated.")
        found[key] = value
    return found


def _check(value: Any, path: tuple[str | int, ...]) -> None:
    if isinstance(value, dict | list):
        if len(path) >= MAX_DEPTH:
            raise _too_deep()
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _check(step, path)
            _check(inner, (*path, step))
    elif isinstance(value, str) and UNSTORABLE.search(value):
        raise Invalid({".".join(map(str, path)): "Text cannot hold a NUL or half of a surrogate pair."})
    elif isinstance(value, float) and not math.isfinite(value):
        raise Invalid({".".join(map(str, path)): "A number must be finite."})


def _too_deep() -> Refusal:
    return Refusal("too_deep", f"Nesting is deeper than the limit of {MAX_DEPTH}.")
