"""Refusals: what an action raises, and what pages, the API and the command line each present in their own way."""

from collections.abc import Mapping
from typing import NamedTuple, Self


class Location(NamedTuple):
    """A field of a request, as a dotted path, and its line if it is inside a file that was sent as text."""

    field: str
    line: int | None = None


class Refusal(Exception):
    """`code` is stable, for programs; `detail` is a sentence for people; `field` is the input at fault."""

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
        """Renames each field at fault to the place that it, or the nearest field around it, was read from."""
        return self._put({self._place(path, places): text for path, text in self.problems.items()})

    def nest_under(self, prefix: str) -> Self:
        """Renames each field at fault as it is named in a larger document, in which the input is at `prefix`."""
        places = {path: Location(f"{prefix}.{path}".rstrip("."), self.lines.get(path)) for path in self.problems}
        return self._put({places[path]: text for path, text in self.problems.items()})

    def _place(self, path: str, places: Mapping[str, Location]) -> Location:
        around = path
        while around and around not in places:
            around = around.rpartition(".")[0]
        return places.get(around) or Location(path, self.lines.get(path))

    def _put(self, problems: Mapping[Location, str]) -> Self:
        self.problems = {place.field: text for place, text in problems.items()}
        self.lines = {place.field: place.line for place in problems if place.line}
        self.field = next(iter(self.problems)) or None
        return self


class Invalid(Refusal):
    """Input that does not have the right form, perhaps in several places."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        field, detail = next(iter(problems.items()))
        super().__init__("invalid", detail, field=field or None)
        self.problems = problems

    @classmethod
    def at(cls, problems: Mapping[Location, str]) -> Self:
        """Returns the refusal of these places, with their lines."""
        return cls({place.field: text for place, text in problems.items()})._put(problems)


class TokenSuspended(Refusal):
    """The token is right, but the person who answers for it has no rights at present."""

    status = 401

    def __init__(self, detail: str) -> None:
        super().__init__("token_suspended", detail)


class Forbidden(Refusal):
    status = 403

    def __init__(self, detail: str, code: str = "forbidden", *, field: str | None = None) -> None:
        super().__init__(code, detail, field=field)


class NotFound(Refusal):
    """Also raised for what exists but is not the actor's to see."""

    status = 404

    def __init__(self, detail: str = "Not found.", *, field: str | None = None) -> None:
        super().__init__("not_found", detail, field=field)


class Conflict(Refusal):
    """The input is well formed, but the present state rules it out."""

    status = 409


class TooManyRequests(Refusal):
    status = 429

    def __init__(self, detail: str, retry_after_s: int) -> None:
        super().__init__("throttled", detail)
        self.retry_after_s = retry_after_s
