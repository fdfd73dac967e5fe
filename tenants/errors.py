"""Refusals: what an action raises, and what pages, the API and the command line each present in their own way."""

from collections.abc import Mapping


class Refusal(Exception):
    """`code` is stable, for programs; `detail` is a sentence for people; `field` is the input at fault."""

    status = 400

    def __init__(self, code: str, detail: str, *, field: str | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.field = field

    @property
    def problems(self) -> Mapping[str, str]:
        """Each field at fault, as a dotted path, with what is wrong with it. The whole input is ""."""
        return {self.field or "": self.detail}


class Invalid(Refusal):
    """Input that does not have the right form, perhaps in several places."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        field, detail = next(iter(problems.items()))
        super().__init__("invalid", detail, field=field or None)
        self._problems = problems

    @property
    def problems(self) -> Mapping[str, str]:
        return self._problems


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
