"""The exceptions with which an action refuses.

Pages, the API and the command line each present them in their own way.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self


class Location(NamedTuple):
    """A field of a request, as a dotted path, and its line if it is inside a file that was sent as text."""

    field: str
    line: int | None = None


class Refusal(Exception):
    """An expected error, with a stable `code` for programs, a `detail` for people and the `field` at fault."""

    status = 400

    def __init__(self, code: str, detail: str, *, field: str | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.field = field
        # Each field at fault, as a dotted path, with what is wrong with it. The whole input is "".
        self.problems: Mapping[str, str] = {field or "": detail}
        self.lines: Mapping[str, int] = {}  # of those fields that are inside a file

    def relocate(self, places: Mapping[str, Location]) -> Self:
        """Renames each field at fault to the location that it, or its nearest parent, was read from."""
        return self._set_problems({self._find_location(path, places): text for path, text in self.problems.items()})

    def nest_under(self, prefix: str) -> Self:
        """Prefixes each field at fault with the path at which the input lies in a larger document."""
        places = {path: Location(f"{prefix}.{path}".rstrip("."), self.lines.get(path)) for path in self.problems}
        return self._set_problems({places[path]: text for path, text in self.problems.items()})

    def _find_location(self, path: str, places: Mapping[str, Location]) -> Location:
        parent = path
        while parent and parent not in places:
            parent = parent.rpartition(".")[0]
        return places.get(parent) or Location(path, self.lines.get(path))

    def _set_problems(self, problems: Mapping[Location, str]) -> Self:
        self.problems = {place.field: text for place, text in problems.items()}
        self.lines = {place.field: place.line for place in problems if place.line}
        self.field = next(iter(self.problems)) or None
        return self


class Invalid(Refusal):
    """A refusal of malformed input, with a problem for each field at fault."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        field, detail = next(iter(problems.items()))
        super().__init__("invalid", detail, field=field or None)
        self.problems = problems

    @classmethod
    def at(cls, problems: Mapping[Location, str]) -> Self:
        """Returns the refusal of the fields at these locations, with their line numbers."""
        return cls({place.field: text for place, text in problems.items()})._set_problems(problems)


class TokenSuspended(Refusal):
    """A refusal of a valid token whose owner or sponsor has no rights at present."""

    status = 401

    def __init__(self, detail: str) -> None:
        super().__init__("token_suspended", detail)


class Forbidden(Refusal):
    status = 403

    def __init__(self, detail: str, code: str = "forbidden", *, field: str | None = None) -> None:
        super().__init__(code, detail, field=field)


class NotFound(Refusal):
    """A refusal of what does not exist, or what the actor may not see."""

    status = 404

    def __init__(self, detail: str = "Not found.", *, field: str | None = None) -> None:
        super().__init__("not_found", detail, field=field)


class Conflict(Refusal):
    """A refusal of well-formed input that the present state rules out."""

    status = 409


class TooManyRequests(Refusal):
    status = 429

    def __init__(self, detail: str, retry_after_s: int) -> None:
        super().__init__("throttled", detail)
        self.retry_after_s = retry_after_s
