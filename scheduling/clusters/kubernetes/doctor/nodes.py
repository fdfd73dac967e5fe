"""Checks that the nodes' labels agree with the cluster's pools and topology."""

from collections.abc import Iterator, Sequence

from scheduling.clusters.findings import Finding, findings_or, format_count, join_names, ok, warning
from scheduling.clusters.kubernetes.client.objects import get_label, get_labels, get_name
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.inventory.nodes import get_model
from scheduling.manifests.desired import DesiredPool
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.hardware.pool_membership import describe_node_set, pool_of


def check_nodes(context: CheckContext) -> list[Finding]:
    nodes = context.contents.gpu_nodes
    all_clear = ok("nodes", f"{format_count(len(nodes), 'GPU node')}, each in a pool and with every topology label.")
    return findings_or(check_node_labels(nodes, context.tenancy.pools, context.contents.config), all_clear)


def check_node_labels(
    nodes: Sequence[Manifest], pools: Sequence[DesiredPool], config: KubernetesConfig
) -> Iterator[Finding]:
    """Checks the GPU nodes' model and topology labels.

    The findings are only warnings: Fairway works on the nodes that it can use, and an autoscaler may bring more.
    """
    if not nodes and not config.dra:
        fix = "Install NVIDIA's device plugin and GPU Feature Discovery, as the GPU Operator does."
        yield warning("nodes.none", f"No node offers {GPU_RESOURCE} or has the label {config.model_label}.", fix)
    if bare := [get_name(node) for node in nodes if not get_model(node, config)]:
        yield warning(
            "nodes.model_label",
            f"No pool can hold the GPU nodes that lack the label {config.model_label}: {join_names(bare)}.",
            "Run GPU Feature Discovery on them, or set the cluster's model_label to a label that they have.",
        )
    for key in config.topology_labels:
        if bare := _list_without_label(key, nodes):
            yield warning(
                "nodes.topology_label",
                f"The topology label {key} is missing on {len(bare):,} of {format_count(len(nodes), 'GPU node')}: "
                f"{join_names(bare)}. Gangs there cannot be kept together at that level.",
                "Label them, or take the level out of the cluster's topology. An import offers any preset that fits.",
            )
    yield from _check_pool_membership(nodes, pools, config)


def _check_pool_membership(
    nodes: Sequence[Manifest], pools: Sequence[DesiredPool], config: KubernetesConfig
) -> Iterator[Finding]:
    """Warns of the nodes that are in no pool, and of the pools that have no node."""
    models = {get_name(node): get_model(node, config) for node in nodes}
    homes = {get_name(node): pool_of(pools, models[get_name(node)], get_labels(node)) for node in nodes}
    pooled_models = {pool.model for pool in pools}
    if unused := {*models.values()} - pooled_models - {""}:
        found = f"No job can use the GPU models that are in no pool: {join_names(unused)}."
        yield warning("nodes.unpooled", found, "Import them, or make a pool for each.")
    if left_out := [name for name, pool in homes.items() if pool is None and models[name] in pooled_models]:
        found = (
            f"No job can use the nodes that have a pool's model but match no pool's selector: {join_names(left_out)}."
        )
        yield warning("nodes.unselected", found, "Label them, or make a pool for them from the Fleet page.")
    filled = {pool.name for pool in homes.values() if pool}
    if empty := [
        f"{pool.name} ({describe_node_set(pool.model, pool.selector)})" for pool in pools if pool.name not in filled
    ]:
        fix = f"Unless they are scaled to zero, give pools the nodes' own values of {config.model_label} and of "
        fix += "their selectors' labels."
        yield warning("nodes.empty_pool", f"No node has the model and labels of these pools: {join_names(empty)}.", fix)


def _list_without_label(key: str, nodes: Sequence[Manifest]) -> list[str]:
    return [get_name(node) for node in nodes if not get_label(node, key)]
