"""Translates a DRA cluster into the device plugin's terms, so that the rest of the backend needs no second path.

Nodes get the labels and the allocatable counts that their ResourceSlices imply, and pods request what their claims have
been allocated. Both are copies, since the originals belong to the informers.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from scheduling.clusters.kubernetes.client.objects import get_uid, holds_resources
from scheduling.clusters.kubernetes.inventory.cards import Device, Key, cards_by_node, to_model_label
from scheduling.manifests.workload.dra import ATTRIBUTES, DRIVER, DeviceFilter
from scheduling.pods import Manifest
from scheduling.pods.requests import Amounts
from tenants.hardware.accelerators import GPU_RESOURCE, MIG_PREFIX, resource_for_device
from tenants.hardware.locality import BY_DRA, LocalityGuarantee


class DraDevices:
    """The GPUs that the DRA driver publishes, and the claims to which they are allocated."""

    def __init__(self, slices: Iterable[Manifest], claims: Iterable[Manifest], nodes: Iterable[Manifest]) -> None:
        self.cards = cards_by_node(slices, nodes)
        self._claim_of = {key: claim for claim in claims for key in _list_allocated(claim)}
        self._offers = {
            node: [device for card in cards for device in card.offers(self._claim_of)]
            for node, cards in self.cards.items()
        }

    def translate_node(self, node: Manifest, model_label: str) -> Manifest:
        """Returns a copy of a node with its GPUs as allocatable resources and labels.

        A model label that it has is kept.
        """
        meta, status = node["metadata"], node["status"]
        cards, labels = self.cards.get(meta["name"], []), meta.get("labels", {})
        if listed := [device for card in cards for device in card.listed]:
            memory = max((device.memory_bytes for device in listed if not device.profile), default=0)
            labels = {model_label: to_model_label(listed[0].attribute("productName")), **labels}
            labels |= {f"{GPU_RESOURCE}.count": str(len(cards)), f"{GPU_RESOURCE}.memory": str(memory // 2**20)}
        others = {
            name: has
            for name, has in status.get("allocatable", {}).items()
            if not name.startswith((GPU_RESOURCE, MIG_PREFIX))
        }
        allocatable = others | Counter(
            resource_for_device(device.profile) for device in self._offers.get(meta["name"], ())
        )
        return {**node, "metadata": {**meta, "labels": labels}, "status": {**status, "allocatable": allocatable}}

    def translate_pods(self, pods: Sequence[Manifest]) -> list[Manifest]:
        """Returns the pods with their allocated devices as requests.

        A claim that several pods share counts for the first. One whose pods have ended is about to be freed, and counts
        for none.
        """
        holding = {get_uid(pod) for pod in pods if holds_resources(pod)}
        held: defaultdict[str, Amounts] = defaultdict(Counter)
        for _, device, claim in self._in_use():
            if holder := next((user["uid"] for user in _list_consumers(claim) if user["uid"] in holding), None):
                held[holder][resource_for_device(device.profile)] += 1
        return [_with_requests(pod, held[get_uid(pod)]) if get_uid(pod) in held else pod for pod in pods]

    def count_held_without_pods(self) -> dict[str, Amounts]:
        """Returns, by node, the devices that are allocated to claims that no pod uses."""
        held: defaultdict[str, Amounts] = defaultdict(Counter)
        for node, device, claim in self._in_use():
            if not any(user["resource"] == "pods" for user in _list_consumers(claim)):
                held[node][resource_for_device(device.profile)] += 1
        return dict(held)

    def read_locality(self, node: str) -> dict[str, LocalityGuarantee]:
        """Returns the size and free GPUs of a node's zones, for each kind of zone that all its GPUs report."""
        whole, found = [device for device in self._offers.get(node, ()) if not device.profile], {}
        for name, attribute in ATTRIBUTES.items():
            sizes = Counter(device.attribute(attribute) for device in whole)
            free = Counter(device.attribute(attribute) for device in whole if device.key not in self._claim_of)
            if sizes and "" not in sizes:
                found[name] = LocalityGuarantee(
                    by=BY_DRA, sizes=list(sizes.values()), free=[free[zone] for zone in sizes]
                )
        return found

    def build_filter(self, nodes: Iterable[str], profile: str) -> DeviceFilter:
        """Returns which devices on these nodes a claim for this MIG profile, or for whole GPUs, may take."""
        cards = [card for node in set(nodes) for card in self.cards.get(node, ())]
        products = {device.attribute("productName") for card in cards for device in card.listed}
        unsuited = (
            card.uuid
            for card in cards
            if card.is_dynamic and card.assigned_profile != profile
            if any(device.profile == profile for device in card.listed)
        )
        return DeviceFilter(sorted(products), sorted(unsuited))

    def _in_use(self) -> Iterator[tuple[str, Device, Manifest]]:
        for node, devices in self._offers.items():
            yield from (
                (node, device, self._claim_of[device.key]) for device in devices if device.key in self._claim_of
            )


def _list_allocated(claim: Manifest) -> Iterator[Key]:
    """Yields the devices that a claim holds. Admin access, as for monitoring, takes nothing from others."""
    for result in claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ()):
        if result["driver"] == DRIVER and not result.get("adminAccess"):
            yield result["pool"], result["device"]


def _list_consumers(claim: Manifest) -> list[Manifest]:
    return list(claim["status"].get("reservedFor", ()))


def _with_requests(pod: Manifest, devices: Amounts) -> Manifest:
    resources = pod["spec"].get("resources", {})
    requests = {**resources.get("requests", {}), **devices}
    return {**pod, "spec": {**pod["spec"], "resources": {**resources, "requests": requests}}}
