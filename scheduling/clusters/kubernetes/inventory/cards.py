"""ResourceSlices, as each node's physical cards and the devices on them that can all be in use at once."""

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
    key: Key
    listing: Manifest

    def attribute(self, name: str) -> str:
        attributes = self.listing.get("attributes", {})
        return str(next(iter((attributes.get(name) or attributes.get(f"{DRIVER}/{name}", {})).values()), ""))

    @cached_property
    def profile(self) -> str:
        """Empty for a whole GPU."""
        return self.attribute("profile")

    @property
    def memory_bytes(self) -> int:
        return read_quantity(self.listing.get("capacity", {}).get("memory", {}).get("value", 0), 1)

    @cached_property
    def consumes(self) -> Counter[Key]:
        return _read_counters(self.listing.get("consumesCounters", ()), "counterSet")

    @property
    def is_tainted(self) -> bool:
        return any(taint["effect"] != "None" for taint in self.listing.get("taints", ()))


@dataclass
class Card:
    """With dynamic MIG it lists itself and every slice that it could be cut into, and counters say which overlap."""

    uuid: str
    counters: Counter[Key]  # of its pool
    listed: list[Device] = field(default_factory=list)
    assigned_profile: str = ""  # the profile that it is to be cut into

    @property
    def is_dynamic(self) -> bool:
        return any(device.consumes for device in self.listed)

    @property
    def has_dropped_counters(self) -> bool:
        """Without DRAPartitionableDevices the API server drops them. Only a slice that exists has a UUID."""
        return any(device.profile and not (device.consumes or device.attribute("uuid")) for device in self.listed)

    def offers(self, allocated: Container[Key]) -> list[Device]:
        """Those in use, and what fits beside them.

        A claim cannot say where on a card its slice lies, so a dynamic card is given to one profile: then wherever the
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


def cards_by_node(slices: Iterable[Manifest], nodes: Iterable[Manifest]) -> dict[str, list[Card]]:
    """Each node's, in the order of their names."""
    found: defaultdict[str, dict[str, Card]] = defaultdict(dict)
    for pool, specs in _list_current_pools(slices):
        counters = _read_counters((each for spec in specs for each in spec.get("sharedCounters", ())), "name")
        for spec in specs:
            for listing in spec.get("devices", ()):
                device = Device((pool, listing["name"]), listing)
                if device.attribute("type") in ("gpu", "mig"):
                    uuid = device.attribute("parentUUID") or device.attribute("uuid") or listing["name"]
                    found[spec["nodeName"]].setdefault(uuid, Card(uuid, counters)).listed.append(device)
    return {
        name: _assign_profiles(found[name].values(), node)
        for node in nodes
        if (name := node["metadata"]["name"]) in found
    }


def get_partitions(node: Manifest) -> list[str]:
    return get_annotation(node, PARTITIONS).replace(",", " ").split()


def to_model_label(product: str) -> str:
    """As GPU Feature Discovery would label the node."""
    return "-".join(re.sub(r"[^A-Za-z0-9._ -]", "", product).split())[:63].strip("._-")


def _assign_profiles(cards: Iterable[Card], node: Manifest) -> list[Card]:
    ordered = sorted(cards, key=lambda card: min((len(device.key[1]), device.key[1]) for device in card.listed))
    for card, profile in zip_longest(ordered, get_partitions(node)[: len(ordered)]):
        if any(device.profile == profile and device.consumes for device in card.listed):
            card.assigned_profile = profile
    return ordered


def _list_current_pools(slices: Iterable[Manifest]) -> Iterator[tuple[str, list[Manifest]]]:
    """While a driver republishes a pool, slices of the generation before are still there."""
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
