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
# One namespace's trouble must not hold up the others, nor a cluster that is down cost a timeout for each attempt.
MOST_FAILURES = 3


def reconcile_runs(cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease) -> None:
    attempts = Attempt.objects.live().filter(pool__cluster=cluster)
    live = list(attempts.select_related("job__tier", "tenant", "pool", "resumed_from"))
    known = {attempt.key for attempt in live}
    failures = 0
    # Stops go first, and then the launches that have not been failing.
    for attempt in sorted(live, key=lambda attempt: (not attempt.outcome, bool(attempt.message))):
        try:
            _reconcile(attempt, observation.runs.get(attempt.key), backend, now, lease)
        except ClusterUnavailable as fault:
            if not attempt.outcome:
                _explain_delay(attempt, str(fault), lease)
            if (failures := failures + 1) >= MOST_FAILURES:
                raise
    for key, run in observation.runs.items():
        if key not in known:
            lease.renew()
            backend.stop(run.ref, ORPHAN_GRACE_S)


def _reconcile(attempt: Attempt, run: ObservedRun | None, backend: Backend, now: datetime, lease: Lease) -> None:
    if attempt.signalled_at:
        if run:
            lease.renew()
            backend.stop(run.ref, attempt.exit_grace_s(now))
    elif attempt.deadline:
        if run and not run.noticed:
            lease.renew()
            backend.give_notice(run.ref, Notice(attempt.reason or attempt.outcome, attempt.deadline))
    elif run is None or run.phase is Phase.PENDING:
        lease.renew()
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
