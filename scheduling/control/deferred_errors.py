"""Letting a cycle go on past a part that fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from scheduling.clusters.base import ClusterUnavailable
from scheduling.control.lease import LeaseLost

log = logging.getLogger(__name__)


class DeferredErrors:
    """Jobs are stopped and started while quotas cannot be written, or a layout change or a scale-up is broken."""

    def __init__(self) -> None:
        self.faults: list[Exception] = []

    @contextmanager
    def deferred(self) -> Iterator[None]:
        try:
            yield
        except LeaseLost:
            raise
        except Exception as fault:
            self.faults.append(fault)

    def raise_first(self) -> None:
        """A fault of Fairway's own comes before an outage."""
        own = [fault for fault in self.faults if not isinstance(fault, ClusterUnavailable)]
        for fault in own[1:]:
            log.error("Another part of the cycle failed too.", exc_info=fault)
        if self.faults:
            raise (own or self.faults)[0]
