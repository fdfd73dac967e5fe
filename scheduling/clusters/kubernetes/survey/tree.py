"""The steps that importing Kueue's and Volcano's queue trees have in common: parents, namespaces, weights and names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scheduling.clusters.survey import FoundQuota, FoundTenant, Notes, choose_free_name

MIN_WEIGHT, MAX_WEIGHT = 0.001, 10**7  # the weights that a quota can have
MAX_GPUS = 1_000_000  # a larger figure is a way to write "no limit"


@dataclass(eq=False)
class TenantDraft:
    """A team or a department during an import, before it has a name in the portal."""

    name: str
    source: str
    is_team: bool
    parent: str = ""  # the parent's name in the cluster
    namespace: str = ""
    quotas: dict[str, FoundQuota] = field(default_factory=dict)


def choose_namespace(source: str, candidates: Sequence[str], notes: Notes) -> str:
    """Returns the first candidate that a team may have as its namespace, or ""."""
    usable = [name for name in candidates if name != "default" and not name.startswith("kube-")]
    if not usable:
        notes.add("No namespace that a team may have was found, so each gets a new one", source)
    elif len(candidates) > 1:
        choice = f"{source} ({usable[0]}, of {len(candidates):,})"
        notes.add("A team has one namespace, so one was chosen among those that use the queue", choice)
    return usable[0] if usable else ""


def clamp_weight(weight: float, source: str, notes: Notes) -> float:
    if not MIN_WEIGHT <= weight <= MAX_WEIGHT:
        notes.add(f"Their weights were brought into the range from {MIN_WEIGHT} to {MAX_WEIGHT:,}", source)
    return min(max(weight, MIN_WEIGHT), MAX_WEIGHT)


def to_limit(gpus: int | None) -> int | None:
    return None if gpus is None or gpus > MAX_GPUS else gpus


def group_by_parent(drafts: Sequence[TenantDraft], notes: Notes) -> Mapping[str, list[TenantDraft]]:
    """Returns the drafts by parent, with "" for the top.

    One whose parent is unknown, or closes a cycle, moves to the top.
    """
    departments = {draft.name: draft for draft in drafts if not draft.is_team}
    children = defaultdict(list)
    for draft in drafts:
        if draft.parent not in departments:
            draft.parent = ""
        above, seen = departments.get(draft.parent), set()
        while above and above is not draft and above not in seen:
            seen.add(above)
            above = departments.get(above.parent)
        if above is draft:
            notes.add("Their parents form a circle, so they are put at the top", draft.source)
            draft.parent = ""
        children[draft.parent].append(draft)
    return children


def walk_parents_first(children: Mapping[str, list[TenantDraft]]) -> Iterator[TenantDraft]:
    pending = children.get("", [])[::-1]
    while pending:
        yield (draft := pending.pop())
        if not draft.is_team:
            pending += children.get(draft.name, [])[::-1]


def to_tenants(children: Mapping[str, list[TenantDraft]], notes: Notes) -> list[FoundTenant]:
    """Gives each draft a free, valid name, and returns them parents first.

    Teams choose first, since people type their names.
    """
    drafts, names, taken = list(walk_parents_first(children)), {}, set[str]()
    for draft in sorted(drafts, key=lambda draft: not draft.is_team):
        spare = [] if draft.is_team else [f"{draft.name}-department"]
        names[draft] = choose_free_name([draft.name, *spare], taken)
        taken.add(names[draft])
        if names[draft] != draft.name:
            notes.add("Renamed, as their names are taken or not valid", f"{draft.source} ({names[draft]})")
    departments = {draft.name: name for draft, name in names.items() if not draft.is_team}
    return [
        FoundTenant(names[each], each.source, each.is_team, departments.get(each.parent), each.namespace, each.quotas)
        for each in drafts
    ]
