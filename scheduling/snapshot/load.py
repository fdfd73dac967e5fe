"""A cluster as it is now: its fleet and quotas, what runs, the places that are held, and the queue."""

from collections.abc import Collection, Container, Mapping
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
from scheduling.snapshot.cache import KnownRun, Standing, bring_up_to_date
from scheduling.snapshot.flavor_pools import open_flavor, with_flavors
from scheduling.snapshot.fleet import build_empty_snapshot
from scheduling.snapshot.jobs import JobInPlay, jobs_in_play
from scheduling.snapshot.locality import with_guaranteed_locality
from scheduling.snapshot.quotas import to_engine_tenants
from scheduling.snapshot.roles import get_role_planner
from scheduling.snapshot.rows import get_last_saves, get_nodes, get_tenants, list_live_attempts
from tenants.models import Cluster
from tenants.queries.entitlements import entitlements


def load_snapshot(
    cluster: Cluster,
    now: datetime,
    *,
    queue_of: Container[str] | None = None,
    waiting: Collection[int] | None = None,
    standing: Standing | None = None,
) -> Snapshot:
    """Outside a transaction its reads can straddle a write, so what does not match up is left to the next cycle.

    With `queue_of`, only those teams' jobs are in its queue. With `waiting`, only those jobs are sure to be right in
    it, which is enough to verify decisions about them. With `standing`, it may be the last one, brought up to date.
    With both, the other jobs' runs are as that one had them. Only the lease's holder starts or ends a run.
    """
    pools = list(cluster.pools.all())
    status = ClusterStatus.objects.filter(cluster=cluster).first() or ClusterStatus()
    idling = GpuUse.objects.barred_teams([pool for pool in pools if pool.idle_bars_borrowing], now)
    rows = get_tenants()
    quotas = entitlements(now, pools, tenants=rows)
    tenants = to_engine_tenants(rows, pools, quotas, load_consumption(status), status.namespace_room, idling)
    earlier = standing.take(cluster, pools, tenants, now) if standing else None
    nodes = get_nodes(cluster)
    snapshot = earlier or build_empty_snapshot(cluster, pools, nodes, tenants, now)
    snapshot.periodic_pass_at = status.swept_at.timestamp() if status.swept_at else -inf
    snapshot.reserved_for = status.reserved_for

    held, asks = list(Hold.objects.filter(pool__in=pools)), list_open_requests(pools)
    wanted = None if waiting is None else {*waiting, *(hold.job_id for hold in held), *(ask.job for ask in asks)}
    among, pool_names = wanted if earlier else None, {pool.pk: pool.name for pool in pools}
    attempts, live = list_live_attempts(cluster, among), Attempt.objects.live().filter(pool__in=pools)
    jobs = jobs_in_play(cluster, snapshot, get_role_planner(cluster, nodes), now, wanted, with_placed=among is None)
    attempts = [attempt for attempt in attempts if attempt.job_id in jobs]
    saves = get_last_saves(live if among is None else live.filter(job__in=among))
    earlier_runs = standing.runs if standing and earlier else {}
    known_runs = {} if among is None else {pk: known for pk, known in earlier_runs.items() if pk not in among}
    known_runs |= _runs(snapshot, attempts, jobs, pool_names, saves, earlier_runs)
    runs = {pk: known.run for pk, known in known_runs.items()}
    holds = {
        hold.job_id: _hold(snapshot, jobs[hold.job_id], hold, pool_names[hold.pool_id])
        for hold in held
        if hold.job_id in jobs and (hold.job_id not in runs or runs[hold.job_id].stopping)
    }
    queue = {pk: known.job for pk, known in jobs.items() if pk not in runs and pk not in holds}
    if earlier:
        bring_up_to_date(snapshot, runs, holds.values(), queue, among)
    else:
        for attempt in attempts:
            snapshot.add_run(run := runs[attempt.job_id])
            if attempt.running_at and not run.stopping:
                snapshot.pool_states[run.pool].mark_allocated(run)
        for hold in holds.values():
            snapshot.add_hold(hold)
        snapshot.enqueue_all(job for job in queue.values() if queue_of is None or job.tenant in queue_of)

    # Neither of these can be undone.
    drifting = [runs[attempt.job_id] for attempt in attempts if attempt.may_drift and not attempt.outcome]
    for run in drifting:
        _keep_free(snapshot, run)
    book_requested_nodes(snapshot, asks)
    if standing and (earlier or waiting is None) and not (drifting or asks):
        standing.keep(snapshot, known_runs)
    return snapshot


def _runs(
    snapshot: Snapshot,
    attempts: list[Attempt],
    jobs: Mapping[int, JobInPlay],
    pool_names: Mapping[int, str],
    saves: Mapping[int, datetime],
    earlier: Mapping[int, KnownRun],
) -> dict[int, KnownRun]:
    runs = {}
    for attempt in attempts:
        job, saved_at, known = jobs[attempt.job_id], saves.get(attempt.pk), earlier.get(attempt.job_id)
        if not (known and known.job is job and known.attempt is attempt and known.saved_at == saved_at):
            run = _run(snapshot, job, attempt, pool_names[attempt.pool_id], saved_at)
            known = KnownRun(run, job, attempt, saved_at)
        runs[attempt.job_id] = known
    return runs


def _run(snapshot: Snapshot, known: JobInPlay, attempt: Attempt, pool: str, saved_at: datetime | None) -> types.Run:
    flavor = open_flavor(snapshot, pool, attempt.device)
    as_queued = _accepting(flavor, known)
    job = _as_started(as_queued, flavor, attempt)
    return types.Run(
        with_guaranteed_locality(job, attempt) if job.wishes else job,
        flavor,
        tuple(attempt.nodes),
        attempt.started_at.timestamp(),
        saved_at=(saved_at or attempt.started_at).timestamp(),
        stopping=attempt.notice_at is not None,
        backfill_for=attempt.backfill_for_id,
        as_queued=None if job is as_queued else as_queued,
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


def _hold(snapshot: Snapshot, known: JobInPlay, hold: Hold, pool: str) -> types.Hold:
    flavor = open_flavor(snapshot, pool, hold.device)
    return types.Hold(_accepting(flavor, known), flavor, tuple(hold.nodes), hold.since.timestamp())


def _accepting(flavor: str, known: JobInPlay) -> types.Job:
    """The layouts may have changed since it was placed."""
    job = known.job
    return job if flavor in job.roles else with_flavors(job, (*job.pools, flavor))


def _keep_free(snapshot: Snapshot, run: types.Run) -> None:
    """Until its pods are bound, any free GPU on one of its nodes may turn out to be theirs. Nobody pays for those."""
    for host in filter(None, map(snapshot.pool_states[run.pool].hosts.get, set(run.nodes))):
        if any(0 < pods.gpus <= host.gpus for pods in run.job.pod_sets(run.pool)):
            snapshot.withhold_free_gpus(run.pool, host.name)
