"""A cluster as the doctor and the survey read it: whoever's objects they are, and each kind once."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from scheduling.clusters.kubernetes.client.api import NAMESPACES, NODES, RESOURCE_SLICES, Api, Kind
from scheduling.clusters.kubernetes.client.connection import NotFound
from scheduling.clusters.kubernetes.client.objects import get_label
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory import nodes as inventory
from scheduling.clusters.kubernetes.inventory.dra import DraDevices
from scheduling.clusters.kubernetes.tenancy.managed_objects import ManagedObjects
from scheduling.manifests.names import OWNER, Manifest

Labels = Mapping[str, str]
NAMESPACE_NAME = "kubernetes.io/metadata.name"


class ClusterContents:
    """It has its own connection, so that nothing it meets can disturb a control cycle's."""

    def __init__(self, config: KubernetesConfig) -> None:
        self.config, self.api = config, Api(config)
        self.held = ManagedObjects(self.api, config.owner)
        self._plurals: dict[str, set[str]] = {}

    def all(self, kind: Kind) -> list[Manifest]:
        return list(self.held.of(kind).values())

    def others(self, kind: Kind) -> list[Manifest]:
        return [obj for obj in self.all(kind) if get_label(obj, OWNER) != self.config.owner]

    def serves(self, kind: Kind) -> bool:
        """For a kind in an API group. Discovery is open to all, where listing CRDs would take another right."""
        if kind.api_version not in self._plurals:
            served = self.discover(kind.api_version).get("resources", ())
            self._plurals[kind.api_version] = {resource["name"] for resource in served}
        return kind.plural in self._plurals[kind.api_version]

    def discover(self, group_or_version: str) -> Manifest:
        try:
            return self.api.connection.request("GET", f"/apis/{group_or_version}")
        except NotFound:
            return {}

    @cached_property
    def devices(self) -> DraDevices:
        """Under DRA, as if none were in use."""
        return DraDevices(self.api.list(RESOURCE_SLICES), (), self.api.list(NODES))

    @cached_property
    def nodes(self) -> list[Manifest]:
        """The nodes, with only their names, their labels and what they offer."""
        nodes = self.api.list(NODES)
        if self.config.dra:
            nodes = (self.devices.node(node, self.config.model_label) for node in nodes)
        return [
            {
                "metadata": {"name": get_name(node), "labels": get_labels(node)},
                "status": {"allocatable": node["status"].get("allocatable", {})},
            }
            for node in nodes
        ]

    @cached_property
    def gpu_nodes(self) -> list[Manifest]:
        return [node for node in self.nodes if inventory.is_gpu_node(node, self.config)]

    @cached_property
    def namespaces(self) -> dict[str, Labels]:
        return {get_name(namespace): get_labels(namespace) for namespace in self.all(NAMESPACES)}


def get_name(obj: Manifest) -> str:
    return str(obj["metadata"]["name"])


def get_labels(obj: Manifest) -> Labels:
    return obj["metadata"].get("labels") or {}


def get_spec(obj: Manifest) -> Manifest:
    return obj.get("spec") or {}


def list_flavor_quotas(holder: Manifest) -> Iterator[tuple[str, Manifest]]:
    """Each flavor's name with each of its quotas, in a ClusterQueue or a Cohort."""
    for group in get_spec(holder).get("resourceGroups") or ():
        for flavor in group["flavors"]:
            for quota in flavor["resources"]:
                yield flavor["name"], quota


def has_preemption(queue: Manifest) -> bool:
    rules = get_spec(queue).get("preemption", {})
    borrowing = rules.get("borrowWithinCohort", {}).get("policy")
    return not {rules.get("withinClusterQueue"), rules.get("reclaimWithinCohort"), borrowing} <= {None, "Never"}
