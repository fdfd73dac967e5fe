"""What reports need beyond jobs and attempts: archive volumes, earlier versions of jobs, and the causes of waits."""

import hashlib
import json
from collections.abc import Iterable
from datetime import timedelta

from django.db import models

from scheduling.pods.job_fields import Use, list_fields
from tenants.actor import TenantOwnedQuerySet
from tenants.models import Cluster, Tenant

# Stored keys hash the columns in these orders, which therefore never change.
FIRST_SHAPE = (
    *("tenant_id", "owner_id", "tier_id", "pools", "workers", "gpus", "mig", "gpu_memory_bytes", "shared"),
    *("cpu_millis", "memory_bytes", "topology", "locality", "exclusive", "tolerations"),
)
LATER_SHAPE = ("gpus_of_roles", "resources", "node_selector", "fit_digest")
# Jobs that agree in these columns wait for the same cause. A column that is newly given that use comes last.
SHAPE = tuple(dict.fromkeys((*FIRST_SHAPE, *LATER_SHAPE, *list_fields(Use.SHAPE))))
TRUSTED_FOR = timedelta(minutes=5)  # after a longer silence, nobody knows why jobs waited meanwhile


class ArchiveVolume(models.Model):
    """The figures of some thousands of finished jobs, as four tables that `scheduling.reports.archive` defines."""

    stamp = models.UUIDField()  # new each time that jobs are added
    since = models.DateTimeField()  # the first submission
    until = models.DateTimeField()  # the last end
    states = models.JSONField()  # how many of its jobs ended in each
    runs = models.BinaryField()
    waits = models.BinaryField()
    causes = models.BinaryField()
    demands = models.BinaryField()
    removed_until = models.DateTimeField(null=True)  # the latest end among those whose own rows have been deleted

    def __str__(self) -> str:
        return f"archive volume {self.pk}"


class JobRevision(models.Model):
    """What a waiting job was until a lead changed its tier, or its author changed it with kubectl.

    Reports label the time before that with these values. The row outlives its job, as the job's archived figures do.
    """

    job_id = models.BigIntegerField(db_index=True)
    until = models.DateTimeField(db_index=True)
    tier = models.CharField(max_length=63)
    units = models.BigIntegerField()  # its size
    shape = models.CharField(max_length=20)  # under which the causes of its waits were recorded

    def __str__(self) -> str:
        return f"job {self.job_id} until {self.until}"


def shape_key(columns: Iterable[object]) -> str:
    """Hashes a job's SHAPE. Later columns count only where set, so the causes recorded without them still apply."""
    values = list(columns)
    while len(values) > len(FIRST_SHAPE) and not values[-1]:
        values.pop()
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


class CauseSpanQuerySet(TenantOwnedQuerySet["CauseSpan"]):
    pass


class CauseSpan(models.Model):
    """While it lasted, each waiting job of this shape waited for this cause."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="cause_spans")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    shape = models.CharField(max_length=20)
    cause = models.CharField(max_length=20)
    since = models.DateTimeField()
    until = models.DateTimeField(null=True, db_index=True)  # None: it held at the cluster's `causes_at`

    objects = CauseSpanQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["shape", "until", "since"], name="causes_of_shape"),
            models.Index(fields=["cluster"], condition=models.Q(until=None), name="present_causes"),
        ]

    def __str__(self) -> str:
        return f"{self.cause} from {self.since}"
