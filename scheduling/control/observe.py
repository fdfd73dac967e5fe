"""What the cluster reports of each attempt -> rows."""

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
from scheduling.control.jobs.attempt_status import (
    AttemptObserver,
)
from scheduling.control.lease import Lease
from scheduling.manifests.desired import RunRef
from scheduling.models import Attempt
from scheduling.snapshot.rows import get_last_saves, get_nodes, list_live_attempts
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
    """Returns the observation, with what `backend` was asked again. `passive`: Fairway cannot stop anything there."""
    nodes, runs = get_nodes(cluster), dict(observation.runs)
    any_saves = any(run.checkpoint for run in runs.values())
    saves = (
        get_last_saves(Attempt.objects.live().filter(pool__cluster=cluster)) if any_saves or observation.may_lag else {}
    )
    namespaces = cache(lambda: dict(Tenant.objects.values_list("pk", "namespace")))
    due = []
    for attempt in list_live_attempts(cluster):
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
    """Each attempt is read again under its job's lock, since people cancel and programs report."""
    jobs, observers = (
        lock_jobs([attempt.job_id for attempt, _ in due]),
        {attempt.pk: observer for attempt, observer in due},
    )
    attempts = Attempt.objects.live().filter(pk__in=observers)
    saves, opened = get_last_saves(attempts), load_incomplete_checkpoints(observers)
    with Changes() as changes:
        for attempt in attempts:
            attempt.job, observer = jobs[attempt.job_id], replace(observers[attempt.pk], saves=saves, opened=opened)
            while attempt.ended_at is None and (step := observer.next_step(attempt)):
                step(changes, attempt.job, attempt)
