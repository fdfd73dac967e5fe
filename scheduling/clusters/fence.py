"""One call to a backend can make many requests. The fence lets whoever made it cut it short between any two."""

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
    if check := _check.get():
        check()
