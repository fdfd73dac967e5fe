"""Translates Kueue's ClusterQueues into teams, and its Cohorts into departments."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from scheduling.clusters.kubernetes.client.objects import Labels, get_name, get_spec, has_preemption, list_flavor_quotas
from scheduling.clusters.kubernetes.inventory.nodes import read_quantity
from scheduling.clusters.kubernetes.survey import tree
from scheduling.clusters.kubernetes.survey.nodes import NodeSets, split_by_gpus
from scheduling.clusters.kubernetes.survey.tree import TenantDraft
from scheduling.clusters.survey import FoundQuota, FoundTenant, Notes
from scheduling.pods import Manifest
from scheduling.pods.affinity import selects
from tenants.hardware.accelerators import GPU_RESOURCE

NOT_CARRIED = {
    "admissionChecksStrategy": "Admission checks are not carried over",
    "stopPolicy": "They are stopped in Kueue, but their teams will not be",
}


@dataclass(frozen=True)
class KueueObjects:
    """The objects from which a survey reads Kueue's tenants."""

    queues: Sequence[Manifest]
    cohorts: Sequence[Manifest]
    flavors: Sequence[Manifest]
    local_queues: Sequence[Manifest]
    namespaces: Mapping[str, Labels]


@dataclass(frozen=True)
class _Quota:
    """Kueue's nominalQuota, borrowingLimit and lendingLimit for one GPU model. None means no limit."""

    nominal: int
    borrowing: int | None
    lending: int | None

    def __add__(self, other: "_Quota") -> "_Quota":
        borrowing = None if self.borrowing is None or other.borrowing is None else self.borrowing + other.borrowing
        lent = [share.nominal if share.lending is None else share.lending for share in (self, other)]
        lends_all = self.lending is None and other.lending is None
        return _Quota(self.nominal + other.nominal, borrowing, None if lends_all else sum(lent))

    def as_quota(self, below: int, weight: float) -> FoundQuota:
        """Converts to Fairway's terms. `below` is the sum of the children's guarantees."""
        limit = None if self.borrowing is None else self.nominal + below + self.borrowing
        return FoundQuota(self.nominal, tree.to_limit(limit), self.lending, weight)


def find_kueue_tenants(objects: KueueObjects, node_sets: NodeSets, notes: Notes) -> list[FoundTenant]:
    return _Translator(objects, node_sets, notes).tenants()


class _Translator:
    """One translation of Kueue's objects into tenants."""

    def __init__(self, objects: KueueObjects, node_sets: NodeSets, notes: Notes) -> None:
        self.objects, self.node_sets, self.notes = objects, node_sets, notes
        self.cohorts = {get_name(cohort): cohort for cohort in objects.cohorts}
        self.gpus = {
            get_name(each): node_sets.gpus_with(get_spec(each).get("nodeLabels", {})) for each in objects.flavors
        }
        self.users = defaultdict(set)
        for local in objects.local_queues:
            self.users[get_spec(local).get("clusterQueue")].add(local["metadata"]["namespace"])

    def tenants(self) -> list[FoundTenant]:
        teams = self._teams()
        parents = {name: get_spec(cohort).get("parentName", "") for name, cohort in self.cohorts.items()}
        # A Cohort needs no object: it exists once something names it.
        names = sorted({*parents, *parents.values(), *(team.parent for team in teams)} - {""})
        departments = [TenantDraft(name, f"Cohort {name}", False, parents.get(name, "")) for name in names]
        children = tree.group_by_parent([*departments, *teams], self.notes)
        below: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for draft in reversed(list(tree.walk_parents_first(children))):
            if not draft.is_team:
                self._fill_department(draft, below[draft.name])
                below[draft.parent].update(below[draft.name])
            below[draft.parent].update({model: quota.own for model, quota in draft.quotas.items()})
        return tree.to_tenants(children, self.notes)

    def _teams(self) -> list[TenantDraft]:
        """Returns the teams. Queues that serve one namespace, such as one for each GPU model, become one team."""
        groups: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
        for queue in sorted(self.objects.queues, key=get_name):
            if self._shares([queue]):
                namespace = tree.choose_namespace(_source(queue), self._namespaces(queue), self.notes)
                groups[namespace, "" if namespace else get_name(queue)].append(queue)
            else:
                self.notes.add("Left out, as they have no quota on the GPUs that were found", _source(queue))
        return [self._team(namespace, queues) for (namespace, _), queues in groups.items()]

    def _team(self, namespace: str, queues: list[Manifest]) -> TenantDraft:
        first, source = queues[0], f"ClusterQueue {' + '.join(map(get_name, queues))}"
        if len(queues) > 1:
            self.notes.add("They serve one namespace, and become one team with the first's Cohort and weight", source)
        for queue in queues:
            self._note_losses(queue)
        weight = self._weight(first)
        quotas = {model: share.as_quota(0, weight) for model, share in self._shares(queues).items()}
        name = namespace if len(queues) > 1 else get_name(first)
        return TenantDraft(name, source, True, get_spec(first).get("cohortName", ""), namespace, quotas)

    def _fill_department(self, department: TenantDraft, below: Counter[str]) -> None:
        """Sets a department's quotas from its Cohort. `below` has its children's guarantees, by model."""
        cohort = self.cohorts.get(department.name)
        shares, weight = (self._shares([cohort]), self._weight(cohort)) if cohort else ({}, 1)
        for model in sorted({*shares, *below}):
            share = shares.get(model, _Quota(0, None, None))
            if not department.parent:
                share = replace(share, borrowing=0)
                sentence = "Nothing borrows from outside a root Cohort, so their limits are their guarantees"
                self.notes.add(sentence, department.source)
            if share != _Quota(0, None, None) or weight != 1:  # with no quota, a department is its children's sum
                department.quotas[model] = share.as_quota(below[model], weight)

    def _shares(self, holders: Iterable[Manifest]) -> dict[str, _Quota]:
        """Sums the quotas of these ClusterQueues or Cohorts, by GPU model."""
        shares: dict[str, _Quota] = {}
        for holder in holders:
            for flavor, quota in list_flavor_quotas(holder):
                for model, share in self._by_model(holder, flavor, quota).items():
                    shares[model] = shares[model] + share if model in shares else share
        return shares

    def _by_model(self, holder: Manifest, flavor: str, quota: Manifest) -> dict[str, _Quota]:
        """Splits one resource quota between the GPU models that its flavor selects."""
        gpus = self.node_sets.of_resource(quota["name"], self.gpus.get(flavor, {}))
        if quota["name"] not in (GPU_RESOURCE, *self.node_sets.resources.values()):
            self.notes.add(f"Quotas of {quota['name']} are not carried over", _source(holder))
            return {}
        if not gpus:
            self.notes.add("Quotas in flavors that are missing, or match no GPU node, are not carried over", flavor)
            return {}
        if len(gpus) > 1:
            self.notes.add("Quotas in flavors that span several GPU models are split by the models' sizes", flavor)
        nominal, borrowing, lending = (
            split_by_gpus(read_quantity(quota[key], 1), gpus) if key in quota else {}
            for key in ("nominalQuota", "borrowingLimit", "lendingLimit")
        )
        if holder["kind"] == "ClusterQueue" and not get_spec(holder).get("cohortName"):
            sentence = "They are in no Cohort, so their limits are their guarantees; their idle GPUs will be lent"
            self.notes.add(sentence, _source(holder))
            borrowing = dict.fromkeys(gpus, 0)
        return {model: _Quota(nominal.get(model, 0), borrowing.get(model), lending.get(model)) for model in gpus}

    def _namespaces(self, queue: Manifest) -> list[str]:
        """Returns the namespaces that use a queue, or else those that it selects.

        One with the queue's name comes first.
        """
        name, selector = get_name(queue), get_spec(queue).get("namespaceSelector")
        allowed = [each for each, labels in self.objects.namespaces.items() if selector and selects(selector, labels)]
        users = [each for each in self.users[name] if not selector or each in allowed]
        return sorted(users or allowed, key=lambda each: (each != name, each))

    def _weight(self, holder: Manifest) -> float:
        weight = read_quantity(get_spec(holder).get("fairSharing", {}).get("weight", 1), 1000) / 1000
        return tree.clamp_weight(weight, _source(holder), self.notes)

    def _note_losses(self, queue: Manifest) -> None:
        """Adds a note for each of a queue's settings that the import does not carry over."""
        spec = get_spec(queue)
        for key, sentence in NOT_CARRIED.items():
            if spec.get(key, "None") != "None":
                self.notes.add(sentence, _source(queue))
        if has_preemption(queue) or spec.get("queueingStrategy") == "StrictFIFO":
            self.notes.add("Fairway's own order and preemption take the place of theirs", _source(queue))


def _source(obj: Manifest) -> str:
    return f"{obj['kind']} {get_name(obj)}"
