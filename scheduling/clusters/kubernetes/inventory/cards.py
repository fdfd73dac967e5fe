"""Groups the devices in ResourceSlices by physical GPU, and works out which of them can be in use at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from scheduling.clusters.kubernetes.client.objects import get_annotation
from scheduling.clusters.kubernetes.inventory.nodes import read_quantity
from scheduling.manifests.workload.dra import DRIVER, PARTITIONS
from scheduling.pods import Manifest

Key = tuple[str, str]  # a device's pool and name, as an allocation gives them


@dataclass(frozen=True)
class Device:
    """A whole GPU or a MIG slice, as a ResourceSlice lists it."""

    key: Key
    listing: Manifest

    def attribute(self, name: str) -> str:
        """Returns the value of one of the device's attributes as text, or ""."""
        attributes = self.listing.get("attributes", {})
        return str(next(iter((attributes.get(name) or attributes.get(f"{DRIVER}/{name}", {})).values()), ""))

    @cached_property
    def profile(self) -> str:
        """The MIG profile, or "" for a whole GPU."""
        return self.attribute("profile")

    @property
    def memory_bytes(self) -> int:
        return read_quantity(self.listing.get("capacity", {}).get("memory", {}).get("value", 0), 1)

    @cached_property
    def consumes(self) -> Counter[Key]:
        """The shared counters that the device uses up while it is allocated."""
        return _read_counters(self.listing.get("consumesCounters", ()), "counterSet")

    @property
    def is_tainted(self) -> bool:
        return any(taint["effect"] != "None" for taint in self.listing.get("taints", ()))


@dataclass
class DraCard:
    """One physical GPU with its devices.

    Under dynamic MIG the driver lists the whole GPU and every possible slice, and shared counters say which overlap.
    """

    uuid: str
    counters: Counter[Key]  # of its pool
    listed: list[Device] = field(default_factory=list)
    assigned_profile: str = ""  # the MIG profile into which it is to be partitioned; "": it stays whole

    @property
    def is_dynamic(self) -> bool:
        return any(device.consumes for device in self.listed)

    @property
    def has_dropped_counters(self) -> bool:
        """Whether the API server has dropped the card's counters, as it does without DRAPartitionableDevices.

        That shows as a slice with neither counters nor a UUID, since only a slice that exists has a UUID.
        """
        return any(device.profile and not (device.consumes or device.attribute("uuid")) for device in self.listed)

    def offers(self, allocated: Container[Key]) -> list[Device]:
        """Returns the card's allocated devices, and the free ones that fit beside them.

        A claim cannot say where on a card its slice lies, so a dynamic card offers one profile: then wherever the
        scheduler puts one slice, the others still fit.
        """
        offered = [device for device in self.listed if device.key in allocated]
        others = [device for device in self.listed if device.key not in allocated and not device.is_tainted]
        if self.has_dropped_counters:
            return offered or [device for device in others if not device.profile]
        if not self.is_dynamic:
            return offered + others
        used = sum((device.consumes for device in offered), Counter[Key]())
        for device in (device for device in others if device.profile == self.assigned_profile):
            if all(used[name] + amount <= self.counters[name] for name, amount in device.consumes.items()):
                offered.append(device)
                used += device.consumes
        return offered


def cards_by_node(slices: Iterable[Manifest], nodes: Iterable[Manifest]) -> dict[str, list[DraCard]]:
    """Returns each node's cards, in the order of their device names."""
    found: defaultdict[str, dict[str, DraCard]] = defaultdict(dict)
    for pool, specs in _list_current_pools(slices):
        counters = _read_counters((each for spec in specs for each in spec.get("sharedCounters", ())), "name")
        for spec in specs:
            for listing in spec.get("devices", ()):
                device = Device((pool, listing["name"]), listing)
                if device.attribute("type") in ("gpu", "mig"):
                    uuid = device.attribute("parentUUID") or device.attribute("uuid") or listing["name"]
                    found[spec["nodeName"]].setdefault(uuid, DraCard(uuid, counters)).listed.append(device)
    return {
        name: _assign_profiles(found[name].values(), node)
        for node in nodes
        if (name := node["metadata"]["name"]) in found
    }


def get_partitions(node: Manifest) -> list[str]:
    """Returns the MIG profile that a node's annotation assigns to each of its cards, in order."""
    return get_annotation(node, PARTITIONS).replace(",", " ").split()


def to_model_label(product: str) -> str:
    """Returns a product name as GPU Feature Discovery would write it in the node's label."""
    return "-".join(re.sub(r"[^A-Za-z0-9._ -]", "", product).split())[:63].strip("._-")


def _assign_profiles(cards: Iterable[DraCard], node: Manifest) -> list[DraCard]:
    """Sorts a node's cards, and gives each the profile from the node's annotation if it supports that."""
    ordered = sorted(cards, key=lambda card: min((len(device.key[1]), device.key[1]) for device in card.listed))
    for card, profile in zip_longest(ordered, get_partitions(node)[: len(ordered)]):
        if any(device.profile == profile and device.consumes for device in card.listed):
            card.assigned_profile = profile
    return ordered


def _list_current_pools(slices: Iterable[Manifest]) -> Iterator[tuple[str, list[Manifest]]]:
    """Yields each of the driver's resource pools with the specs of its newest slices.

    While a driver republishes a pool, slices of the previous generation still exist.
    """
    pools = defaultdict(list)
    for spec in (found["spec"] for found in slices):
        if spec["driver"] == DRIVER and spec.get("nodeName"):
            pools[spec["pool"]["name"]].append(spec)
    for name, specs in pools.items():
        latest = max(spec["pool"]["generation"] for spec in specs)
        yield name, [spec for spec in specs if spec["pool"]["generation"] == latest]


def _read_counters(sets: Iterable[Manifest], named_by: str) -> Counter[Key]:
    return Counter(
        {
            (each[named_by], name): read_quantity(counter["value"], 1)
            for each in sets
            for name, counter in each["counters"].items()
        }
    )
