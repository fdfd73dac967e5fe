"""The Recutter protocol on the GPU Operator's MIG manager and device plugin."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

import yaml

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client.api import NODES, PODS, Api
from scheduling.clusters.kubernetes.client.connection import NotAllowed, Refused
from scheduling.clusters.kubernetes.client.objects import annotation, holds_resources, label
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory import nodes
from scheduling.clusters.kubernetes.partitioning.gpu_operator import GpuOperator, mig_configs
from scheduling.clusters.partitioner import Answer, CannotRecut, Order
from scheduling.manifests.names import Manifest
from scheduling.manifests.partitioning.layouts import (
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
)
from scheduling.manifests.partitioning.mig_file import with_configs
from tenants.hardware.accelerators import MIG_PREFIX, SHARED, resource_of
from tenants.hardware.mig_layouts import Layout

PROPAGATION_S = 130  # a kubelet's sync period and its cache's life, at their defaults, and a little more
ANSWERS = {answer.value: answer for answer in Answer}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except NotAllowed as refusal:
        raise CannotRecut(f"Fairway lacks a right that the Helm chart's rbac.layouts gives. {refusal}") from None
    except Refused as refusal:
        raise CannotRecut(str(refusal)) from None


class NodeRecutter:
    """It reads from the API server and never from a mirror: a stale label would pass for an answer."""

    propagation_s: float = PROPAGATION_S

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self.api, self.owner, self.prefix = api, config.owner, config_prefix(config.owner)

    @_explained()
    def publish(self, order: Order, keep: Collection[str]) -> bool:
        node, operator = self._node(order.node), GpuOperator.find(self.api)
        if order.layout.has_mig:
            operator.require_mixed()
            if label(node, MIG_CAPABLE) != "true":
                raise CannotRecut(f"{order.node} lacks the label {MIG_CAPABLE}=true, so it runs no MIG manager.")
        labels = self._labels(node, order)
        wrote_mig = MIG_CONFIG in labels and self._publish_mig(operator.mig_map(), order, keep)
        return (PLUGIN_CONFIG in labels and self._publish_plugin(operator.plugin_map(), order, keep)) or wrote_mig

    @_explained()
    def cordon(self, node: str) -> None:
        found = self._node(node)
        if not found["spec"].get("unschedulable"):
            self._write(
                found, {"metadata": {"annotations": {CORDONED_BY: self.owner}}, "spec": {"unschedulable": True}}
            )

    @_explained()
    def uncordon(self, node: str) -> None:
        found = self.api.get(NODES, node)
        if found and annotation(found, CORDONED_BY) == self.owner:
            self._write(found, {"metadata": {"annotations": {CORDONED_BY: None}}, "spec": {"unschedulable": None}})

    @_explained()
    def holders(self, node: str) -> list[str]:
        pods = filter(holds_resources, self.api.list(PODS, fields=f"spec.nodeName={node}"))
        on_gpus = (pod["metadata"] for pod in pods if nodes.wants_accelerators(pod["spec"]))
        return [f"{meta['namespace']}/{meta['name']}" for meta in on_gpus]

    @_explained()
    def label(self, order: Order) -> None:
        node = self._node(order.node)
        new = {key: value for key, value in self._labels(node, order).items() if label(node, key) != value}
        if new:
            # In the same patch, or the last change's `success` would stand until the manager reacts.
            self._write(node, {"metadata": {"labels": new | ({MIG_STATE: None} if MIG_CONFIG in new else {})}})

    @_explained()
    def answer(self, order: Order) -> Answer:
        if (node := self.api.get(NODES, order.node)) is None:
            return Answer.SILENT
        labels = self._labels(node, order)
        if any(label(node, key) != value for key, value in labels.items()):
            return Answer.OVERRULED
        # The device plugin reports no state: only what it advertises tells.
        return ANSWERS.get(label(node, MIG_STATE), Answer.SILENT) if MIG_CONFIG in labels else Answer.SUCCESS

    def _labels(self, node: Manifest, order: Order) -> dict[str, str]:
        """Only those of the daemons that have something to do or to undo, as a site may run just one of them."""
        allocatable = node["status"].get("allocatable", {})
        offered = [name for name, count in allocatable.items() if nodes.scaled(count, 1)]
        may_have_mig = label(node, MIG_CONFIG) not in ("", ALL_DISABLED) or any(MIG_PREFIX in name for name in offered)
        may_share = label(node, PLUGIN_CONFIG).startswith(self.prefix) or resource_of(SHARED) in offered
        needed = {MIG_CONFIG: order.layout.has_mig or may_have_mig, PLUGIN_CONFIG: order.layout.replicas or may_share}
        return {key: self.prefix + order.config for key, is_needed in needed.items() if is_needed}

    def _publish_mig(self, config_map: Manifest, order: Order, keep: Collection[str]) -> bool:
        configs, name, entry = mig_configs(config_map), self.prefix + order.config, mig_entry(order.layout)
        if configs.get(name) == entry:
            return False
        is_unused = self._unused(MIG_CONFIG, keep)
        kept = {other: configs[other] for other in configs if not is_unused(other)}
        configs = {ALL_DISABLED: mig_entry(Layout.whole(1)), **kept, name: entry}
        text = with_configs(config_map.get("data", {}).get(MIG_FILE, ""), configs)
        self._write(config_map, {"data": {MIG_FILE: text}})
        return True

    def _publish_plugin(self, config_map: Manifest, order: Order, keep: Collection[str]) -> bool:
        files: Iterable[str] = config_map.get("data", {})
        name, text = self.prefix + order.config, yaml.safe_dump(plugin_entry(order.layout), sort_keys=False)
        if config_map.get("data", {}).get(name) == text:
            return False
        dropped = dict.fromkeys(filter(self._unused(PLUGIN_CONFIG, keep), files))
        self._write(config_map, {"data": {**dropped, name: text}})
        return True

    def _unused(self, key: str, keep: Collection[str]) -> Callable[[str], bool]:
        in_use = {label(node, key) for node in self.api.list(NODES, labels=key)} | {self.prefix + name for name in keep}
        return lambda name: name.startswith(self.prefix) and name not in in_use

    def _node(self, name: str) -> Manifest:
        if (node := self.api.get(NODES, name)) is None:
            raise CannotRecut(f"{name} has left the cluster.")
        return node

    def _write(self, obj: Manifest, patch: Manifest) -> None:
        if not self.api.patch_unless_changed(obj, patch):
            raise ClusterUnavailable(f"The {obj['kind']} {obj['metadata']['name']} changed as it was being written.")
