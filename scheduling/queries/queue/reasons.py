"""Computes the pending reason, queue position and start estimate of waiting jobs.

Everything here works on a new snapshot. Pages and the API go through `publisher`, which spares them that in a busy
cluster.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from django.utils import timezone

from scheduling.actions.jobs.spread import with_spread_hint
from scheduling.engine.explain.estimates import Estimate, estimate_starts
from scheduling.engine.explain.oversized import request_note
from scheduling.engine.explain.positions import positions
from scheduling.engine.explain.reasons import Explainer
from scheduling.engine.explain.wording import Reason
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.queries.queue.autoscaling import explain_with_autoscaling
from scheduling.snapshot.image_backoff import find_backed_off_jobs
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.preflight import UNCHECKED, PreflightResult, load_preflight_results
from tenants.formats.units import rough_duration
from tenants.models import Cluster, Grant

ESTIMATE_CPU_S = 2  # a start that takes longer than this to find counts as not in sight
IMAGE_PULL_FIELDS = ("state", "tenant", "image", "pull_secrets", "origin")  # all that `find_backed_off_jobs` reads
QUOTA_CODES = ("limit", "tier_cannot_borrow", "no_quota", "over_limit", "over_guarantee")

# By job id. None means that no start is in sight, and a missing job has not been estimated.
Estimates = Mapping[int, Estimate | None]


@dataclass(frozen=True)
class QueueStatus:
    """A waiting job's pending reason (`code`, `text` and `figures`), queue position and start estimate."""

    code: str
    text: str
    figures: Mapping[str, float]
    position: int  # in its first pool's queue, from 1
    estimated_start: datetime | None = None
    estimate_is_rough: bool = False
    estimate_is_pending: bool = False  # if false, a missing estimate means that no start is in sight


def explain_waiting(jobs: Iterable[Job], *, estimate_cpu_s: float | None = None) -> dict[int, QueueStatus]:
    """Returns the current `QueueStatus` of each of these jobs that is waiting, by id.

    `estimate_cpu_s` cuts the search for start estimates short, as in `search_estimates`.
    """
    jobs, now = list(jobs), timezone.now()
    queued, waits = group_queued_by_cluster(jobs), explain_throttled(jobs)
    for cluster in Cluster.objects.filter(pk__in=queued):
        snapshot, job_ids = load_snapshot(cluster, now), [job.pk for job in queued[cluster.pk]]
        estimates = search_estimates(snapshot, job_ids, now, estimate_cpu_s)
        waits |= explain_in_snapshot(cluster, snapshot, job_ids, estimates, now)
    return waits


def group_queued_by_cluster(jobs: Iterable[Job]) -> dict[int, list[Job]]:
    """Returns the jobs that are in a cluster's queue, by cluster id. A job behind its sweep's cap is not in one yet."""
    queued = defaultdict(list)
    for job in jobs:
        if job.state == Job.State.WAITING and not job.throttled:
            queued[job.cluster_id].append(job)
    return queued


def explain_throttled(jobs: Iterable[Job]) -> dict[int, QueueStatus]:
    """Returns the status of each of these jobs that is behind its sweep's cap, with its position in that sweep."""
    sweep_ids = {job.pk: job.sweep_id for job in jobs if job.state == Job.State.WAITING and job.throttled}
    if not sweep_ids:
        return {}
    throttled = Job.objects.throttled().filter(sweep__in=set(sweep_ids.values())).order_by("pk")
    seen, waits = Counter[int](), {}
    for job_id, sweep_id, cap in throttled.values_list("pk", "sweep", "sweep__max_running"):
        ahead = seen[sweep_id]
        seen[sweep_id] += 1
        if job_id in sweep_ids:
            place = f"it is behind {ahead:,} more" if ahead else "it is next"
            text = f"Its sweep runs {cap} at a time, and {place}."
            waits[job_id] = QueueStatus("sweep_cap", text, {"max_running": cap or 0, "ahead": ahead}, ahead + 1)
    return waits


def search_estimates(
    snapshot: Snapshot, job_ids: Iterable[int], now: datetime, cpu_s: float | None = None
) -> Estimates:
    """Runs the engine ahead to find when these jobs start, for at most `ESTIMATE_CPU_S` of this thread's CPU time.

    If a lower limit, `cpu_s`, ends the search, the jobs that it has not reached are left out, since a full search might
    still find their starts.
    """
    waiting = get_position_pools(snapshot, job_ids).keys()
    if not waiting or cpu_s == 0:
        return {}
    deadline = time.thread_time() + (cpu_s or ESTIMATE_CPU_S)
    found = estimate_starts(snapshot, set(waiting), now.timestamp(), lambda: time.thread_time() < deadline)
    return found if cpu_s and time.thread_time() >= deadline else dict.fromkeys(waiting) | found


def explain_in_snapshot(
    cluster: Cluster, snapshot: Snapshot, job_ids: Iterable[int], estimates: Estimates, now: datetime
) -> dict[int, QueueStatus]:
    """Returns the status of each of these jobs that is waiting in the snapshot, by id."""
    waits = explain_capacity(cluster, snapshot, job_ids, estimates, now)
    for pk, wait in waits.items():
        if wait.code == "locality":
            waits[pk] = replace(wait, text=with_spread_hint(wait.text, pk))
    blocked = _find_blocked(cluster, waits, now)
    return waits | {pk: QueueStatus(reason.code, reason.text, {}, waits[pk].position) for pk, reason in blocked.items()}


def explain_capacity(
    cluster: Cluster, snapshot: Snapshot, job_ids: Iterable[int], estimates: Estimates, now: datetime
) -> dict[int, QueueStatus]:
    """Returns why these jobs lack nodes or quota: the engine's reasons, with upcoming grants and scale-ups added."""
    waits = _ask_engine(snapshot, job_ids, estimates, now.timestamp())
    waits |= _mention_upcoming_grants(cluster, snapshot, waits, now)
    reasons = {job_id: Reason(wait.code, wait.text, wait.figures) for job_id, wait in waits.items()}
    for job_id, reason in explain_with_autoscaling(cluster, snapshot, reasons, now).items():
        wait, asks_in_s = waits[job_id], reason.figures.get("asks_in_seconds")
        # The estimate ignores new nodes, so it holds only until they are requested.
        start = wait.estimated_start
        if reason.code == "scaling_up" or (
            start and asks_in_s is not None and (start - now).total_seconds() > asks_in_s
        ):
            waits[job_id] = QueueStatus(reason.code, reason.text, reason.figures, wait.position)
        else:
            waits[job_id] = replace(wait, code=reason.code, text=reason.text, figures=reason.figures)
    return waits


def explain_preflight(result: PreflightResult) -> Reason | None:
    """Returns the pending reason of a job whose preflight has not run or has failed, or None if it has passed."""
    if result is UNCHECKED:
        return Reason("checking", " ".join(result.missing))
    return Reason("missing", " ".join([*result.missing, "It holds no GPUs meanwhile."])) if result.missing else None


def explain_image_backoff(until: datetime, now: datetime) -> Reason:
    """Returns the pending reason of a job whose image is in pull back-off until that time."""
    pause = rough_duration((until - now).total_seconds())
    text = f"Nodes have failed to pull its image, so it waits {pause} or until another job has pulled it."
    return Reason("image_backoff", text)


def get_position_pools(snapshot: Snapshot, job_ids: Iterable[int]) -> dict[int, str]:
    """Returns the pool in whose queue each job's position is counted. Jobs that no longer wait are left out."""
    holds, waiting = snapshot.holds, snapshot.waiting
    return {
        pk: holds[pk].pool if pk in holds else waiting[pk].pools[0] for pk in job_ids if pk in holds or pk in waiting
    }


def _ask_engine(snapshot: Snapshot, job_ids: Iterable[int], estimates: Estimates, now: float) -> dict[int, QueueStatus]:
    pools = get_position_pools(snapshot, job_ids)
    queues = {pool: positions(snapshot, pool, now) for pool in set(pools.values())}
    explainer, waits = Explainer(snapshot, now), {}
    for job_id, pool in pools.items():
        hold, estimate = snapshot.holds.get(job_id), estimates.get(job_id)
        job = hold.job if hold else snapshot.waiting[job_id]
        reason = explainer.explain(job)
        if note := request_note(snapshot.pool_states[pool], job):
            reason = replace(reason, text=f"{reason.text} {note.text}", figures={**reason.figures, **note.figures})
        waits[job_id] = QueueStatus(
            reason.code,
            reason.text,
            reason.figures,
            queues[pool][job_id],
            datetime.fromtimestamp(max(now, estimate.start), UTC) if estimate else None,
            estimate_is_rough=bool(estimate and estimate.is_rough),
            estimate_is_pending=job_id not in estimates,
        )
    return waits


def _mention_upcoming_grants(
    cluster: Cluster, snapshot: Snapshot, waits: Mapping[int, QueueStatus], now: datetime
) -> dict[int, QueueStatus]:
    """Returns the waits for quota that a future grant may end, naming that grant. Estimates use only today's quotas."""
    over_quota = [snapshot.waiting[pk] for pk, wait in waits.items() if wait.code in QUOTA_CODES]
    upcoming = Grant.objects.unexpired(now).filter(
        pool__cluster=cluster, tenant__name__in={job.tenant for job in over_quota}, starts_at__gt=now
    )
    grants, changed = list(upcoming.select_related("tenant", "pool").order_by("starts_at")), {}
    for job in over_quota:
        pools, wait = {snapshot.pool_states[pool].quota_pool for pool in job.pools}, waits[job.id]
        if grant := next((each for each in grants if each.tenant.name == job.tenant and each.pool.name in pools), None):
            when = rough_duration((grant.starts_at - now).total_seconds())
            text = f"{wait.text} A grant of more quota in {grant.pool} begins in {when}, which may let it start."
            changed[job.id] = replace(wait, text=text)
    return changed


def _find_blocked(cluster: Cluster, waits: Mapping[int, QueueStatus], now: datetime) -> dict[int, Reason]:
    """Returns the reasons that the engine cannot know: an unmanaged cluster, a preflight, or an image pull back-off.

    The engine sees a job that is blocked by either of the last two as backing off.
    """
    if not cluster.is_managed:
        text = f"Fairway only observes {cluster}, so nothing starts there until an admin changes that."
        return dict.fromkeys(waits, Reason("cluster_not_managed", text))
    backing_off = [pk for pk, wait in waits.items() if wait.code == "backing_off"]
    if not backing_off:
        return {}
    pull_after = find_backed_off_jobs(cluster, cluster.jobs.active().only(*IMAGE_PULL_FIELDS), now)
    preflights, blocked = load_preflight_results(cluster), {}
    for job_id, key in Job.objects.filter(pk__in=backing_off).values_list("pk", "preflight"):
        if reason := explain_preflight(preflights[key]):
            blocked[job_id] = reason
        elif job_id in pull_after:
            blocked[job_id] = explain_image_backoff(pull_after[job_id], now)
    return blocked
