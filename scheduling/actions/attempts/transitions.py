"""The transitions of an attempt, from its start to its end, and what each means for its job.

A function that takes `changes` needs the job locked, and leaves its writes pending there.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.history import AttemptHistory
from scheduling.actions.attempts.lifecycle import State, build_event, lock_job, set_state
from scheduling.credentials.masking import mask_of
from scheduling.models import Attempt, FailedSave, Hold, ImageBackoff, Job
from scheduling.pods.ranks import awaited_roles
from scheduling.snapshot.locality import Guarantee
from scheduling.snapshot.rows import get_last_saves
from tenants.actor import SCHEDULER, Actor
from tenants.formats.units import rough_duration
from tenants.hardware.accelerators import device_units
from tenants.models import Pool

Outcome = Attempt.Outcome
# The outcomes that use up one of the job's retries.
RETRIED_OUTCOMES = {Outcome.FAILED, Outcome.STALLED, Outcome.TIMED_OUT}
# The outcomes whose messages quote the program or the cluster, and so may hold credentials.
MASKED_OUTCOMES = {Outcome.FAILED, Outcome.STALLED, Outcome.REJECTED}
FIRST_BACKOFF_S, MAX_BACKOFF_S = 10, 600
# A job fails after this many such attempts in a row. They use no retry, as the registry or the cluster may be at fault.
MAX_FAILED_PULLS, MAX_UNSCHEDULABLE = 3, 3
UNSCHEDULABLE_PAUSE = timedelta(minutes=2)  # during which other jobs can use the quota
STEADY_AFTER = timedelta(minutes=10)  # a service that has run this long has its back-off reset


def start_attempt(
    changes: Changes,
    job: Job,
    pool: Pool,
    nodes: Sequence[str],
    gpus: int,
    now: datetime,
    *,
    history: AttemptHistory,
    backfill_for: int | None = None,
    device: str = "",
    locality: Sequence[Guarantee] = (),
    resources: Mapping[str, Mapping[str, int]] | None = None,
) -> Attempt:
    """Admits a waiting job onto these nodes, and returns its new attempt, which resumes from the last checkpoint."""
    now = max(now, job.eligible_at)  # the job may have arrived since the cycle read the clock
    checkpoint = history.last_checkpoint
    attempt = Attempt(
        job=job,
        number=history.attempts + 1,
        tenant_id=job.tenant_id,
        pool=pool,
        nodes=list(nodes),
        resources=resources or {},
        gpus=gpus,
        device=device,
        device_units=device_units(pool.model, device),
        locality=list(locality),
        backfill_for_id=backfill_for,
        resumed_from=checkpoint,
        started_at=now,
    )
    changes.insert(attempt)
    changes.delete(Hold, job_id=job.pk)
    changes.update(job, not_before=None)
    set_state(changes, job, State.STARTING, now)
    size = f" with {job.describe_workers(len(nodes))}" if job.min_workers else ""
    size += f", on {attempt.size}" if device else ""
    source = f", resuming from {checkpoint.path}" if checkpoint else ""
    changes.insert(build_event(job, "start", f"Attempt {attempt.number} admitted to {pool}{size}{source}.", now))
    return attempt


def mark_launched(attempts: Sequence[Attempt], now: datetime) -> None:
    """Records that these attempts are being created in the cluster. Their start timeout runs from here."""
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in attempts]).update(launched_at=now)
    for attempt in attempts:
        attempt.launched_at = now


def record_delays(attempts: Sequence[Attempt], message: str) -> None:
    """Records why the workers of these attempts are not up yet. The reason for a stop is never overwritten."""
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in attempts], outcome="").update(message=message)


def mark_seen(changes: Changes, job: Job, attempt: Attempt, now: datetime) -> None:
    """Records that the attempt exists in the cluster. From here on, its absence means that it was deleted."""
    changes.update(attempt, seen_at=now)


def mark_bound(changes: Changes, job: Job, attempt: Attempt, nodes: Sequence[str], now: datetime) -> None:
    """Records the nodes to which kube-scheduler has bound the pods of a job that was made with kubectl."""
    changes.update(attempt, nodes=list(nodes), bound_at=attempt.bound_at or now)


def mark_first_pod_bound(changes: Changes, job: Job, attempt: Attempt, at: datetime) -> None:
    """Moves the attempt's start to the binding of its first pod, since the launch is waiting and not usage."""
    started_at = max(min(at, attempt.running_at or at), attempt.started_at)
    changes.update(attempt, started_at=started_at, bound_at=started_at)


def mark_never_bound(changes: Changes, attempt: Attempt, ended_at: datetime) -> None:
    """Moves the start of an attempt that never had a pod on a node to its end, so that none of it is billed."""
    changes.update(attempt, started_at=ended_at)


def mark_vacant(changes: Changes, job: Job, attempt: Attempt, since: datetime | None) -> None:
    """Records since when a running attempt has lacked its pods, or with None that it has them again."""
    changes.update(attempt, vacant_since=since)


def mark_unschedulable(changes: Changes, job: Job, attempt: Attempt, since: datetime | None) -> None:
    """Records since when one of the attempt's pods has been unschedulable, or with None that none is."""
    changes.update(attempt, unschedulable_since=since)


def mark_running(changes: Changes, job: Job, attempt: Attempt, now: datetime) -> None:
    """Records that every worker is up, which also ends any back-off of the job's image."""
    changes.update(attempt, running_at=now, message="")
    if attempt.number > 1:
        changes.update(job, restore_s=max(job.restore_s or 0, (now - attempt.started_at).total_seconds()))
    image, credentials = ImageBackoff.key_of(job)
    changes.delete(ImageBackoff, image=image, cluster_id=job.cluster_id, credentials=credentials)
    set_state(changes, job, State.RUNNING, now)
    changes.insert(build_event(job, "running", "Every worker is running.", now))


def begin_stop(
    changes: Changes,
    job: Job,
    attempt: Attempt,
    outcome: Outcome,
    message: str,
    now: datetime,
    *,
    actor: Actor = SCHEDULER,
    worked_until: datetime | None = None,
) -> None:
    """Gives the attempt notice: fixes its outcome, so that no later exit code can change it, and starts its grace.

    A job that saves on notice is signalled once it has saved, and any other at once. Pass `worked_until` if the job's
    work stopped without notice at that time, so that what it had not saved is recorded as lost.
    """
    if outcome in MASKED_OUTCOMES:  # the whole team reads the message
        message = mask_of(job).text(message)
    deadline = now + timedelta(seconds=job.tier.grace_s)
    changes.update(attempt, outcome=outcome, message=message, notice_at=now, deadline=deadline)
    if not (outcome in Attempt.GRACEFUL and job.saves_on_notice and attempt.running_at):
        changes.update(attempt, signalled_at=now)
    if worked_until:
        changes.update(attempt, lost_s=attempt.unsaved_seconds(job, worked_until, _read_last_save(changes, attempt)))
    set_state(changes, job, State.STOPPING, now)
    if outcome != Outcome.SUCCEEDED:
        saving = "" if attempt.signalled_at else f" It has {rough_duration(job.tier.grace_s)} to save."
        changes.insert(build_event(job, "notice", message + saving, now, actor))


def stop_if_running(
    attempt: Attempt, outcome: Outcome, message: str, now: datetime, *, worked_until: datetime | None = None
) -> Job | None:
    """Locks the attempt's job and gives the attempt notice. Returns the job, or None if it was stopping or over."""
    job = lock_job(attempt.job_id)
    if not (current := job.attempts.live().filter(pk=attempt.pk, outcome="").first()):
        return None
    with Changes() as changes:
        begin_stop(changes, job, current, outcome, message, now, worked_until=worked_until)
    return job


def signal_at_deadline(changes: Changes, job: Job, attempt: Attempt, now: datetime) -> None:
    """Signals an attempt whose grace ran out before it reported a checkpoint, and records that against its image."""
    changes.update(attempt, signalled_at=now)
    changes.write()  # another job's checkpoint may have a deletion of this record pending
    FailedSave.objects.get_or_create(tenant_id=job.tenant_id, image=job.image)
    changes.insert(build_event(job, "deadline", "No complete checkpoint was reported in time.", now))


def end_attempt(
    changes: Changes,
    job: Job,
    attempt: Attempt,
    now: datetime,
    saved_at: datetime | None,
    noticed_at: datetime | None = None,
) -> None:
    """Ends an attempt whose pods are gone, which frees its GPUs, and requeues or finishes the job by its outcome.

    `saved_at` is when its last checkpoint was complete, as read under the job's lock. `noticed_at` is when the portal
    learnt of the end, if that was later: the job's next wait counts only from then.
    """
    running_at = attempt.running_at and min(attempt.running_at, now)  # a watch may have reported that late
    changes.update(attempt, running_at=running_at, ended_at=now)
    if attempt.outcome in (Outcome.PREEMPTED, Outcome.RESIZED, Outcome.DRAINED):
        changes.update(attempt, lost_s=attempt.unsaved_seconds(job, now, saved_at))
    elif attempt.lost_s:  # that was counted up to when the portal noticed
        changes.update(attempt, lost_s=min(attempt.lost_s, attempt.unsaved_seconds(job, now, saved_at)))
    state, text = _apply_restart_policy(changes, job, attempt, now)
    if state == State.WAITING:
        changes.update(job, requeued_at=noticed_at or now)
    set_state(changes, job, state, now)
    action = "requeue" if state == State.WAITING else state.value
    changes.insert(build_event(job, action, text, max(now, attempt.notice_at or now)))


def _apply_restart_policy(changes: Changes, job: Job, attempt: Attempt, now: datetime) -> tuple[State, str]:
    """Counts the attempt's outcome on its job, and returns the job's next state with the text of its event."""
    outcome, is_service = attempt.outcome, job.kind == Job.Kind.SERVICE
    restarts = is_service and outcome in (*RETRIED_OUTCOMES, Outcome.SUCCEEDED)
    if restarts and attempt.running_at and now - attempt.running_at >= STEADY_AFTER:
        changes.update(job, failures=0)
    if restarts or outcome in RETRIED_OUTCOMES:
        changes.update(job, failures=job.failures + 1)
    if outcome in Attempt.INTERRUPTIONS:
        changes.update(job, interruptions=job.interruptions + 1)
    blameless = (*Attempt.INTERRUPTIONS, Outcome.UNPULLABLE, Outcome.UNSCHEDULABLE)
    if job.is_bare_pod and attempt.seen_at and outcome in blameless:
        changes.update(job, message=f"{attempt.message} A bare Pod cannot be started again; a Job would have been.")
        return State.FAILED, "Its pod is gone."
    if outcome in Attempt.INTERRUPTIONS:
        lost = f"{rough_duration(attempt.lost_s)} of work was lost" if attempt.lost_s >= 1 else "No work was lost"
        then = "it restarts with more workers" if outcome == Outcome.RESIZED else "the job keeps its place in the queue"
        return State.WAITING, f"Stopped. {lost}, and {then}."
    if outcome == Outcome.UNPULLABLE and (is_service or not _has_repeated(job, attempt, MAX_FAILED_PULLS)):
        return State.WAITING, "It waits, with the other jobs of its image, and then tries again."
    if outcome == Outcome.UNSCHEDULABLE and (is_service or not _has_repeated(job, attempt, MAX_UNSCHEDULABLE)):
        changes.update(job, not_before=now + UNSCHEDULABLE_PAUSE)
        return State.WAITING, f"It is placed afresh in {rough_duration(UNSCHEDULABLE_PAUSE.total_seconds())}."
    if restarts or (outcome in RETRIED_OUTCOMES and job.failures <= job.retries):
        pause = min(FIRST_BACKOFF_S * 2 ** min(job.failures - 1, 10), MAX_BACKOFF_S)
        changes.update(job, not_before=now + timedelta(seconds=pause))
        what = "It is a service, so a restart" if restarts else f"Retry {job.failures} of {job.retries}"
        return State.WAITING, f"{what} follows in {rough_duration(pause)}."
    if outcome == Outcome.SUCCEEDED:
        awaited = awaited_roles(job.role_counts)
        if len(awaited) < len(job.role_counts):
            return State.SUCCEEDED, f"Every worker of {', '.join(awaited)} finished, so the other roles were stopped."
        return State.SUCCEEDED, "Every worker finished."
    if outcome in (Outcome.CANCELLED, Outcome.ABANDONED):
        return State.CANCELLED, "Its workers are gone."
    if outcome == Outcome.IDLE:
        changes.update(job, message=f"{attempt.message} It was stopped to free them.")
        return State.CANCELLED, "Its workers are gone. Submit it again when it has work to do."
    changes.update(job, message=attempt.message)
    return State.FAILED, "Its workers are gone, and it will not be tried again."


def _has_repeated(job: Job, attempt: Attempt, times: int) -> bool:
    """Returns whether the job's last `times` attempts, this one included, all had this one's outcome."""
    earlier = job.attempts.filter(number__lt=attempt.number).order_by("-number").values_list("outcome", flat=True)
    return list(earlier[: times - 1]) == [attempt.outcome] * (times - 1)


def _read_last_save(changes: Changes, attempt: Attempt) -> datetime | None:
    """Returns when the attempt's last checkpoint was complete, counting one whose write is pending."""
    changes.write()
    return get_last_saves(Attempt.objects.filter(pk=attempt.pk)).get(attempt.pk)
