"""A job's attempts, with their checkpoints and log tails."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Any

from django.db import models
from django.utils.crypto import constant_time_compare, salted_hmac

from scheduling.models.job import Job
from scheduling.pods.ranks import devices_by_node
from tenants.actor import TenantOwnedQuerySet
from tenants.hardware.accelerators import WHOLE, format_device_count, round_gpus
from tenants.models import Pool, Tenant


class ArrayLength(models.Func):
    """The length of a JSON list."""

    function, output_field = "jsonb_array_length", models.IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, function="json_array_length", **context)


WORKERS = models.Case(
    models.When(job__min_workers=None, then="job__workers"),
    default=ArrayLength("nodes"),
    output_field=models.IntegerField(),
)
CHARGED_GPUS = models.ExpressionWrapper(models.F("device_units") / float(WHOLE) * models.F("gpus"), models.FloatField())
TOKEN_PREFIX = "fwa_"
# How long its pods may be unschedulable before it is flagged, and before it gives its GPUs and quota back.
FLAGGED_AFTER, RELEASED_AFTER = timedelta(minutes=1), timedelta(minutes=5)
MIN_WARNING_S, MAX_WARNING_S = 15 * 60, 3600  # before a time limit
MIN_EXIT_GRACE_S = 1  # with none, Kubernetes would forget the pod without waiting for it to die


class AttemptQuerySet(TenantOwnedQuerySet["Attempt"]):
    def live(self) -> "AttemptQuerySet":
        """Returns the attempts that have not ended, and so hold GPUs."""
        return self.filter(ended_at=None)

    def using_gpus(self) -> "AttemptQuerySet":
        """Leaves out those of jobs with no GPUs, which are never measured and so never idle."""
        return self.filter(gpus__gt=0, job__gpus__gt=0)

    def unschedulable(self, now: datetime) -> "AttemptQuerySet":
        """Returns the attempts that hold quota, and whose pods have been unschedulable for a while."""
        return self.live().filter(outcome="", running_at=None, unschedulable_since__lte=now - FLAGGED_AFTER)

    def for_token(self, secret: str) -> "Attempt | None":
        """Returns the attempt that this token was made for, even one that has ended."""
        number = secret.removeprefix(TOKEN_PREFIX).partition("_")[0]
        if not (number.isascii() and number.isdigit() and len(number) < 18):
            return None
        attempt = self.select_related("job").filter(pk=int(number)).first()
        return attempt if attempt and constant_time_compare(attempt.token, secret) else None


class Attempt(models.Model):
    """One start of a job. It holds its GPUs from `started_at` to `ended_at`; usage and waits derive from these rows."""

    class Outcome(models.TextChoices):
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        PREEMPTED = "preempted"
        CANCELLED = "cancelled"
        TIMED_OUT = "timed_out", "Reached its time limit"
        NODE_FAILED = "node_failed", "Lost a node"
        EVICTED = "evicted", "Lost a worker"
        DRAINED = "drained"  # for maintenance, or because its quota was moved
        REJECTED = "rejected", "Rejected by the cluster"
        STALLED = "stalled", "Did not start in time"
        DELETED = "deleted", "Deleted outside the portal"
        UNPULLABLE = "unpullable", "Could not pull its image"
        UNSCHEDULABLE = "unschedulable", "Could not be scheduled"
        UNAUTHORIZED = "unauthorized", "Ran without a place"
        IDLE = "idle", "Left its GPUs idle"
        GPU_FAULT = "gpu_fault", "Lost a GPU"
        ABANDONED = "abandoned", "Its lease lapsed"
        RESIZED = "resized", "Restarted to grow"

    # Stops that are not the job's own doing: they use up no retry, and the work that they lose is not billed.
    INTERRUPTIONS = (
        *(Outcome.PREEMPTED, Outcome.RESIZED, Outcome.DRAINED),
        *(Outcome.NODE_FAILED, Outcome.EVICTED, Outcome.GPU_FAULT),
    )
    # Stops of a healthy program, which is given notice so that it can save.
    GRACEFUL = (Outcome.PREEMPTED, Outcome.RESIZED, Outcome.IDLE, Outcome.DRAINED, Outcome.TIMED_OUT, Outcome.ABANDONED)

    class Reason(models.TextChoices):
        RECLAIM = "reclaim"
        TIER = "tier"
        FAIR_SHARE = "fair_share"
        BUDGET = "budget"
        BACKFILL = "backfill"
        MOVE = "move"
        RESIZE = "resize"

    PREEMPTION_REASONS = tuple(reason for reason in Reason if reason != "resize")

    job = models.ForeignKey(Job, models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField()
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="+")
    nodes = models.JSONField()  # by rank: the workers of each of the job's roles in turn
    # By role, the amounts that each of its pods was given besides GPUs. Empty: the job's own CPU and memory.
    resources = models.JSONField(default=dict, db_default={})
    gpus = models.PositiveIntegerField()  # of the whole gang; slices, if `device` is set
    device = models.CharField(max_length=20, blank=True)
    device_units = models.PositiveIntegerField(default=WHOLE)  # the cost of each
    locality = models.JSONField(default=list)  # a Guarantee for each kind that its job asked for
    resumed_from = models.ForeignKey("Checkpoint", models.SET_NULL, null=True, related_name="+")
    backfill_for = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")  # it must make way for this job

    started_at = models.DateTimeField()  # its admission, until the cluster says when its first pod was bound
    launched_at = models.DateTimeField(null=True)  # when the launch rate let it be created in the cluster
    pull_failed_at = models.DateTimeField(null=True)  # the first time that its image could not be pulled
    unschedulable_since = models.DateTimeField(null=True)  # kube-scheduler has found a worker unschedulable
    seen_at = models.DateTimeField(null=True)  # first found in the cluster
    bound_at = models.DateTimeField(null=True)  # when its first pod was bound; for a kubectl job, its last
    running_at = models.DateTimeField(null=True)  # every worker up
    vacant_since = models.DateTimeField(null=True)  # since when a job that makes its own pods has lacked them
    warned_at = models.DateTimeField(null=True)  # when it was warned that its time limit is near
    notice_at = models.DateTimeField(null=True)  # the decision to stop it
    deadline = models.DateTimeField(null=True)  # the end of its grace
    signalled_at = models.DateTimeField(null=True)  # from here on its pods are told to exit
    ended_at = models.DateTimeField(null=True, db_index=True)
    logs_at = models.DateTimeField(null=True)  # when its log tails were last read
    run_key = models.CharField(max_length=63, blank=True)  # only for an unmanaged pod, which Fairway did not name

    outcome = models.CharField(max_length=20, choices=Outcome, blank=True)  # set with `notice_at`, before the end
    reason = models.CharField(max_length=20, choices=Reason, blank=True)  # of a preemption or a resize
    stopped_for = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    grounds = models.JSONField(default=list)  # the evidence for a preemption: each side's quota and use before it
    message = models.TextField(blank=True)  # for its team: names no other team's job
    lost_s = models.FloatField(default=0)  # work that an interruption threw away; see `work_lost_s` for any other end

    objects = AttemptQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        indexes = [
            models.Index(fields=["pool"], condition=models.Q(ended_at=None), name="live_attempts_in_pool"),
            models.Index(fields=["tenant"], condition=models.Q(ended_at=None), name="live_attempts_of_tenant"),
            models.Index(fields=["ended_at", "id"], condition=models.Q(outcome="preempted"), name="preemptions"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["job", "number"], name="attempts_are_numbered"),
            models.UniqueConstraint(fields=["job"], condition=models.Q(ended_at=None), name="one_live_attempt"),
        ]

    def __str__(self) -> str:
        return f"attempt {self.number} of job {self.job_id}"

    @property
    def key(self) -> str:
        """The name of its run in the cluster."""
        return self.run_key or f"r{self.pk}"

    @property
    def workers(self) -> int:
        return len(self.nodes)

    @property
    def usable_devices(self) -> int:
        """How many GPUs or slices its pods are given. A job that has its nodes to itself may hold more."""
        return min(self.gpus, self.job.gpus_at(self.workers))

    @property
    def devices_by_node(self) -> Counter[str]:
        """The GPUs or slices that it holds on each of its nodes."""
        return devices_by_node(self.job.role_counts, self.nodes, self.gpus)

    @property
    def charged_gpus(self) -> float:
        return round_gpus(self.gpus * self.device_units / WHOLE)

    @property
    def size(self) -> str:
        return format_device_count(self.gpus, self.device)

    @property
    def is_launched(self) -> bool:
        return bool(self.launched_at or self.seen_at)

    @property
    def release_at(self) -> datetime | None:
        """When it gives its quota back if its pods stay unschedulable, or None if they are not."""
        since = None if self.outcome or self.running_at else self.unschedulable_since
        return since + RELEASED_AFTER if since else None

    @property
    def time_limit_at(self) -> datetime | None:
        """When it reaches its job's time limit, or None if it has no limit or is not running."""
        if self.outcome or not (self.running_at and self.job.time_limit_s):
            return None
        return self.running_at + timedelta(seconds=self.job.time_limit_s)

    def is_near_time_limit(self, now: datetime) -> bool:
        """Returns whether it is in the last tenth of its time, within bounds, and not in the first half."""
        limit_s, limit_at = self.job.time_limit_s or 0, self.time_limit_at
        lead_s = min(max(limit_s / 10, MIN_WARNING_S), MAX_WARNING_S, limit_s / 2)
        return limit_at is not None and (limit_at - now).total_seconds() <= lead_s

    @property
    def may_bind_elsewhere(self) -> bool:
        """Whether its unbound pods are pinned only to a set of nodes, so kube-scheduler may spread them otherwise."""
        return not (self.bound_at or self.running_at) and self.job.is_adopted and len(set(self.nodes)) > 1

    @property
    def token(self) -> str:
        """The secret with which its pods call the API.

        It is derived, so that launching twice hands out the same one.
        """
        return f"{TOKEN_PREFIX}{self.pk}_{salted_hmac('attempt', str(self.pk), algorithm='sha256').hexdigest()}"

    def unsaved_seconds(self, job: Job, until: datetime, saved_at: datetime | None) -> float:
        """Returns the work done between its last complete checkpoint and `until`. A service has none to lose."""
        answers_notice = saved_at and self.notice_at and saved_at >= self.notice_at
        if (since := saved_at or self.running_at) is None or answers_notice or job.kind == Job.Kind.SERVICE:
            return 0
        return max(0, (until - since).total_seconds())

    def work_lost_s(self, saved_at: datetime | None) -> float:
        """Returns the work that its end threw away, however it ended. `saved_at` is its last complete checkpoint."""
        if self.lost_s or not self.ended_at or self.outcome in (*self.INTERRUPTIONS, self.Outcome.SUCCEEDED):
            return self.lost_s
        halted_at = None if self.outcome in self.GRACEFUL else self.notice_at
        return self.unsaved_seconds(self.job, min(halted_at or self.ended_at, self.ended_at), saved_at)

    def exit_grace_s(self, now: datetime) -> int:
        """Returns the seconds from the stop signal to the kill, which are what is left of its grace period."""
        return max(MIN_EXIT_GRACE_S, round((self.deadline - now).total_seconds()) if self.deadline else 0)

    def held_seconds(self, now: datetime) -> float:
        return ((self.ended_at or now) - self.started_at).total_seconds()


class CheckpointQuerySet(TenantOwnedQuerySet["Checkpoint"]):
    tenant_path = "attempt__tenant"

    def latest_complete(self) -> "Checkpoint | None":
        return self.exclude(completed_at=None).order_by("completed_at", "pk").last()


class Checkpoint(models.Model):
    """A save of a job's work. Only a complete one is resumed from."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="checkpoints")
    path = models.CharField(max_length=1000)
    step = models.BigIntegerField(null=True)
    began_at = models.DateTimeField(null=True)  # None: only its completion was reported
    completed_at = models.DateTimeField(null=True)

    objects = CheckpointQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["attempt", "completed_at"], name="saves_of_attempt")]

    def __str__(self) -> str:
        return self.path


class LogTailQuerySet(TenantOwnedQuerySet["LogTail"]):
    tenant_path = "attempt__tenant"


class LogTail(models.Model):
    """The last lines that one worker wrote, which outlive its pod."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="log_tails")
    worker = models.CharField(max_length=253)  # one of the job's `worker_names`, or else the pod's name
    text = models.TextField()
    dropped = models.BigIntegerField(default=0)  # characters that came before `text`
    # Where the next reading carries on: the cluster's stamp on the last line, and the characters kept from there on.
    stamp = models.CharField(max_length=60, blank=True)
    past_stamp = models.PositiveIntegerField(default=0)
    changed_at = models.DateTimeField(null=True)

    failed = models.BooleanField(default=False)
    failed_at = models.DateTimeField(null=True)
    exit_code = models.IntegerField(null=True)
    exit_reason = models.CharField(max_length=100, blank=True)  # the kubelet's, such as OOMKilled
    node = models.CharField(max_length=253, blank=True)

    objects = LogTailQuerySet.as_manager()

    class Meta:
        ordering = ["-failed", "pk"]
        constraints = [models.UniqueConstraint(fields=["attempt", "worker"], name="one_tail_per_worker")]

    def __str__(self) -> str:
        return f"log of worker {self.worker} in {self.attempt}"

    @property
    def read_at(self) -> datetime | None:
        return max(filter(None, (self.changed_at, self.attempt.logs_at)), default=None)


class FailedSave(models.Model):
    """A team's image that promised to save on notice and did not. Only a later save on notice clears that."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    image = models.CharField(max_length=500)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "image"], name="one_record_per_image")]

    def __str__(self) -> str:
        return f"{self.image} of {self.tenant}"
