"""Checks that the pools give out the accelerators and network adapters that their nodes have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scheduling.clusters.findings import Finding, findings_or, format_count, join_names, ok, warning
from scheduling.clusters.kubernetes.client.objects import get_labels, get_name
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.inventory.adapters import (
    NodeCapacity,
    build_adapter_settings,
    find_adapters,
    get_network_annotation,
)
from scheduling.clusters.kubernetes.inventory.nodes import count_cards, get_allocatable, get_model
from scheduling.manifests.desired import DesiredPool
from scheduling.manifests.serialization import as_yaml
from scheduling.pods import Manifest
from scheduling.pods.merge import merged
from scheduling.pods.requests import Amounts, format_quantity, named_requests, parse_amounts
from scheduling.pods.sizing import scale_per_gpu
from tenants.hardware.accelerators import GPU_RESOURCE, VENDOR_RESOURCES
from tenants.hardware.pool_membership import pool_of

# Jobs may ask for these as plain resources until a pool names one as its GPUs.
OTHER_ACCELERATORS = ("aws.amazon.com/neuron", "huawei.com/Ascend910", "cambricon.com/mlu", "ibm.com/spyre_pf")


def check_pools(context: CheckContext) -> list[Finding]:
    findings = check_pool_resources(context.contents.nodes, context.tenancy.pools, context.contents.config)
    return findings_or(
        findings, ok("pools", "The pools give out the accelerators and network adapters that were found.")
    )


def check_pool_resources(
    nodes: Sequence[Manifest], pools: Sequence[DesiredPool], config: KubernetesConfig
) -> Iterator[Finding]:
    """Warns of accelerators and adapters that no pool gives out, and of pools that give out too much."""
    offers: defaultdict[str, dict[str, NodeCapacity]] = defaultdict(dict)  # by pool and node
    unnamed: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)  # by resource, model and pool
    for node in nodes:
        model, amounts = get_model(node, config), get_allocatable(node)
        pool = pool_of(pools, model, get_labels(node))
        if cards := count_cards(node, pool.resource if pool else GPU_RESOURCE, config):
            offers[pool.name if pool else ""][get_name(node)] = cards, amounts
        elif resource := next((name for name in (*VENDOR_RESOURCES, *OTHER_ACCELERATORS) if amounts[name]), None):
            unnamed[resource, model, pool.name if pool else ""].append(get_name(node))
    for (resource, model, pool_name), names in sorted(unnamed.items()):
        yield _warn_of_unused_accelerator(resource, model, pool_name, names)
    for each in pools:
        if offers[each.name]:
            yield from _check_unused_adapters(each, offers[each.name])
            yield from _check_shortages(each, offers[each.name])


def _warn_of_unused_accelerator(resource: str, model: str, pool: str, nodes: Sequence[str]) -> Finding:
    count = format_count(len(nodes), "node")
    found = f"No job can use the {resource} of {count}, as no pool names it there: {join_names(nodes)}."
    if pool:
        snippet = as_yaml({"pools": [{"name": pool, "resource": resource}]})
        return warning("pools.resource", found, f"They are in the pool {pool}. Give it that resource.", snippet)
    fix = f"Make a pool with the resource {resource}"
    fix += f" and the model {model}, or import it." if model else ". No label names their model, so any name will do."
    return warning("pools.resource", found, fix)


def _check_unused_adapters(pool: DesiredPool, offers: dict[str, NodeCapacity]) -> Iterator[Finding]:
    """Warns if a pool's nodes have network adapters that it does not give out, and proposes the settings."""
    common, uneven = find_adapters([*offers.values()])
    # Plugins may offer the same adapters under several names, so giving out any of them is enough.
    if not {*pool.per_gpu, *_sum_pool_requests(pool)}.isdisjoint((*common, *uneven)):
        return
    if common:
        grant = build_adapter_settings(common, [*offers.values()])
        # A map in a platform file replaces the stored one, so the lines repeat what the pool has.
        settings = {"per_gpu": grant.per_gpu | dict(pool.per_gpu), "pod": merged(pool.pod, grant.pod)}
        fix = "Apply these lines with fairway admin apply, or enter them in the pool's form."
        if annotations := set(map(get_network_annotation, common)) - {""}:
            fix += f" Their networks must also be named, in the annotation {join_names(annotations)} of the pool's pod."
        yield warning(
            "pools.adapters",
            f"The nodes of {pool.name} have {join_names(common)}, which the pool does not give out. "
            "Workers that do not ask for that themselves will talk over the slower pod network.",
            fix,
            as_yaml({"pools": [{"name": pool.name, **{key: value for key, value in settings.items() if value}}]}),
        )
    elif uneven:
        lacking = [node for node, (_, amounts) in offers.items() if not all(map(amounts.get, uneven))]
        yield warning(
            "pools.uneven_adapters",
            f"Only some nodes of {pool.name} have {join_names(uneven)}. These do not: {join_names(lacking)}.",
            "Mend their device plugin, or split the pool with selectors so that one part can give the adapters out.",
        )


def _check_shortages(pool: DesiredPool, offers: dict[str, NodeCapacity]) -> Iterator[Finding]:
    """Yields a warning for each resource of which a worker with all of a node's GPUs would ask too much."""
    per_worker = _sum_pool_requests(pool)
    for name in sorted({*pool.per_gpu, *per_worker}):
        needed = {
            node: max(per_worker[name], scale_per_gpu(cards, name, pool.per_gpu.get(name, "0")))
            for node, (cards, _) in offers.items()
        }
        if short := sorted(node for node, (_, amounts) in offers.items() if amounts.get(name, 0) < needed[node]):
            cards, amounts = offers[short[0]]
            has, needs = (format_quantity(name, amount) for amount in (amounts.get(name, 0), needed[short[0]]))
            yield warning(
                "pools.per_gpu",
                f"{pool.name} gives out more {name} than {format_count(len(short), 'node')} can supply, so not all "
                f"GPUs there can be used: {join_names(short)}. {short[0]} has {has}, "
                f"and its {cards} GPUs need {needs}.",
                "Lower the pool's per_gpu or pod, mend the nodes' device plugin, or leave them out with a selector.",
            )


def _sum_pool_requests(pool: DesiredPool) -> Amounts:
    """Returns what the containers of the pool's `pod` ask for."""
    return sum(map(named_requests, pool.pod.get("spec", {}).get("containers", ())), parse_amounts({}))
