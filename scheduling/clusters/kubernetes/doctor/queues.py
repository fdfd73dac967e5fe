"""Fairway's queues as others may have edited them, and other people's where they touch Fairway's."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from scheduling.clusters.findings import Finding, ok, or_else, problem, some, warning
from scheduling.clusters.kubernetes.client import api
from scheduling.clusters.kubernetes.client.contents import labels_of, name_of, preempts, quotas_of, spec_of
from scheduling.clusters.kubernetes.client.objects import changed_at, condition, label
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.clusters.kubernetes.inventory.nodes import model_of, scaled
from scheduling.clusters.kubernetes.tenancy.sync import SETTLING
from scheduling.manifests.names import GPU, OWNER, Manifest
from scheduling.manifests.tenancy.kueue import INTAKE_LOCAL_QUEUE
from tenants.hardware.accelerators import is_accelerator
from tenants.hardware.pool_membership import pool_of

UNDO = "Undo that edit with kubectl. While Fairway manages the cluster, it does so itself within a minute."


def kueue(patient: Patient) -> list[Finding]:
    contents = patient.contents
    flavors, queues, cohorts = map(contents.all, (api.FLAVORS, api.CLUSTER_QUEUES, api.COHORTS))
    our_cohorts = set(map(name_of, (*_own(patient, cohorts), *patient.wanted(api.COHORTS))))
    other_queues = contents.others(api.CLUSTER_QUEUES)
    findings = (
        *own_flavors(_own(patient, flavors)),
        *own_queues(_own(patient, queues), datetime.now(UTC)),
        *intruders([*other_queues, *contents.others(api.COHORTS)], our_cohorts),
        *cycles({name_of(cohort): spec_of(cohort).get("parentName", "") for cohort in cohorts}, our_cohorts),
        *rivals(other_queues, flavors, _pooled_nodes(patient)),
        *_other_local_queues(patient),
    )
    return or_else(findings, ok("kueue.queues", "No queue, flavor or Cohort is in Fairway's way."))


def volcano(patient: Patient) -> list[Finding]:
    own = _own(patient, patient.contents.all(api.VOLCANO_QUEUES))
    names = set(map(name_of, (*own, *patient.wanted(api.VOLCANO_QUEUES))))
    findings = volcano_queues(own, patient.contents.others(api.VOLCANO_QUEUES), names)
    return or_else(findings, ok("volcano.queues", "No Queue is in Fairway's way."))


def own_flavors(flavors: Sequence[Manifest]) -> Iterator[Finding]:
    if names := [name_of(flavor) for flavor in flavors if spec_of(flavor).get("topologyName")]:
        yield problem(
            "kueue.flavor_topology",
            f"Fairway's ResourceFlavors have a topologyName ({some(names)}), so Kueue would choose nodes too.",
            "Delete them, and Fairway makes them again. Kueue keeps each until no queue uses it.",
            f"kubectl delete resourceflavor {' '.join(names)}",
        )


def own_queues(queues: Sequence[Manifest], now: datetime) -> Iterator[Finding]:
    groups = ((queue, group) for queue in queues for group in spec_of(queue).get("resourceGroups") or ())
    if names := [name_of(queue) for queue, group in groups if len(group["flavors"]) > 1]:
        found = f"Fairway's ClusterQueues have several flavors in a group ({some(names)}), so Kueue would choose."
        yield problem("kueue.several_flavors", found, UNDO)
    if names := [name_of(queue) for queue in queues if preempts(queue)]:
        found = f"Fairway's ClusterQueues have preemption on ({some(names)}), so Kueue would choose victims."
        yield problem("kueue.preemption", found, UNDO)
    inactive = {
        name_of(queue): state.get("message", "")
        for queue in queues
        if (state := condition(queue, "Active", "False")) and now - changed_at(state) > SETTLING
    }
    if inactive:
        found = f"Fairway's ClusterQueues admit nothing ({some(inactive)}). Kueue says: {some(inactive.values(), 3)}"
        mend = "Remove any stopPolicy from them, and restore the flavor or the check that Kueue names."
        yield problem("kueue.inactive_queues", found, mend)


def intruders(others: Sequence[Manifest], our_cohorts: Collection[str]) -> Iterator[Finding]:
    inside = [
        f"{obj['kind']} {name_of(obj)}"
        for obj in others
        if (spec_of(obj).get("cohortName") or spec_of(obj).get("parentName")) in our_cohorts
    ]
    if inside:
        found = f"Inside Fairway's Cohorts, and so able to take the teams' quota: {some(inside)}."
        yield problem("kueue.shared_cohort", found, "Change the cohortName or parentName of each.")


def cycles(parents: Mapping[str, str], our_cohorts: Collection[str]) -> Iterator[Finding]:
    seen: set[str] = set()
    for start in parents:
        path, name = [], start
        while name in parents and name not in seen:
            seen.add(name)
            path.append(name)
            name = parents[name]
        if name in path:
            circle = path[path.index(name) :]
            level = problem if any(cohort in our_cohorts for cohort in circle) else warning
            found = f"The parents of these Cohorts form a circle, so no queue under them admits a job: {some(circle)}."
            yield level("kueue.cohort_cycle", found, "Remove the parentName that closes it.")


def rivals(others: Sequence[Manifest], flavors: Sequence[Manifest], nodes: Sequence[Manifest]) -> Iterator[Finding]:
    """A warning only, since the queues that were imported must be able to finish their jobs."""
    shared = {
        name_of(flavor)
        for flavor in flavors
        if any(spec_of(flavor).get("nodeLabels", {}).items() <= labels_of(node).items() for node in nodes)
    }
    names = [
        name_of(queue)
        for queue in others
        if spec_of(queue).get("stopPolicy", "None") == "None"
        and any(flavor in shared and is_accelerator(quota["name"]) for flavor, quota in quotas_of(queue))
    ]
    if names:
        yield warning(
            "kueue.rival_queues",
            f"Other ClusterQueues give out the GPUs of Fairway's pools: {some(names)}. Their jobs race Fairway's for "
            "nodes, and Fairway cannot take those GPUs back for a guarantee.",
            "Import them as teams. Once the cluster is managed, hold them, which lets their running jobs finish:",
            "\n".join(
                f"""kubectl patch clusterqueue {name} --type merge -p '{{"spec": {{"stopPolicy": "Hold"}}}}'"""
                for name in names
            ),
        )


def volcano_queues(own: Sequence[Manifest], others: Sequence[Manifest], ours: Collection[str]) -> Iterator[Finding]:
    if names := [name_of(queue) for queue in own if queue.get("status", {}).get("state", "Open") != "Open"]:
        opening = "\n".join(f"vcctl queue operate --action open --name {name}" for name in names)
        yield problem("volcano.closed_queues", f"Fairway's Queues are not open: {some(names)}.", "Open them:", opening)
    if names := [name_of(queue) for queue in others if spec_of(queue).get("parent") in ours]:
        found = f"Other Queues are under Fairway's, and so share or block the teams' quota: {some(names)}."
        yield problem("volcano.shared_parent", found, "Change the parent of each.")
    if names := [name_of(queue) for queue in others if name_of(queue) != "root" and _withheld(queue)]:
        yield warning(
            "volcano.rival_guarantees",
            f"Other Queues have a guarantee of GPUs, which Volcano withholds from Fairway's jobs: {some(names)}.",
            "Import them as teams. Once the cluster is managed, remove spec.guarantee from each, children first.",
        )


def _withheld(queue: Manifest) -> int:
    return scaled(spec_of(queue).get("guarantee", {}).get("resource", {}).get(GPU, 0), 1)


def _other_local_queues(patient: Patient) -> Iterator[Finding]:
    names = [
        f"{namespace}/{name_of(queue)}"
        for queue in patient.contents.others(api.LOCAL_QUEUES)
        if (namespace := queue["metadata"]["namespace"]) in patient.team_namespaces
        and name_of(queue) != INTAKE_LOCAL_QUEUE
    ]
    if names:
        yield warning(
            "kueue.other_local_queues",
            f"Teams' namespaces have other LocalQueues: {some(names)}. While Fairway manages the cluster, a new job "
            "that names one is refused.",
            "Have the teams leave out the label kueue.x-k8s.io/queue-name, and delete each queue once it is empty.",
        )


def _own(patient: Patient, objects: Sequence[Manifest]) -> list[Manifest]:
    return [obj for obj in objects if label(obj, OWNER) == patient.owner]


def _pooled_nodes(patient: Patient) -> list[Manifest]:
    pools, contents = patient.tenancy.pools, patient.contents
    return [node for node in contents.gpu_nodes if pool_of(pools, model_of(node, contents.config), labels_of(node))]
