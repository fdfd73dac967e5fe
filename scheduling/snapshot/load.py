"""Loads a cluster's snapshot: its fleet and quotas, its runs, its holds and its queue."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from math import inf

from scheduling.engine import types
from scheduling.engine.autoscaling.booking import book_requested_nodes
from scheduling.engine.resources import Resources, on_every_node
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Attempt, ClusterStatus, GpuUse, Hold
from scheduling.reports.consumption import load_consumption
from scheduling.snapshot.autoscaling import list_open_requests
from scheduling.snapshot.flavor_pools import open_flavor, with_flavors
from scheduling.snapshot.fleet import FleetRows, build_empty_snapshot
from scheduling.snapshot.incremental import LoadedSnapshot, SnapshotCache, update_snapshot
from scheduling.snapshot.jobs import load_jobs
from scheduling.snapshot.locality import with_guaranteed_locality
from scheduling.snapshot.quotas import to_engine_tenants
from scheduling.snapshot.roles import get_role_planner
from scheduling.snapshot.rows import LiveAttempt, get_live_attempts, get_tenants
from scheduling.snapshot.stop_times import load_stop_times
from tenants.models import Cluster, Tenant
from tenants.queries.effective_quotas import get_effective_quotas


def load_snapshot(
    cluster: Cluster,
    now: datetime,
    *,
    queue_of: Container[str] | None = None,
    waiting: Collection[int] | None = None,
    cache: SnapshotCache | None = None,
) -> Snapshot:
    """Returns the cluster as the engine sees it. With a `cache`, that may be the last snapshot, brought up to date.

    A caller that needs only part of the queue saves time by naming the teams in `queue_of`, or the jobs in `waiting`.
    Outside a transaction the reads can straddle a write, so what does not match up is left to the next cycle.
    """
    fleet, teams = FleetRows.load(cluster, now), get_tenants()
    status = ClusterStatus.objects.filter(cluster=cluster).first() or ClusterStatus()
    tenants = _load_tenants(fleet, teams, status)
    last = cache.take(fleet) if cache else None
    snapshot = last.snapshot if last else build_empty_snapshot(fleet, tenants)
    if last and tenants != last.tenants:  # as they do each minute, by their past use
        snapshot.set_tenants(tenants, now.timestamp())
    snapshot.periodic_cycle_at = status.swept_at.timestamp() if status.swept_at else -inf
    snapshot.reserved_for, snapshot.failed_turn_at = status.reserved_for, status.failed_turn_at
    snapshot.update_stop_times(load_stop_times(status))

    held, requests = list(Hold.objects.filter(pool__in=fleet.pools)), list_open_requests(fleet.pools)
    live = get_live_attempts(cluster)
    jobs = load_jobs(cluster, teams, snapshot, get_role_planner(cluster, fleet.nodes), now)
    attempts = {attempt.row.job_id: attempt for attempt in live.values() if attempt.row.job_id in jobs}
    if last:  # the jobs to put into the snapshot, or to replace in it
        selected = {*last.find_changed_jobs(jobs, attempts), *snapshot.holds, *(hold.job_id for hold in held)}
    elif waiting is not None:
        selected = {*waiting, *attempts, *(hold.job_id for hold in held), *(request.job for request in requests)}
    else:
        selected = set(jobs)

    pools = {pool.pk: pool.name for pool in fleet.pools}
    runs = {pk: _to_engine_run(snapshot, jobs[pk], each, pools) for pk, each in attempts.items() if pk in selected}
    holds = {
        hold.job_id: _to_engine_hold(snapshot, jobs[hold.job_id], hold, pools)
        for hold in held
        if hold.job_id in jobs and (hold.job_id not in runs or runs[hold.job_id].stopping)
    }
    queue = {pk: jobs[pk] for pk in sorted(selected) if pk in jobs and pk not in runs and pk not in holds}
    if last:
        update_snapshot(snapshot, selected, runs, holds, queue)
    else:
        shown = (job for job in queue.values() if queue_of is None or job.tenant in queue_of)
        _fill_snapshot(snapshot, attempts, runs.values(), holds.values(), shown)

    # Neither of these two steps can be undone, so a snapshot that has had one is not cached.
    unbound = [pk for pk, (attempt, _) in attempts.items() if attempt.may_bind_elsewhere and not attempt.outcome]
    for pk in unbound:
        _withhold_free_gpus(snapshot, snapshot.runs[pk])
    book_requested_nodes(snapshot, requests)
    is_whole = last or (waiting is None and queue_of is None)
    if cache and is_whole and not (unbound or requests):
        cache.put(LoadedSnapshot(snapshot, fleet, tenants, jobs, attempts))
    return snapshot


def _load_tenants(fleet: FleetRows, teams: Mapping[int, Tenant], status: ClusterStatus) -> list[types.Tenant]:
    idling = GpuUse.objects.barred_from_borrowing([pool for pool in fleet.pools if pool.idle_bars_borrowing], fleet.now)
    quotas = get_effective_quotas(fleet.now, fleet.pools, tenants=teams)
    return to_engine_tenants(teams, fleet.pools, quotas, load_consumption(status), status.namespace_room, idling)


def _fill_snapshot(
    snapshot: Snapshot,
    attempts: Mapping[int, LiveAttempt],
    runs: Iterable[types.Run],
    holds: Iterable[types.Hold],
    queue: Iterable[types.Job],
) -> None:
    for run in runs:
        snapshot.add_run(run)
        if attempts[run.job.id].row.running_at and not run.stopping:
            snapshot.pool_states[run.pool].mark_allocated(run)
    for hold in holds:
        snapshot.add_hold(hold)
    snapshot.enqueue_all(queue)


def _to_engine_run(snapshot: Snapshot, queued: types.Job, live: LiveAttempt, pools: Mapping[int, str]) -> types.Run:
    attempt, saved_at = live
    flavor = open_flavor(snapshot, pools[attempt.pool_id], attempt.device)
    as_queued = _with_flavor(queued, flavor).resized(len(attempt.nodes))
    job = _as_started(as_queued, flavor, attempt)
    return types.Run(
        with_guaranteed_locality(job, attempt) if job.prefers else job,
        flavor,
        tuple(attempt.nodes),
        attempt.started_at.timestamp(),
        saved_at=(saved_at or attempt.started_at).timestamp(),
        stopping=attempt.notice_at is not None,
        backfill_for=attempt.backfill_for_id,
        as_queued=None if job is as_queued else as_queued,
        team_times=snapshot.team_times(job),
        startup=((attempt.running_at or attempt.started_at) - attempt.started_at).total_seconds(),
    )


def _as_started(job: types.Job, flavor: str, attempt: Attempt) -> types.Job:
    """Returns the job with what its pods were given, which may be more than the engine planned."""
    roles = tuple(
        replace(role, resources=Resources({**given, **_host_ports(role)}, gpus=role.resources.gpus))
        if (given := attempt.resources.get(role.name))
        else role
        for role in job.roles[flavor]
    )
    return job if roles == job.roles[flavor] else replace(job, roles={**job.roles, flavor: roles})


def _host_ports(role: types.Role) -> dict[str, int]:
    return {name: amount for name, amount in role.resources.extra if on_every_node(name)}


def _to_engine_hold(snapshot: Snapshot, job: types.Job, hold: Hold, pools: Mapping[int, str]) -> types.Hold:
    flavor = open_flavor(snapshot, pools[hold.pool_id], hold.device)
    held = _with_flavor(job, flavor).resized(len(hold.nodes))
    return types.Hold(held, flavor, tuple(hold.nodes), hold.since.timestamp())


def _with_flavor(job: types.Job, flavor: str) -> types.Job:
    """Returns the job with roles in this flavor, which it lacks if the MIG layouts have changed since it was placed."""
    return job if flavor in job.roles else with_flavors(job, (*job.pools, flavor))


def _withhold_free_gpus(snapshot: Snapshot, run: types.Run) -> None:
    """Keeps other jobs off the free GPUs of a run's nodes, at no charge: its unbound pods may yet take any of them."""
    for host in filter(None, map(snapshot.pool_states[run.pool].hosts.get, set(run.nodes))):
        if any(0 < pods.gpus <= host.free_gpus for pods in run.job.pod_sets(run.pool)):
            snapshot.withhold_free_gpus(run.pool, host.name)
