"""The fleet map: a part of a cluster, totalled by block and rack. The page and the API share its parameters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any

from rest_framework import serializers

from scheduling.queries.fleet.nodes import NodeStatus, State, list_node_statuses
from scheduling.queries.queue.reservations import NodeReservation, list_reservations
from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.hardware.accelerators import round_gpus
from tenants.models import Cluster, Pool, Tenant
from tenants.specs.base import ByName, StrictSerializer

NODE_STATE_FILTERS = {
    "free": "Wholly free",
    "reserved": "Kept for a job",
    "due": "Maintenance to come",
    "closed": "Closed, for any reason",
    **dict(State.choices),
}


class MapSpec(StrictSerializer):
    at = serializers.CharField(
        max_length=600, required=False, help_text="A path down the topology, such as block-01/rack-02."
    )
    q = serializers.CharField(max_length=253, required=False, help_text="Part of a node's name.")
    pool = ByName(queryset=Pool.objects.all(), required=False)
    tenant = ByName(queryset=Tenant.objects.teams(), required=False, help_text="Only nodes on which this team runs.")
    state = serializers.ChoiceField(list(NODE_STATE_FILTERS), required=False)


@dataclass(frozen=True)
class Domain:
    """The nodes of one topology domain, such as a block or a rack. With an empty path it is the whole cluster."""

    path: tuple[str, ...]
    nodes: Sequence[NodeStatus]
    reservations: Mapping[str, NodeReservation]  # by node, in the whole cluster

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def at(self) -> str:
        return "/".join(self.path)

    @property
    def node_count(self) -> int:
        return len(self.nodes)

    @cached_property
    def pools(self) -> list[str]:
        return sorted({status.pool for status in self.nodes if status.pool})

    @cached_property
    def gpus(self) -> int:
        return sum(status.node.cards for status in self.nodes)

    @cached_property
    def used(self) -> float:
        return round_gpus(sum(status.used for status in self.nodes))

    @cached_property
    def free(self) -> float:
        return round_gpus(sum(status.free for status in self.nodes))

    @cached_property
    def free_nodes(self) -> int:
        return sum(status.is_wholly_free for status in self.nodes)

    @property
    def reserved_nodes(self) -> int:
        return sum(status.node.name in self.reservations for status in self.nodes)

    @cached_property
    def closed(self) -> dict[State, int]:
        """Returns how many nodes are in each state other than open, the worst state first."""
        counts = Counter(status.state for status in self.nodes)
        return {state: counts[state] for state in State if counts[state] and state is not State.OPEN}

    @cached_property
    def by_tenant(self) -> list[tuple[Tenant, float]]:
        """Returns each tenant with the GPUs that it uses here, the most first."""
        held: dict[int, float] = {}
        tenants = {}
        for allocation in (allocation for status in self.nodes for allocation in status.allocations):
            pk = allocation.tenant.pk
            held[pk], tenants[pk] = held.get(pk, 0) + allocation.gpus, allocation.tenant
        return [(tenants[pk], round_gpus(held[pk])) for pk in sorted(held, key=lambda pk: (-held[pk], pk))]

    def parts(self, depth: int) -> list["Domain"]:
        """Returns the domains inside this one whose paths have `depth` levels."""
        grouped = groupby(self.nodes, key=lambda status: status.path[:depth])
        return [Domain(path, list(nodes), self.reservations) for path, nodes in grouped]


@dataclass(frozen=True)
class FleetMap:
    """One view of the map: the domain that was asked for, before and after its filters."""

    cluster: Cluster
    all_nodes: Sequence[NodeStatus]
    place: Domain  # the domain at the path that was asked for
    shown: Domain  # the nodes of `place` that match the filters
    reservations: Sequence[NodeReservation]

    @property
    def next_level(self) -> str | None:
        return next(iter(self.cluster.levels[len(self.place.path) :]), None)

    @property
    def parts(self) -> list[Domain]:
        return self.shown.parts(len(self.place.path) + 1) if self.next_level else []

    @property
    def names(self) -> list[str]:
        """Returns the names that select exactly this domain in a cordon or a maintenance window.

        That is its own name if unique, and otherwise those of its nodes: two blocks may each have a rack-1.
        """
        name = self.place.name
        same_name = [each for each in self.all_nodes if name in (each.node.name, each.pool, *each.node.domains)]
        is_unique = {each.node.name for each in same_name} == {each.node.name for each in self.place.nodes}
        return [name] if is_unique else [each.node.name for each in self.place.nodes]


def build_fleet_map(actor: Actor, cluster: Cluster, asked: Mapping[str, Any], now: datetime) -> FleetMap:
    """Returns the map for `asked`, the validated parameters of a `MapSpec`."""
    all_nodes = list_node_statuses(
        actor, cluster, cluster.nodes.defer("given_layout", "promises", "taints", "taint_specs"), now
    )
    path = tuple(asked["at"].split("/")) if "at" in asked else ()
    inside = [status for status in all_nodes if status.path[: len(path)] == path]
    if path and not inside:
        raise Invalid({"at": f"{cluster} has no node at {asked['at']!r}."})
    places = list_reservations(cluster, now)
    reservations = {name: place for place in places for name in place.nodes}
    shown = [status for status in inside if _matches(status, asked, reservations)]
    return FleetMap(cluster, all_nodes, Domain(path, inside, reservations), Domain(path, shown, reservations), places)


def _matches(status: NodeStatus, asked: Mapping[str, Any], reservations: Mapping[str, NodeReservation]) -> bool:
    if "q" in asked and asked["q"].lower() not in status.node.name.lower():
        return False
    if not (status.node.model or status.allocations or status.cordons or "q" in asked):
        return False  # a cluster may have many nodes without GPUs that are nothing to do with Fairway
    if "pool" in asked and status.pool != asked["pool"].name:
        return False
    if "tenant" in asked and all(allocation.tenant != asked["tenant"] for allocation in status.allocations):
        return False
    match asked.get("state"):
        case None:
            return True
        case "free":
            return status.is_wholly_free
        case "reserved":
            return status.node.name in reservations
        case "due":
            return bool(status.windows) and not status.in_maintenance
        case "closed":
            return not status.is_open
        case state:
            return bool(status.state == state)
