"""Rows -> the cluster's workloads. Every call is safe to repeat, so a cycle that dies here is simply run again."""

from datetime import datetime

from django.conf import settings

from scheduling.actions.attempts import Outcome, begin_stop, note_delay
from scheduling.actions.lifecycle import lock
from scheduling.clusters.base import Backend, ClusterUnavailable, LaunchRejected, Observation, ObservedRun, Phase
from scheduling.control.lease import Lease
from scheduling.manifests.desired import CheckpointPolicy, Notice, Resume, RunRef, Volume, Workload
from scheduling.models import Attempt
from tenants.models import Cluster

ORPHAN_GRACE_S = 30
# One namespace's trouble must not hold up the others, nor a cluster that is down cost a timeout for each of them.
MOST_FAILURES_IN_A_ROW = 3


def reconcile_runs(cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease) -> None:
    attempts = Attempt.objects.live().filter(pool__cluster=cluster)
    live = list(attempts.select_related("job__tier", "tenant", "pool", "resumed_from"))
    for key in observation.runs.keys() - {attempt.key for attempt in live}:
        lease.renew()
        backend.stop(observation.runs[key].ref, ORPHAN_GRACE_S)
    troubled: dict[int, str] = {}  # by tenant
    failures = 0
    # Stops go first, and launches that have been failing last.
    live.sort(key=lambda attempt: (not attempt.outcome, bool(attempt.message) and attempt.seen_at is None))
    for attempt in live:
        run = observation.runs.get(attempt.key)
        if attempt.tenant_id not in troubled:
            try:
                if _reconcile(attempt, run, backend, now, lease):
                    failures = 0
            except ClusterUnavailable as fault:
                troubled[attempt.tenant_id] = str(fault)
                if (failures := failures + 1) >= MOST_FAILURES_IN_A_ROW:
                    raise
        if attempt.tenant_id in troubled and not attempt.outcome and attempt.running_at is None:
            _explain_delay(attempt, troubled[attempt.tenant_id], lease)


def _reconcile(attempt: Attempt, run: ObservedRun | None, backend: Backend, now: datetime, lease: Lease) -> bool:
    """Returns whether there was anything to ask of the cluster."""
    if run and attempt.signalled_at:
        lease.renew()
        backend.stop(run.ref, attempt.exit_grace_s(now))
    elif run and attempt.deadline and not run.noticed:
        lease.renew()
        backend.give_notice(run.ref, Notice(attempt.reason or attempt.outcome, attempt.deadline))
    elif not attempt.outcome and (run is None or run.phase is Phase.PENDING):
        lease.renew()
        _launch(attempt, run, backend, now, lease)
    else:
        return False
    return True


def _launch(attempt: Attempt, run: ObservedRun | None, backend: Backend, now: datetime, lease: Lease) -> None:
    try:
        backend.launch(workload_for(attempt))
    except LaunchRejected as fault:
        with lease.writing():
            job = lock(attempt.job_id)
            if rejected := job.attempts.live().filter(outcome="").first():
                begin_stop(job, rejected, Outcome.REJECTED, str(fault), now)
    else:
        _explain_delay(attempt, run.message if run else "", lease)


def _explain_delay(attempt: Attempt, message: str, lease: Lease) -> None:
    if message != attempt.message:
        with lease.writing():
            note_delay(attempt, message)


def workload_for(attempt: Attempt) -> Workload:
    job, resumed = attempt.job, attempt.resumed_from
    return Workload(
        ref=RunRef(attempt.key, attempt.tenant.namespace),
        job_id=job.pk,
        job_name=job.name,
        attempt=attempt.number,
        tier=job.tier.name,
        pool=attempt.pool.name,
        nodes=tuple(attempt.nodes),
        image=job.image,
        gpus=job.gpus,
        cpu_millis=job.cpu_millis,
        memory_bytes=job.memory_bytes,
        grace_s=job.tier.grace_s,
        command=tuple(job.command),
        env=job.env,
        volumes=tuple(Volume(**volume) for volume in job.volumes),
        tolerations=tuple(job.tolerations),
        checkpoint=CheckpointPolicy(**job.checkpoint) if job.checkpoint else None,
        resume=Resume(resumed.path, resumed.step) if resumed else None,
        portal_url=settings.FAIRWAY_PUBLIC_URL,
        token=attempt.token,
    )
