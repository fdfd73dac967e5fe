"""Adopts jobs that were made with kubectl, and unmanaged pods that were found on GPUs, as jobs like any other.

Each function runs in the caller's transaction.
"""

import json
from dataclasses import asdict
from datetime import datetime, timedelta
from hashlib import sha256

from scheduling.actions.attempts.lifecycle import State, end_waiting_job, record_event
from scheduling.actions.attempts.transitions import Outcome
from scheduling.actions.jobs.drafts import get_default_tier
from scheduling.actions.jobs.pool_choice import list_team_pools
from scheduling.actions.jobs.revisions import record_revision
from scheduling.actions.jobs.rules import NeverFits, apply_rules
from scheduling.actions.jobs.slices import restrict_to_slice_pools
from scheduling.clusters.base import KubectlJob, UnmanagedPod
from scheduling.engine.state.snapshot import Snapshot
from scheduling.manifests.tenancy.kueue import INTAKE_LOCAL_QUEUE, local_queue_name
from scheduling.models import Attempt, Hold, Job
from scheduling.pods.kinds import LEADER_WORKER_SET
from scheduling.pods.roles import slice_fields
from scheduling.snapshot.feasibility import explain_never_fits
from scheduling.snapshot.roles import fit_digest
from scheduling.specs.kubectl_jobs import find_tier, pin_to_pool_nodes, read_roles
from tenants.actions.audit import record
from tenants.actor import SCHEDULER, Actor
from tenants.errors import Refusal
from tenants.hardware.accelerators import GPU_RESOURCE, device_units, is_slice
from tenants.models import Pool, Tenant

KUBECTL = Actor("kubectl")
UNMANAGED_POD_GRACE = timedelta(seconds=30)


def kubectl_job_fingerprint(kubectl_job: KubectlJob) -> str:
    """Returns a digest of what Fairway reads from a kubectl job, which changes when it must be read again."""
    read = kubectl_job.roles, kubectl_job.priority_class, kubectl_job.time_limit_s, kubectl_job.problem
    return sha256(json.dumps(read, sort_keys=True).encode()).hexdigest()


def adopt_job(job: Job, kubectl_job: KubectlJob, largest: Snapshot, now: datetime) -> None:
    """Reads a kubectl job into a new row, or into a locked one that waits.

    A job that can never start is saved as failed.
    """
    source, is_new = kubectl_job.source, job.pk is None
    size_without_roles = None if is_new or job.roles else (job.workers, job.total_gpus)
    # Only the first queue name is the author's choice: Fairway changes it at each start.
    queue = source.queue if is_new else job.source.get("queue", "")
    job.origin, job.source_uid, job.source = Job.Origin.KUBECTL, source.uid, asdict(source) | {"queue": queue}
    job.submitted_by, job.fingerprint, job.name = KUBECTL.name, kubectl_job_fingerprint(kubectl_job), source.name[:100]
    job.preflight = None
    problem = _fill_from_kubectl_job(job, kubectl_job, largest)
    if not is_new:
        record_revision(job, now)
    job.save()
    if size_without_roles == (job.workers, job.total_gpus) and not problem:
        return  # only its stored form has changed, so it keeps any hold
    shape = {"pools": job.pools, "tier": job.tier.name, "workers": job.workers, "gpus": job.gpus}
    record("job.adopt" if is_new else "job.revise", job, actor=KUBECTL, tenant=job.tenant, new=shape)
    text = f"Made with kubectl, as the {source.kind} {source.name}." if is_new else "Changed in the cluster."
    record_event(job, "submit" if is_new else "revise", text, now, KUBECTL)
    Hold.objects.filter(job=job).delete()
    if problem:
        end_waiting_job(job, State.FAILED, problem, now)


def withdraw_job(job: Job, message: str, now: datetime) -> None:
    """Cancels a locked, waiting job that is no longer Fairway's to start.

    If its object comes back, that is a new job.
    """
    job.source_uid = ""
    job.save(update_fields=["source_uid"])
    end_waiting_job(job, State.CANCELLED, message, now)


def adopt_unmanaged_pod(team: Tenant, pool: Pool, pod: UnmanagedPod, now: datetime) -> None:
    """Records an unmanaged pod as a job with a stopping attempt, so that quota and usage count it until it is gone."""
    message = f"The pod {pod.name} took GPUs on {pod.node} without a place from the scheduler, and is stopped."
    since, units = min(pod.since or now, now), device_units(pool.model, pod.device)
    job = Job.objects.create(
        tenant=team,
        cluster_id=pool.cluster_id,
        origin=Job.Origin.STRAY,
        source_uid=pod.ref.key,
        source={"namespace": pod.ref.namespace, "kind": "Pod", "name": pod.name},
        submitted_by=KUBECTL.name,
        submitted_at=since,
        name=pod.name[:100],
        pools=[pool.name],
        tier=get_default_tier(team),
        image=pod.image[:500],
        gpus=pod.gpus,
        **slice_fields(pod.device),
        device_units=units,
        cpu_millis=pod.cpu_millis,
        memory_bytes=pod.memory_bytes,
        state=State.STOPPING,
    )
    Attempt.objects.create(
        job=job,
        number=1,
        tenant=team,
        pool=pool,
        nodes=[pod.node],
        gpus=pod.gpus,
        device=pod.device,
        device_units=units,
        run_key=pod.ref.key,
        outcome=Outcome.UNAUTHORIZED,
        message=message,
        deadline=now + UNMANAGED_POD_GRACE,
        **dict.fromkeys(("started_at", "running_at"), since),
        **dict.fromkeys(("seen_at", "notice_at", "signalled_at"), now),
    )
    record("pod.stray", job, actor=SCHEDULER, tenant=team, note=message)
    record_event(job, "notice", message, now)


def _fill_from_kubectl_job(job: Job, kubectl_job: KubectlJob, largest: Snapshot) -> str:
    """Fills in as much of the job as can be read. Returns why it can never start, or "" if it can."""
    every_pool = list(job.cluster.pools.all())
    job.tier, job.pools = get_default_tier(job.tenant), [pool.name for pool in every_pool]
    job.time_limit_s, job.gpus = kubectl_job.time_limit_s, job.gpus or 0  # its roles may not be readable
    try:
        resource = (
            read_roles(job, kubectl_job.roles, [pool.resource for pool in every_pool]) if kubectl_job.roles else ""
        )
    except Refusal as refusal:
        return kubectl_job.problem or refusal.detail
    if kubectl_job.problem:
        return kubectl_job.problem
    try:
        pools = _choose_pools(job, resource)
        job.pools, job.tier = [pool.name for pool in pools], find_tier(job, kubectl_job.priority_class) or job.tier
        job.any_pool = len(pools) > 1  # a queue names only one
        pin_to_pool_nodes(job, pools)
        apply_rules(job)
        restrict_to_slice_pools(job, pools)
    except Refusal as refusal:
        return refusal.detail
    job.fit_digest = fit_digest(job)
    cause = explain_never_fits(job, largest)
    return cause.text if cause else ""


def _choose_pools(job: Job, resource: str) -> list[Pool]:
    """Returns the team's pool that the job's queue names, or else all of them that have its kind of GPU."""
    team, cluster = job.tenant, job.cluster
    held = [pool for pool in list_team_pools(team) if pool.cluster_id == cluster.pk]
    if not held:
        raise NeverFits("no_quota", f"{team} has no quota in {cluster}. A lead can ask for some.")
    named = [pool for pool in held if job.source["queue"] == local_queue_name(pool.name)]
    named = named or [pool for pool in held if job.source["queue"] == pool.name != INTAKE_LOCAL_QUEUE]
    pools = [pool for pool in named or held if pool.resource == (GPU_RESOURCE if is_slice(resource) else resource)]
    if not pools:
        offers = ", ".join(f"{pool} has {pool.resource}" for pool in named or held)
        raise NeverFits("no_quota", f"The job asks for {resource}, which none of its pools has: {offers}.")
    # Each group of a LeaderWorkerSet is a job of its own, and Kueue keeps them all in one queue.
    return pools[:1] if job.source["kind"] == LEADER_WORKER_SET.name else pools
