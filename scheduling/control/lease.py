"""One worker at a time runs a cluster's cycle, and one that has lost its lease cannot write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from scheduling.models import ClusterStatus
from tenants.models import Cluster

LEASE_DURATION = timedelta(seconds=settings.FAIRWAY_CYCLE_LEASE_SECONDS)


class LeaseLost(Exception):
    """This worker was too slow, and another has taken over."""


@dataclass
class Lease:
    status: ClusterStatus  # as it was when the lease was taken
    epoch: int
    kept_at: datetime | None = None

    @classmethod
    def take(cls, cluster_id: int) -> "Lease | None":
        if not (status := ClusterStatus.objects.filter(pk=cluster_id).first()):
            if not Cluster.objects.filter(pk=cluster_id).exists():
                return None
            status, _ = ClusterStatus.objects.get_or_create(cluster_id=cluster_id)
        now, epoch = timezone.now(), status.lease_epoch + 1
        free = ClusterStatus.objects.filter(pk=cluster_id, lease_epoch=status.lease_epoch).exclude(lease_until__gt=now)
        return cls(status, epoch, now) if free.update(lease_epoch=epoch, lease_until=now + LEASE_DURATION) else None

    def renew(self, **status: Any) -> None:
        """Raises LeaseLost, or extends the term and stores these status fields."""
        if not self._mine().update(lease_until=timezone.now() + LEASE_DURATION, **status):
            raise LeaseLost

    def keep(self) -> None:
        """As `renew`, but it costs nothing while the term is young, when nobody can have taken over."""
        now = timezone.now()
        if self.kept_at is None or abs(now - self.kept_at) > LEASE_DURATION / 3:
            self.renew()
            self.kept_at = now

    @contextmanager
    def writing(self, **status: Any) -> Iterator[None]:
        """A transaction that holds the lease's row, so that nobody can take over until it ends."""
        with transaction.atomic():
            self.renew(**status)
            yield

    def release(self, **status: Any) -> None:
        self._mine().update(lease_until=None, **status)

    def _mine(self) -> QuerySet[ClusterStatus]:
        return ClusterStatus.objects.filter(pk=self.status.pk, lease_epoch=self.epoch)
