"""Converts the unquoted scalars in Kubernetes data to numbers and booleans, as kubectl does."""

import re
from typing import Any

# kubectl reads YAML 1.1.
BOOLEANS = {
    spelling: truth
    for truth, words in ((True, "y yes on true"), (False, "n no off false"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,16}|0b[01]{1,64}|0o?[0-7]{1,22}|0|[1-9][0-9]{0,19})")
FLOAT = re.compile(r"[-+]?(\.[0-9]{1,40}|[0-9]{1,40}(\.[0-9]{0,40})?)([eE][-+]?[0-9]{1,2})?")
# Fields in which Kubernetes and the operators take text, a list of it or a map of it, and never a number or boolean.
TEXT_FIELDS = frozenset(
    {
        *("name", "namespace", "key", "value", "values", "command", "args", "image", "prefix"),
        *("path", "subPath", "claimName", "secretName", "serviceAccountName", "subdomain", "hostname"),
        *("labels", "annotations", "nodeSelector", "matchLabels", "selector", "volumeAttributes", "options"),
        *("limits", "requests", "overhead", "sizeLimit", "data", "stringData"),
        *("nprocPerNode", "rayVersion", "rayStartParams"),
    }
)


class Unquoted(str):
    """A scalar that its file gave without quotes, and that may therefore stand for a number or a boolean."""

    __slots__ = ()


def resolve_scalars(value: Any, *, as_text: bool = False) -> Any:
    """Returns a copy of Kubernetes' data with each unquoted scalar typed as kubectl types it.

    Where Kubernetes wants text, kubectl would send `value: 3` as a number and be refused. Here it stays as written, and
    a number or boolean that came as JSON becomes text.
    """
    if isinstance(value, dict):
        return {
            key: resolve_scalars(inner, as_text=key in TEXT_FIELDS or (as_text and not isinstance(inner, dict | list)))
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [resolve_scalars(item, as_text=as_text and not isinstance(item, dict)) for item in value]
    if as_text and value is not None:
        return str(value).lower() if isinstance(value, bool) else str(value)
    return _resolve(str(value)) if isinstance(value, Unquoted) else value


def _resolve(text: str) -> bool | int | float | str:
    digits = text if text.startswith("_") else text.replace("_", "")
    if INTEGER.fullmatch(digits):
        return int(digits, 8 if re.match("[-+]?0[0-7]", digits) else 0)  # as in `defaultMode: 0644`
    if FLOAT.fullmatch(digits):
        return int(number) if (number := float(digits)).is_integer() else number
    return BOOLEANS.get(text, text)
