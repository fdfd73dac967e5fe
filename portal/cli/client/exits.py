"""The exit codes and errors of client commands. Pipelines branch on the codes, so none may change its meaning."""

from enum import IntEnum
from typing import Any


class Exit(IntEnum):
    """A command's exit code. Those that a job causes are named after its `result` in the API; click uses 2 itself."""

    SUCCEEDED = 0
    FAILED = 1
    REFUSED = 3
    NEVER_STARTED = 4
    UNREACHABLE = 5
    INFRASTRUCTURE = 6
    CANCELLED = 7
    NOT_LOGGED_IN = 8
    STILL_GOING = 9
    DRIFT = 10


class Problem(Exception):
    """An error that ends a command, with the fields of the API's problem documents."""

    def __init__(self, status: Exit, code: str, detail: str, errors: list[dict[str, Any]] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.errors = errors or []  # each has a `field` and a `detail`, and a `place` if it is in a file

    @property
    def document(self) -> dict[str, Any]:
        field = self.errors[0]["field"] if self.errors else None
        return {"code": self.code, "detail": self.detail, "field": field, "errors": self.errors}

    @property
    def lines(self) -> list[str]:
        return format_errors(self.errors) or [self.detail]


def format_errors(errors: list[dict[str, Any]]) -> list[str]:
    """Returns each error as `FILE:LINE: field: detail`, without the parts that it lacks."""
    return [": ".join(filter(None, (error.get("place"), error["field"], error["detail"]))) for error in errors]
