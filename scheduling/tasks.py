"""A message only wakes a cycle, so one that is lost or repeated changes nothing."""

import logging
import time
from contextlib import suppress
from typing import Any

from celery import shared_task
from django.core.cache import cache
from django.dispatch import receiver
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import cycle_requested
from scheduling.actions.jobs.preflight import ANSWER_TIMEOUT_S, answer_key, preflight_requested
from scheduling.clusters.base import ClusterUnavailable
from scheduling.queries.jobs.logs import has_followers
from scheduling.queries.queue.publisher import is_watched, publish_waits
from scheduling.snapshot.preflight import PASSED
from tenants.models import Cluster

log = logging.getLogger(__name__)

QUEUED_FOR_S = 5  # how long a lost message can hold back the next
LONGEST_REST_S = 0.5
LOGS_EVERY_S = 60
LONGEST_FOLLOWING_S = 30  # how long a lost message or a dead worker can hold back the next reading
SAMPLE_EVERY_S = 30  # as often as dcgm-exporter refreshes
BETWEEN_LOOKS_S, LONGEST_LOOK_S = 15, 45  # at why the jobs that are being watched wait
REPORTS_EVERY_S = 5  # how often to see whether any is due
LONGEST_REPORT_S = 180  # how long a worker that dies while it reports can hold back the next
LONGEST_TENDING_S = 120  # likewise, for one that dies while it archives


@shared_task
def tick() -> None:
    clusters = list(Cluster.objects.all())
    for cluster in clusters:
        queue_cycle(cluster.pk)
        if not cluster.is_simulated and cache.add(f"logs-read:{cluster.pk}", True, LOGS_EVERY_S):
            read_logs.apply_async((cluster.pk,), expires=LOGS_EVERY_S, retry=False)
        if has_followers(cluster.pk) and cache.add(f"following:{cluster.pk}", True, LONGEST_FOLLOWING_S):
            follow_logs.apply_async((cluster.pk,), expires=LONGEST_FOLLOWING_S, retry=False)
        if is_watched(cluster) and cache.add(f"looked-ahead:{cluster.pk}", True, LONGEST_LOOK_S):
            look_ahead.apply_async((cluster.pk,), expires=LONGEST_LOOK_S, retry=False)
        if cache.add(f"sampled:{cluster.pk}", True, SAMPLE_EVERY_S):
            sample.apply_async((cluster.pk,), expires=SAMPLE_EVERY_S, retry=False)
    if not all(cluster.is_simulated for cluster in clusters) and cache.add("reports-queued", True, REPORTS_EVERY_S):
        make_reports.apply_async(expires=REPORTS_EVERY_S * 6, retry=False)


@shared_task
def cycle(cluster_id: int) -> None:
    """A short one rests for as long as it has worked, so that a stream of wake-ups makes fewer and fuller cycles."""
    from scheduling.control.cycle import run_cycle

    is_in_a_worker = not (cycle.request.is_eager or cycle.request.called_directly)
    cache.delete(_wanted(cluster_id))
    began = time.monotonic()
    try:
        is_due_again = run_cycle(cluster_id)
        if is_in_a_worker:
            worked_s = time.monotonic() - began
            time.sleep(max(0, min(worked_s, 2 * LONGEST_REST_S - worked_s)))
    finally:
        cache.delete(_queued(cluster_id))
    if is_in_a_worker and (is_due_again or cache.get(_wanted(cluster_id))):
        queue_cycle(cluster_id)


@shared_task
def preflight(ticket: str) -> None:
    """Checks a draft in its cluster for the web process that is waiting on this ticket."""
    from scheduling.control.preflight.checks import check_draft

    if draft := cache.get(ticket):
        findings = PASSED
        with suppress(ClusterUnavailable):
            findings = check_draft(draft)
        cache.set(answer_key(ticket), findings, ANSWER_TIMEOUT_S)


@shared_task
def read_logs(cluster_id: int) -> None:
    from scheduling.control.jobs.logs import record_running_logs

    for cluster in Cluster.objects.filter(pk=cluster_id):
        record_running_logs(cluster)


@shared_task
def follow_logs(cluster_id: int) -> None:
    from scheduling.control.jobs.logs import record_followed_logs

    try:
        for cluster in Cluster.objects.filter(pk=cluster_id):
            record_followed_logs(cluster)
    finally:
        cache.delete(f"following:{cluster_id}")


@shared_task
def look_ahead(cluster_id: int) -> None:
    for cluster in Cluster.objects.filter(pk=cluster_id):
        publish_waits(cluster)
    cache.set(f"looked-ahead:{cluster_id}", True, BETWEEN_LOOKS_S)


@shared_task
def make_reports() -> None:
    """One cluster at a time, so that however many are slow, reports take one thread and cycles have the rest."""
    from scheduling.control.fleet.doctor_report import is_due, make_report

    if not cache.add("reporting", True, LONGEST_REPORT_S):
        return
    try:
        for cluster in Cluster.objects.exclude(backend=Cluster.Backend.SIMULATED):
            cache.touch("reporting", LONGEST_REPORT_S)
            try:
                cluster.refresh_from_db()  # those before it may have taken a while
                if is_due(cluster, timezone.now()):
                    make_report(cluster)
            except Exception:
                log.exception("The report on %s failed.", cluster)
    finally:
        cache.delete("reporting")


@shared_task
def sample(cluster_id: int) -> None:
    from scheduling.control.telemetry.sampling import sample_cluster

    for cluster in Cluster.objects.filter(pk=cluster_id):
        sample_cluster(cluster)


@shared_task
def start_what_if() -> None:
    from scheduling.control.what_if.supervisor import start_next

    start_next()


@shared_task
def tend_history() -> None:
    """One at a time only saves work: two would get in each other's way, and do no harm."""
    from scheduling.control.jobs.archiving import keep_history
    from scheduling.snapshot.change_log import prune_change_log

    if cache.add("tending-history", True, LONGEST_TENDING_S):
        try:
            prune_change_log()
            keep_history()
        finally:
            cache.delete("tending-history")


@receiver(cycle_requested)
def queue_cycle(cluster_id: int, **_: Any) -> None:
    """A burst of wake-ups makes one cycle, and those that come during it make one more."""
    cache.set(_wanted(cluster_id), True, QUEUED_FOR_S)
    if cache.add(_queued(cluster_id), True, QUEUED_FOR_S):
        cycle.apply_async((cluster_id,), expires=QUEUED_FOR_S * 6, retry=False)


@receiver(preflight_requested)
def queue_preflight(ticket: str, **_: Any) -> None:
    preflight.apply_async((ticket,), expires=ANSWER_TIMEOUT_S, retry=False)


def _wanted(cluster_id: int) -> str:
    return f"cycle-wanted:{cluster_id}"


def _queued(cluster_id: int) -> str:
    return f"cycle-queued:{cluster_id}"
