"""The lease under which one worker at a time runs a cluster's cycle. A worker that has lost it cannot write."""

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
    """A worker's expiring lock on a cluster. The epoch is a fencing token, which each new holder raises."""

    status: ClusterStatus  # as it was when the lease was taken
    epoch: int
    kept_at: datetime | None = None

    @classmethod
    def take(cls, cluster_id: int) -> "Lease | None":
        """Returns the cluster's lease, or None if another worker holds it or the cluster is gone."""
        if not (status := ClusterStatus.objects.filter(pk=cluster_id).first()):
            if not Cluster.objects.filter(pk=cluster_id).exists():
                return None
            status, _ = ClusterStatus.objects.get_or_create(cluster_id=cluster_id)
        now, epoch = timezone.now(), status.lease_epoch + 1
        free = ClusterStatus.objects.filter(pk=cluster_id, lease_epoch=status.lease_epoch).exclude(lease_until__gt=now)
        return cls(status, epoch, now) if free.update(lease_epoch=epoch, lease_until=now + LEASE_DURATION) else None

    def renew(self, **status: Any) -> None:
        """Extends the lease and stores these status fields. Raises LeaseLost if another worker has taken over."""
        if not self._mine().update(lease_until=timezone.now() + LEASE_DURATION, **status):
            raise LeaseLost

    def keep(self) -> None:
        """Renews the lease once a third of it has passed.

        Until then nobody can have taken over, so it costs no query.
        """
        now = timezone.now()
        if self.kept_at is None or abs(now - self.kept_at) > LEASE_DURATION / 3:
            self.renew()
            self.kept_at = now

    @contextmanager
    def writing(self, **status: Any) -> Iterator[None]:
        """Opens a transaction that renews and locks the lease, so that nobody can take over until it ends."""
        with transaction.atomic():
            self.renew(**status)
            yield

    def release(self, **status: Any) -> None:
        """Gives the lease up and stores these status fields, unless it was already lost."""
        self._mine().update(lease_until=None, **status)

    def _mine(self) -> QuerySet[ClusterStatus]:
        return ClusterStatus.objects.filter(pk=self.status.pk, lease_epoch=self.epoch)
