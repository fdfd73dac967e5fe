"""Measured GPU use against the GPUs held, by job, team and node.

Figures are in whole GPUs. None means that there is no measurement, and never counts as idle.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Sum

from scheduling.models import Attempt, GpuUse, HourlyUse, Job, Node, TelemetryStatus
from scheduling.models.attempt import AttemptQuerySet
from scheduling.models.telemetry import FRESH_FOR
from scheduling.queries.quotas.quota_usage import with_ancestors
from tenants.actor import Actor
from tenants.models import Cluster, Pool, Tenant
from tenants.queries.effective_quotas import QuotaKey

HISTORY = timedelta(days=7)
# A fleet may have 10,000 live attempts, so only what is needed of each is read.
DEFERRED_JOB_FIELDS = ("pull_secrets", "ports", "tolerations", "checkpoint")
FIELDS_FOR_TOTALS = (
    *("tenant", "pool", "gpus", "device_units", "ended_at", "nodes"),
    *("job__workers", "job__min_workers", "job__gpus", "job__gpus_of_roles", "job__role_counts"),
    *("gpu_use__devices", "gpu_use__sampled_at", "gpu_use__busy", "gpu_use__is_idle"),
)


@dataclass(frozen=True)
class JobUse:
    """One attempt's measured GPU use."""

    attempt: Attempt
    record: GpuUse | None
    now: datetime

    @property
    def current(self) -> GpuUse | None:
        """Returns the telemetry record if the attempt is live and was sampled recently, and otherwise None."""
        record = self.record
        is_fresh = record and record.devices and self.now - record.sampled_at <= FRESH_FOR
        return record if is_fresh and not self.attempt.ended_at else None

    @property
    def state(self) -> str:
        if self.current is None:
            return "unknown"
        return "idle" if self.current.is_idle else "active" if self.measured == self.held else "partial"

    @property
    def held(self) -> float:
        return 0 if self.attempt.ended_at else self.attempt.charged_gpus

    @property
    def measured(self) -> float:
        return self.held * (self.current.devices / self.attempt.usable_devices) if self.current else 0

    @property
    def used(self) -> float | None:
        return self.measured * (self.current.busy or 0) if self.current else None

    @property
    def unused(self) -> float | None:
        return None if self.used is None else self.measured - self.used

    @property
    def idle_s(self) -> float | None:
        return self.current.idle_s if self.current and self.current.is_idle else None

    @property
    def stop_at(self) -> datetime | None:
        """Returns when the job gets notice if it stays idle, or None if it has had no warning."""
        is_stoppable = not self.attempt.outcome and self.attempt.pool.cluster.is_managed
        return self.current.stop_at if self.current and is_stoppable else None

    @property
    def history(self) -> list[tuple[datetime, float | None]]:
        """Returns the start of each time slot, and how busy the GPUs were in it, from 0 to 1."""
        record, start = self.record, self.attempt.running_at
        if record is None or start is None:
            return []
        return [
            (start + timedelta(seconds=index * record.slot_s), round(total / count / 100, 3) if count else None)
            for index, (total, count) in enumerate(record.slots)
        ]


def get_latest_use(job: Job, actor: Actor, now: datetime) -> JobUse | None:
    """Returns the GPU use of the job's last attempt that has run, or None if nothing has been or will be measured."""
    attempt = _attempts(actor).filter(job=job).exclude(running_at=None).last()
    if attempt is None:
        return None
    use = _job_use(attempt, now)
    return use if use.history or (job.cluster.has_telemetry and not attempt.ended_at) else None


def list_job_uses(actor: Actor, now: datetime, within: Tenant | None = None) -> list[JobUse]:
    """Returns the GPU use of each live attempt, those with the most unused GPUs first."""
    attempts = _live_attempts(actor, within).defer(
        "gpu_use__slots", *(f"job__{field}" for field in DEFERRED_JOB_FIELDS)
    )
    uses = [_job_use(attempt, now) for attempt in attempts.prefetch_related("job__tier", "tenant", "pool__cluster")]
    return sorted(uses, key=lambda use: (use.unused is None, -(use.unused or 0), use.attempt.pk))


def list_idle_warnings(actor: Actor, now: datetime) -> list[JobUse]:
    """Returns the GPU use of the jobs that will be stopped if they stay idle, the soonest first."""
    uses = (_job_use(attempt, now) for attempt in _attempts(actor).live().filter(gpu_use__warned_after_s__isnull=False))
    return sorted((use for use in uses if use.stop_at), key=lambda use: use.stop_at or now)


def _attempts(actor: Actor) -> AttemptQuerySet:
    attempts = Attempt.objects.visible_to(actor).using_gpus()
    return attempts.select_related("job__tier", "tenant", "pool__cluster", "gpu_use")


def _live_attempts(actor: Actor, within: Tenant | None) -> AttemptQuerySet:
    attempts = Attempt.objects.visible_to(actor).live().using_gpus().select_related("job", "gpu_use")
    return attempts.filter(tenant__in=within.subtree()) if within else attempts


def _job_use(attempt: Attempt, now: datetime) -> JobUse:
    return JobUse(attempt, getattr(attempt, "gpu_use", None), now)


@dataclass
class TeamUse:
    """A tenant's measured GPU use in one pool. A department's figures include its teams'."""

    tenant: Tenant
    pool: Pool
    held: float = 0
    measured: float = 0  # of those held
    used: float | None = None  # of those measured
    idle: float = 0  # held by jobs that do nothing with any of them
    is_barred: bool = False  # from borrowing, because of its idle GPUs
    measured_hours: float = 0  # in the last week
    used_hours: float = 0

    @property
    def unused(self) -> float | None:
        return None if self.used is None else self.measured - self.used

    @property
    def mean_busy(self) -> float | None:
        return self.used_hours / self.measured_hours if self.measured_hours else None


def list_team_uses(actor: Actor, now: datetime, only: Tenant | None = None, *, with_past: bool = True) -> list[TeamUse]:
    """Returns each tenant's GPU use in each pool that has telemetry."""
    tenants, pools = Tenant.objects.visible_to(actor).in_bulk(), Pool.objects.select_related("cluster").in_bulk()
    parents = {pk: tenant.parent_id for pk, tenant in tenants.items()}
    found: dict[QuotaKey, TeamUse] = {}

    def totals_in_lineage(tenant_id: int, pool_id: int) -> Iterator[TeamUse]:
        for pk in with_ancestors(tenant_id, parents) if pools[pool_id].cluster.has_telemetry else ():
            yield found.setdefault((pk, pool_id), TeamUse(tenants[pk], pools[pool_id]))

    for use in (_job_use(attempt, now) for attempt in _live_attempts(actor, only).only(*FIELDS_FOR_TOTALS)):
        held, measured, used, is_idle = use.held, use.measured, use.used, use.state == "idle"
        for total in totals_in_lineage(use.attempt.tenant_id, use.attempt.pool_id):
            total.held += held
            total.measured += measured
            total.idle += held if is_idle else 0
            total.used = total.used if used is None else (total.used or 0) + used
    past = HourlyUse.objects.visible_to(actor).filter(hour__gt=now - HISTORY).values_list("tenant", "pool")
    past = past.filter(tenant__in=only.subtree()) if only else past
    for tenant_id, pool_id, measured_s, used_s in (
        past.annotate(Sum("measured_gpu_s"), Sum("used_gpu_s")) if with_past else ()
    ):
        for total in totals_in_lineage(tenant_id, pool_id):
            total.measured_hours += measured_s / 3600
            total.used_hours += used_s / 3600
    barring = [pool for pool in pools.values() if pool.idle_bars_borrowing]
    for key in GpuUse.objects.visible_to(actor).barred_from_borrowing(barring, now) & found.keys():
        found[key].is_barred = True
    shown = (total for total in found.values() if only in (None, total.tenant))
    return sorted(shown, key=lambda total: (total.tenant.name, total.pool.name))


@dataclass(frozen=True)
class NodeUse:
    """One node's measured GPU use."""

    node: Node
    held: float
    measured: float  # of those held
    unused: float | None  # of those measured
    used: float | None  # by anyone, pods from outside included


def list_node_uses(actor: Actor, jobs: Iterable[JobUse], now: datetime) -> list[NodeUse]:
    """Returns each GPU node's use, those with the most GPUs held but unused first.

    `jobs` must be all the live attempts.
    """
    actor.require_admin()
    reported = {status.pk: status.nodes for status in TelemetryStatus.objects.all() if status.is_fresh(now)}
    held: dict[tuple[int, str], float] = defaultdict(float)
    measured: dict[tuple[int, str], float] = defaultdict(float)
    for use in jobs:
        for name, here in use.attempt.devices_by_node.items():
            held[use.attempt.pool.cluster_id, name] += use.held * here / use.attempt.gpus
            measured[use.attempt.pool.cluster_id, name] += use.measured * here / use.attempt.gpus
    found = []
    for node in Node.objects.exclude(model="").select_related("cluster"):
        key, used = (node.cluster_id, node.name), reported.get(node.cluster_id, {}).get(node.name)
        is_known = used is not None and (measured[key] or not held[key])
        found.append(NodeUse(node, held[key], measured[key], max(0, measured[key] - used) if is_known else None, used))
    return sorted(found, key=lambda use: (use.unused is None, -(use.unused or 0), -use.held))


@dataclass(frozen=True)
class IdleAttempt:
    """An attempt that has had an idle warning."""

    attempt: Attempt
    stop_at: datetime  # when it gets notice if it stays idle; its tier's grace follows


def list_idle_attempts(cluster: Cluster, now: datetime) -> list[IdleAttempt]:
    """Returns the cluster's attempts that have had an idle warning, the soonest to be stopped first.

    An attempt whose metrics have gone missing is left out.
    """
    if not cluster.is_managed:
        return []
    warned = GpuUse.objects.idle(now).filter(attempt__pool__cluster=cluster).exclude(warned_after_s=None)
    found = [
        IdleAttempt(use.attempt, stop_at)
        for use in warned.select_related("attempt__job__tier", "attempt__pool").defer("slots")
        if (stop_at := use.stop_at)
    ]
    return sorted(found, key=lambda idle: (idle.stop_at, idle.attempt.pk))
