"""Converts a trace to the engine's types. A job's duration is left out, since the engine never knows it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from scheduling.engine.resources import GIB, Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import NO_POOL, Job, Node, Quota, Role, Tenant, Window, one_role
from scheduling.simulator.trace import LEVELS, Trace, TraceJob, TraceRole

UNLIMITED = 2**62


def empty_snapshot(trace: Trace, tenants: list[Tenant], tuning: Tuning) -> Snapshot:
    """Returns a snapshot of the trace's nodes and these tenants, with no jobs."""
    windows = defaultdict(list)
    for window in trace.maintenance:
        windows[window.node].append(Window(window.start_s, window.end_s))
    nodes = [
        Node(
            node.node,
            node.pool if node.gpus else NO_POOL,
            Resources(
                gpus=node.gpus,
                cpu=_scaled(node.cpus, 1000) or UNLIMITED,
                memory=_scaled(node.memory_gib, GIB) or UNLIMITED,
                pods=UNLIMITED,
            ),
            (node.block, node.rack),
            maintenance=tuple(windows[node.node]),
        )
        for node in trace.nodes
    ]
    return Snapshot(LEVELS, trace.pools_by_name().values(), nodes, tenants, tuning)


def tenants_at(trace: Trace, now: float | None) -> list[Tenant]:
    """Returns the tenants with the grants that are in force at `now`, or with all grants if it is None."""
    tenants = {row.parent: Tenant(row.parent) for row in trace.tenants if row.parent}
    for row in trace.tenants:
        known = tenants.get(row.tenant) or Tenant(row.tenant)
        guaranteed, limit = row.guaranteed_gpus, row.limit_gpus
        for grant in trace.grants:
            in_force = now is None or (grant.start_s <= now and (grant.end_s is None or now < grant.end_s))
            if in_force and (grant.tenant, grant.pool) == (row.tenant, row.pool):
                guaranteed += grant.guaranteed_gpus
                if limit is not None:
                    limit += grant.guaranteed_gpus if grant.limit_gpus is None else grant.limit_gpus
        tenants[row.tenant] = replace(
            known,
            quotas={**known.quotas, row.pool: Quota(guaranteed, limit, row.weight, row.lend_limit_gpus)},
            parent=row.parent or known.parent,
            cpu_limit=_scaled(row.cpu_limit, 1000) or known.cpu_limit,
            memory_limit=_scaled(row.memory_limit_gib, GIB) or known.memory_limit,
            person_limit=row.person_limit_gpus or known.person_limit,
        )
    return list(tenants.values())


def engine_jobs(trace: Trace) -> list[Job]:
    """Returns the trace's jobs for the engine. A job's id is its index in the trace."""
    tiers, default_pools = trace.tiers_by_name(), _default_pools(trace)
    return [
        Job(
            id=index,
            tenant=job.tenant,
            tier=tiers[job.tier],
            roles=_roles(job, job.pools or default_pools[job.tenant]),
            any_pool=job.any_pool or not job.pools,
            owner=job.owner,
            level=LEVELS.index(job.required_level) if job.required_level else None,
            required=job.required_level is not None,
            exclusive=job.exclusive,
            time_limit=job.time_limit_s,
            checkpoint_every=job.checkpoint_every_s or None,
            saves_on_notice=job.saves_on_notice,
            movable=job.movable,
            accepts_spread=job.allow_spread,
            min_workers=job.min_workers if job.min_workers != job.workers else None,
            submitted_at=job.submit_s,
            queued_at=job.submit_s,
        )
        for index, job in enumerate(trace.jobs)
    ]


def _default_pools(trace: Trace) -> dict[str, tuple[str, ...]]:
    """Returns, by team, the pools of a job that names none. As in the portal, the largest guarantee is first."""
    guarantees, pools = {(row.tenant, row.pool): row.guaranteed_gpus for row in trace.tenants}, trace.pool_names()
    return {
        team: tuple(sorted(pools, key=lambda pool: (-guarantees.get((team, pool), -1), pool)))
        for team in {job.tenant for job in trace.jobs}
    }


def _roles(job: TraceJob, pools: tuple[str, ...]) -> Mapping[str, tuple[Role, ...]]:
    def asks(each: TraceJob | TraceRole) -> dict[str, int]:
        cpu, memory = round(each.cpus_per_worker * 1000), round(each.memory_gib_per_worker * GIB)
        return {"gpus": each.gpus_per_worker, "cpu": cpu, "memory": memory}

    if job.roles:
        return dict.fromkeys(pools, tuple(Role(each.role, each.workers, Resources(asks(each))) for each in job.roles))
    gpus, cpu, memory = asks(job).values()
    return one_role(pools, job.workers, gpus, cpu, memory)


def _scaled(amount: float | None, unit: int) -> int | None:
    return None if amount is None else round(amount * unit)
