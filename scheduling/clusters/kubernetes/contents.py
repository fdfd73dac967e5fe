"""A cached, read-only view of a cluster for the doctor and the survey, including the objects that are not Fairway's."""

from functools import cache, cached_property

from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.kinds import NAMESPACES, NODES, RESOURCE_SLICES, Kind
from scheduling.clusters.kubernetes.client.lister import cache_api_lists
from scheduling.clusters.kubernetes.client.objects import Labels, get_label, get_labels, get_name
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory.dra import DraDevices
from scheduling.clusters.kubernetes.inventory.nodes import is_gpu_node
from scheduling.manifests.names import OWNER
from scheduling.pods import Manifest


class ClusterContents:
    """Lists each kind once, on first use. It has its own connection, so its errors cannot disturb a control cycle."""

    def __init__(self, config: KubernetesConfig) -> None:
        self.config, self.api = config, Api(config)
        self.lister = cache_api_lists(self.api)
        self._discover = cache(self.api.discover)

    def list_foreign(self, kind: Kind) -> list[Manifest]:
        """Returns the objects of a kind that are not this portal's."""
        return [obj for obj in self.lister.list(kind) if get_label(obj, OWNER) != self.config.owner]

    def serves(self, kind: Kind) -> bool:
        """Whether the cluster serves a kind of an API group. Unlike listing CRDs, discovery needs no right."""
        return kind.is_listed_in(self._discover(kind.api_version))

    @cached_property
    def devices(self) -> DraDevices:
        """The DRA devices of the nodes, as if none were allocated."""
        return DraDevices(self.api.list(RESOURCE_SLICES), (), self.api.list(NODES))

    @cached_property
    def nodes(self) -> list[Manifest]:
        """The nodes, with only their names, labels and allocatable resources."""
        nodes = self.api.list(NODES)
        if self.config.dra:
            nodes = (self.devices.translate_node(node, self.config.model_label) for node in nodes)
        return [
            {
                "metadata": {"name": get_name(node), "labels": get_labels(node)},
                "status": {"allocatable": node["status"].get("allocatable", {})},
            }
            for node in nodes
        ]

    @cached_property
    def gpu_nodes(self) -> list[Manifest]:
        return [node for node in self.nodes if is_gpu_node(node, self.config)]

    @cached_property
    def namespaces(self) -> dict[str, Labels]:
        """The labels of each namespace, by its name."""
        return {get_name(namespace): get_labels(namespace) for namespace in self.lister.list(NAMESPACES)}
