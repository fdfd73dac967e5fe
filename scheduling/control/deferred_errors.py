"""Lets a cycle go on past a step that fails, and raises the error at its end."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from scheduling.clusters.base import ClusterUnavailable
from scheduling.control.lease import LeaseLost

log = logging.getLogger(__name__)


class DeferredErrors:
    """Collects errors, so that jobs still stop and start while quotas, a layout change or a scale-up are failing."""

    def __init__(self) -> None:
        self.raised: list[Exception] = []

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Catches and keeps any error of the block, other than the loss of the lease."""
        try:
            yield
        except LeaseLost:
            raise
        except Exception as error:
            self.raised.append(error)

    def raise_first(self) -> None:
        """Raises the first error, if there was any. A bug in Fairway comes before a cluster's outage."""
        own = [error for error in self.raised if not isinstance(error, ClusterUnavailable)]
        for error in own[1:]:
            log.error("Another part of the cycle failed too.", exc_info=error)
        if self.raised:
            raise (own or self.raised)[0]
