"""What the parts of a simulated cluster share: the store of their state, and the size of a node."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

PODS_PER_NODE = 110

State = dict[str, Any]


class StateStore(Protocol):
    """Keeps one JSON document between cycles, in the database or in memory."""

    def read(self) -> State: ...

    def edit(self) -> AbstractContextManager[State]:
        """Locks the document, and saves the block's changes to it."""
