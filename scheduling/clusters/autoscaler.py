"""The part of a cluster that adds nodes on request."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from scheduling.manifests.autoscaling import DesiredScaleUp


class AutoscalerUnavailable(Exception):
    """The cluster lacks the API, or Fairway the rights. The text tells an admin what to mend."""


class ScaleUpRejected(Exception):
    """The cluster will not accept this request; the text is the cluster's own message."""


class ScaleUpStatus(StrEnum):
    PENDING = "pending"
    PROVISIONED = "provisioned"
    FAILED = "failed"
    EXPIRED = "expired"  # the room is no longer booked
    REVOKED = "revoked"
    ABSENT = "absent"  # only a part of it is there


@dataclass(frozen=True)
class ObservedScaleUp:
    namespace: str
    progress: ScaleUpStatus
    message: str = ""


class Autoscaler(Protocol):
    """Every call is safe to repeat, and may raise CannotGrow or ClusterUnavailable."""

    def requests(self) -> Mapping[str, ObservedScaleUp]:
        """By key, each of Fairway's own of which anything remains, as of now."""

    def request(self, desired: DesiredScaleUp) -> None: ...

    def remove(self, key: str, namespace: str) -> None:
        """The nodes stay until the autoscaler finds them idle."""
