"""Turns a cluster's survey into a platform document that adds pools and tenants, and changes none that exist."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from scheduling.clusters.survey import FoundQuota, FoundTenant, Notes, Survey, choose_free_name

VENDOR_WORDS = ("nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon", "intel")


@dataclass(frozen=True)
class ExistingTenant:
    """A tenant that the portal has already."""

    parent: str | None = None
    namespace: str = ""  # "": a department
    is_removed: bool = False
    guarantees: Mapping[str, int] = field(default_factory=dict)  # by pool, where it has a quota of its own


@dataclass(frozen=True)
class PortalState:
    """The portal's pools and tenants, to which a proposal adds."""

    cluster: str
    max_depth: int  # of the tenant tree
    topology_labels: tuple[str, ...] = ()
    pools: Mapping[str, str] = field(default_factory=dict)  # the names of this cluster's pools, by `describe_node_set`
    sizes: Mapping[str, int | None] = field(default_factory=dict)  # of every cluster's pools, by name
    tenants: Mapping[str, ExistingTenant] = field(default_factory=dict)
    # the guarantees directly below a department, in a pool
    promised: Mapping[tuple[str | None, str], int] = field(default_factory=dict)


@dataclass(frozen=True)
class Proposal:
    """A platform document for an admin to review, with notes on what was guessed or left out."""

    document: dict[str, list[dict[str, Any]]]  # empty if there is nothing to add
    notes: list[str]


def propose(survey: Survey, portal: PortalState) -> Proposal:
    """Returns the topology, pools and tenants that the survey found and the portal lacks."""
    notes, pools = Notes(), dict(portal.pools)
    # A stored survey may be from before the pools were divided as they are now.
    stale = {name for name in survey.gpus if name not in pools and name.split()[0] in {key.split()[0] for key in pools}}
    new_models = [model for model in sorted(survey.gpus) if model not in pools and model not in stale]
    for model in new_models:
        pools[model] = choose_free_name(
            _suggest_pool_names(model, survey, portal.cluster), {*portal.sizes, *pools.values()}
        )
        if "pod" in survey.settings.get(model, {}):
            notes.add("Their nodes have RDMA adapters, so their workers are granted IPC_LOCK", pools[model])
    takes_preset = survey.topology and set(portal.topology_labels) <= set(survey.absent_labels)
    if takes_preset:
        notes.add("The topology is guessed from the nodes' labels, which fit the preset", survey.preset)
    sizes = {name: survey.gpus.get(model, 0) for model, name in pools.items()}
    sizes |= {name: size for name, size in portal.sizes.items() if size is not None}
    document: dict[str, list[dict[str, Any]]] = {
        "clusters": [{"name": portal.cluster, "topology": survey.topology}] if takes_preset else [],
        "pools": [
            {"name": pools[model], "cluster": portal.cluster, "model": model, **survey.settings.get(model, {})}
            for model in new_models
        ],
        "tenants": _TreeMerger(portal, pools, sizes, notes).entries(survey.tenants),
    }
    return Proposal({key: entries for key, entries in document.items() if entries}, survey.notes + notes.sentences())


def _suggest_pool_names(model: str, survey: Survey, cluster: str) -> Iterator[str]:
    """Yields a model's shortest name that no other model shares, and then that name with the cluster's."""
    others = [_shorten_model(other) for other in survey.gpus if other != model]
    forms = _shorten_model(model)
    distinct = (form for length, form in enumerate(forms) if all(other[length] != form for other in others))
    name = next(distinct, model)
    yield from (name, f"{name}-{cluster}")


def _shorten_model(model: str) -> tuple[str, str, str]:
    """Returns a model's name in three lengths, such as h100, h100-80gb and h100-80gb-hbm3."""
    words = [word for word in re.split("[^a-z0-9]+", model.lower()) if word not in VENDOR_WORDS] or [model]
    length = next((index + 1 for index, word in enumerate(words) if re.search(r"\d", word)), len(words))
    memory = [word for word in words[length:] if re.fullmatch(r"\d+gb", word)]
    return "-".join(words[:length]), "-".join(words[:length] + memory), "-".join(words)


class _TreeMerger:
    """Merges the surveyed tenants into the portal's tree. A team is matched by its namespace."""

    def __init__(self, portal: PortalState, pools: Mapping[str, str], sizes: Mapping[str, int], notes: Notes) -> None:
        self.portal, self.pools, self.sizes, self.notes = portal, pools, sizes, notes
        self.parents = {name: tenant.parent for name, tenant in portal.tenants.items()}
        self.teams = {tenant.namespace: name for name, tenant in portal.tenants.items() if tenant.namespace}
        self.new: dict[str, dict[str, Any]] = {}
        self.quotas: dict[tuple[str, str], FoundQuota] = {}  # to be added, by tenant and pool

    def entries(self, found: list[FoundTenant]) -> list[dict[str, Any]]:
        """Returns the `tenants` of the platform document. `found` lists each parent before its children."""
        places: dict[str | None, str | None] = {None: None}  # where the children of each department go
        for tenant in found:
            if tenant.is_team:
                self._add_team(tenant, places[tenant.parent])
            else:
                places[tenant.name] = self._add_department(tenant, places[tenant.parent])
        teams = [name for name, entry in self.new.items() if "namespace" in entry]
        needed = {*teams, *(above for team in teams for above in self._above(team))}
        unneeded = self.new.keys() - needed
        for name in sorted(unneeded):
            self.notes.add("Left out, as no new team is under them", name)
        entries = {name: entry for name, entry in self.new.items() if name in needed}
        self.quotas = {key: quota for key, quota in self.quotas.items() if key[0] not in unneeded}
        for (name, pool), guaranteed in self._guarantees().items():
            quotas = entries.setdefault(name, {"name": name}).setdefault("quotas", {})
            quotas[pool] = _format_quota(self.quotas[name, pool], guaranteed)
        return list(entries.values())

    def _add_team(self, team: FoundTenant, parent: str | None) -> None:
        """Adds a team, or only its new quotas if the portal has a team in its namespace."""
        namespace = team.namespace or f"team-{team.name}"
        name = self.teams.get(namespace)
        if name in self.new or (name is None and team.name in self.portal.tenants):
            self.notes.add("Left out, as another tenant has their name or namespace", team.source)
        elif name is None:
            self.teams[namespace] = team.name
            self._add(team, parent, namespace=namespace)
        elif self.portal.tenants[name].is_removed:
            self.notes.add("Left out, as the team of their namespace was removed", team.source)
        else:
            self.notes.add("In the portal already, so they gain only quotas in pools where they have none", name)
            self._add_quotas(name, team, but=self.portal.tenants[name].guarantees)

    def _add_department(self, department: FoundTenant, parent: str | None) -> str | None:
        """Adds a department unless it must be left out, and returns the parent that its children get."""
        name, existing = department.name, self.portal.tenants.get(department.name)
        depth = 1 + len(self._above(name)) if existing else 1 if parent is None else 2 + len(self._above(parent))
        if existing and (existing.namespace or existing.is_removed):
            self.notes.add("Left out, as another tenant has their name; their teams move up", department.source)
            return parent
        if depth >= self.portal.max_depth:
            self.notes.add("Left out, as the tree would be too deep; their teams move up", department.source)
            return parent
        if existing:
            self.notes.add("Departments that are in the portal already, and are left as they are", name)
        else:
            self._add(department, parent, kind="department")
        return name

    def _add(self, tenant: FoundTenant, parent: str | None, **fields: str) -> None:
        self.parents[tenant.name] = parent
        place = {"parent": parent} if parent else {}
        description = f"Imported from {tenant.source}"[:200]
        self.new[tenant.name] = {"name": tenant.name, **place, **fields, "description": description}
        self._add_quotas(tenant.name, tenant, but={})

    def _add_quotas(self, name: str, tenant: FoundTenant, but: Mapping[str, int]) -> None:
        for model, quota in tenant.quotas.items():
            if model not in self.pools:
                self.notes.add("Quotas are left out, as the pools have changed since the cluster was read", model)
            elif self.pools[model] not in but:
                self.quotas[name, self.pools[model]] = quota

    def _above(self, name: str) -> list[str]:
        """Returns a tenant's ancestors, the nearest first."""
        parent = self.parents[name]
        return [parent, *self._above(parent)] if parent else []

    def _guarantees(self) -> dict[tuple[str, str], int]:
        """Returns each new guarantee, including those below it, by tenant and pool.

        Guarantees that do not fit in their pool, or in an existing ancestor's guarantee, are scaled down in proportion.
        """
        totals: Counter[tuple[str, str]] = Counter()
        demands: Counter[tuple[str | None, str]] = Counter()
        capped_by = {}
        for (name, pool), quota in self.quotas.items():
            line = [name, *self._above(name)]
            capped = (above for above in line if pool in self.portal.tenants.get(above, ExistingTenant()).guarantees)
            ancestor = capped_by[name, pool] = next(capped, None)
            demands[ancestor, pool] += quota.own
            totals.update({(holder, pool): quota.own for holder in line})
        guarantees = {}
        for (name, pool), ancestor in capped_by.items():
            size = self.portal.tenants[ancestor].guarantees[pool] if ancestor else self.sizes[pool]
            room, demand = max(0, size - self.portal.promised.get((ancestor, pool), 0)), demands[ancestor, pool]
            guarantees[name, pool] = totals[name, pool] * room // demand if demand > room else totals[name, pool]
            if demand > room:
                place = f"{ancestor} in {pool}" if ancestor else pool
                self.notes.add("Guarantees are cut in proportion to fit", f"{place} ({demand:,} GPUs to {room:,})")
        return guarantees


def _format_quota(quota: FoundQuota, guaranteed: int) -> dict[str, float]:
    written: dict[str, float] = {"guaranteed": guaranteed}
    if quota.limit is not None:
        written["limit"] = max(quota.limit, guaranteed)
    if quota.lend_limit is not None:
        written["lend_limit"] = min(quota.lend_limit, guaranteed)
    return written | ({"weight": quota.weight} if quota.weight != 1 else {})
