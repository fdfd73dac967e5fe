"""Which attempts are about to be stopped for leaving their GPUs idle."""

from dataclasses import dataclass
from datetime import datetime

from scheduling.models import Attempt, GpuUse
from tenants.models import Cluster


@dataclass(frozen=True)
class IdleAttempt:
    attempt: Attempt
    stop_at: datetime  # when it gets notice if it stays idle; its tier's grace follows


def list_idle_attempts(cluster: Cluster, now: datetime) -> list[IdleAttempt]:
    """Those that have been warned, soonest first. One whose metrics have gone missing is not among them."""
    if not cluster.is_managed:
        return []
    warned = GpuUse.objects.idle(now).filter(attempt__pool__cluster=cluster).exclude(warned_after_s=None)
    found = [
        IdleAttempt(use.attempt, stop_at)
        for use in warned.select_related("attempt__job__tier", "attempt__pool").defer("slots")
        if (stop_at := use.stop_at)
    ]
    return sorted(found, key=lambda idle: (idle.stop_at, idle.attempt.pk))
