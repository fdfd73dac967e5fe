"""Lets a caller abort a backend call between any two of its requests, as a worker must that has lost its lease."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A thread that sends requests for a cycle must run in a copy of that cycle's context.
_check: ContextVar[Callable[[], None] | None] = ContextVar("fence", default=None)


@contextmanager
def fenced(check: Callable[[], None]) -> Iterator[None]:
    """Within the block, `check` is called before each request to a cluster, and may raise."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def check_fence() -> None:
    """Runs the check of the enclosing `fenced` block, if there is one."""
    if check := _check.get():
        check()
