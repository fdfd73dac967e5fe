"""A cluster as it is now: its fleet and quotas, what runs, the places that are held, and the queue."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from scheduling.consumption import stored
from scheduling.engine import types
from scheduling.engine.keeping import keep_room
from scheduling.engine.snapshot import Snapshot
from scheduling.headroom import open_asks
from scheduling.lane_pools import open_lane
from scheduling.live_rows import last_saves, live_attempts
from scheduling.loading.fleet import empty_snapshot
from scheduling.loading.jobs import JobInPlay, jobs_in_play
from scheduling.loading.quotas import engine_tenants
from scheduling.locality import as_promised
from scheduling.models import Attempt, ClusterStatus, GpuUse, Hold
from tenants.entitlements import entitlements
from tenants.models import Cluster


def load_snapshot(
    cluster: Cluster, now: datetime, *, queue_of: Container[str] | None = None, waiting: Collection[int] | None = None
) -> Snapshot:
    """Outside a transaction its reads can straddle a write, so what does not match up is left to the next cycle.

    With `queue_of`, only those teams' jobs are in its queue. With `waiting`, only those jobs are, which is enough to
    verify decisions about them.
    """
    pools = list(cluster.pools.all())
    status = ClusterStatus.objects.filter(cluster=cluster).first() or ClusterStatus()
    idling = GpuUse.objects.barred_teams([pool for pool in pools if pool.idle_bars_borrowing], now)
    tenants = engine_tenants(pools, entitlements(now, pools), stored(status), status.namespace_room, idling)
    snapshot = empty_snapshot(cluster, pools, tenants, now)
    snapshot.swept_at = status.swept_at.timestamp() if status.swept_at else snapshot.swept_at
    snapshot.reserved_for = status.reserved_for
    attempts, holds, asks = live_attempts(cluster), list(Hold.objects.filter(pool__in=pools)), open_asks(pools)
    placed = (*(hold.job_id for hold in holds), *(ask.job for ask in asks))
    jobs = jobs_in_play(cluster, snapshot, now, None if waiting is None else {*waiting, *placed})
    pool_names = {pool.pk: pool.name for pool in pools}

    drifting, saves = [], last_saves(Attempt.objects.live().filter(pool__in=pools))
    for attempt in attempts:
        if known := jobs.get(attempt.job_id):
            run = _add_run(snapshot, known, attempt, pool_names[attempt.pool_id], saves.get(attempt.pk))
            drifting += [run] if attempt.may_drift and not attempt.outcome else []
    _add_holds(snapshot, holds, jobs, pool_names)
    queue = (known.job for pk, known in jobs.items() if pk not in snapshot.runs and pk not in snapshot.holds)
    snapshot.enqueue_all(queue if queue_of is None else (job for job in queue if job.tenant in queue_of))
    for run in drifting:
        _keep_free(snapshot, run)
    keep_room(snapshot, asks)
    return snapshot


def _add_run(snapshot: Snapshot, known: JobInPlay, attempt: Attempt, pool: str, saved_at: datetime | None) -> types.Run:
    job, lane = known.job, open_lane(snapshot, pool, attempt.device)
    if known.row and lane not in job.pools:  # the layouts have changed since it started
        job = replace(job, pools=(*job.pools, lane))
    run = types.Run(
        as_promised(job, attempt) if job.wishes else job,
        lane,
        tuple(attempt.nodes),
        attempt.started_at.timestamp(),
        saved_at=(saved_at or attempt.started_at).timestamp(),
        stopping=attempt.notice_at is not None,
        backfill_for=attempt.backfill_for_id,
    )
    snapshot.add_run(run)
    if attempt.running_at and not run.stopping:
        snapshot.fleets[lane].seat(run)
    return run


def _add_holds(
    snapshot: Snapshot, holds: Iterable[Hold], jobs: Mapping[int, JobInPlay], pool_names: Mapping[int, str]
) -> None:
    for hold in holds:
        last = snapshot.runs.get(hold.job_id)
        if (known := jobs.get(hold.job_id)) and (last is None or last.stopping):
            job, lane = known.job, open_lane(snapshot, pool_names[hold.pool_id], hold.device)
            job = replace(job, pools=(*job.pools, lane)) if known.row and lane not in job.pools else job
            snapshot.add_hold(types.Hold(job, lane, tuple(hold.nodes), hold.since.timestamp()))


def _keep_free(snapshot: Snapshot, run: types.Run) -> None:
    """Until its pods are bound, any free GPU on one of its nodes may turn out to be theirs. Nobody pays for those."""
    one_gpu = replace(run.job, gpus=1, cpu=0, memory=0)
    for host in filter(None, map(snapshot.fleets[run.pool].hosts.get, set(run.nodes))):
        if host.gpus >= run.job.gpus:
            snapshot.occupy(one_gpu, run.pool, (host.name,) * host.gpus)
