"""Jobs, their holds and their events."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Any, NamedTuple

from django.db import connection, models
from django.db.models.functions import Cast, Coalesce, Upper
from django.db.models.lookups import Exact

from scheduling.engine.types import DEFAULT_ROLE
from scheduling.models.sweep import Sweep
from scheduling.pods.job_fields import ENGINE, LARGE, list_fields
from scheduling.pods.ranks import roles_at, worker_names
from scheduling.pods.roles import ROLE_FIELDS, RoleTemplate, build_roles
from tenants.actor import TenantOwnedQuerySet
from tenants.errors import Location
from tenants.hardware.accelerators import SHARED, WHOLE, format_device_count, round_gpus
from tenants.hardware.locality import describe_constraint, requested_constraints
from tenants.models import Cluster, Pool, Tenant, Tier, Token, User, clock

INTERACTIVE_IDLE_TIMEOUT_S = 2 * 3600  # in a tier that sets none

PLANNED_LARGE_FIELDS = list_fields(ENGINE | LARGE)  # those that bear on where a job fits
SMALL_ROLE_FIELDS = ("name", "workers", "gpus", "wait_for", "ports")  # the small fields of a role

TOTAL_GPUS = Coalesce("gpus_of_roles", models.F("workers") * models.F("gpus"), output_field=models.IntegerField())
TOTAL_UNITS = Cast(TOTAL_GPUS, models.BigIntegerField()) * models.F("device_units")  # what a job expects to be charged
HAS_DEADLINE = models.Q(lease_until__isnull=False) | models.Q(queue_timeout_s__gt=0)


class RoleSize(NamedTuple):
    name: str
    workers: int
    gpus: int  # of each worker


class LabelValue(models.Func):
    """The value of one label.

    Django's lookup takes a key of digits for an index, and on SQLite "true" for a boolean.
    """

    template, arg_joiner, output_field = "(%(expressions)s)", " ->> ", models.TextField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = "(SELECT value FROM json_each(%(expressions)s)"
        return self.as_sql(compiler, connection, template=template, arg_joiner=") WHERE key = ", **context)


class JobQuerySet(TenantOwnedQuerySet["Job"]):
    def unfinished(self) -> "JobQuerySet":
        return self.filter(state__in=Job.UNFINISHED)

    def active(self) -> "JobQuerySet":
        """Returns the jobs that the engine is shown: all unfinished ones, but for those behind a sweep's cap."""
        return self.unfinished().filter(throttled=False)

    def queued(self) -> "JobQuerySet":
        """Returns the jobs that wait for GPUs, and so count as demand."""
        return self.filter(state=Job.State.WAITING, throttled=False)

    def throttled(self) -> "JobQuerySet":
        """Returns the jobs that their sweep's cap keeps out of the queue."""
        return self.filter(state=Job.State.WAITING, throttled=True)

    def labelled(self, key: str, value: str) -> "JobQuerySet":
        if connection.features.supports_json_field_contains:  # which an index serves
            return self.filter(labels__contains={key: value})
        return self.filter(Exact(LabelValue("labels", models.Value(key)), value))


class JobManager(models.Manager["Job"]):
    def get_queryset(self) -> JobQuerySet:
        """Leaves out the large fields, which `whole` and `including` ask for."""
        return JobQuerySet(self.model).including()


class Job(models.Model):
    """A gang of workers, in one role or several. `gpus`, `cpu_millis` and `memory_bytes` are per worker.

    A job that has `roles` keeps the number of all its workers in `workers`, and the GPUs of its largest in `gpus`.
    An elastic job's columns describe its full size. A smaller attempt lacks the last ranks, all of its last role.
    """

    class State(models.TextChoices):
        WAITING = "waiting"
        STARTING = "starting"
        RUNNING = "running"
        STOPPING = "stopping"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"

    class Kind(models.TextChoices):
        BATCH = "batch"  # runs to its end
        SERVICE = "service"  # is started again until it is cancelled
        INTERACTIVE = "interactive"

    class Origin(models.TextChoices):
        PORTAL = "portal"
        KUBECTL = "kubectl"  # found waiting in the cluster
        STRAY = "stray"  # an unmanaged pod: one found on GPUs where the engine had not placed it

    UNFINISHED = (State.WAITING, State.STARTING, State.RUNNING, State.STOPPING)
    LARGE_FIELDS = list_fields(LARGE)

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="jobs")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="jobs")
    owner = models.ForeignKey(User, models.PROTECT, null=True, related_name="jobs")  # None: a team's token
    token = models.ForeignKey(Token, models.SET_NULL, null=True, db_index=False, related_name="+")  # that token
    submitted_by = models.CharField(max_length=200)
    idempotency_key = models.CharField(max_length=200, blank=True)
    fingerprint = models.CharField(max_length=64, blank=True)  # of the body that came with that key, or of its source
    origin = models.CharField(max_length=20, choices=Origin, default=Origin.PORTAL)
    source_uid = models.CharField(max_length=40, blank=True)  # of the Workload or pod that it was found as
    source = models.JSONField(default=dict)  # namespace, kind and name, and its Workload

    kind = models.CharField(max_length=20, choices=Kind, default=Kind.BATCH)
    name = models.CharField(max_length=100)
    pools = models.JSONField()  # names, in order of preference
    any_pool = models.BooleanField(default=False, db_default=False)  # it named none, so Fairway chose them
    tier = models.ForeignKey(Tier, models.PROTECT, related_name="+")
    image = models.CharField(max_length=500)
    command = models.JSONField(default=list)
    workers = models.PositiveIntegerField(default=1)
    min_workers = models.PositiveIntegerField(null=True)  # below `workers`; None: it is not elastic
    gpus = models.PositiveIntegerField()
    # At most one of these three is set, and then `gpus` counts slices.
    mig = models.CharField(max_length=20, blank=True)
    gpu_memory_bytes = models.BigIntegerField(null=True)
    shared = models.BooleanField(default=False)
    device_units = models.PositiveIntegerField(default=WHOLE)  # what each was expected to cost when it was submitted
    cpu_millis = models.BigIntegerField(null=True)  # None: as its pod says, or else its GPUs' share of the node
    memory_bytes = models.BigIntegerField(null=True)
    resources = models.JSONField(default=dict, db_default={})  # quantities, by resource name
    node_selector = models.JSONField(default=dict, db_default={})
    pod = models.JSONField(default=dict, db_default={})  # part of a PodTemplateSpec
    pod_options = models.JSONField(null=True)  # the fields that only reach the pod and have no column of their own
    roles = models.JSONField(default=list, db_default=[])  # in order of rank; see `set_roles`
    role_counts = models.JSONField(default=list, db_default=[])  # `roles`, with only their SMALL_ROLE_FIELDS
    gpus_of_roles = models.PositiveIntegerField(null=True)  # of all its workers, if it has `roles`
    manifest = models.JSONField(null=True)  # the Kubernetes object that it was submitted as
    manifest_name = models.CharField(max_length=253, blank=True, default="", db_default="")  # its metadata.name
    companions = models.JSONField(default=list, db_default=[])  # ConfigMaps, claims and the like that came with that
    preflight = models.CharField(max_length=32, null=True)  # noqa: DJ001  # its Preflight's key; "": it needs none
    # See `snapshot.roles.fit_digest`.
    fit_digest = models.CharField(max_length=16, blank=True, default="", db_default="")
    topology = models.JSONField(null=True)  # level, required
    locality = models.JSONField(null=True)  # within, pcie_generation, required
    time_limit_s = models.PositiveIntegerField(null=True)  # of each attempt
    volumes = models.JSONField(default=list)  # claim, path, and perhaps read_only and sub_path
    checkpoint = models.JSONField(null=True)  # path, every_s, on_notice
    env = models.JSONField(default=dict)
    secrets = models.JSONField(default=list)  # name, and perhaps key with env, or path
    pull_secrets = models.JSONField(default=list)
    ports = models.JSONField(default=list)
    scratch_bytes = models.BigIntegerField(default=100 * 2**30)
    labels = models.JSONField(default=dict)
    tolerations = models.JSONField(default=list)
    retries = models.PositiveIntegerField(default=0)
    exclusive = models.BooleanField(default=False)
    movable = models.BooleanField(default=True)
    allow_spread = models.BooleanField(default=False, db_default=False)  # it waits for no closer placement
    queue_timeout_s = models.PositiveIntegerField(null=True)  # of each wait
    lease_s = models.PositiveIntegerField(null=True)
    lease_until = models.DateTimeField(null=True)
    lease_spared = models.BooleanField(default=False)  # extended after an outage, and not renewed since
    concurrency_group = models.CharField(max_length=200, blank=True)
    idle_exemption = models.CharField(max_length=200, blank=True)  # an admin's reason to let it sit idle

    sweep = models.ForeignKey(Sweep, models.PROTECT, null=True, related_name="jobs")
    variant = models.PositiveIntegerField(null=True)  # an index into its sweep's
    throttled = models.BooleanField(default=False)  # its sweep's cap has kept it out of the queue so far
    released_at = models.DateTimeField(null=True)  # into the queue, by its sweep

    state = models.CharField(max_length=20, choices=State, default=State.WAITING)
    message = models.TextField(blank=True)  # why it failed or was cancelled
    submitted_at = models.DateTimeField(default=clock.now, db_index=True)
    precedence = models.PositiveIntegerField(default=0)  # a lead's order among the team's jobs of one tier
    submitted_priority = models.PositiveIntegerField(null=True)  # of its first tier, once a lead has changed that
    requeued_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True, db_index=True)
    archived_at = models.DateTimeField(null=True)  # from then on, reports read its figures from an ArchiveVolume
    not_before = models.DateTimeField(null=True)  # backing off after a failure
    failures = models.PositiveIntegerField(default=0)  # its own failures so far, which `retries` limits
    interruptions = models.PositiveIntegerField(default=0)
    save_s = models.FloatField(null=True)  # as last measured
    restore_s = models.FloatField(null=True)

    # Only of a draft that was read from a manifest, and never stored.
    places: Mapping[str, Location] = MappingProxyType({})  # where in the manifest each of its fields came from
    notes: Sequence[Mapping[str, Any]] = ()  # the field, line and detail of each thing that Fairway took over
    locate: Callable[[tuple[str | int, ...]], Location] | None = None  # where a field of `manifest` was written

    objects = JobManager.from_queryset(JobQuerySet)()

    class Meta:
        ordering = ["-pk"]
        # On PostgreSQL, a migration also indexes `labels`, and `name` for searches.
        indexes = [
            models.Index(fields=["state", "cluster"]),
            models.Index(fields=["tenant", "state"]),
            models.Index(fields=["finished_at"], condition=models.Q(archived_at=None), name="jobs_to_archive"),
            # A list is newest first under any filter.
            models.Index(fields=["tenant", "id"], name="jobs_of_tenant"),
            models.Index(fields=["owner", "id"], name="jobs_of_owner"),
            models.Index(fields=["submitted_by", "id"], name="jobs_of_submitter"),
            models.Index(Upper("name"), "id", name="jobs_of_name"),
            models.Index(fields=["id", "submitted_at"], name="jobs_in_time"),
            models.Index(fields=["concurrency_group"], condition=~models.Q(concurrency_group=""), name="grouped_jobs"),
            models.Index(fields=["id"], condition=models.Q(interruptions__gt=0), name="interrupted_jobs"),
            models.Index(fields=["finished_at"], condition=models.Q(origin="stray"), name="stray_jobs"),
            models.Index(fields=["cluster", "state"], condition=HAS_DEADLINE, name="timed_jobs"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "idempotency_key"], condition=~models.Q(idempotency_key=""), name="one_job_per_key"
            ),
            models.UniqueConstraint(
                fields=["source_uid", "cluster"], condition=~models.Q(source_uid=""), name="one_job_per_source"
            ),
        ]

    def __str__(self) -> str:
        return f"job {self.pk} ({self.name})"

    def refresh_from_db(
        self, using: str | None = None, fields: Iterable[str] | None = None, from_queryset: Any = None
    ) -> None:
        """Reloads fields. The first use of a large field that was left out reads all of those, in one query."""
        if fields is not None and (unread := self.get_deferred_fields() & set(self.LARGE_FIELDS)) & set(fields):
            fields = {*fields, *unread}
        super().refresh_from_db(using, fields, from_queryset)

    @property
    def eligible_at(self) -> datetime:
        """When it first joined the queue. Time behind a sweep's cap earns no seniority, and is no wait for GPUs."""
        return self.released_at or self.submitted_at

    @property
    def queue_deadline(self) -> datetime | None:
        """When its present wait times out."""
        if self.state != self.State.WAITING or self.throttled or not self.queue_timeout_s:
            return None
        return (self.requeued_at or self.eligible_at) + timedelta(seconds=self.queue_timeout_s)

    def renew_lease(self, now: datetime) -> None:
        """Starts a new lease period, if the job has a lease. The caller saves the job."""
        self.lease_until, self.lease_spared = now + timedelta(seconds=self.lease_s) if self.lease_s else None, False

    def set_roles(self, entries: list[dict[str, Any]]) -> None:
        """Stores the job's roles, and their totals. Each entry has `name`, `workers` and `gpus`; see `build_roles`."""
        self.roles, self.gpus_of_roles = entries, sum(entry["workers"] * entry["gpus"] for entry in entries)
        self.role_counts = [{name: entry[name] for name in SMALL_ROLE_FIELDS if name in entry} for entry in entries]
        self.workers, self.gpus = sum(entry["workers"] for entry in entries), max(entry["gpus"] for entry in entries)

    def pod_sets(self) -> list[RoleTemplate]:
        """Returns its roles with their pod templates. A job that names no roles has one."""
        return build_roles({name: getattr(self, name) for name in ROLE_FIELDS}, self.roles, self.labels)

    @property
    def role_sizes(self) -> list[RoleSize]:
        """The name, workers and GPUs of each role, in order of rank."""
        return self.role_sizes_at(self.workers)

    def role_sizes_at(self, workers: int) -> list[RoleSize]:
        """Returns `role_sizes` for an attempt of this many workers."""
        entries = roles_at(self.role_counts, workers) or [{"name": DEFAULT_ROLE, "workers": workers, "gpus": self.gpus}]
        return [RoleSize(entry["name"], entry["workers"], entry["gpus"]) for entry in entries]

    @property
    def worker_names(self) -> list[str]:
        """What pages, logs and failures call each worker, in order of rank."""
        return worker_names(self.role_counts, self.workers)

    @property
    def total_gpus(self) -> int:
        return self.workers * self.gpus if self.gpus_of_roles is None else self.gpus_of_roles

    def gpus_at(self, workers: int) -> int:
        """Returns the GPUs or slices that it asks for when it runs with this many workers."""
        if not self.min_workers:
            return self.total_gpus
        return sum(role.workers * role.gpus for role in self.role_sizes_at(workers))

    def describe_workers(self, workers: int) -> str:
        """Returns the size of an elastic job's attempt in words, such as "2 of its 4 workers"."""
        return f"{'all' if workers == self.workers else f'{workers:,} of'} its {self.workers:,} workers"

    @property
    def wants_slices(self) -> bool:
        return bool(self.mig or self.shared or self.gpu_memory_bytes)

    @property
    def charged_gpus(self) -> float:
        return self.charged_gpus_at(self.workers)

    def charged_gpus_at(self, workers: int) -> float:
        """Returns what `gpus_at` is expected to cost, in whole GPUs."""
        return round_gpus(self.gpus_at(workers) * self.device_units / WHOLE)

    @property
    def device(self) -> str:
        """The kind of slice that it asks for, as far as that is known before it starts; "" for whole GPUs."""
        return SHARED if self.shared else self.mig

    @property
    def size(self) -> str:
        full = self.size_at(self.workers)
        return f"{self.gpus_at(self.min_workers):,} to {full}" if self.min_workers else full

    def size_at(self, workers: int) -> str:
        """Returns `gpus_at` in words."""
        gpus = self.gpus_at(workers)
        if self.gpu_memory_bytes:  # which slice, only its attempt knows
            return f"{gpus} slice{'s' * (gpus != 1)}"
        return format_device_count(gpus, self.device)

    @property
    def locality_asked(self) -> list[str]:
        return [describe_constraint(name) for name in requested_constraints(self.locality)]

    @property
    def is_adopted(self) -> bool:
        """Whether it was made with kubectl, and not through the portal."""
        return self.origin == self.Origin.KUBECTL

    @property
    def waits_as_pods(self) -> bool:
        """Whether its pods exist while it waits, behind Kueue's gate."""
        return self.is_adopted and self.source["kind"] in ("Pod", "LeaderWorkerSet")

    @property
    def is_bare_pod(self) -> bool:
        """Whether it is a Pod made with kubectl, which nothing makes again once it is stopped."""
        return self.is_adopted and self.source["kind"] == "Pod"

    @property
    def is_finished(self) -> bool:
        return self.state not in self.UNFINISHED

    @property
    def idle_timeout_s(self) -> int | None:
        if self.idle_exemption:
            return None
        return self.tier.idle_timeout_s or (INTERACTIVE_IDLE_TIMEOUT_S if self.kind == self.Kind.INTERACTIVE else None)

    @property
    def saves_on_notice(self) -> bool:
        return bool(self.checkpoint and self.checkpoint["on_notice"])


class Hold(models.Model):
    """The nodes that are held for an admitted job while the victims of its preemption leave."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, related_name="hold")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="+")
    nodes = models.JSONField()  # by rank
    device = models.CharField(max_length=20, blank=True)
    since = models.DateTimeField()

    def __str__(self) -> str:
        return f"hold for job {self.job_id}"


class JobEventQuerySet(TenantOwnedQuerySet["JobEvent"]):
    tenant_path = "job__tenant"


class JobEvent(models.Model):
    """A job's own audit trail. Its whole team reads the text, so that never names another team's job."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="events")
    at = models.DateTimeField()
    actor = models.CharField(max_length=200)
    action = models.CharField(max_length=30)
    text = models.TextField()

    objects = JobEventQuerySet.as_manager()

    class Meta:
        ordering = ["at", "pk"]

    def __str__(self) -> str:
        return self.text
