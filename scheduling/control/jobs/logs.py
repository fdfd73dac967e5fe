"""Stores the last lines of workers' logs, before their pods are removed."""

import re
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Q
from django.db.models.functions import Greatest
from django.utils import timezone

from scheduling.actions.attempts.batches import in_batches
from scheduling.actions.attempts.lifecycle import lock_job
from scheduling.actions.attempts.logs import append_logs, record_log_tails, record_readings
from scheduling.clusters.base import Backend, ClusterUnavailable, ObservedRun
from scheduling.control.backends import get_backend
from scheduling.control.lease import Lease
from scheduling.manifests.desired import RunRef
from scheduling.models import Attempt
from scheduling.queries.jobs.logs import get_followed_workers
from tenants.models import Cluster

REREAD_WHILE_STOPPING = timedelta(seconds=2)
CYCLE_BUDGET_S, TASK_BUDGET_S = 2, 15


def record_last_logs(
    cluster: Cluster, backend: Backend, runs: Mapping[str, ObservedRun], now: datetime, lease: Lease
) -> set[str]:
    """Reads the logs of the runs that are stopping or over, for as long as a cycle can spare.

    Returns the keys of the ended runs that it did not reach, whose pods must not be removed yet.
    """
    ids = [int(key[1:]) for key in runs if re.fullmatch("r[0-9]{1,17}", key)]
    never = Q(logs_at=None)
    stopping = Q(ended_at=None) & (
        never | Q(logs_at__lt=F("signalled_at")) | Q(logs_at__lte=now - REREAD_WHILE_STOPPING)
    )
    over = ~Q(ended_at=None) & (never | Q(logs_at__lt=Greatest("notice_at", "ended_at")))
    attempts = Attempt.objects.filter(stopping | over, pk__in=ids, pool__cluster=cluster).exclude(signalled_at=None)
    light = attempts.only("job", "run_key", "ended_at")
    due = deque(light.order_by(F("ended_at").asc(nulls_first=True)))  # stopping attempts first
    followed = get_followed_workers([attempt.pk for attempt in due], now) if due else {}
    deadline, readings = time.monotonic() + CYCLE_BUDGET_S, []
    with suppress(ClusterUnavailable):
        while due and (cluster.is_simulated or time.monotonic() < deadline):
            ref, named = runs[due[0].key].ref, followed.get(due[0].pk)
            logs = [*(backend.logs(ref, named) if named else ()), *backend.logs(ref)]  # the longer readings first
            readings.append((due.popleft(), logs))
    for some in in_batches(readings):
        with lease.writing():
            record_readings(dict(some), now)
    return {attempt.key for attempt in due if attempt.ended_at}


def record_followed_logs(cluster: Cluster) -> None:
    """Reads the logs that someone is following now. The order is random, so that a slow node starves no reader."""
    live = Attempt.objects.live().filter(pool__cluster=cluster).exclude(seen_at=None)
    followed = get_followed_workers(live.values_list("pk", flat=True), timezone.now())
    backend, deadline = get_backend(cluster), time.monotonic() + TASK_BUDGET_S
    with suppress(ClusterUnavailable):
        for attempt in live.filter(pk__in=followed).select_related("job", "tenant").order_by("?"):
            if time.monotonic() > deadline:
                return
            logs = backend.logs(RunRef(attempt.key, attempt.tenant.namespace), followed[attempt.pk] - {""})
            append_logs(attempt, logs, timezone.now())


def record_running_logs(cluster: Cluster) -> None:
    """Reads running attempts' logs, the stalest first. They are all that is left of a worker whose node dies."""
    running = Attempt.objects.live().filter(pool__cluster=cluster, outcome="").exclude(running_at=None)
    backend, deadline = get_backend(cluster), time.monotonic() + TASK_BUDGET_S
    with suppress(ClusterUnavailable):
        for attempt in running.select_related("job", "tenant").order_by(F("logs_at").asc(nulls_first=True)):
            if time.monotonic() > deadline:
                return
            logs = backend.logs(RunRef(attempt.key, attempt.tenant.namespace))
            with transaction.atomic():
                lock_job(attempt.job_id)
                if running.filter(pk=attempt.pk).exists():  # or the cycle may have kept later lines meanwhile
                    record_log_tails(attempt, logs, timezone.now())
