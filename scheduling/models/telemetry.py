"""What the GPUs were measured to do. The sampler writes these rows, and the control cycle none of them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import models

from scheduling.models.attempt import Attempt
from scheduling.models.cluster import Node
from tenants.actor import TenantOwnedQuerySet
from tenants.hardware.xids import FATAL_XIDS
from tenants.models import Cluster, Pool, Tenant

FRESH_FOR = timedelta(minutes=2)  # an older sample says nothing of the present
MAX_WARNING_S = 15 * 60
BARS_BORROWING_AFTER_S = 10 * 60  # longer than most jobs take to load their data


class TelemetryStatus(models.Model):
    """The result of a cluster's latest telemetry round."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="telemetry")
    tried_at = models.DateTimeField(null=True)
    sampled_at = models.DateTimeField(null=True)  # the last try that found GPUs
    error = models.TextField(blank=True)  # why the latest did not
    nodes = models.JSONField(default=dict)  # by name, the GPUs' worth of work that each was doing at that time
    tallied_to = models.BigIntegerField(default=0)  # the last attempt whose start is in the tallies
    tallied_live = models.JSONField(default=list)  # those up to it whose ends are not

    def __str__(self) -> str:
        return f"telemetry of {self.cluster}"

    def is_fresh(self, now: datetime) -> bool:
        return not self.error and self.sampled_at is not None and now - self.sampled_at <= FRESH_FOR


class GpuUseQuerySet(TenantOwnedQuerySet["GpuUse"]):
    tenant_path = "attempt__tenant"

    def idle(self, now: datetime) -> "GpuUseQuerySet":
        """Returns the rows of running attempts that are known to be idle now, and whose jobs are not exempt."""
        running = self.filter(attempt__ended_at=None, attempt__outcome="", attempt__job__idle_exemption="")
        return running.filter(is_idle=True, sampled_at__gte=now - FRESH_FOR)

    def barred_from_borrowing(self, pools: Sequence[Pool], now: datetime) -> set[tuple[int, int]]:
        """Returns each team and pool in which the team has left GPUs idle long enough to lose the right to borrow."""
        idle = self.idle(now).filter(attempt__pool__in=pools, idle_s__gte=BARS_BORROWING_AFTER_S)
        return set(idle.values_list("attempt__tenant", "attempt__pool"))


class GpuUse(models.Model):
    """All the samples of one attempt, in a row that does not grow with its age."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="gpu_use")
    # The latest sample.
    sampled_at = models.DateTimeField(db_index=True)
    devices = models.PositiveIntegerField(default=0)  # how many of its own were measured
    busy = models.FloatField(null=True)  # their mean, from 0 to 1; None: there were none
    memory_bytes = models.BigIntegerField(null=True)  # in use on the fullest
    is_idle = models.BooleanField(default=False)  # all were measured, and none did anything
    # Its present idle period.
    idle_s = models.FloatField(default=0)  # only the time between two idle samples counts
    last_idle_at = models.DateTimeField(null=True)
    warned_after_s = models.FloatField(null=True)  # `idle_s` when it was warned
    # Its whole life, in whole GPUs.
    measured_gpu_s = models.FloatField(default=0)
    used_gpu_s = models.FloatField(default=0)
    slot_s = models.PositiveIntegerField(default=60)
    slots = models.JSONField(default=list)  # from when it began to run: the sum of the percentages, and their number

    objects = GpuUseQuerySet.as_manager()

    def __str__(self) -> str:
        return f"GPU use of attempt {self.attempt_id}"

    @property
    def mean_busy(self) -> float | None:
        return self.used_gpu_s / self.measured_gpu_s if self.measured_gpu_s else None

    @property
    def needs_idle_warning(self) -> bool:
        timeout = self.attempt.job.idle_timeout_s
        return self.is_idle and timeout is not None and self.idle_s >= timeout - _warning_s(timeout)

    @property
    def stop_at(self) -> datetime | None:
        """When it will be stopped if it stays idle, or None if it has not been warned.

        A timeout that was shortened still leaves it the whole warning period.
        """
        timeout = self.attempt.job.idle_timeout_s
        if timeout is None or self.warned_after_s is None or not self.needs_idle_warning:
            return None
        left_s = max(timeout, self.warned_after_s + _warning_s(timeout)) - self.idle_s
        return self.sampled_at + timedelta(seconds=left_s)


def _warning_s(timeout_s: int) -> float:
    return min(MAX_WARNING_S, timeout_s / 2)


class HourlyUseQuerySet(TenantOwnedQuerySet["HourlyUse"]):
    pass


class HourlyUse(models.Model):
    """A team's samples in one pool and hour, in whole GPUs. Time that was not measured is in neither figure."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    hour = models.DateTimeField()
    measured_gpu_s = models.FloatField(default=0)
    used_gpu_s = models.FloatField(default=0)

    objects = HourlyUseQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["hour", "tenant", "pool"], name="one_use_per_hour")]

    def __str__(self) -> str:
        return f"GPU use of {self.tenant} in {self.pool} from {self.hour}"


class GpuFaultQuerySet(models.QuerySet["GpuFault"]):
    def open(self) -> "GpuFaultQuerySet":
        return self.filter(cleared_at=None)


class GpuFault(models.Model):
    """A fatal XID. One that was cleared is kept while the GPU's gauge still shows it, so it is not reported again."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="faults")
    gpu = models.CharField(max_length=100)  # its UUID
    xid = models.PositiveIntegerField()
    seen_at = models.DateTimeField()
    cleared_at = models.DateTimeField(null=True)

    objects = GpuFaultQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["node", "gpu", "xid"], name="one_fault_per_code")]

    def __str__(self) -> str:
        return f"XID {self.xid} on {self.gpu}"

    @property
    def meaning(self) -> str:
        return FATAL_XIDS.get(self.xid, "a fatal error")


class TallyQuerySet(TenantOwnedQuerySet["Tally"]):
    pass


class Tally(models.Model):
    """Running totals of a team's attempts in one pool, so that a scrape of /metrics reads no history."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    waits = models.JSONField(default=dict)  # first starts, by the upper bound of their wait's bucket
    waited_s = models.FloatField(default=0)
    preemptions = models.JSONField(default=dict)  # by reason
    outcomes = models.JSONField(default=dict)
    lost_gpu_s = models.FloatField(default=0)

    WAIT_BOUNDS = ("10", "60", "300", "900", "3600", "14400", "86400", "+Inf")

    objects = TallyQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "pool"], name="one_tally")]

    def __str__(self) -> str:
        return f"tally of {self.tenant} in {self.pool}"
