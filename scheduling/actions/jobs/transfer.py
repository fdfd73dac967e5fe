"""Transfers a waiting job that named no pool to another of its team's clusters."""

from collections.abc import Mapping
from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef

from scheduling.actions.attempts.lifecycle import lock_job_ids, record_event, request_cycle
from scheduling.models import Attempt, Job, ScaleUp
from scheduling.models.job import JobQuerySet
from tenants.actions.audit import record
from tenants.actor import SCHEDULER

CLUSTER_FIELDS = ("cluster_id", "pools", "device_units", "preflight", "fit_digest")  # those that `assign_pools` sets


def find_transferable_jobs() -> JobQuerySet:
    """Returns the waiting jobs that named no pool, and that nothing ties to their cluster.

    An attempt may have left checkpoints there, and a manifest was read against that cluster's operators and runtimes.
    """
    jobs = Job.objects.queued().filter(any_pool=True, origin=Job.Origin.PORTAL, manifest__isnull=True, hold=None)
    return jobs.filter(*(~Exists(model.objects.filter(job=OuterRef("pk"))) for model in (Attempt, ScaleUp)))


@transaction.atomic
def transfer_jobs(moved: Mapping[int, Job], now: datetime) -> None:
    """Stores the new cluster and pools of these jobs, by id, except for any that has been admitted meanwhile."""
    locked = lock_job_ids(Job.objects.filter(pk__in=moved))
    for pk, old_pools in find_transferable_jobs().filter(pk__in=locked).values_list("pk", "pools"):
        job = moved[pk]
        Job.objects.filter(pk=pk).update(**{name: getattr(job, name) for name in CLUSTER_FIELDS})
        record_event(job, "transfer", f"Transferred to {job.cluster}, where it can start sooner.", now)
        record(
            "job.transfer", job, actor=SCHEDULER, tenant=job.tenant, old={"pools": old_pools}, new={"pools": job.pools}
        )
    for cluster_id in {job.cluster_id for job in moved.values()}:
        request_cycle(cluster_id)
