"""What a source of telemetry reports. A device that reports nothing has no reading: it is unknown, and never idle."""

from collections.abc import Sequence
from dataclasses import dataclass

Pod = tuple[str, str]  # namespace and name


class TelemetryUnavailable(Exception):
    """A source cannot be read. The message is for admins, and holds no credential."""


@dataclass(frozen=True, slots=True)
class Reading:
    """One device's utilisation over the last minutes.

    A time-sliced device has one for each pod that is known to use it.
    """

    node: str
    gpu: str  # the card's UUID
    busy: float  # the mean, from 0 to 1
    peak: float
    instance: str = ""  # the MIG instance
    share: float = 1  # of the card's compute
    memory_bytes: int | None = None
    pod: Pod | None = None


@dataclass(frozen=True, slots=True)
class Xid:
    """An error code that NVIDIA's driver has reported for a GPU."""

    node: str
    gpu: str
    code: int


@dataclass(frozen=True)
class Sample:
    """The readings and errors of a whole cluster at one time."""

    readings: Sequence[Reading] = ()
    xids: frozenset[Xid] = frozenset()  # every code that a gauge has lately shown, however old the error is
