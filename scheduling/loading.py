"""Rows -> the engine's snapshot."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace
from datetime import datetime

from django.db.models import Max

from scheduling.backoff import held_for_image
from scheduling.consumption import Consumption, stored
from scheduling.engine import types
from scheduling.engine.feasibility import Reason, why_never
from scheduling.engine.keeping import keep_room
from scheduling.engine.snapshot import Snapshot
from scheduling.headroom import open_asks, unbuilt_nodes
from scheduling.lane_pools import lane_of, open_lane, split_lane
from scheduling.lanes import in_lanes, lanes_for, open_at_its_largest
from scheduling.locality import as_promised, needs_of, zones_of
from scheduling.models import Attempt, ClusterStatus, FailedSave, GpuUse, Hold, Job, Node
from tenants.entitlements import Entitlement, Key, entitlements
from tenants.models import Cluster, Grant, PersonCap, Pool, Tenant, Tier


def load_snapshot(cluster: Cluster, now: datetime) -> Snapshot:
    pools = list(cluster.pools.all())
    status = ClusterStatus.objects.filter(cluster=cluster).first() or ClusterStatus()
    tenants = _tenants(pools, entitlements(now, pools), stored(status), status.namespace_room, _idling(pools, now))
    snapshot = _empty(cluster, pools, tenants, now)
    snapshot.swept_at = status.swept_at.timestamp() if status.swept_at else snapshot.swept_at
    snapshot.reserved_for = status.reserved_for
    pool_names = {pool.pk: pool.name for pool in pools}
    unreliable = set(FailedSave.objects.values_list("tenant_id", "image"))
    unfinished = cluster.jobs.in_play().select_related("tier", "tenant")
    rows = unfinished.defer("command", "env", "labels", "volumes", "secrets", "ports").in_bulk()
    for pk, until in held_for_image(cluster, rows.values(), now).items():
        rows[pk].not_before = max(until, rows[pk].not_before or until)
    jobs = {pk: engine_job(row, (row.tenant_id, row.image) in unreliable, snapshot) for pk, row in rows.items()}

    # Outside a transaction these reads can straddle a write, so what does not match up is left to the next cycle.
    attempts = Attempt.objects.live().filter(pool__in=pools).annotate(saved_at=Max("checkpoints__completed_at"))
    drifting = []
    for attempt in attempts:
        if job := jobs.get(attempt.job_id):
            attempt.job = rows[job.id]
            drifting += [job.id] if attempt.may_drift and not attempt.outcome else []
            started_at, saved_at = attempt.started_at.timestamp(), vars(attempt)["saved_at"]
            lane = open_lane(snapshot, pool_names[attempt.pool_id], attempt.device)
            if attempt.job.wants_slices and lane not in job.pools:  # the layouts have changed since it started
                job = jobs[job.id] = replace(job, pools=(*job.pools, lane))
            snapshot.add_run(
                run := types.Run(
                    as_promised(job, attempt) if job.wishes else job,
                    lane,
                    tuple(attempt.nodes),
                    started_at,
                    saved_at=saved_at.timestamp() if saved_at else started_at,
                    stopping=attempt.notice_at is not None,
                    backfill_for=attempt.backfill_for_id,
                )
            )
            if attempt.running_at and not run.stopping:
                snapshot.fleets[lane].seat(run)
    for hold in Hold.objects.filter(pool__in=pools):
        last = snapshot.runs.get(hold.job_id)
        if (job := jobs.get(hold.job_id)) and (last is None or last.stopping):
            lane = open_lane(snapshot, pool_names[hold.pool_id], hold.device)
            job = replace(job, pools=(*job.pools, lane)) if hold.device and lane not in job.pools else job
            snapshot.add_hold(types.Hold(job, lane, tuple(hold.nodes), hold.since.timestamp()))
    for job in jobs.values():
        if job.id not in snapshot.runs and job.id not in snapshot.holds:
            snapshot.enqueue(job)
    for job_id in drifting:
        _keep_free(snapshot, snapshot.runs[job_id])
    keep_room(snapshot, open_asks(pools))
    return snapshot


def load_tenants(pools: list[Pool], at: datetime) -> list[types.Tenant]:
    """The tree, with the quotas in force at that time, but nothing of what has been used."""
    return _tenants(pools, entitlements(at, pools), {}, {})


def _idling(pools: list[Pool], now: datetime) -> set[Key]:
    return GpuUse.objects.barred_teams([pool for pool in pools if pool.idle_bars_borrowing], now)


def _keep_free(snapshot: Snapshot, run: types.Run) -> None:
    """Until its pods are bound, any free GPU on one of its nodes may turn out to be theirs. Nobody pays for those."""
    one_gpu = replace(run.job, gpus=1, cpu=0, memory=0)
    for host in filter(None, map(snapshot.fleets[run.pool].hosts.get, set(run.nodes))):
        if host.gpus >= run.job.gpus:
            snapshot.occupy(one_gpu, run.pool, (host.name,) * host.gpus)


def load_largest(cluster: Cluster, now: datetime) -> Snapshot:
    """The cluster empty, fully grown and with its cards whole, and each quota at the most that it will ever be."""
    pools = list(cluster.pools.all())
    largest = entitlements(now, pools)
    for moment in set(Grant.objects.filter(pool__in=pools, starts_at__gt=now).values_list("starts_at", flat=True)):
        for key, later in entitlements(moment, pools).items():
            largest[key] = largest.get(key, Entitlement()).at_least(later)
    return _empty(cluster, pools, _tenants(pools, largest, {}, {}), now, uncut=True)


def engine_job(job: Job, failed_to_save: bool = False, within: Snapshot | None = None) -> types.Job:
    """A job that has not been saved yet, as in a dry run, has the id 0. One for slices needs a snapshot."""
    levels = job.cluster.levels if job.topology else ()
    level = levels.index(job.topology["level"]) if job.topology and job.topology["level"] in levels else None
    return types.Job(
        id=job.pk or 0,
        tenant=job.tenant.name,
        tier=engine_tier(job.tier),
        pools=lanes_for(job, within) if within else tuple(job.pools),
        workers=job.workers,
        gpus=job.gpus,
        cpu=job.cpu_millis,
        memory=job.memory_bytes,
        owner=job.submitted_by if job.owner_id else None,
        level=level,
        required=bool(level is not None and job.topology and job.topology["required"]),
        exclusive=job.exclusive,
        tolerations=frozenset(job.tolerations),
        time_limit=job.time_limit_s and job.time_limit_s + job.tier.grace_s,
        checkpoint_every=job.checkpoint["every_s"] if job.checkpoint else None,
        saves_on_notice=job.saves_on_notice and not failed_to_save,
        movable=job.movable,
        save_time=job.save_s,
        restore_time=job.restore_s,
        interruptions=job.interruptions,
        submitted_at=job.eligible_at.timestamp(),
        queued_at=(job.requeued_at or job.eligible_at).timestamp(),
        not_before=job.not_before.timestamp() if job.not_before else None,
        has_pods=job.is_bare_pod,
        needs=needs_of(job, required=True),
        wishes=needs_of(job, required=False),
        precedence=job.precedence,
        promoted=job.submitted_priority is not None and job.tier.priority > job.submitted_priority,
    )


def why_it_never_fits(job: Job, largest: Snapshot) -> Reason | None:
    """Under any layout of the cards."""
    open_at_its_largest(largest, job)
    return why_never(largest, engine_job(job, within=largest))


def engine_tier(tier: Tier) -> types.Tier:
    return types.Tier(tier.name, tier.priority, tier.preemptible, tier.can_borrow, tier.grace_s, tier.min_run_s)


def _empty(
    cluster: Cluster, pools: list[Pool], tenants: list[types.Tenant], now: datetime, *, uncut: bool = False
) -> Snapshot:
    settings = {
        pool.name: types.Pool(
            pool.name, pool.moves, pool.fair_share_preemption, pool.model, one_tenant_a_node=not pool.mixes_teams
        )
        for pool in pools
    }
    nodes = []
    for node, row in _nodes(cluster, pools, now):
        whole = node
        if uncut and row.split_cards:
            whole = replace(node, capacity=replace(node.capacity, gpus=row.cards), split=0, zones=())
        nodes += [whole] if uncut else [whole, *in_lanes(node, row)]
    if uncut:
        nodes += list(unbuilt_nodes(pools, nodes, len(cluster.levels)))
    lanes = [lane_of(settings[pool], device) for pool, device in {split_lane(node.pool) for node in nodes} if device]
    return Snapshot(cluster.levels, [*settings.values(), *lanes], nodes, tenants, now=now.timestamp())


def _nodes(cluster: Cluster, pools: list[Pool], now: datetime) -> Iterator[tuple[types.Node, Node]]:
    pool_of = {pool.model: pool.name for pool in pools}
    depth, planned = len(cluster.levels), list(cluster.maintenance.unexpired(now))
    cordoned = set(cluster.cordons.in_force().values_list("node", flat=True))
    for row in Node.objects.filter(cluster=cluster, model__in=pool_of):
        node = types.Node(
            row.name,
            pool_of[row.model],
            types.Resources(row.gpus, row.cpu_millis, row.memory_bytes, row.pods),
            (*row.domains, *[""] * depth)[:depth],  # the levels may have changed since it was seen
            types.Resources(row.external_gpus, row.external_cpu_millis, row.external_memory_bytes, row.external_pods),
            schedulable=row.is_schedulable and row.name not in cordoned,
            taints=frozenset(row.taints),
            maintenance=tuple(
                types.Window(window.starts_at.timestamp(), window.ends_at.timestamp())
                for window in planned
                if window.covers(row, pool_of[row.model])
            ),
            split=row.split_cards,
            traits=frozenset(row.promises),
            zones=zones_of(row.promises),
        )
        yield node, row


def _tenants(
    pools: list[Pool],
    quotas: dict[Key, Entitlement],
    used: dict[Key, Consumption],
    rooms: dict[str, dict[str, int]],
    idling: Container[Key] = (),
) -> list[types.Tenant]:
    pool_of = {pool.pk: pool for pool in pools}
    most_gpus: Counter[int] = Counter()
    held: dict[int, dict[str, types.Quota]] = defaultdict(dict)
    for (tenant_id, pool_id), quota in quotas.items():
        pool = pool_of[pool_id]
        held[tenant_id][pool.name] = _quota(quota, pool, used.get((tenant_id, pool_id), Consumption()))
        if (tenant_id, pool_id) in idling:
            held[tenant_id][pool.name] = replace(held[tenant_id][pool.name], idling=True)
        most_gpus[tenant_id] += pool.most_gpus if quota.limit is None else quota.limit
    lead_caps: dict[int, dict[str | None, int]] = defaultdict(dict)
    for tenant_id, username, gpus in PersonCap.objects.values_list("tenant", "user__username", "gpus"):
        lead_caps[tenant_id][username] = gpus
    tenants = Tenant.objects.in_bulk()
    return [
        types.Tenant(
            tenant.name,
            held[pk],
            tenants[tenant.parent_id].name if tenant.parent_id else None,
            tenant.cpu_limit_millis,
            tenant.memory_limit_bytes,
            tenant.person_limit,
            _binding(rooms.get(tenant.namespace, {}), tenant, most_gpus[pk]),
            lead_caps[pk],
        )
        for pk, tenant in tenants.items()
    ]


def _binding(room: dict[str, int], tenant: Tenant, most_gpus: int) -> dict[str, int]:
    """Fairway's own ResourceQuota only repeats the tenant's limits, until other pods take some of it."""
    limits = {"gpus": most_gpus, "cpu": tenant.cpu_limit_millis, "memory": tenant.memory_limit_bytes}
    return {name: left for name, left in room.items() if (limit := limits.get(name)) is None or left < limit}


def _quota(quota: Entitlement, pool: Pool, used: Consumption) -> types.Quota:
    allowed, overspent = quota.budget.gpu_hours(pool), None
    if allowed is not None and used.spent_hours >= allowed:
        overspent = types.Overspent.HARD if quota.budget.hard else types.Overspent.SOFT
    return types.Quota(quota.guaranteed, quota.limit, quota.weight, quota.lend_limit, used.past_use, overspent)
