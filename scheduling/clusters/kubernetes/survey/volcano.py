"""Translates Volcano's leaf Queues into teams, and the Queues above them into departments."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from scheduling.clusters.kubernetes.client.objects import get_name, get_spec
from scheduling.clusters.kubernetes.inventory.nodes import read_quantity
from scheduling.clusters.kubernetes.survey import tree
from scheduling.clusters.kubernetes.survey.nodes import NodeSets, split_by_gpus
from scheduling.clusters.kubernetes.survey.tree import TenantDraft
from scheduling.clusters.survey import FoundQuota, FoundTenant, Notes
from scheduling.manifests.tenancy.volcano import ROOT_QUEUE
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE

DEFAULT_QUEUE = "default"


def find_volcano_tenants(
    queues: Sequence[Manifest], users: Mapping[str, Counter[str]], node_sets: NodeSets, notes: Notes
) -> list[FoundTenant]:
    """Returns the tenants that these Queues stand for. `users` counts each Queue's PodGroups, by namespace."""
    parents = {get_spec(queue).get("parent") for queue in queues}
    kept = {get_name(queue): queue for queue in sorted(queues, key=get_name) if get_name(queue) != ROOT_QUEUE}
    stock = kept.get(DEFAULT_QUEUE)
    if stock and DEFAULT_QUEUE not in parents and not _has_gpu_quota(stock, node_sets):
        del kept[DEFAULT_QUEUE]
        if users.get(DEFAULT_QUEUE):
            notes.add("Left out, though in use, as it is Volcano's own and has no GPU quota", f"Queue {DEFAULT_QUEUE}")
    drafts = [
        TenantDraft(name, f"Queue {name}", name not in parents, get_spec(kept[name]).get("parent", "")) for name in kept
    ]
    children = tree.group_by_parent(drafts, notes)
    below: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for draft in reversed(list(tree.walk_parents_first(children))):
        draft.quotas = _translate_quotas(kept[draft.name], draft, below[draft.name], node_sets, notes)
        below[draft.parent].update(below[draft.name] + Counter({m: q.own for m, q in draft.quotas.items()}))
        if draft.is_team:
            used = users.get(draft.name, Counter())
            busiest_first = [name for _, name in sorted((-groups, name) for name, groups in used.items())]
            draft.namespace = tree.choose_namespace(draft.source, busiest_first, notes)
    return tree.to_tenants(children, notes)


def _get_quota_fields(queue: Manifest) -> tuple[Manifest, Manifest, Manifest]:
    """Returns a Queue's `deserved`, `capability` and `guarantee`."""
    spec = get_spec(queue)
    return spec.get("deserved", {}), spec.get("capability", {}), spec.get("guarantee", {}).get("resource", {})


def _has_gpu_quota(queue: Manifest, node_sets: NodeSets) -> bool:
    return any(amounts.keys() & {GPU_RESOURCE, *node_sets.resources.values()} for amounts in _get_quota_fields(queue))


def _split_by_model(amounts: Manifest, node_sets: NodeSets) -> dict[str, int]:
    """Splits the amount of each kind of GPU between the models that have it."""
    resources = amounts.keys() & node_sets.resources.values()
    parts = (
        split_by_gpus(read_quantity(amounts[name], 1), node_sets.of_resource(name, node_sets.gpus))
        for name in resources
    )
    return {model: gpus for part in parts for model, gpus in part.items()}


def _translate_quotas(
    queue: Manifest, draft: TenantDraft, below: Counter[str], node_sets: NodeSets, notes: Notes
) -> dict[str, FoundQuota]:
    """Returns a Queue's quotas by GPU model.

    Volcano's `deserved` is Fairway's guarantee, the children's included. Its `guarantee` is the part that is never
    lent.
    """
    figures, source = _get_quota_fields(queue), draft.source
    for resource in sorted(
        {name for amounts in figures for name in amounts} - {GPU_RESOURCE, *node_sets.resources.values()}
    ):
        notes.add(f"Quotas of {resource} are not carried over", source)
    if queue.get("status", {}).get("state", "Open") != "Open":
        notes.add("They are closed in Volcano, but their tenants will not be", source)
    weight = tree.clamp_weight(get_spec(queue).get("weight", 1), source, notes)
    if not node_sets.gpus:
        notes.add("Their quotas are not carried over, as no GPU model was found", source)
        return {}
    if not _has_gpu_quota(queue, node_sets):
        if draft.is_team:
            notes.add("They have no GPU quota, so they are guaranteed none and may borrow any", source)
        elif weight == 1:
            return {}  # with no quota, a department is its children's sum
    elif len(node_sets.gpus) > len({*node_sets.resources.values()}):
        notes.add("Volcano does not tell GPU models apart, so their quotas are split by the models' sizes", source)
    deserved, capability, kept = (_split_by_model(amounts, node_sets) for amounts in figures)
    quotas = {}
    for model in node_sets.gpus:
        guaranteed = max(deserved.get(model, 0), kept.get(model, 0), below[model])
        lend_limit = guaranteed - kept[model] if kept.get(model) else None
        quotas[model] = FoundQuota(guaranteed - below[model], tree.to_limit(capability.get(model)), lend_limit, weight)
    return quotas
