"""What kept jobs waiting, recorded for each shape of job and only when it changes."""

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
