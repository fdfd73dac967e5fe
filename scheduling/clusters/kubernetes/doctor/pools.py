"""Whether the pools give out the accelerators and network adapters that their nodes have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scheduling.clusters.findings import Finding, counted, ok, or_else, some, warning
from scheduling.clusters.kubernetes.client.contents import labels_of, name_of
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.clusters.kubernetes.inventory import nodes as inventory
from scheduling.clusters.kubernetes.inventory.adapters import Offer, adapters_on, grant_of, network_annotation
from scheduling.manifests.desired import DesiredPool
from scheduling.manifests.names import GPU, Manifest
from scheduling.manifests.serialization import as_yaml
from scheduling.pods.merge import merged
from scheduling.pods.requests import Amounts, amounts_of, named_requests, quantity_of
from scheduling.pods.sizing import amount_for
from tenants.hardware.accelerators import VENDOR_RESOURCES
from tenants.hardware.pool_membership import pool_of

# Jobs may ask for these as plain resources until a pool names one as its GPUs.
OTHER_ACCELERATORS = ("aws.amazon.com/neuron", "huawei.com/Ascend910", "cambricon.com/mlu", "ibm.com/spyre_pf")


def check(patient: Patient) -> list[Finding]:
    findings = judge(patient.contents.nodes, patient.tenancy.pools, patient.contents.config)
    return or_else(findings, ok("pools", "The pools give out the accelerators and network adapters that were found."))


def judge(nodes: Sequence[Manifest], pools: Sequence[DesiredPool], config: KubernetesConfig) -> Iterator[Finding]:
    offers: defaultdict[str, dict[str, Offer]] = defaultdict(dict)  # by pool and node
    unnamed: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)  # by resource, model and pool
    for node in nodes:
        model, amounts = inventory.model_of(node, config), inventory.allocatable_of(node)
        pool = pool_of(pools, model, labels_of(node))
        if cards := inventory.cards_of(node, pool.resource if pool else GPU, config):
            offers[pool.name if pool else ""][name_of(node)] = cards, amounts
        elif resource := next((name for name in (*VENDOR_RESOURCES, *OTHER_ACCELERATORS) if amounts[name]), None):
            unnamed[resource, model, pool.name if pool else ""].append(name_of(node))
    for (resource, model, pool_name), names in sorted(unnamed.items()):
        yield _unnamed_accelerator(resource, model, pool_name, names)
    for each in pools:
        if offers[each.name]:
            yield from _unused_adapters(each, offers[each.name])
            yield from _shortages(each, offers[each.name])


def _unnamed_accelerator(resource: str, model: str, pool: str, nodes: Sequence[str]) -> Finding:
    found = f"No job can use the {resource} of {counted(len(nodes), 'node')}, as no pool names it there: {some(nodes)}."
    if pool:
        snippet = as_yaml({"pools": [{"name": pool, "resource": resource}]})
        return warning("pools.resource", found, f"They are in the pool {pool}. Give it that resource.", snippet)
    mend = f"Make a pool with the resource {resource}"
    mend += f" and the model {model}, or import it." if model else ". No label names their model, so any name will do."
    return warning("pools.resource", found, mend)


def _unused_adapters(pool: DesiredPool, offers: dict[str, Offer]) -> Iterator[Finding]:
    common, uneven = adapters_on([*offers.values()])
    # Plugins may offer the same adapters under several names, so giving out any of them is enough.
    if not {*pool.per_gpu, *_per_worker(pool)}.isdisjoint((*common, *uneven)):
        return
    if common:
        grant = grant_of(common, [*offers.values()])
        # A map in a platform file replaces the stored one, so the lines repeat what the pool has.
        settings = {"per_gpu": grant.per_gpu | dict(pool.per_gpu), "pod": merged(pool.pod, grant.pod)}
        mend = "Apply these lines with fairway admin apply, or enter them in the pool's form."
        if annotations := set(map(network_annotation, common)) - {""}:
            mend += f" Their networks must also be named, in the annotation {some(annotations)} of the pool's pod."
        yield warning(
            "pools.adapters",
            f"The nodes of {pool.name} have {some(common)}, which the pool does not give out. "
            "Workers that do not ask for that themselves will talk over the slower pod network.",
            mend,
            as_yaml({"pools": [{"name": pool.name, **{key: value for key, value in settings.items() if value}}]}),
        )
    elif uneven:
        lacking = [node for node, (_, amounts) in offers.items() if not all(map(amounts.get, uneven))]
        yield warning(
            "pools.uneven_adapters",
            f"Only some nodes of {pool.name} have {some(uneven)}. These do not: {some(lacking)}.",
            "Mend their device plugin, or split the pool with selectors so that one part can give the adapters out.",
        )


def _shortages(pool: DesiredPool, offers: dict[str, Offer]) -> Iterator[Finding]:
    """Yields a warning for each resource of which a worker with all of a node's GPUs would ask too much."""
    per_worker = _per_worker(pool)
    for name in sorted({*pool.per_gpu, *per_worker}):
        wanted = {
            node: max(per_worker[name], amount_for(cards, name, pool.per_gpu.get(name, "0")))
            for node, (cards, _) in offers.items()
        }
        if short := sorted(node for node, (_, amounts) in offers.items() if amounts.get(name, 0) < wanted[node]):
            cards, amounts = offers[short[0]]
            has, needs = (quantity_of(name, amount) for amount in (amounts.get(name, 0), wanted[short[0]]))
            yield warning(
                "pools.per_gpu",
                f"{pool.name} gives out more {name} than {counted(len(short), 'node')} can supply, so not all GPUs "
                f"there can be used: {some(short)}. {short[0]} has {has}, and its {cards} GPUs need {needs}.",
                "Lower the pool's per_gpu or pod, mend the nodes' device plugin, or leave them out with a selector.",
            )


def _per_worker(pool: DesiredPool) -> Amounts:
    """Returns what the containers of the pool's `pod` ask for."""
    return sum(map(named_requests, pool.pod.get("spec", {}).get("containers", ())), amounts_of({}))
