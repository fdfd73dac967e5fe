"""Checks Fairway's queues for edits by others, and other people's queues for conflicts with Fairway's."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from scheduling.clusters.findings import Finding, findings_or, join_names, ok, problem, warning
from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.client.objects import (
    get_condition,
    get_label,
    get_labels,
    get_name,
    get_spec,
    get_transition_time,
    has_preemption,
    list_flavor_quotas,
)
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.inventory.nodes import get_model, read_quantity
from scheduling.clusters.kubernetes.tenancy.sync import ACTIVATION_TIMEOUT
from scheduling.manifests.names import OWNER
from scheduling.manifests.tenancy.kueue import INTAKE_LOCAL_QUEUE
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE, is_accelerator
from tenants.hardware.pool_membership import pool_of

UNDO = "Undo that edit with kubectl. While Fairway manages the cluster, it does so itself within a minute."


def check_kueue(context: CheckContext) -> list[Finding]:
    contents = context.contents
    flavors, queues, cohorts = map(contents.lister.list, (kinds.FLAVORS, kinds.CLUSTER_QUEUES, kinds.COHORTS))
    our_cohorts = set(map(get_name, (*_filter_own(context, cohorts), *context.list_desired(kinds.COHORTS))))
    other_queues = contents.list_foreign(kinds.CLUSTER_QUEUES)
    findings = (
        *check_own_flavors(_filter_own(context, flavors)),
        *check_own_queues(_filter_own(context, queues), datetime.now(UTC)),
        *check_shared_cohorts([*other_queues, *contents.list_foreign(kinds.COHORTS)], our_cohorts),
        *check_cohort_cycles(
            {get_name(cohort): get_spec(cohort).get("parentName", "") for cohort in cohorts}, our_cohorts
        ),
        *check_competing_queues(other_queues, flavors, _list_pooled_nodes(context)),
        *_check_other_local_queues(context),
    )
    return findings_or(findings, ok("kueue.queues", "No queue, flavor or Cohort is in Fairway's way."))


def check_volcano(context: CheckContext) -> list[Finding]:
    own = _filter_own(context, context.contents.lister.list(kinds.VOLCANO_QUEUES))
    names = set(map(get_name, (*own, *context.list_desired(kinds.VOLCANO_QUEUES))))
    findings = check_volcano_queues(own, context.contents.list_foreign(kinds.VOLCANO_QUEUES), names)
    return findings_or(findings, ok("volcano.queues", "No Queue is in Fairway's way."))


def check_own_flavors(flavors: Sequence[Manifest]) -> Iterator[Finding]:
    if names := [get_name(flavor) for flavor in flavors if get_spec(flavor).get("topologyName")]:
        yield problem(
            "kueue.flavor_topology",
            f"Fairway's ResourceFlavors have a topologyName ({join_names(names)}), so Kueue would choose nodes too.",
            "Delete them, and Fairway makes them again. Kueue keeps each until no queue uses it.",
            f"kubectl delete resourceflavor {' '.join(names)}",
        )


def check_own_queues(queues: Sequence[Manifest], now: datetime) -> Iterator[Finding]:
    """Checks that Fairway's ClusterQueues are active, and let Kueue neither choose a flavor nor preempt."""
    groups = ((queue, group) for queue in queues for group in get_spec(queue).get("resourceGroups") or ())
    if names := [get_name(queue) for queue, group in groups if len(group["flavors"]) > 1]:
        found = f"Fairway's ClusterQueues have several flavors in a group ({join_names(names)}), so Kueue would choose."
        yield problem("kueue.several_flavors", found, UNDO)
    if names := [get_name(queue) for queue in queues if has_preemption(queue)]:
        found = f"Fairway's ClusterQueues have preemption on ({join_names(names)}), so Kueue would choose victims."
        yield problem("kueue.preemption", found, UNDO)
    inactive = {
        get_name(queue): state.get("message", "")
        for queue in queues
        if (state := get_condition(queue, "Active", "False")) and now - get_transition_time(state) > ACTIVATION_TIMEOUT
    }
    if inactive:
        messages = join_names(inactive.values(), 3)
        found = f"Fairway's ClusterQueues admit nothing ({join_names(inactive)}). Kueue says: {messages}"
        fix = "Remove any stopPolicy from them, and restore the flavor or the check that Kueue names."
        yield problem("kueue.inactive_queues", found, fix)


def check_shared_cohorts(others: Sequence[Manifest], our_cohorts: Collection[str]) -> Iterator[Finding]:
    """Checks that nobody else's ClusterQueue or Cohort is inside one of Fairway's Cohorts."""
    inside = [
        f"{obj['kind']} {get_name(obj)}"
        for obj in others
        if (get_spec(obj).get("cohortName") or get_spec(obj).get("parentName")) in our_cohorts
    ]
    if inside:
        found = f"Inside Fairway's Cohorts, and so able to take the teams' quota: {join_names(inside)}."
        yield problem("kueue.shared_cohort", found, "Change the cohortName or parentName of each.")


def check_cohort_cycles(parents: Mapping[str, str], our_cohorts: Collection[str]) -> Iterator[Finding]:
    """Checks that the Cohorts' parents form no cycle. `parents` has each Cohort's parent, by name."""
    seen: set[str] = set()
    for start in parents:
        path, name = [], start
        while name in parents and name not in seen:
            seen.add(name)
            path.append(name)
            name = parents[name]
        if name in path:
            cycle = path[path.index(name) :]
            level = problem if any(cohort in our_cohorts for cohort in cycle) else warning
            names = join_names(cycle)
            found = f"The parents of these Cohorts form a circle, so no queue under them admits a job: {names}."
            yield level("kueue.cohort_cycle", found, "Remove the parentName that closes it.")


def check_competing_queues(
    others: Sequence[Manifest], flavors: Sequence[Manifest], nodes: Sequence[Manifest]
) -> Iterator[Finding]:
    """Warns of other ClusterQueues that give out the GPUs of Fairway's pools.

    It is only a warning, since queues that were imported must be able to finish their jobs.
    """
    shared = {
        get_name(flavor)
        for flavor in flavors
        if any(get_spec(flavor).get("nodeLabels", {}).items() <= get_labels(node).items() for node in nodes)
    }
    names = [
        get_name(queue)
        for queue in others
        if get_spec(queue).get("stopPolicy", "None") == "None"
        and any(flavor in shared and is_accelerator(quota["name"]) for flavor, quota in list_flavor_quotas(queue))
    ]
    if names:
        yield warning(
            "kueue.rival_queues",
            f"Other ClusterQueues give out the GPUs of Fairway's pools: {join_names(names)}. Their jobs race "
            "Fairway's for nodes, and Fairway cannot take those GPUs back for a guarantee.",
            "Import them as teams. Once the cluster is managed, hold them, which lets their running jobs finish:",
            "\n".join(
                f"""kubectl patch clusterqueue {name} --type merge -p '{{"spec": {{"stopPolicy": "Hold"}}}}'"""
                for name in names
            ),
        )


def check_volcano_queues(
    own: Sequence[Manifest], others: Sequence[Manifest], ours: Collection[str]
) -> Iterator[Finding]:
    """Checks that Fairway's Queues are open, and that no other Queue is below them or withholds GPUs."""
    if names := [get_name(queue) for queue in own if queue.get("status", {}).get("state", "Open") != "Open"]:
        opening = "\n".join(f"vcctl queue operate --action open --name {name}" for name in names)
        yield problem(
            "volcano.closed_queues", f"Fairway's Queues are not open: {join_names(names)}.", "Open them:", opening
        )
    if names := [get_name(queue) for queue in others if get_spec(queue).get("parent") in ours]:
        found = f"Other Queues are under Fairway's, and so share or block the teams' quota: {join_names(names)}."
        yield problem("volcano.shared_parent", found, "Change the parent of each.")
    if names := [get_name(queue) for queue in others if get_name(queue) != "root" and _get_guaranteed_gpus(queue)]:
        yield warning(
            "volcano.rival_guarantees",
            f"Other Queues have a guarantee of GPUs, which Volcano withholds from Fairway's jobs: {join_names(names)}.",
            "Import them as teams. Once the cluster is managed, remove spec.guarantee from each, children first.",
        )


def _get_guaranteed_gpus(queue: Manifest) -> int:
    return read_quantity(get_spec(queue).get("guarantee", {}).get("resource", {}).get(GPU_RESOURCE, 0), 1)


def _check_other_local_queues(context: CheckContext) -> Iterator[Finding]:
    names = [
        f"{namespace}/{get_name(queue)}"
        for queue in context.contents.list_foreign(kinds.LOCAL_QUEUES)
        if (namespace := queue["metadata"]["namespace"]) in context.team_namespaces
        and get_name(queue) != INTAKE_LOCAL_QUEUE
    ]
    if names:
        yield warning(
            "kueue.other_local_queues",
            f"Teams' namespaces have other LocalQueues: {join_names(names)}. While Fairway manages the cluster, "
            "a new job that names one is refused.",
            "Have the teams leave out the label kueue.x-k8s.io/queue-name, and delete each queue once it is empty.",
        )


def _filter_own(context: CheckContext, objects: Sequence[Manifest]) -> list[Manifest]:
    return [obj for obj in objects if get_label(obj, OWNER) == context.owner]


def _list_pooled_nodes(context: CheckContext) -> list[Manifest]:
    pools, contents = context.tenancy.pools, context.contents
    return [node for node in contents.gpu_nodes if pool_of(pools, get_model(node, contents.config), get_labels(node))]
