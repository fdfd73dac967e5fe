"""The protocol for asking a cluster's autoscaler for nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from scheduling.manifests.autoscaling import DesiredScaleUp


class AutoscalerUnavailable(Exception):
    """The cluster lacks the autoscaling API, or Fairway lacks the rights. The message tells an admin what to fix."""


class ScaleUpRejected(Exception):
    """The cluster will never accept this scale-up request. The message is the cluster's own."""


class ScaleUpStatus(StrEnum):
    """How far the autoscaler has got with a request."""

    PENDING = "pending"
    PROVISIONED = "provisioned"
    FAILED = "failed"
    EXPIRED = "expired"  # the nodes are no longer booked for the job
    REVOKED = "revoked"
    ABSENT = "absent"  # its pod templates exist, but the request does not


@dataclass(frozen=True)
class ObservedScaleUp:
    """The state of one scale-up request in the cluster."""

    namespace: str
    progress: ScaleUpStatus
    message: str = ""


class Autoscaler(Protocol):
    """Creates and removes scale-up requests.

    Every call is idempotent, and may raise AutoscalerUnavailable or ClusterUnavailable.
    """

    def requests(self) -> Mapping[str, ObservedScaleUp]:
        """Returns Fairway's requests of which any object remains, by key. They are read live."""

    def request(self, desired: DesiredScaleUp) -> None: ...

    def remove(self, key: str, namespace: str) -> None:
        """Deletes a request. Its nodes stay until the autoscaler finds them idle."""
