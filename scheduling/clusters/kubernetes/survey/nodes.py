"""Finds a cluster's possible pools and its topology in the nodes' labels."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from scheduling.clusters.kubernetes.client.objects import Labels, get_labels
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory.adapters import (
    build_adapter_settings,
    find_adapters,
    get_network_annotation,
)
from scheduling.clusters.kubernetes.inventory.nodes import count_cards, get_allocatable, get_model
from scheduling.manifests.desired import DesiredPool
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE, VENDOR_RESOURCES
from tenants.hardware.pool_membership import describe_node_set, pool_of
from tenants.hardware.topology_presets import PRESETS, preset_levels


class NodeSets:
    """The GPU nodes, grouped into sets that are or could become one pool each. `describe_node_set` names them."""

    def __init__(
        self, gpu_nodes: Sequence[Manifest], config: KubernetesConfig, pools: Sequence[DesiredPool] = ()
    ) -> None:
        self.labelled = Counter(key for node in gpu_nodes for key, value in get_labels(node).items() if value)
        self.resources: dict[str, str] = {}  # of each set's GPUs
        self._config, self._sets = config, defaultdict[str, list[Manifest]](list)
        for node in gpu_nodes:
            model, offered = get_model(node, config), get_allocatable(node)
            pool = pool_of(pools, model, get_labels(node))
            # A pool for nodes that the model's selectors leave out would need a selector of the admin's choosing.
            if pool or (model and all(each.model != model for each in pools)):
                name = describe_node_set(model, pool.selector if pool else {})
                self._sets[name].append(node)
                found = (each for each in (GPU_RESOURCE, *VENDOR_RESOURCES) if each in offered)
                if resource := pool.resource if pool else next(found, None):
                    self.resources[name] = resource
        self.resources = {name: self.resources.get(name, GPU_RESOURCE) for name in self._sets}
        self.gpus = self.gpus_with({})

    def gpus_with(self, labels: Labels) -> dict[str, int]:
        """Counts the whole GPUs of each set, on the nodes that have these labels."""
        gpus: Counter[str] = Counter()
        for name, nodes in self._sets.items():
            for node in nodes:
                if labels.items() <= get_labels(node).items():
                    gpus[name] += get_allocatable(node)[self.resources[name]]
        return dict(sorted(gpus.items()))

    def of_resource(self, resource: str, gpus: Mapping[str, int]) -> dict[str, int]:
        """Keeps the sets whose GPUs have this resource name."""
        return {name: count for name, count in gpus.items() if self.resources[name] == resource}

    def pool_settings(self, name: str) -> dict[str, Any]:
        """Returns the fields that a new pool of this set needs beyond its model.

        Adapters that are of no use without a network's name, which only the admin knows, are left to the doctor.
        """
        resource = self.resources[name]
        every = [(count_cards(node, resource, self._config), get_allocatable(node)) for node in self._sets[name]]
        offers = [(cards, amounts) for cards, amounts in every if cards]
        grant = build_adapter_settings(
            [each for each in find_adapters(offers)[0] if not get_network_annotation(each)], offers
        )
        settings = {
            "resource": "" if resource == GPU_RESOURCE else resource,
            "per_gpu": grant.per_gpu,
            "pod": grant.pod,
        }
        return {key: value for key, value in settings.items() if value}


def choose_preset(node_sets: NodeSets) -> tuple[str, list[dict[str, str]]]:
    """Returns the topology preset that best matches the nodes' labels, and its levels that some node has."""
    preset = max(PRESETS, key=lambda name: sum(node_sets.labelled[key] for key in PRESETS[name].values()))
    levels = [level for level in preset_levels(preset) if node_sets.labelled[level["label"]]]
    return (preset if levels else ""), levels


def split_by_gpus(amount: int, gpus: Mapping[str, int]) -> dict[str, int]:
    """Splits an amount between models in proportion to their GPUs, in whole numbers that add up to it."""
    weights = gpus if any(gpus.values()) else dict.fromkeys(gpus, 1)
    exact = {model: divmod(amount * weight, sum(weights.values())) for model, weight in weights.items()}
    left = amount - sum(whole for whole, _ in exact.values())
    rounded_up = sorted(exact, key=lambda model: -exact[model][1])[:left]
    return {model: whole + (model in rounded_up) for model, (whole, _) in exact.items()}
