"""Volcano's leaf Queues -> teams, and the Queues above them -> departments."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from scheduling.clusters.kubernetes.client.contents import name_of, spec_of
from scheduling.clusters.kubernetes.inventory.nodes import scaled
from scheduling.clusters.kubernetes.survey import tree
from scheduling.clusters.kubernetes.survey.nodes import Fleet, split
from scheduling.clusters.kubernetes.survey.tree import Branch
from scheduling.clusters.survey import FoundQuota, FoundTenant, Notes
from scheduling.manifests.names import GPU, Manifest
from scheduling.manifests.tenancy.volcano import ROOT_QUEUE

STOCK_QUEUE = "default"


def volcano_tenants(
    queues: Sequence[Manifest], users: Mapping[str, Counter[str]], fleet: Fleet, notes: Notes
) -> list[FoundTenant]:
    """`users` has, for each Queue, how many PodGroups each namespace has in it."""
    parents = {spec_of(queue).get("parent") for queue in queues}
    kept = {name_of(queue): queue for queue in sorted(queues, key=name_of) if name_of(queue) != ROOT_QUEUE}
    stock = kept.get(STOCK_QUEUE)
    if stock and STOCK_QUEUE not in parents and not _has_gpu_quota(stock, fleet):
        del kept[STOCK_QUEUE]
        if users.get(STOCK_QUEUE):
            notes.add("Left out, though in use, as it is Volcano's own and has no GPU quota", f"Queue {STOCK_QUEUE}")
    branches = [
        Branch(name, f"Queue {name}", name not in parents, spec_of(kept[name]).get("parent", "")) for name in kept
    ]
    children = tree.children_of(branches, notes)
    below: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for branch in reversed(list(tree.parents_first(children))):
        branch.quotas = _quotas(kept[branch.name], branch, below[branch.name], fleet, notes)
        below[branch.parent].update(below[branch.name] + Counter({m: q.own for m, q in branch.quotas.items()}))
        if branch.is_team:
            used = users.get(branch.name, Counter())
            busiest_first = [name for _, name in sorted((-groups, name) for name, groups in used.items())]
            branch.namespace = tree.choose_namespace(branch.source, busiest_first, notes)
    return tree.as_tenants(children, notes)


def _figures(queue: Manifest) -> tuple[Manifest, Manifest, Manifest]:
    spec = spec_of(queue)
    return spec.get("deserved", {}), spec.get("capability", {}), spec.get("guarantee", {}).get("resource", {})


def _has_gpu_quota(queue: Manifest, fleet: Fleet) -> bool:
    return any(amounts.keys() & {GPU, *fleet.resources.values()} for amounts in _figures(queue))


def _by_model(amounts: Manifest, fleet: Fleet) -> dict[str, int]:
    """Splits the amount of each kind of GPU between the models that have it."""
    resources = amounts.keys() & fleet.resources.values()
    parts = (split(scaled(amounts[name], 1), fleet.of_resource(name, fleet.gpus)) for name in resources)
    return {model: gpus for part in parts for model, gpus in part.items()}


def _quotas(queue: Manifest, branch: Branch, below: Counter[str], fleet: Fleet, notes: Notes) -> dict[str, FoundQuota]:
    """`deserved` is the guarantee, children's included. Volcano's `guarantee` is the part of it that is never lent."""
    figures, source = _figures(queue), branch.source
    for resource in sorted({name for amounts in figures for name in amounts} - {GPU, *fleet.resources.values()}):
        notes.add(f"Quotas of {resource} are not carried over", source)
    if queue.get("status", {}).get("state", "Open") != "Open":
        notes.add("They are closed in Volcano, but their tenants will not be", source)
    weight = tree.weight_of(spec_of(queue).get("weight", 1), source, notes)
    if not fleet.gpus:
        notes.add("Their quotas are not carried over, as no GPU model was found", source)
        return {}
    if not _has_gpu_quota(queue, fleet):
        if branch.is_team:
            notes.add("They have no GPU quota, so they are guaranteed none and may borrow any", source)
        elif weight == 1:
            return {}  # with no quota, a department is its children's sum
    elif len(fleet.gpus) > len({*fleet.resources.values()}):
        notes.add("Volcano does not tell GPU models apart, so their quotas are split by the models' sizes", source)
    deserved, capability, kept = (_by_model(amounts, fleet) for amounts in figures)
    quotas = {}
    for model in fleet.gpus:
        guaranteed = max(deserved.get(model, 0), kept.get(model, 0), below[model])
        lend_limit = guaranteed - kept[model] if kept.get(model) else None
        quotas[model] = FoundQuota(guaranteed - below[model], tree.as_limit(capability.get(model)), lend_limit, weight)
    return quotas
