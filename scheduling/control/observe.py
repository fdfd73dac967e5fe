"""Records in the database what the cluster reports of each live attempt."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import cache

from scheduling.actions.attempts.batches import in_batches
from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.checkpoints import load_incomplete_checkpoints
from scheduling.actions.attempts.lifecycle import lock_jobs
from scheduling.actions.fleet.node_health import lift_quarantine
from scheduling.clusters.base import Backend, Observation
from scheduling.control.jobs.attempt_status import AttemptObserver
from scheduling.control.lease import Lease
from scheduling.manifests.desired import RunRef
from scheduling.models import Attempt
from scheduling.snapshot.rows import get_last_saves, get_live_attempts, get_nodes
from tenants.models import Cluster, Tenant


def record_runs(
    cluster: Cluster,
    observation: Observation,
    now: datetime,
    lease: Lease,
    backend: Backend | None = None,
    *,
    passive: bool = False,
) -> Observation:
    """Advances each live attempt to what the cluster reports, and returns the observation with any rechecked runs.

    An informer can lag, so a run that seems to have ended is first read again from the `backend`. With `passive`,
    Fairway cannot stop anything in the cluster.
    """
    nodes, runs = get_nodes(cluster), dict(observation.runs)
    live = get_live_attempts(cluster)
    saves = {pk: attempt.saved_at for pk, attempt in live.items() if attempt.saved_at}
    namespaces = cache(lambda: dict(Tenant.objects.values_list("pk", "namespace")))
    due = []
    for attempt, _ in live.values():
        observer = AttemptObserver(runs.get(attempt.key), observation, nodes, saves, now, passive)
        if backend and observation.may_lag and observer.needs_recheck(attempt):
            lease.keep()
            observer = replace(observer, run=backend.recheck(RunRef(attempt.key, namespaces()[attempt.tenant_id])))
            runs |= {attempt.key: observer.run} if observer.run else {}
        if observer.next_step(attempt):
            due.append((attempt, observer))
    for node in nodes.values():
        run = runs.get(node.stuck_run)
        if node.stuck_run and (run is None or node.name not in run.occupied):
            with lease.writing():
                lift_quarantine(copy(node))
    for some in in_batches(due):
        with lease.writing():
            _take_steps(some)
    return replace(observation, runs=runs)


def _take_steps(due: Sequence[tuple[Attempt, AttemptObserver]]) -> None:
    """Takes the attempts' steps. Each is read again under its job's lock, as people cancel and programs report."""
    jobs = lock_jobs([attempt.job_id for attempt, _ in due])
    observers = {attempt.pk: observer for attempt, observer in due}
    attempts = Attempt.objects.live().filter(pk__in=observers)
    saves, incomplete = get_last_saves(attempts), load_incomplete_checkpoints(observers)
    with Changes() as changes:
        for attempt in attempts:
            attempt.job, observer = (
                jobs[attempt.job_id],
                replace(observers[attempt.pk], saves=saves, incomplete=incomplete),
            )
            while attempt.ended_at is None and (step := observer.next_step(attempt)):
                step(changes, attempt.job, attempt)
