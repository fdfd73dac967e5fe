"""Hands a released cluster back, and cleans up after Fairway's jobs in a cluster that it does not manage."""

import re
from contextlib import suppress
from datetime import datetime

from django.db.models import Q

from scheduling.actions.attempts.preemption import release_holds
from scheduling.clusters.base import Backend, LaunchRejected, Observation, Phase
from scheduling.control.jobs.adoption import withdraw
from scheduling.control.jobs.attempt_status import ENDED_PHASES
from scheduling.control.jobs.logs import record_last_logs
from scheduling.control.lease import Lease
from scheduling.control.reconcile import build_workload
from scheduling.models import AppliedQuota, Attempt, Job
from tenants.actions.audit import record
from tenants.actor import SCHEDULER
from tenants.models import Cluster


def hand_back(cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease) -> None:
    """Hands the cluster back, unless an attempt there still needs its pods pinned or its stop signal."""
    for attempt in Attempt.objects.live().filter(Q(running_at=None) | ~Q(outcome=""), pool__cluster=cluster):
        run = observation.runs.get(attempt.key)
        is_bound = (attempt.bound_at and attempt.job.is_adopted) or (run and run.occupied.issuperset(attempt.nodes))
        if attempt.outcome or not is_bound:
            return
    lease.renew()
    backend.hand_back()
    adopted = cluster.jobs.filter(origin=Job.Origin.KUBECTL, state=Job.State.WAITING)
    for job_id in adopted.values_list("pk", flat=True):
        withdraw(job_id, "The cluster was released, so the job now waits in Kueue alone.", now, lease)
    with lease.writing():
        release_holds(Job.objects.filter(hold__pool__cluster=cluster), now)
        AppliedQuota.objects.filter(pool__cluster=cluster).delete()
        record("cluster.hand_back", cluster, actor=SCHEDULER, note="Jobs there no longer wait for Fairway.")
        lease.renew(handed_back_at=now, tenancy_digest="")


def pin_replacements(cluster: Cluster, backend: Backend, observation: Observation, lease: Lease) -> None:
    """Pins the gated pods that an operator makes for a portal job that outlasts the release."""
    running = Attempt.objects.live().filter(pool__cluster=cluster, outcome="", job__origin=Job.Origin.PORTAL)
    for attempt in running:
        if (run := observation.runs.get(attempt.key)) and run.phase is Phase.PENDING:
            lease.renew()
            with suppress(LaunchRejected):
                backend.launch(build_workload(attempt))


def remove_ended_runs(
    cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease
) -> None:
    """Removes the portal's own runs that have ended, in a cluster that Fairway does not manage at present.

    Nobody else would stop the rest of a gang that has lost a worker, or give its quota back to Kueue.
    """
    ended = {key: run for key, run in observation.runs.items() if run.phase in ENDED_PHASES}
    ids = [int(key[1:]) for key in ended if re.fullmatch("r[0-9]{1,17}", key)]
    stopping = Attempt.objects.filter(pk__in=ids, pool__cluster=cluster, job__origin=Job.Origin.PORTAL)
    unread = record_last_logs(cluster, backend, ended, now, lease)
    for attempt in stopping.exclude(outcome="").select_related("job__tier"):
        if attempt.key not in unread:
            lease.keep()
            backend.stop(ended[attempt.key].ref, attempt.job.tier.grace_s)
