"""Launches, gives notice to and stops the cluster's workloads, so that they match the live attempts.

Every call is safe to repeat, so a cycle that dies here is simply run again.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings

from scheduling.actions.attempts.lifecycle import lock_job_ids
from scheduling.actions.attempts.transitions import Outcome, mark_launched, record_delays, stop_if_running
from scheduling.clusters.base import Backend, ClusterUnavailable, LaunchRejected, Observation, ObservedRun, Phase
from scheduling.control.autoscaling.scale_ups import get_booking
from scheduling.control.backends import batch_backend_calls
from scheduling.control.jobs.logs import record_last_logs
from scheduling.control.lease import Lease
from scheduling.credentials.masking import mask_of
from scheduling.manifests.desired import CheckpointPolicy, Notice, Resume, RunRef, Source, Workload
from scheduling.models import Attempt, Job
from scheduling.pods.elastic import manifest_at_size
from scheduling.snapshot.locality import get_dra_constraints
from scheduling.snapshot.pod_layers import placed_roles
from scheduling.snapshot.rows import list_live_attempts
from tenants.models import Cluster

ORPHAN_GRACE_S = 30
MAX_FAILURES_IN_A_ROW = 3
USUAL_LAUNCH = timedelta(seconds=2)
BURST = timedelta(seconds=10)  # the size of the token bucket, as time at the cluster's launch rate
WAITS_FOR_OTHERS = "Waiting for other jobs to take their places on its nodes."


def reconcile_runs(cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease) -> bool:
    """Reconciles every run, and returns whether a launch is waiting only for the cluster's own controllers."""
    runs, live = observation.runs, {each.key: each for each in list_live_attempts(cluster)}
    settled = {key for key, each in live.items() if _is_running_normally(each, runs.get(key))}
    runs = {key: run for key, run in runs.items() if key not in settled}
    if not (runs or live.keys() - settled):
        return False
    unsettled = Attempt.objects.live().filter(pk__in=[each.pk for key, each in live.items() if key not in settled])
    attempts = list(
        unsettled.select_related("job", "resumed_from").whole().prefetch_related("job__tier", "tenant", "pool")
    )
    delays: dict[Attempt, str] = {}
    try:
        with batch_backend_calls(backend, lease):
            unread = record_last_logs(cluster, backend, runs, now, lease)
            paced, calls = pace_launches(cluster, attempts, runs, now, lease), _IsolatedCalls()
            for key in sorted(runs.keys() - live.keys() - unread):
                calls.make(f"leftovers in {runs[key].ref.namespace}", partial(_remove, runs[key].ref, backend, lease))
            # Stops go first, and launches that have been failing last.
            attempts.sort(key=lambda attempt: (not attempt.outcome, bool(attempt.message) and attempt.seen_at is None))
            for attempt in attempts:
                run = runs.get(attempt.key)
                step = partial(_reconcile, attempt, run, backend, now, lease)
                cause = paced.get(attempt.pk) or calls.make(attempt.tenant.namespace, step)
                if not attempt.outcome and attempt.running_at is None:
                    delays[attempt] = cause or (mask_of(attempt.job).text(run.message) if run and run.message else "")
    finally:
        _record_delays(delays, lease)
    return not cluster.is_simulated and any(_is_launching(each, runs.get(each.key), now) for each in delays)


def _is_launching(attempt: Attempt, run: ObservedRun | None, now: datetime) -> bool:
    is_pinned = run is not None and (run.may_bind or bool(run.occupied))
    return not is_pinned and attempt.launched_at is not None and now - attempt.launched_at < USUAL_LAUNCH


def _is_running_normally(attempt: Attempt, run: ObservedRun | None) -> bool:
    return bool(attempt.running_at and not attempt.outcome and run and run.phase is not Phase.PENDING)


class _IsolatedCalls:
    """Calls the cluster so that one namespace's errors hold up no other, and an outage costs only a few timeouts."""

    def __init__(self) -> None:
        self.errors: dict[str, str] = {}
        self.failures_in_a_row = 0

    def make(self, subject: str, call: Callable[[], bool]) -> str:
        """Makes the call unless its subject has failed in this cycle, and returns that subject's error, if any."""
        try:
            if subject not in self.errors and call():
                self.failures_in_a_row = 0
        except ClusterUnavailable as fault:
            self.errors[subject] = str(fault)
            self.failures_in_a_row += 1
            if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                raise
        return self.errors.get(subject, "")


def _remove(ref: RunRef, backend: Backend, lease: Lease) -> bool:
    lease.keep()
    backend.stop(ref, ORPHAN_GRACE_S)
    return True


def _reconcile(attempt: Attempt, run: ObservedRun | None, backend: Backend, now: datetime, lease: Lease) -> bool:
    """Makes the one call that the attempt needs next, and returns whether there was any."""
    if run and attempt.signalled_at:
        lease.keep()
        backend.stop(run.ref, attempt.exit_grace_s(now))
    elif run and attempt.deadline and not run.noticed:
        lease.keep()
        backend.give_notice(run.ref, Notice(attempt.reason or attempt.outcome, attempt.deadline))
    elif not attempt.outcome and (run is None or run.phase is Phase.PENDING or run.can_relaunch):
        lease.keep()
        _launch(attempt, backend, now, lease, relaunch=bool(run and run.can_relaunch))
    else:
        return False
    return True


def _launch(attempt: Attempt, backend: Backend, now: datetime, lease: Lease, *, relaunch: bool) -> None:
    try:
        backend.launch(replace(build_workload(attempt), relaunch=relaunch))
    except LaunchRejected as fault:
        with lease.writing():
            stop_if_running(attempt, Outcome.REJECTED, str(fault), now)


def _record_delays(delays: Mapping[Attempt, str], lease: Lease) -> None:
    """Stores on each attempt why it has not started yet, where that has changed."""
    alike = defaultdict(list)
    for attempt, message in delays.items():
        if message != attempt.message:
            alike[message].append(attempt)
    if alike:
        with lease.writing():
            lock_job_ids(Job.objects.filter(pk__in=[each.job_id for some in alike.values() for each in some]))
            for message, attempts in alike.items():
                record_delays(attempts, message)


def build_workload(attempt: Attempt) -> Workload:
    """Returns the desired state of an attempt, which a backend launches."""
    job, manifest, resumed = attempt.job, attempt.job.manifest, attempt.resumed_from
    return Workload(
        ref=RunRef(attempt.key, attempt.tenant.namespace),
        job_id=job.pk,
        job_name=job.name,
        attempt=attempt.number,
        tier=job.tier.name,
        pool=attempt.pool.name,
        nodes=tuple(attempt.nodes),
        grace_s=job.tier.grace_s,
        checkpoint=CheckpointPolicy(**job.checkpoint) if job.checkpoint else None,
        resume=Resume(resumed.path, resumed.step) if resumed else None,
        portal_url=settings.FAIRWAY_PUBLIC_URL,
        token=attempt.token,
        tenant=attempt.tenant.name,
        device=attempt.device,
        gpu_memory_bytes=job.gpu_memory_bytes,
        within=get_dra_constraints(attempt),
        source=Source(**job.source) if job.is_adopted else None,
        booking=get_booking(attempt) if attempt.pool.max_size else None,
        roles=tuple(placed_roles(attempt)),
        manifest=manifest_at_size(manifest, len(attempt.nodes)) if manifest and job.min_workers else manifest,
        missing_workers=job.workers - len(attempt.nodes) if job.min_workers else 0,
    )


def pace_launches(
    cluster: Cluster, live: Sequence[Attempt], runs: Mapping[str, ObservedRun], now: datetime, lease: Lease
) -> dict[int, str]:
    """Marks the oldest attempts as launched, and returns why each of the others waits.

    It is a token bucket. A gang goes whole even if it is larger than the bucket, and those after it wait longer.
    """
    paid_at = max(lease.status.launches_paid_at or now - BURST, now - BURST)
    going, waiting = [], {}
    for attempt in sorted((a for a in live if not (a.outcome or a.is_launched)), key=lambda a: a.pk):
        if paid_at > now and not cluster.is_simulated:
            waiting[attempt.pk] = f"Waiting for its turn: pods start in {cluster} at {cluster.launch_rate:,} a second."
        elif attempt.may_bind_elsewhere and any(_could_be_displaced(other, attempt, runs) for other in live):
            waiting[attempt.pk] = WAITS_FOR_OTHERS
        else:
            going.append(attempt)
            paid_at += timedelta(seconds=len(attempt.nodes) / cluster.launch_rate)
    if going:
        with lease.writing(launches_paid_at=paid_at):
            lock_job_ids(Job.objects.filter(pk__in=[attempt.job_id for attempt in going]))
            mark_launched(going, now)
    return waiting


def _could_be_displaced(other: Attempt, unpinned: Attempt, runs: Mapping[str, ObservedRun]) -> bool:
    """Returns whether the unpinned attempt's pods could take GPUs that are meant for the other's unbound ones."""
    if other.outcome or other.running_at or (other.may_bind_elsewhere and other.pk >= unpinned.pk):
        return False
    occupied = runs[other.key].occupied if other.key in runs else frozenset()
    return not occupied.issuperset(set(other.nodes) & set(unpinned.nodes))
