"""The `Partitioner` protocol on the GPU Operator's MIG manager and device plugin."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

import yaml

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.capabilities import PartitioningError, PartitionRequest, PartitionStatus
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import NotAllowed, Refused
from scheduling.clusters.kubernetes.client.kinds import NODES, PODS
from scheduling.clusters.kubernetes.client.objects import get_annotation, get_label, holds_resources
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory import nodes
from scheduling.clusters.kubernetes.partitioning.gpu_operator import GpuOperator, read_mig_configs
from scheduling.manifests.partitioning import (
    ALL_DISABLED,
    CORDONED_BY,
    MIG_CAPABLE,
    MIG_CONFIG,
    MIG_FILE,
    MIG_STATE,
    PLUGIN_CONFIG,
    config_prefix,
    mig_entry,
    plugin_entry,
    with_configs,
)
from scheduling.pods import Manifest
from tenants.hardware.accelerators import MIG_PREFIX, SHARED, resource_for_device
from tenants.hardware.mig_layouts import Layout

PROPAGATION_S = 130  # a kubelet's sync period and its cache's life, at their defaults, and a little more
STATUSES = {status.value: status for status in PartitionStatus}


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except NotAllowed as refusal:
        raise PartitioningError(f"Fairway lacks a right that the Helm chart's rbac.layouts gives. {refusal}") from None
    except Refused as refusal:
        raise PartitioningError(str(refusal)) from None


class GpuOperatorPartitioner:
    """Changes layouts by labelling nodes.

    It reads live and never from an informer, as a stale label would look like a result.
    """

    propagation_s: float = PROPAGATION_S

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self.api, self.owner, self.prefix = api, config.owner, config_prefix(config.owner)

    @_translate_errors()
    def publish(self, request: PartitionRequest, keep: Collection[str]) -> bool:
        node, operator = self._node(request.node), GpuOperator.find(self.api)
        if request.layout.has_mig:
            operator.require_mixed()
            if get_label(node, MIG_CAPABLE) != "true":
                raise PartitioningError(
                    f"{request.node} lacks the label {MIG_CAPABLE}=true, so it runs no MIG manager."
                )
        labels = self._labels(node, request)
        wrote_mig = MIG_CONFIG in labels and self._publish_mig(operator.mig_map(), request, keep)
        return (PLUGIN_CONFIG in labels and self._publish_plugin(operator.plugin_map(), request, keep)) or wrote_mig

    @_translate_errors()
    def cordon(self, node: str) -> None:
        found = self._node(node)
        if not found["spec"].get("unschedulable"):
            self._write(
                found, {"metadata": {"annotations": {CORDONED_BY: self.owner}}, "spec": {"unschedulable": True}}
            )

    @_translate_errors()
    def uncordon(self, node: str) -> None:
        found = self.api.get(NODES, node)
        if found and get_annotation(found, CORDONED_BY) == self.owner:
            self._write(found, {"metadata": {"annotations": {CORDONED_BY: None}}, "spec": {"unschedulable": None}})

    @_translate_errors()
    def list_gpu_pods(self, node: str) -> list[str]:
        pods = filter(holds_resources, self.api.list(PODS, fields=f"spec.nodeName={node}"))
        on_gpus = (pod["metadata"] for pod in pods if nodes.requests_accelerators(pod["spec"]))
        return [f"{meta['namespace']}/{meta['name']}" for meta in on_gpus]

    @_translate_errors()
    def apply(self, request: PartitionRequest) -> None:
        node = self._node(request.node)
        new = {key: value for key, value in self._labels(node, request).items() if get_label(node, key) != value}
        if new:
            # In the same patch, or the last change's `success` would stand until the manager reacts.
            self._write(node, {"metadata": {"labels": new | ({MIG_STATE: None} if MIG_CONFIG in new else {})}})

    @_translate_errors()
    def get_status(self, request: PartitionRequest) -> PartitionStatus:
        if (node := self.api.get(NODES, request.node)) is None:
            return PartitionStatus.UNKNOWN
        labels = self._labels(node, request)
        if any(get_label(node, key) != value for key, value in labels.items()):
            return PartitionStatus.OVERRIDDEN
        # The device plugin reports no state: only what it advertises tells.
        return (
            STATUSES.get(get_label(node, MIG_STATE), PartitionStatus.UNKNOWN)
            if MIG_CONFIG in labels
            else PartitionStatus.SUCCESS
        )

    def _labels(self, node: Manifest, request: PartitionRequest) -> dict[str, str]:
        """Returns the config labels that the request needs on this node.

        Only a daemon that has something to do or to undo gets one, since a site may run just one of the two.
        """
        allocatable = node["status"].get("allocatable", {})
        offered = [name for name, count in allocatable.items() if nodes.read_quantity(count, 1)]
        may_have_mig = get_label(node, MIG_CONFIG) not in ("", ALL_DISABLED) or any(
            MIG_PREFIX in name for name in offered
        )
        may_share = get_label(node, PLUGIN_CONFIG).startswith(self.prefix) or resource_for_device(SHARED) in offered
        needed = {
            MIG_CONFIG: request.layout.has_mig or may_have_mig,
            PLUGIN_CONFIG: request.layout.replicas or may_share,
        }
        return {key: self.prefix + request.config for key, is_needed in needed.items() if is_needed}

    def _publish_mig(self, config_map: Manifest, request: PartitionRequest, keep: Collection[str]) -> bool:
        configs, name, entry = read_mig_configs(config_map), self.prefix + request.config, mig_entry(request.layout)
        if configs.get(name) == entry:
            return False
        is_unused = self._unused(MIG_CONFIG, keep)
        kept = {other: configs[other] for other in configs if not is_unused(other)}
        configs = {ALL_DISABLED: mig_entry(Layout.whole(1)), **kept, name: entry}
        text = with_configs(config_map.get("data", {}).get(MIG_FILE, ""), configs)
        self._write(config_map, {"data": {MIG_FILE: text}})
        return True

    def _publish_plugin(self, config_map: Manifest, request: PartitionRequest, keep: Collection[str]) -> bool:
        files: Iterable[str] = config_map.get("data", {})
        name, text = self.prefix + request.config, yaml.safe_dump(plugin_entry(request.layout), sort_keys=False)
        if config_map.get("data", {}).get(name) == text:
            return False
        dropped = dict.fromkeys(filter(self._unused(PLUGIN_CONFIG, keep), files))
        self._write(config_map, {"data": {**dropped, name: text}})
        return True

    def _unused(self, key: str, keep: Collection[str]) -> Callable[[str], bool]:
        """Returns a test for whether a config is Fairway's, and is neither in a node's label `key` nor in `keep`."""
        in_use = {get_label(node, key) for node in self.api.list(NODES, labels=key)} | {
            self.prefix + name for name in keep
        }
        return lambda name: name.startswith(self.prefix) and name not in in_use

    def _node(self, name: str) -> Manifest:
        if (node := self.api.get(NODES, name)) is None:
            raise PartitioningError(f"{name} has left the cluster.")
        return node

    def _write(self, obj: Manifest, patch: Manifest) -> None:
        if not self.api.patch_unless_changed(obj, patch):
            raise ClusterUnavailable(f"The {obj['kind']} {obj['metadata']['name']} changed as it was being written.")
