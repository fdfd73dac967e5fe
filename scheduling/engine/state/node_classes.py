"""Groups nodes that are alike, so that what an empty pool holds is computed once for each group."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from scheduling.engine.resources import Resources, rounded_down
from scheduling.engine.state.hosts import EMPTY, Host
from scheduling.engine.types import PodSet


class NodeClass:
    """Hosts that differ in nothing but a little CPU, memory or storage. Even a large pool has few classes."""

    def __init__(self, hosts: list[Host]) -> None:
        self.hosts, self.sample = hosts, hosts[0]
        self.by_level = [Counter(domains) for domains in zip(*(host.path for host in hosts), strict=True)]
        sizes = {host.node.capacity for host in hosts}
        extremes = (
            Resources((name, pick(size[name] for size in sizes)) for name in self.sample.node.capacity)
            for pick in (min, max)
        )
        self._least, self._most = (Host(replace(self.sample.node, capacity=size), 0) for size in extremes)

    def slots_when_empty(self, pods: PodSet) -> list[tuple["NodeClass", int]]:
        """Returns this class with the number of these workers that each host holds when empty.

        If the small differences between its hosts change that number, it returns one subclass for each number.
        """
        if self._least.slots(pods, EMPTY) == self._most.slots(pods, EMPTY):
            return [(self, self.sample.slots(pods, EMPTY))]
        by_slots = defaultdict(list)
        for host in self.hosts:
            by_slots[host.slots(pods, EMPTY)].append(host)
        return [(NodeClass(hosts), slots) for slots, hosts in by_slots.items()]


def node_classes(hosts: Iterable[Host]) -> list[NodeClass]:
    """Groups hosts by their capacity, taints, features and labels."""
    alike = defaultdict(list)
    for host in hosts:
        node, has = host.node, host.node.capacity
        zones = node.zones and tuple(replace(zones, free=()) for zones in node.zones)
        labels = "" in node.domains and tuple(map(bool, node.domains))
        extra = has.extra and tuple((name, rounded_down(amount)) for name, amount in has.extra)
        size = has.gpus, rounded_down(has.cpu), rounded_down(has.memory), has.pods, extra
        alike[size, node.schedulable, node.taints, node.features, node.split, zones, labels].append(host)
    return [NodeClass(hosts) for hosts in alike.values()]
