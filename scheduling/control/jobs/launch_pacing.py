"""Rate-limits the creation of admitted attempts in the cluster."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from scheduling.actions.attempts.lifecycle import lock_job_ids
from scheduling.actions.attempts.transitions import mark_launched
from scheduling.clusters.base import ObservedRun
from scheduling.control.lease import Lease
from scheduling.models import Attempt, Job
from tenants.models import Cluster

BURST = timedelta(seconds=10)  # how much of the rate a quiet cluster saves up
WAITS_FOR_OTHERS = "Waiting for other jobs to take their places on its nodes."


def pace_launches(
    cluster: Cluster, live: Sequence[Attempt], runs: Mapping[str, ObservedRun], now: datetime, lease: Lease
) -> dict[int, str]:
    """Marks the oldest attempts as launched, and returns why each of the others waits.

    It is a token bucket. A gang goes whole even if it is larger than the bucket, and those after it wait longer.
    """
    paid_at = max(lease.status.launches_paid_at or now - BURST, now - BURST)
    going, waiting = [], {}
    for attempt in sorted((a for a in live if not (a.outcome or a.is_launched)), key=lambda a: a.pk):
        if paid_at > now and not cluster.is_simulated:
            waiting[attempt.pk] = f"Waiting for its turn: pods start in {cluster} at {cluster.launch_rate:,} a second."
        elif attempt.may_bind_elsewhere and any(_could_be_displaced(other, attempt, runs) for other in live):
            waiting[attempt.pk] = WAITS_FOR_OTHERS
        else:
            going.append(attempt)
            paid_at += timedelta(seconds=len(attempt.nodes) / cluster.launch_rate)
    if going:
        with lease.writing(launches_paid_at=paid_at):
            lock_job_ids(Job.objects.filter(pk__in=[attempt.job_id for attempt in going]))
            mark_launched(going, now)
    return waiting


def _could_be_displaced(other: Attempt, unpinned: Attempt, runs: Mapping[str, ObservedRun]) -> bool:
    """Returns whether the unpinned attempt's pods could take GPUs that are meant for the other's unbound ones."""
    if other.outcome or other.running_at or (other.may_bind_elsewhere and other.pk >= unpinned.pk):
        return False
    occupied = runs[other.key].occupied if other.key in runs else frozenset()
    return not occupied.issuperset(set(other.nodes) & set(unpinned.nodes))
