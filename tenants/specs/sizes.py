"""Finds sizes that are too small to be meant, such as a memory of 64, which is 64 bytes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from tenants.formats.units import QUANTITY, parse_quantity

Path = tuple[str | int, ...]

MIN_BYTES = 10**6
MIN_WITHOUT_UNIT = 4 * 2**20  # so that a node's memory in megabytes, as Slurm takes it, is caught too
SIZED_RESOURCES = "memory|ephemeral-storage|storage|hugepages-.*"

_stored: ContextVar[Any] = ContextVar("stored", default=None)


@contextmanager
def allowing_sizes_of(stored: Mapping[str, Any]) -> Iterator[None]:
    """Accepts the sizes that a stored document has already, so that it can still be edited or run again."""
    token = _stored.set(stored)
    try:
        yield
    finally:
        _stored.reset(token)


def why_too_small(name: str, text: str, amount: int, least: int = MIN_BYTES) -> str:
    """Returns why the field `name` cannot hold `amount` bytes, written as `text`, or "" if it can."""
    written = re.match(rf"\+?({QUANTITY})\.?\s*(.*)", text.strip())
    if not written or not 0 < amount < (MIN_WITHOUT_UNIT if written[2] in ("", "B", "m") else least):
        return ""
    if any(path[-1] == name and str(value) in (text, str(amount)) for path, value in _leaves(_stored.get())):
        return ""
    number, unit = f"{Decimal(written[1]):f}", written[2]
    if unit == "m":
        return f"{text!r} means thousandths of a byte. Write {number}Mi or {number}M."
    likely = ["Mi"] * (float(number) >= 128 or unit[:1] in ("k", "K")) + ["Gi"] * (float(number) <= 2048)
    meant = " or ".join(number + each for each in likely)
    return f"{text.strip()} is only {amount:,} byte{'s' * (amount > 1)}. Did you mean {meant}?"


def why_quantity_too_small(name: str, text: str) -> str:
    """Says why a Kubernetes resource or `sizeLimit` is too small to be meant, if it is.

    A volume with a unit may be tiny on purpose.
    """
    if not re.fullmatch(f"{SIZED_RESOURCES}|sizeLimit", name):
        return ""
    try:
        return why_too_small(name, text, parse_quantity(text), MIN_BYTES if name == "memory" else 0)
    except ValueError:  # whoever checks the field's shape reports this
        return ""


def small_sizes_in(data: Mapping[str, Any]) -> dict[Path, str]:
    """Returns the problem of each request, limit and volume size in a Kubernetes object, by its path."""
    return {
        path: problem
        for path, value in _leaves(data)
        if path[-2:-1] in (("requests",), ("limits",), ("emptyDir",))
        and (problem := why_quantity_too_small(str(path[-1]), str(value)))
    }


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping | list):
        for step, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, (*path, step))
    elif path:
        yield path, value
