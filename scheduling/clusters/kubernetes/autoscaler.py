"""The `Autoscaler` protocol on Cluster Autoscaler's ProvisioningRequests."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.capabilities import AutoscalerUnavailable, ObservedScaleUp, ScaleUpRejected, ScaleUpStatus
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Conflict, NotAllowed, NotFound, Refused
from scheduling.clusters.kubernetes.client.kinds import NAMESPACES, POD_TEMPLATES, PROVISIONING_REQUESTS, get_kind
from scheduling.clusters.kubernetes.client.objects import get_condition, get_label, get_name
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests.autoscaling import API_VERSION, SCALE_UP, DesiredScaleUp, scale_up_manifests
from scheduling.manifests.names import OWNER
from scheduling.pods import Manifest

NO_CRD = (
    f"The cluster does not serve ProvisioningRequests ({API_VERSION}). Install their CRD, and run Cluster Autoscaler "
    "with --enable-provisioning-requests=true."
)
NO_RIGHTS = "Fairway needs the rights to list, create and delete ProvisioningRequests and PodTemplates. {}"
# Failures come first, since Provisioned stays true beside them.
CONDITIONS = {
    "CapacityRevoked": ScaleUpStatus.REVOKED,
    "Failed": ScaleUpStatus.FAILED,
    "BookingExpired": ScaleUpStatus.EXPIRED,
    "Provisioned": ScaleUpStatus.PROVISIONED,
}
MAX_MESSAGE_LENGTH = 500


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Turns the API server's errors into those of the `Autoscaler` protocol."""
    try:
        yield
    except NotAllowed as error:
        raise AutoscalerUnavailable(NO_RIGHTS.format(error)) from None
    except NotFound:
        raise AutoscalerUnavailable(NO_CRD) from None
    except Refused as refusal:
        raise ClusterUnavailable(str(refusal)) from None


class ProvisioningRequests:
    """Manages scale-up requests. They are listed on demand and not watched, since a cluster need not serve them."""

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self.api, self.config = api, config

    @_translate_errors()
    def requests(self) -> Mapping[str, ObservedScaleUp]:
        ours = f"{OWNER}={self.config.owner},{SCALE_UP}"
        found = {
            get_label(obj, SCALE_UP): _observe_request(obj) for obj in self.api.list(PROVISIONING_REQUESTS, labels=ours)
        }
        for obj in self.api.list(POD_TEMPLATES, labels=ours):
            found.setdefault(
                get_label(obj, SCALE_UP), ObservedScaleUp(obj["metadata"]["namespace"], ScaleUpStatus.ABSENT)
            )
        return found

    @_translate_errors()
    def request(self, desired: DesiredScaleUp) -> None:
        namespace = self.api.get(NAMESPACES, desired.namespace)
        if namespace is None:
            raise ClusterUnavailable(f"The Namespace {desired.namespace} has not been created yet.")
        if get_label(namespace, OWNER) != self.config.owner:
            raise ScaleUpRejected(f"The Namespace {desired.namespace} is not Fairway's.")
        # Created and never applied: a request's spec cannot change, and applying would take over another's object.
        for manifest in scale_up_manifests(desired, self.config.owner, self.config.model_label):
            try:
                self.api.create(manifest)
            except Refused as refusal:
                ours = self.api.list(get_kind(manifest), desired.namespace, labels=self._selector(desired.booking.key))
                if not (isinstance(refusal, Conflict) and manifest["metadata"]["name"] in map(get_name, ours)):
                    raise ScaleUpRejected(str(refusal)) from None

    @_translate_errors()
    def remove(self, key: str, namespace: str) -> None:
        for kind in (PROVISIONING_REQUESTS, POD_TEMPLATES):
            for obj in list(self.api.list(kind, namespace, labels=self._selector(key))):
                self.api.delete(obj)

    def _selector(self, key: str) -> str:
        return f"{OWNER}={self.config.owner},{SCALE_UP}={key}"


def _observe_request(request: Manifest) -> ObservedScaleUp:
    namespace = request["metadata"]["namespace"]
    for name, progress in CONDITIONS.items():
        if found := get_condition(request, name):
            return ObservedScaleUp(namespace, progress, _get_message(found))
    # Provisioned=False is not final: the autoscaler tries again, for a week.
    latest = get_condition(request, "Provisioned", "False") or get_condition(request, "Accepted")
    return ObservedScaleUp(namespace, ScaleUpStatus.PENDING, _get_message(latest) if latest else "")


def _get_message(found: Manifest) -> str:
    return str(found.get("message") or found.get("reason", ""))[:MAX_MESSAGE_LENGTH]
