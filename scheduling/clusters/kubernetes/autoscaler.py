"""The Autoscaler protocol on Cluster Autoscaler's ProvisioningRequests."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from scheduling.clusters.autoscaler import CannotGrow, ObservedProvision, Progress, ProvisionRefused
from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client.api import NAMESPACES, POD_TEMPLATES, PROVISIONING_REQUESTS, Api, kind_of
from scheduling.clusters.kubernetes.client.connection import Conflict, NotAllowed, NotFound, Refused
from scheduling.clusters.kubernetes.client.contents import name_of
from scheduling.clusters.kubernetes.client.objects import condition, label
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests.autoscaling import API_VERSION, SCALE_UP, Provision, provision_manifests
from scheduling.manifests.names import OWNER, Manifest

NO_CRD = (
    f"The cluster does not serve ProvisioningRequests ({API_VERSION}). Install their CRD, and run Cluster Autoscaler "
    "with --enable-provisioning-requests=true."
)
NO_RIGHTS = "Fairway needs the rights to list, create and delete ProvisioningRequests and PodTemplates. {}"
# Bad news first, since Provisioned stays true beside it.
CONDITIONS = {
    "CapacityRevoked": Progress.REVOKED,
    "Failed": Progress.FAILED,
    "BookingExpired": Progress.EXPIRED,
    "Provisioned": Progress.PROVISIONED,
}
LONGEST_MESSAGE = 500


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except NotAllowed as fault:
        raise CannotGrow(NO_RIGHTS.format(fault)) from None
    except NotFound:
        raise CannotGrow(NO_CRD) from None
    except Refused as refusal:
        raise ClusterUnavailable(str(refusal)) from None


class ProvisioningRequests:
    """They are listed when needed and not watched, so that a cluster without them is still observed."""

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self.api, self.config = api, config

    @_explained()
    def requests(self) -> Mapping[str, ObservedProvision]:
        ours = f"{OWNER}={self.config.owner},{SCALE_UP}"
        found = {label(obj, SCALE_UP): _observed(obj) for obj in self.api.list(PROVISIONING_REQUESTS, labels=ours)}
        for obj in self.api.list(POD_TEMPLATES, labels=ours):
            found.setdefault(label(obj, SCALE_UP), ObservedProvision(obj["metadata"]["namespace"], Progress.ABSENT))
        return found

    @_explained()
    def request(self, wanted: Provision) -> None:
        namespace = self.api.get(NAMESPACES, wanted.namespace)
        if namespace is None:
            raise ClusterUnavailable(f"The Namespace {wanted.namespace} has not been created yet.")
        if label(namespace, OWNER) != self.config.owner:
            raise ProvisionRefused(f"The Namespace {wanted.namespace} is not Fairway's.")
        # Created and never applied: a request's spec cannot change, and applying would take over another's object.
        for manifest in provision_manifests(wanted, self.config.owner, self.config.model_label):
            try:
                self.api.create(manifest)
            except Refused as refusal:
                ours = self.api.list(kind_of(manifest), wanted.namespace, labels=self._selector(wanted.booking.key))
                if not (isinstance(refusal, Conflict) and manifest["metadata"]["name"] in map(name_of, ours)):
                    raise ProvisionRefused(str(refusal)) from None

    @_explained()
    def remove(self, key: str, namespace: str) -> None:
        for kind in (PROVISIONING_REQUESTS, POD_TEMPLATES):
            for obj in list(self.api.list(kind, namespace, labels=self._selector(key))):
                self.api.delete(obj)

    def _selector(self, key: str) -> str:
        return f"{OWNER}={self.config.owner},{SCALE_UP}={key}"


def _observed(request: Manifest) -> ObservedProvision:
    namespace = request["metadata"]["namespace"]
    for name, progress in CONDITIONS.items():
        if found := condition(request, name):
            return ObservedProvision(namespace, progress, _said(found))
    # Provisioned=False is not final: the autoscaler tries again, for a week.
    latest = condition(request, "Provisioned", "False") or condition(request, "Accepted")
    return ObservedProvision(namespace, Progress.PENDING, _said(latest) if latest else "")


def _said(found: Manifest) -> str:
    return str(found.get("message") or found.get("reason", ""))[:LONGEST_MESSAGE]
