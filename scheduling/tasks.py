"""The Celery tasks of the `scheduling` app. Their names are in queued messages and in beat's schedule, so they stay.

A message carries no state and only triggers work, so one that is lost or repeated changes nothing. The tasks import
`control` when they run, which keeps it out of the start of a web process.
"""

import logging
import time
from contextlib import suppress
from typing import Any, Literal

from celery import shared_task
from django.core.cache import cache
from django.dispatch import receiver
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import cycle_requested
from scheduling.actions.jobs.preflight import ANSWER_TIMEOUT_S, answer_key, preflight_requested
from scheduling.clusters.base import ClusterUnavailable
from scheduling.queries.jobs.logs import has_followers
from scheduling.queries.queue.publisher import is_watched, publish_waits
from scheduling.snapshot.preflight import PreflightResult
from tenants.models import Cluster

log = logging.getLogger(__name__)

LOGS_EVERY_S = 60
SAMPLE_EVERY_S = 30  # as often as dcgm-exporter refreshes
PUBLISH_EVERY_S = 15
REPORTS_EVERY_S = 5  # how often to check whether a doctor's report is due
TRANSFERS_EVERY_S = 5
MAX_PAUSE_S = 0.5  # between two cycles

# A cache key keeps a task from being queued twice. Each expires after this long, in case its message or worker is lost.
CYCLE_LOCK_S = 5
FOLLOW_LOCK_S = 30
PUBLISH_LOCK_S = 45
TRANSFER_LOCK_S = 60
HISTORY_LOCK_S = 120
REPORT_LOCK_S = 180


@shared_task
def tick() -> None:
    """Queues each cluster's control cycle, and whichever of its other tasks are due.

    Beat calls this every second or so.
    """
    clusters = list(Cluster.objects.all())
    for cluster in clusters:
        queue_cycle(cluster.pk)
        if not cluster.is_simulated and cache.add(f"logs-read:{cluster.pk}", True, LOGS_EVERY_S):
            read_logs.apply_async((cluster.pk,), expires=LOGS_EVERY_S, retry=False)
        if has_followers(cluster.pk) and cache.add(f"following:{cluster.pk}", True, FOLLOW_LOCK_S):
            follow_logs.apply_async((cluster.pk,), expires=FOLLOW_LOCK_S, retry=False)
        if is_watched(cluster) and cache.add(f"looked-ahead:{cluster.pk}", True, PUBLISH_LOCK_S):
            look_ahead.apply_async((cluster.pk,), expires=PUBLISH_LOCK_S, retry=False)
        if cache.add(f"sampled:{cluster.pk}", True, SAMPLE_EVERY_S):
            sample.apply_async((cluster.pk,), expires=SAMPLE_EVERY_S, retry=False)
    if not all(cluster.is_simulated for cluster in clusters) and cache.add("reports-queued", True, REPORTS_EVERY_S):
        make_reports.apply_async(expires=REPORTS_EVERY_S * 6, retry=False)
    if len(clusters) > 1 and cache.add("transferring", True, TRANSFER_LOCK_S):
        transfer.apply_async(expires=TRANSFER_LOCK_S, retry=False)


@shared_task
def cycle(cluster_id: int) -> None:
    """Runs one control cycle of the cluster, and queues another if one was requested meanwhile.

    After a short cycle the worker pauses for as long as it worked, so that a stream of requests makes fewer and fuller
    cycles.
    """
    from scheduling.control.cycle import run_cycle

    is_in_a_worker = not (cycle.request.is_eager or cycle.request.called_directly)
    cache.delete(_requested_key(cluster_id))
    began = time.monotonic()
    try:
        is_due_again = run_cycle(cluster_id)
        if is_in_a_worker:
            worked_s = time.monotonic() - began
            time.sleep(max(0, min(worked_s, 2 * MAX_PAUSE_S - worked_s)))
    finally:
        cache.delete(_queued_key(cluster_id))
    if is_in_a_worker and (is_due_again or cache.get(_requested_key(cluster_id))):
        queue_cycle(cluster_id)


@shared_task
def preflight(ticket: str) -> None:
    """Checks a draft job against its cluster, for the web process that is waiting on this ticket."""
    from scheduling.control.preflight.checks import check_draft

    if draft := cache.get(ticket):
        findings: PreflightResult | Literal[False] = False  # the cluster could not be asked
        with suppress(ClusterUnavailable):
            findings = check_draft(draft)
        cache.set(answer_key(ticket), findings, ANSWER_TIMEOUT_S)


@shared_task
def read_logs(cluster_id: int) -> None:
    """Stores the log tails of the cluster's running jobs."""
    from scheduling.control.jobs.logs import record_running_logs

    for cluster in Cluster.objects.filter(pk=cluster_id):
        record_running_logs(cluster)


@shared_task
def follow_logs(cluster_id: int) -> None:
    """Stores the new lines of the logs that someone is following."""
    from scheduling.control.jobs.logs import record_followed_logs

    try:
        for cluster in Cluster.objects.filter(pk=cluster_id):
            record_followed_logs(cluster)
    finally:
        cache.delete(f"following:{cluster_id}")


@shared_task
def look_ahead(cluster_id: int) -> None:
    """Publishes the pending reasons, queue positions and start estimates of the cluster's waiting jobs."""
    for cluster in Cluster.objects.filter(pk=cluster_id):
        publish_waits(cluster)
    cache.set(f"looked-ahead:{cluster_id}", True, PUBLISH_EVERY_S)


@shared_task
def transfer() -> None:
    """Transfers waiting jobs that named no pool to any cluster that could start them now."""
    from scheduling.control.jobs.transfers import transfer_waiting_jobs

    transfer_waiting_jobs(timezone.now())
    cache.set("transferring", True, TRANSFERS_EVERY_S)


@shared_task
def make_reports() -> None:
    """Makes the doctor's report of each cluster that is due one.

    Clusters are taken one at a time, so that slow ones occupy one thread between them and cycles have the rest.
    """
    from scheduling.control.fleet.doctor_report import is_due, make_report

    if not cache.add("reporting", True, REPORT_LOCK_S):
        return
    try:
        for cluster in Cluster.objects.exclude(backend=Cluster.Backend.SIMULATED):
            cache.touch("reporting", REPORT_LOCK_S)
            try:
                cluster.refresh_from_db()  # the clusters before it may have taken a while
                if is_due(cluster, timezone.now()):
                    make_report(cluster)
            except Exception:
                log.exception("The report on %s failed.", cluster)
    finally:
        cache.delete("reporting")


@shared_task
def sample(cluster_id: int) -> None:
    """Samples the GPU telemetry of the cluster."""
    from scheduling.control.telemetry.sampling import sample_cluster

    for cluster in Cluster.objects.filter(pk=cluster_id):
        sample_cluster(cluster)


@shared_task
def start_what_if() -> None:
    """Starts the replay of the next queued what-if in a child process."""
    from scheduling.control.what_if.supervisor import start_next

    start_next()


@shared_task
def tend_history() -> None:
    """Archives finished jobs, applies retention and prunes the change log.

    The lock only saves work: two at once would do no harm.
    """
    from scheduling.control.jobs.archiving import archive_and_remove_old_jobs
    from scheduling.snapshot.change_log import prune_change_log

    if cache.add("tending-history", True, HISTORY_LOCK_S):
        try:
            prune_change_log()
            archive_and_remove_old_jobs()
        finally:
            cache.delete("tending-history")


@receiver(cycle_requested)
def queue_cycle(cluster_id: int, **_: Any) -> None:
    """Queues a cycle of the cluster. A burst of requests makes one cycle, and any that come during it make one more."""
    cache.set(_requested_key(cluster_id), True, CYCLE_LOCK_S)
    if cache.add(_queued_key(cluster_id), True, CYCLE_LOCK_S):
        cycle.apply_async((cluster_id,), expires=CYCLE_LOCK_S * 6, retry=False)


@receiver(preflight_requested)
def queue_preflight(ticket: str, **_: Any) -> None:
    preflight.apply_async((ticket,), expires=ANSWER_TIMEOUT_S, retry=False)


def _requested_key(cluster_id: int) -> str:
    return f"cycle-wanted:{cluster_id}"


def _queued_key(cluster_id: int) -> str:
    return f"cycle-queued:{cluster_id}"
