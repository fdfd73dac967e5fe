"""Records the pods that hold GPUs without the engine having placed them, so that they are charged and stopped."""

from dataclasses import replace
from datetime import datetime

from scheduling.actions.jobs.adopt import adopt_unmanaged_pod
from scheduling.clusters.base import Backend, Observation, Phase, UnmanagedPod
from scheduling.control.lease import Lease
from scheduling.models import Attempt
from tenants.actions.audit import record
from tenants.actor import SCHEDULER
from tenants.hardware.pool_membership import pool_of
from tenants.models import Cluster, Tenant


def record_unmanaged_pods(
    cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease
) -> Observation:
    """Records new unmanaged pods, and returns the observation with a run for each, so that it is stopped."""
    if not observation.unmanaged_pods:
        return observation
    jobs = cluster.jobs.exclude(source_uid="").filter(
        source_uid__in=[pod.ref.key for pod in observation.unmanaged_pods]
    )
    recorded = set(jobs.values_list("source_uid", flat=True))
    live = {attempt.key for attempt in Attempt.objects.live().filter(pool__cluster=cluster).only("run_key")}
    runs = dict(observation.runs)
    for pod in observation.unmanaged_pods:
        if pod.ref.key not in recorded:
            if pod.leaving or not cluster.is_managed or _outlives_its_job(pod, observation, live):
                continue
            if observation.may_lag and backend.recheck(pod.ref) is None:
                continue
            _record(cluster, pod, observation, now, lease)
        runs[pod.ref.key] = pod.as_run()
    return replace(observation, runs=runs)


def _outlives_its_job(pod: UnmanagedPod, observation: Observation, live: set[str]) -> bool:
    """Returns whether the pod is left from a deleted run, whose attempt still pays for it and is about to stop it."""
    run = observation.runs.get(pod.labelled_run)
    is_deleted = run is not None and run.phase is Phase.DELETED and run.ref.namespace == pod.ref.namespace
    return is_deleted and pod.labelled_run in live


def _record(cluster: Cluster, pod: UnmanagedPod, observation: Observation, now: datetime, lease: Lease) -> None:
    team = Tenant.objects.filter(namespace=pod.ref.namespace).first()
    node = next((node for node in observation.nodes if node.name == pod.node), None)
    pool = pool_of(cluster.pools.all(), node.model, node.labels) if node else None
    with lease.writing():
        if team and pool:
            adopt_unmanaged_pod(team, pool, pod, now)
        else:
            note = f"It took GPUs on {pod.node}, which is in no pool, and is stopped."
            record("pod.stray", f"pod {pod.ref.namespace}/{pod.name}", actor=SCHEDULER, tenant=team, note=note)
