"""A message only wakes a cycle, so one that is lost or repeated changes nothing."""

from typing import Any

from celery import shared_task
from django.core.cache import cache
from django.dispatch import receiver

from scheduling.actions.lifecycle import cycle_wanted
from tenants.models import Cluster

QUEUED_FOR_S = 5  # how long a lost message can hold back the next


@shared_task
def tick() -> None:
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        queue_cycle(cluster_id)


@shared_task
def cycle(cluster_id: int) -> None:
    from scheduling.control.cycle import run_cycle

    cache.delete(_queued(cluster_id))
    run_cycle(cluster_id)


@receiver(cycle_wanted)
def queue_cycle(cluster_id: int, **_: Any) -> None:
    """A burst of wake-ups makes one cycle."""
    if cache.add(_queued(cluster_id), True, QUEUED_FOR_S):
        cycle.apply_async((cluster_id,), expires=QUEUED_FOR_S * 6, retry=False)


def _queued(cluster_id: int) -> str:
    return f"cycle-queued:{cluster_id}"
