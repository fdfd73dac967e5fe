"""Records the pods that hold GPUs without the engine having placed them, so that they are charged and stopped."""

from dataclasses import replace
from datetime import datetime

from scheduling.actions.jobs.adopt import adopt_stray_pod
from scheduling.clusters.base import Backend, Observation, Phase, UnmanagedPod
from scheduling.control.lease import Lease
from scheduling.models import Attempt
from tenants.actions.audit import record
from tenants.actor import SCHEDULER
from tenants.hardware.pool_membership import pool_of
from tenants.models import Cluster, Tenant


def record_strays(
    cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease
) -> Observation:
    """Returns the observation with each stray that is on record as a run, to be stopped like any other."""
    if not observation.unmanaged_pods:
        return observation
    jobs = cluster.jobs.exclude(source_uid="").filter(
        source_uid__in=[stray.ref.key for stray in observation.unmanaged_pods]
    )
    recorded = set(jobs.values_list("source_uid", flat=True))
    live = {attempt.key for attempt in Attempt.objects.live().filter(pool__cluster=cluster).only("run_key")}
    runs = dict(observation.runs)
    for stray in observation.unmanaged_pods:
        if stray.ref.key not in recorded:
            if stray.leaving or not cluster.is_managed or _outlives_its_job(stray, observation, live):
                continue
            if observation.may_lag and backend.recheck(stray.ref) is None:
                continue
            _record(cluster, stray, observation, now, lease)
        runs[stray.ref.key] = stray.as_run()
    return replace(observation, runs=runs)


def _outlives_its_job(stray: UnmanagedPod, observation: Observation, live: set[str]) -> bool:
    """Returns whether the pod is left from a deleted run, whose attempt still pays for it and is about to stop it."""
    run = observation.runs.get(stray.labelled_run)
    is_deleted = run is not None and run.phase is Phase.DELETED and run.ref.namespace == stray.ref.namespace
    return is_deleted and stray.labelled_run in live


def _record(cluster: Cluster, stray: UnmanagedPod, observation: Observation, now: datetime, lease: Lease) -> None:
    team = Tenant.objects.filter(namespace=stray.ref.namespace).first()
    node = next((node for node in observation.nodes if node.name == stray.node), None)
    pool = pool_of(cluster.pools.all(), node.model, node.labels) if node else None
    with lease.writing():
        if team and pool:
            adopt_stray_pod(team, pool, stray, now)
        else:
            note = f"It took GPUs on {stray.node}, which is in no pool, and is stopped."
            record("pod.stray", f"pod {stray.ref.namespace}/{stray.name}", actor=SCHEDULER, tenant=team, note=note)
