"""Finds out whether a job could ever start, even with a pool to itself."""

from collections.abc import Iterator
from dataclasses import replace

from scheduling.engine.explain.wording import Reason, field_of, has_roles, resource_field, role_suffix, unit_of
from scheduling.engine.placement.domains import with_gpus
from scheduling.engine.placement.fit import fits_when_empty
from scheduling.engine.placement.topology import required_level
from scheduling.engine.resources import GIB, offered
from scheduling.engine.state.hosts import is_zone_bound
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.quota import QuotaRule
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job, PodSet

# By rule: the reason's code, the job's field that exceeds it, and the words for the bound.
QUOTA_BOUNDS = {
    QuotaRule.LIMIT: ("over_limit", "gpus", "the limit of {tenant} in {pool}"),
    QuotaRule.PERSON_LIMIT: ("over_person_limit", "gpus", "the cap per person in {tenant}"),
    QuotaRule.CPU_LIMIT: ("over_cpu_limit", "cpu", "the cap of {tenant}"),
    QuotaRule.MEMORY_LIMIT: ("over_memory_limit", "memory", "the cap of {tenant}"),
    QuotaRule.TIER_CANNOT_BORROW: (
        "over_guarantee",
        "tier",
        "tier {tier} cannot borrow and the guarantee of {tenant} in {pool}",
    ),
}
QUOTA_UNITS = {"gpus": ("GPUs", 1), "cpu": ("CPUs", 1000), "memory": ("Gi", GIB)}


def infeasibility_reason(snapshot: Snapshot, job: Job) -> Reason | None:
    """Returns why the job can never run in its first pool, or None if any of its pools could run it."""
    causes = [infeasibility_in_pool(snapshot, job, pool) for pool in job.pools]
    return causes[0] if all(causes) else None


def infeasibility_in_pool(snapshot: Snapshot, job: Job, pool: str) -> Reason | None:
    """Returns the first reason why this pool can never run the job, even at its smallest size, or None."""
    return next(filter(None, _causes(snapshot, job.smallest(), snapshot.pool_states[pool])), None)


def _causes(snapshot: Snapshot, job: Job, pool_state: PoolState) -> Iterator[Reason | None]:
    if not pool_state.hosts:  # nothing is known of its nodes yet
        yield _over_quota(snapshot, job, pool_state)
        return
    pod_sets = job.pod_sets(pool_state.name)
    yield from (_no_node_holds_one(job, pods, pool_state) for pods in pod_sets)
    yield from (_locality_not_promised(job, pods, pool_state) for pods in with_gpus(pod_sets))
    yield from (_domain_too_small(snapshot, job, pods, pool_state) for pods in with_gpus(pod_sets))
    yield _over_quota(snapshot, job, pool_state)
    yield from (_pool_too_small(job, pods, pool_state) for pods in pod_sets)
    yield _roles_do_not_fit_together(snapshot, job, pool_state)
    yield _never_lent(snapshot, job, pool_state)


def _where(pool_state: PoolState, pods: PodSet) -> str:
    """Returns the words for the nodes that these workers can use, to follow "nodes of"."""
    has_cpu_nodes = not pods.gpus and pool_state.cpu_nodes and pool_state.cpu_nodes.hosts
    return f"{pool_state.quota_pool} and those without GPUs" if has_cpu_nodes else pool_state.quota_pool


def _no_node_holds_one(job: Job, pods: PodSet, pool_state: PoolState) -> Reason | None:
    if pool_state.slots_when_empty(pods):
        return None
    shape, where, role = pods.shape, _where(pool_state, pods), role_suffix(job, pods)
    nodes = [
        host.node
        for each in pool_state.usable_pools(pods)
        for host in each.hosts.values()
        if host.is_among(shape.nodes)
    ]
    if not nodes:
        text = f"The node selector, affinity or volumes{role} rule out all nodes of {where}."
        return Reason("no_matching_node", text, {}, field_of(job, pods, "node_selector"))
    matching = "" if shape.nodes is None else " that its selectors and volumes allow"
    if not (tolerated := [node for node in nodes if node.taints <= shape.tolerations]):
        taints = ", ".join(sorted({taint for node in nodes for taint in node.taints}))
        who = f"role {pods.name}" if has_roles(job) else "it"
        text = f"Every node of {where}{matching} has a taint that {who} does not tolerate: {taints}."
        return Reason("tainted", text, {}, field_of(job, pods, "tolerations"))
    for resource, wanted in (("gpus", pods.gpus), ("cpu", pods.cpu), ("memory", pods.memory), *pods.extra):
        unit, scale = (f"{pool_state.pool.noun}s", 1) if resource == "gpus" else unit_of(resource)
        if wanted > (most := max(offered(node.capacity, resource) for node in tolerated)):
            have = f"{most / scale:g} at most" if most or resource == "gpus" else "none"
            text = f"A worker{role} needs {wanted / scale:g} {unit}, but nodes of {where}{matching} have {have}."
            figures = {"wanted": wanted / scale, "most": most / scale}
            return Reason("node_too_small", text, figures, resource_field(job, pods, resource))
        tolerated = [node for node in tolerated if offered(node.capacity, resource) >= wanted]
    return None


def _locality_not_promised(job: Job, pods: PodSet, pool_state: PoolState) -> Reason | None:
    samples = (each.sample for each in pool_state.classes(pods.shape.nodes))
    nodes = [host.node for host in samples if host.total_gpus >= pods.gpus and job.needs <= host.node.features]
    if job.needs and not nodes:
        text = (
            f"It requires {' and '.join(sorted(job.needs))} locality, which no node of {pool_state.quota_pool} can "
            "promise: none has the label, DRA attribute or kubelet policy for it."
        )
        return Reason("no_locality", text, {}, "locality")
    bounds = [
        min(
            ((max(zones.sizes), zones.name) for zones in node.zones if is_zone_bound(zones, pods)),
            default=(pods.gpus, ""),
        )
        for node in nodes
    ]
    most, name = max(bounds, default=(pods.gpus, ""))
    if pods.gpus <= most:
        return None
    who = "It requires" if name in job.needs else "The kubelets' policy requires"
    gpus = (
        f"the {pods.gpus} GPUs of a worker{role_suffix(job, pods)}"
        if has_roles(job)
        else f"a worker's {pods.gpus} GPUs"
    )
    text = f"{who} {gpus} in one {name} zone, but the largest in {pool_state.quota_pool} has {most}."
    figures = {"wanted": pods.gpus, "most": most}
    return Reason("zone_too_small", text, figures, "locality" if job.needs else field_of(job, pods, "gpus"))


def _domain_too_small(snapshot: Snapshot, job: Job, pods: PodSet, pool_state: PoolState) -> Reason | None:
    if (level := required_level(job)) < 0:
        return None
    sizes = pool_state.domain_sizes(pool_state.capacity_for(pods))
    if pods.count <= (most := sizes[level][0] if sizes else 0):
        return None
    name, workers = snapshot.levels[level], f"{pods.count} workers{role_suffix(job, pods)}"
    text = f"It needs {workers} in one {name}, but the largest {name} of {pool_state.quota_pool} holds {most}."
    return Reason("domain_too_small", text, {"wanted": pods.count, "most": most}, "topology")


def _pool_too_small(job: Job, pods: PodSet, pool_state: PoolState) -> Reason | None:
    if pods.count <= (most := pool_state.slots_when_empty(pods)):
        return None
    needs, figures = f"It needs {pods.count} workers{role_suffix(job, pods)}", {"wanted": pods.count, "most": most}
    if pods.shape.nodes is not None:
        text = f"{needs}, but the nodes of {_where(pool_state, pods)} that its selectors and volumes allow hold {most}."
    elif pods.gpus:
        text = f"{needs}, but all of {pool_state.quota_pool} holds {most}."
    else:
        text = f"{needs}, but the nodes of {_where(pool_state, pods)} hold {most}."
    if pods.max_per_node is not None:
        text += f" An anti-affinity or a host port allows {pods.max_per_node} on a node."
    return Reason("pool_too_small", text, figures, field_of(job, pods, "workers"))


def _roles_do_not_fit_together(snapshot: Snapshot, job: Job, pool_state: PoolState) -> Reason | None:
    if not has_roles(job):
        return None
    snapshot.work += len(job.pod_sets(pool_state.name)) ** 2 * min(len(pool_state.hosts), 2 * job.workers)
    if fits_when_empty(pool_state, job):
        return None
    figures = {"wanted": job.total_gpus}
    alone = f"Its roles, of {job.total_gpus} {pool_state.pool.noun}s in all, would each fit alone, but not together"
    if (level := required_level(job)) >= 0 and fits_when_empty(pool_state, replace(job, required=False)):
        text = f"{alone} in one {snapshot.levels[level]} of {pool_state.quota_pool}."
        return Reason("domain_too_small", text, figures, "topology")
    return Reason("pool_too_small", f"{alone}, even with all of {pool_state.quota_pool} free.", figures, "roles")


def _gpus_field(job: Job) -> str:
    return "roles" if has_roles(job) else "gpus"


def _never_lent(snapshot: Snapshot, job: Job, pool_state: PoolState) -> Reason | None:
    """Returns a reason if the job needs more GPUs than are left once other tenants' unlendable ones are set aside."""
    wanted, branch = pool_state.charge(job), snapshot.ledger.account(job, pool_state.name)
    kept: float = 0  # by all but the job's own team and departments
    while wanted and (above := branch.parent):
        kept += above.unlendable_below - max(branch.unlendable, branch.unlendable_below)
        size = above.quota.limit if above.parent else pool_state.cards
        if kept and size is not None and wanted > size - kept:
            where = above.tenant or pool_state.quota_pool
            text = f"It needs {wanted:g} GPUs, but of the {size} in {where}, others never lend {kept:g}."
            return Reason("never_lent", text, {"wanted": wanted, "most": size - kept}, _gpus_field(job))
        branch = above
    return None


def _over_quota(snapshot: Snapshot, job: Job, pool_state: PoolState) -> Reason | None:
    pool = pool_state.quota_pool
    if snapshot.ledger.account(job, pool_state.name).quota.limit == 0:
        return Reason("no_quota", f"{job.tenant} has no quota in {pool}. A lead can ask for some.", {}, "pool")
    if not (violations := snapshot.ledger.permanent_violations(job, pool_state.name)):
        return None
    violation = violations[0]
    code, field, bound = QUOTA_BOUNDS[violation.rule]
    unit, scale = QUOTA_UNITS[violation.resource]
    wanted, most = (amount / scale if scale > 1 else amount for amount in (violation.wanted, violation.allowed))
    bound = bound.format(tenant=violation.tenant, pool=pool, tier=job.tier.name)
    text = f"It needs {wanted:g} {unit}, but {bound} is {most:g}."
    return Reason(
        code, text, {"wanted": wanted, "most": most}, "roles" if has_roles(job) and field != "tier" else field
    )
