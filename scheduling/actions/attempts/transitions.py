"""The steps of an attempt. Each takes a job that the caller has locked, inside the caller's transaction."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from scheduling.actions.attempts import batches
from scheduling.actions.attempts.history import AttemptHistory, load_histories
from scheduling.actions.attempts.lifecycle import State, record_event, set_state
from scheduling.credentials.masking import mask_of
from scheduling.models import Attempt, FailedSave, Hold, ImageBackoff, Job
from scheduling.pods.ranks import awaited_roles
from scheduling.snapshot.locality import Guarantee
from scheduling.snapshot.rows import get_last_saves
from tenants.actor import SCHEDULER, Actor
from tenants.formats.units import rough_duration
from tenants.hardware.accelerators import units_of
from tenants.models import Pool

Outcome = Attempt.Outcome
# Each uses up one of the job's retries.
RETRIED_OUTCOMES = {Outcome.FAILED, Outcome.STALLED, Outcome.TIMED_OUT}
# Their messages quote the program or the cluster.
MASKED_OUTCOMES = {Outcome.FAILED, Outcome.STALLED, Outcome.REJECTED}
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 10, 600
MOST_FAILED_PULLS = 3  # in a row. They use up no retry, as the registry may be to blame.
MOST_RELEASES = 3  # in a row, for pods that stay unschedulable. Nor do these, as the cluster may be.
RELEASE_PAUSE = timedelta(minutes=2)  # in which others can have the quota
STEADY_AFTER = timedelta(minutes=10)  # a service that has run this long starts its back-off afresh


def start_attempt(
    job: Job,
    pool: Pool,
    nodes: Sequence[str],
    gpus: int,
    now: datetime,
    *,
    backfill_for: int | None = None,
    device: str = "",
    locality: Sequence[Guarantee] = (),
    past: AttemptHistory | None = None,
    resources: Mapping[str, Mapping[str, int]] | None = None,
) -> Attempt:
    now = max(now, job.eligible_at)  # it may have arrived since the cycle read the clock
    past = past or load_histories([job.pk])[job.pk]
    resume = past.last_save
    attempt = Attempt(
        job=job,
        number=past.attempts + 1,
        tenant_id=job.tenant_id,
        pool=pool,
        nodes=list(nodes),
        resources=resources or {},
        gpus=gpus,
        device=device,
        device_units=units_of(pool.model, device),
        locality=list(locality),
        backfill_for_id=backfill_for,
        resumed_from=resume,
        started_at=now,
    )
    batches.add(attempt)
    batches.discard(Hold, "job", job.pk)
    job.not_before = None
    set_state(job, State.STARTING, now)
    source = f", resuming from {resume.path}" if resume else ""
    record_event(
        job,
        "start",
        f"Attempt {attempt.number} admitted to {pool}{f', on {attempt.size}' if device else ''}{source}.",
        now,
    )
    return attempt


def mark_launched(attempts: Sequence[Attempt], now: datetime) -> None:
    """Their time to start runs from here."""
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in attempts]).update(launched_at=now)
    for attempt in attempts:
        attempt.launched_at = now


def mark_bound(job: Job, attempt: Attempt, nodes: Sequence[str], now: datetime) -> None:
    """Where kube-scheduler has put the pods of a job that was made with kubectl."""
    attempt.nodes, attempt.bound_at = list(nodes), attempt.bound_at or now
    batches.save(attempt, "nodes", "bound_at")


def mark_first_pod_bound(job: Job, attempt: Attempt, at: datetime) -> None:
    """It starts with its first pod. However long the launch took, that was waiting and not usage."""
    attempt.started_at = attempt.bound_at = max(min(at, attempt.running_at or at), attempt.started_at)
    batches.save(attempt, "started_at", "bound_at")


def mark_never_bound(attempt: Attempt, ended_at: datetime) -> None:
    attempt.started_at = ended_at
    batches.save(attempt, "started_at")


def mark_vacant(job: Job, attempt: Attempt, since: datetime | None) -> None:
    attempt.vacant_since = since
    batches.save(attempt, "vacant_since")


def mark_unschedulable(job: Job, attempt: Attempt, since: datetime | None) -> None:
    attempt.unschedulable_since = since
    batches.save(attempt, "unschedulable_since")


def mark_seen(job: Job, attempt: Attempt, now: datetime) -> None:
    """From here on, its absence from the cluster means that it was deleted."""
    attempt.seen_at = now
    batches.save(attempt, "seen_at")


def note_delay(attempt: Attempt, message: str) -> None:
    record_delays([attempt], message)


def record_delays(attempts: Sequence[Attempt], message: str) -> None:
    """Why their workers are not up yet. It never overwrites the reason for a stop."""
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in attempts], outcome="").update(message=message)


def mark_running(job: Job, attempt: Attempt, now: datetime) -> None:
    attempt.running_at, attempt.message = now, ""
    batches.save(attempt, "running_at", "message")
    if attempt.number > 1:
        job.restore_s = max(job.restore_s or 0, (now - attempt.started_at).total_seconds())
    image, credentials = ImageBackoff.key_of(job)
    batches.discard(ImageBackoff, "image", image, cluster_id=job.cluster_id, credentials=credentials)
    set_state(job, State.RUNNING, now)
    record_event(job, "running", "Every worker is running.", now)


def begin_stop(
    job: Job,
    attempt: Attempt,
    outcome: Outcome,
    message: str,
    now: datetime,
    *,
    actor: Actor = SCHEDULER,
    worked_until: datetime | None = None,
) -> None:
    """Fix the outcome now, so that no later exit code can change it, and start the attempt's grace.

    A job that saves on notice is signalled once it has saved; any other at once.
    """
    if outcome in MASKED_OUTCOMES:  # the message goes to the whole team
        message = mask_of(job).text(message)
    attempt.outcome, attempt.message = outcome, message
    attempt.notice_at, attempt.deadline = now, now + timedelta(seconds=job.tier.grace_s)
    if not (outcome in Attempt.GRACEFUL and job.saves_on_notice and attempt.running_at):
        attempt.signalled_at = now
    if worked_until:
        attempt.lost_s = _unsaved_seconds(job, attempt, worked_until)
    batches.save(attempt)
    set_state(job, State.STOPPING, now)
    if outcome != Outcome.SUCCEEDED:
        saving = "" if attempt.signalled_at else f" It has {rough_duration(job.tier.grace_s)} to save."
        record_event(job, "notice", message + saving, now, actor)


def signal_at_deadline(job: Job, attempt: Attempt, now: datetime) -> None:
    """The deadline came and no save was reported."""
    attempt.signalled_at = now
    batches.save(attempt, "signalled_at")
    FailedSave.objects.get_or_create(tenant_id=job.tenant_id, image=job.image)
    record_event(job, "deadline", "No complete checkpoint was reported in time.", now)


def end_attempt(
    job: Job,
    attempt: Attempt,
    now: datetime,
    saves: Mapping[int, datetime] | None = None,
    found_at: datetime | None = None,
) -> None:
    """Its pods are gone: free the GPUs, and let the recorded outcome decide what becomes of the job.

    `saves` spares a query, if the caller has read under the job's lock when each attempt last saved. `found_at` is
    when the portal learnt of the end, if that was later: only from then can the job have waited for its turn.
    """
    outcome = Outcome(attempt.outcome)
    attempt.ended_at = now
    attempt.running_at = attempt.running_at and min(attempt.running_at, now)  # a watch may have brought that news late
    if outcome in (Outcome.PREEMPTED, Outcome.DRAINED):
        attempt.lost_s = _unsaved_seconds(job, attempt, now, saves)
    elif attempt.lost_s:  # which was counted until the portal noticed
        attempt.lost_s = min(attempt.lost_s, _unsaved_seconds(job, attempt, now, saves))
    batches.save(attempt, "running_at", "ended_at", "lost_s")
    state, text = _what_follows(job, attempt, now)
    if state == State.WAITING:
        job.requeued_at = found_at or now
    set_state(job, state, now)
    record_event(job, "requeue" if state == State.WAITING else state.value, text, max(now, attempt.notice_at or now))


def _what_follows(job: Job, attempt: Attempt, now: datetime) -> tuple[State, str]:
    """Also counts the outcome on the job."""
    outcome, is_service = attempt.outcome, job.kind == Job.Kind.SERVICE
    restarts = is_service and outcome in (*RETRIED_OUTCOMES, Outcome.SUCCEEDED)
    if restarts and attempt.running_at and now - attempt.running_at >= STEADY_AFTER:
        job.failures = 0
    job.failures += restarts or outcome in RETRIED_OUTCOMES
    job.interruptions += outcome in Attempt.INTERRUPTIONS
    blameless = (*Attempt.INTERRUPTIONS, Outcome.UNPULLABLE, Outcome.UNSCHEDULABLE)
    if job.is_bare_pod and attempt.seen_at and outcome in blameless:
        job.message = f"{attempt.message} A bare Pod cannot be started again; a Job would have been."
        return State.FAILED, "Its pod is gone."
    if outcome in Attempt.INTERRUPTIONS:
        lost = f"{rough_duration(attempt.lost_s)} of work was lost" if attempt.lost_s >= 1 else "No work was lost"
        return State.WAITING, f"Stopped. {lost}, and the job keeps its place in the queue."
    if outcome == Outcome.UNPULLABLE and (is_service or not _always_ends(job, outcome, MOST_FAILED_PULLS)):
        return State.WAITING, "It waits, with the other jobs of its image, and then tries again."
    if outcome == Outcome.UNSCHEDULABLE and (is_service or not _always_ends(job, outcome, MOST_RELEASES)):
        job.not_before = now + RELEASE_PAUSE
        return State.WAITING, f"It is placed afresh in {rough_duration(RELEASE_PAUSE.total_seconds())}."
    if restarts or (outcome in RETRIED_OUTCOMES and job.failures <= job.retries):
        pause = min(FIRST_BACKOFF_S * 2 ** min(job.failures - 1, 10), LONGEST_BACKOFF_S)
        job.not_before = now + timedelta(seconds=pause)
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
        job.message = f"{attempt.message} It was stopped to free them."
        return State.CANCELLED, "Its workers are gone. Submit it again when it has work to do."
    job.message = attempt.message
    return State.FAILED, "Its workers are gone, and it will not be tried again."


def _always_ends(job: Job, outcome: str, times: int) -> bool:
    latest = job.attempts.order_by("-number").values_list("outcome", flat=True)[:times]
    return list(latest) == [outcome] * times


def _unsaved_seconds(job: Job, attempt: Attempt, until: datetime, saves: Mapping[int, datetime] | None = None) -> float:
    saved_at = (get_last_saves(Attempt.objects.filter(pk=attempt.pk)) if saves is None else saves).get(attempt.pk)
    return attempt.unsaved_seconds(job, until, saved_at)
