"""Adopts the jobs that were made with kubectl, and tells the cluster what has become of each."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache

from scheduling.actions.attempts.lifecycle import State, lock_job
from scheduling.actions.jobs.adopt import adopt_job, kubectl_job_fingerprint, withdraw_job
from scheduling.clusters.base import Intake, KubectlJob
from scheduling.control.lease import Lease
from scheduling.manifests.desired import Source
from scheduling.models import Job
from scheduling.snapshot.feasibility import load_max_snapshot
from tenants.models import Cluster, Tenant

MAX_PER_CYCLE = 200  # so that a flood of them holds up no stop


def record_kubectl_jobs(
    cluster: Cluster, intake: Intake | None, kubectl_jobs: Sequence[KubectlJob], now: datetime, lease: Lease
) -> None:
    """Adopts new and changed kubectl jobs, and withdraws the waiting ones that are gone from the cluster."""
    found = {kubectl_job.source.uid: kubectl_job for kubectl_job in kubectl_jobs if kubectl_job.needs_gpus}
    jobs = _load_adopted_jobs(cluster, list(found))
    for uid, job in jobs.items():
        if job.state == State.WAITING and uid not in found and not (intake and intake.is_waiting(Source(**job.source))):
            withdraw(job.pk, "It was deleted, or ended, outside the portal.", now, lease)

    def is_new_or_changed(kubectl_job: KubectlJob) -> bool:
        job = jobs.get(kubectl_job.source.uid)
        return job is None or (job.state == State.WAITING and job.fingerprint != kubectl_job_fingerprint(kubectl_job))

    largest = cache(lambda: load_max_snapshot(cluster, now))
    # Those outside any team's namespace are never adopted, so they must not use up the batch.
    changed = list(filter(is_new_or_changed, found.values()))
    namespaces = {each.source.namespace for each in changed}
    teams = {team.namespace: team for team in Tenant.objects.filter(namespace__in=namespaces)} if changed else {}
    for kubectl_job in [each for each in changed if each.source.namespace in teams][:MAX_PER_CYCLE]:
        known, team = jobs.get(kubectl_job.source.uid), teams[kubectl_job.source.namespace]
        with lease.writing():
            job = lock_job(known.pk) if known else Job(tenant=team, cluster=cluster)
            if job.state == State.WAITING:
                adopt_job(job, kubectl_job, largest(), now)


def reconcile_kubectl_jobs(cluster: Cluster, intake: Intake, kubectl_jobs: Sequence[KubectlJob], lease: Lease) -> None:
    """Admits, rejects or holds each kubectl job, so that only one which the engine has chosen has GPU quota."""
    jobs = _load_adopted_jobs(cluster, [kubectl_job.source.uid for kubectl_job in kubectl_jobs])
    for kubectl_job in kubectl_jobs:
        job = jobs.get(kubectl_job.source.uid)
        if not kubectl_job.needs_gpus:
            lease.renew()
            intake.admit_without_gpus(kubectl_job.source)
        elif job and job.is_finished:
            lease.renew()
            intake.reject(kubectl_job.source, job.message or "Fairway has recorded its end.")
        elif kubectl_job.bypasses_engine:
            lease.renew()
            intake.hold(kubectl_job.source)


def withdraw(job_id: int, message: str, now: datetime, lease: Lease) -> None:
    """Ends an adopted job with this message, if it is still waiting."""
    with lease.writing():
        if (job := lock_job(job_id)).state == State.WAITING:
            withdraw_job(job, message, now)


def _load_adopted_jobs(cluster: Cluster, uids: list[str]) -> dict[str, Job]:
    """Returns, by uid, all the unfinished adopted jobs, and the finished ones among these uids."""
    adopted = cluster.jobs.filter(origin=Job.Origin.KUBECTL).exclude(source_uid="")
    jobs = {job.source_uid: job for job in adopted.filter(state__in=Job.UNFINISHED)}
    if others := [uid for uid in uids if uid not in jobs]:
        jobs |= {job.source_uid: job for job in adopted.filter(source_uid__in=others)}
    return jobs
