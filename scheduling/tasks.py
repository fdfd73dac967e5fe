"""A message only wakes a cycle, so one that is lost or repeated changes nothing."""

from typing import Any

from celery import shared_task
from django.core.cache import cache
from django.dispatch import receiver

from scheduling.actions.lifecycle import cycle_wanted
from tenants.models import Cluster

QUEUED_FOR_S = 5  # how long a lost message can hold back the next
LOGS_EVERY_S = 60


@shared_task
def tick() -> None:
    for cluster in Cluster.objects.all():
        queue_cycle(cluster.pk)
        if not cluster.is_simulated and cache.add(f"logs-read:{cluster.pk}", True, LOGS_EVERY_S):
            read_logs.apply_async((cluster.pk,), expires=LOGS_EVERY_S, retry=False)


@shared_task
def cycle(cluster_id: int) -> None:
    from scheduling.control.cycle import run_cycle

    cache.delete(_queued(cluster_id))
    run_cycle(cluster_id)


@shared_task
def read_logs(cluster_id: int) -> None:
    from scheduling.control.logs import record_running_logs

    for cluster in Cluster.objects.filter(pk=cluster_id):
        record_running_logs(cluster)


@receiver(cycle_wanted)
def queue_cycle(cluster_id: int, **_: Any) -> None:
    """A burst of wake-ups makes one cycle."""
    if cache.add(_queued(cluster_id), True, QUEUED_FOR_S):
        cycle.apply_async((cluster_id,), expires=QUEUED_FOR_S * 6, retry=False)


def _queued(cluster_id: int) -> str:
    return f"cycle-queued:{cluster_id}"
