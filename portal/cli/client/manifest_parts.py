"""Walks a document and notes what was read, so that all the rest can be named."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from tenants.errors import Invalid

NOTHING: tuple[Any, ...] = (None, {}, [])


@dataclass
class Part:
    value: Any
    path: str = ""
    _opened: dict[str, "Part"] = field(default_factory=dict)
    _is_used: bool = False

    def __bool__(self) -> bool:
        return self.value not in NOTHING

    def __getitem__(self, key: str) -> "Part":
        return self._open(key, self._as(dict, "a set of fields").get(key))

    def names(self) -> list[str]:
        return list(self._as(dict, "a set of fields"))

    def entries(self) -> list["Part"]:
        return [self._open(str(index), value) for index, value in enumerate(self._as(list, "a list"))]

    def peek(self) -> str:
        return str(self._as(str, "a single value"))

    def text(self) -> str:
        self.use()
        return self.peek()

    def use(self) -> None:
        self._is_used = True

    def use_if(self, *harmless: str) -> None:
        if self.peek() in harmless:
            self.use()

    def unused(self) -> Iterator[tuple[str, str | None]]:
        """The path of each part that was not used, and the key that it may be a misspelling of."""
        if self._is_used or not self:
            return
        if not self._opened:
            yield self.path, None
            return
        missed = [key for key, part in self._opened.items() if not part]
        for key, value in self.value.items() if isinstance(self.value, dict) else enumerate(self.value):
            if str(key) in self._opened:
                yield from self._opened[str(key)].unused()
            elif value not in NOTHING:
                yield self._inner(key), next(iter(get_close_matches(str(key)[:100], missed, 1, 0.8)), None)

    def _open(self, key: str, value: Any) -> "Part":
        return self._opened.setdefault(key, Part(value, self._inner(key)))

    def _inner(self, key: str | int) -> str:
        return f"{self.path}.{key}".removeprefix(".")

    def _as(self, kind: type, name: str) -> Any:
        if self.value is not None and not isinstance(self.value, kind):
            raise Invalid({self.path: f"This must be {name}."})
        return self.value or kind()
