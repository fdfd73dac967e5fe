"""What Kueue's and Volcano's trees have in common on their way to being tenants."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scheduling.clusters.survey import FoundQuota, FoundTenant, Notes, choose_free_name

MIN_WEIGHT, MAX_WEIGHT = 0.001, 10**7  # the weights that a quota can have
MOST_GPUS = 1_000_000  # a larger figure is a way to write "no limit"


@dataclass(eq=False)
class TreeNode:
    """A team or a department, before it has a name in the portal."""

    name: str
    source: str
    is_team: bool
    parent: str = ""  # a department's own name
    namespace: str = ""
    quotas: dict[str, FoundQuota] = field(default_factory=dict)


def choose_namespace(source: str, candidates: Sequence[str], notes: Notes) -> str:
    """The first that a team may have."""
    usable = [name for name in candidates if name != "default" and not name.startswith("kube-")]
    if not usable:
        notes.add("No namespace that a team may have was found, so each gets a new one", source)
    elif len(candidates) > 1:
        device_filter = f"{source} ({usable[0]}, of {len(candidates):,})"
        notes.add("A team has one namespace, so one was chosen among those that use the queue", device_filter)
    return usable[0] if usable else ""


def clamp_weight(weight: float, source: str, notes: Notes) -> float:
    if not MIN_WEIGHT <= weight <= MAX_WEIGHT:
        notes.add(f"Their weights were brought into the range from {MIN_WEIGHT} to {MAX_WEIGHT:,}", source)
    return min(max(weight, MIN_WEIGHT), MAX_WEIGHT)


def to_limit(gpus: int | None) -> int | None:
    return None if gpus is None or gpus > MOST_GPUS else gpus


def group_by_parent(branches: Sequence[TreeNode], notes: Notes) -> Mapping[str, list[TreeNode]]:
    """By department, with "" for the top. A branch whose parent is unknown, or closes a circle, moves to the top."""
    departments = {branch.name: branch for branch in branches if not branch.is_team}
    children = defaultdict(list)
    for branch in branches:
        if branch.parent not in departments:
            branch.parent = ""
        above, seen = departments.get(branch.parent), set()
        while above and above is not branch and above not in seen:
            seen.add(above)
            above = departments.get(above.parent)
        if above is branch:
            notes.add("Their parents form a circle, so they are put at the top", branch.source)
            branch.parent = ""
        children[branch.parent].append(branch)
    return children


def walk_parents_first(children: Mapping[str, list[TreeNode]]) -> Iterator[TreeNode]:
    pending = children.get("", [])[::-1]
    while pending:
        yield (branch := pending.pop())
        if not branch.is_team:
            pending += children.get(branch.name, [])[::-1]


def to_tenants(children: Mapping[str, list[TreeNode]], notes: Notes) -> list[FoundTenant]:
    """Teams choose their names first, since people type those."""
    branches, names, taken = list(walk_parents_first(children)), {}, set[str]()
    for branch in sorted(branches, key=lambda branch: not branch.is_team):
        spare = [] if branch.is_team else [f"{branch.name}-department"]
        names[branch] = choose_free_name([branch.name, *spare], taken)
        taken.add(names[branch])
        if names[branch] != branch.name:
            notes.add("Renamed, as their names are taken or not valid", f"{branch.source} ({names[branch]})")
    departments = {branch.name: name for branch, name in names.items() if not branch.is_team}
    return [
        FoundTenant(names[each], each.source, each.is_team, departments.get(each.parent), each.namespace, each.quotas)
        for each in branches
    ]
