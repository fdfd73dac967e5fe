"""Serializers for jobs, their attempts, and dry runs."""

from itertools import islice
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from scheduling.actions.jobs.submit import build_submit_event
from scheduling.api.fleet.gpu_use import JobUseHistorySerializer
from scheduling.credentials.masking import mask_for, masked_job
from scheduling.models import Attempt, Checkpoint, Job, JobEvent, LogTail
from scheduling.queries.fleet.gpu_use import get_latest_use
from scheduling.queries.jobs.ports import get_port_access
from scheduling.queries.jobs.preemptions import get_preemption_evidence, get_preemptor, get_work_at_risk
from scheduling.queries.jobs.results import Result, get_latest_failure
from scheduling.specs.jobs import JobSpec
from tenants.formats.units import format_bytes, format_cpu
from tenants.hardware.locality import MECHANISMS
from tenants.specs.base import Gpus, shared


class OtherJobSerializer(serializers.Serializer[Any]):
    """`id` and `name` are null for a job outside your teams."""

    team = serializers.CharField()
    gpus = Gpus()
    id = serializers.IntegerField(allow_null=True)
    name = serializers.CharField(allow_null=True)


class WaitSerializer(serializers.Serializer[Any]):
    code = serializers.CharField(help_text="Stable, for programs.")
    text = serializers.CharField(help_text="For people.")
    figures = serializers.DictField(help_text="The numbers in the text, by name.")
    position = serializers.IntegerField(
        help_text="In the queue of its first pool, from 1; for sweep_cap, in its sweep."
    )
    estimated_start = serializers.DateTimeField(allow_null=True)
    estimate_is_rough = serializers.BooleanField(help_text="It guesses when jobs with no time limit will end.")
    estimate_is_pending = serializers.BooleanField(
        help_text="It has not been worked out yet: read this one job again. Else null means that no start is in sight."
    )


class CheckpointSerializer(serializers.ModelSerializer[Checkpoint]):
    """Only one with a `completed_at` counts."""

    class Meta:
        model = Checkpoint
        fields = read_only_fields = ["path", "step", "began_at", "completed_at"]


class GuaranteeSerializer(serializers.Serializer[Any]):
    asked = serializers.CharField(help_text="numa, pcie-root, nvlink, or pcie-N for a generation.")
    by = serializers.ListField(
        child=serializers.ChoiceField(list(MECHANISMS)), help_text="What guarantees it. Empty: nothing does."
    )


class GroundSerializer(serializers.Serializer[Any]):
    """A team or department just before a preemption. Only admins see those outside their own teams."""

    side = serializers.ChoiceField(["victim", "claimant"])
    tenant = serializers.CharField()
    used = Gpus()
    guaranteed = serializers.IntegerField()
    limit = serializers.IntegerField(allow_null=True)


class RoleSizeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    workers = serializers.IntegerField()
    gpus = serializers.IntegerField(help_text="Of each worker.")


class NoteSerializer(serializers.Serializer[Any]):
    """Something in a manifest that Fairway takes over, instead of passing it on to the cluster."""

    field = serializers.CharField()
    line = serializers.IntegerField(allow_null=True, help_text="If the manifest was sent as text.")
    detail = serializers.CharField()


class PlacedRoleSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    nodes = serializers.ListField(child=serializers.CharField(), help_text="One for each of its workers.")
    gpus = serializers.IntegerField(help_text="Of each worker.")
    resources = serializers.DictField(
        child=serializers.CharField(), help_text="What else each worker was given, as Kubernetes quantities."
    )


class AttemptSerializer(serializers.ModelSerializer[Attempt]):
    pool = serializers.CharField(source="pool.name")
    workers = serializers.IntegerField(help_text="For an elastic job, from its `min_workers` to its `workers`.")
    nodes = serializers.ListField(child=serializers.CharField(), help_text="By rank.")
    roles = serializers.SerializerMethodField()
    outcome = serializers.ChoiceField(Attempt.Outcome.values, allow_null=True, help_text="Fixed at its notice.")
    reason = serializers.ChoiceField(Attempt.Reason.values, allow_null=True, help_text="Of a preemption or a resize.")
    device = serializers.CharField(help_text="What `gpus` counts: a MIG profile, shared-N, or empty for whole GPUs.")
    locality = GuaranteeSerializer(many=True)
    release_at = serializers.DateTimeField(allow_null=True, help_text="If its pods, now unschedulable, stay so.")
    time_limit_at = serializers.DateTimeField(allow_null=True, help_text="While it runs.")
    charged_gpus = Gpus()
    stopped_for = serializers.SerializerMethodField()
    grounds = serializers.SerializerMethodField()
    lost_seconds = serializers.SerializerMethodField(
        help_text="Of work since its last complete checkpoint, however it ended. 0 if it succeeded."
    )
    lost_gpu_seconds = serializers.SerializerMethodField()
    resumed_from = CheckpointSerializer(allow_null=True)
    checkpoints = CheckpointSerializer(many=True)

    class Meta:
        model = Attempt
        fields = read_only_fields = [
            "number",
            "pool",
            "workers",
            "nodes",
            "roles",
            "gpus",
            "device",
            "charged_gpus",
            "locality",
            "started_at",
            "release_at",
            "running_at",
            "time_limit_at",
            "notice_at",
            "deadline",
            "ended_at",
            "outcome",
            "reason",
            "message",
            "stopped_for",
            "grounds",
            "lost_seconds",
            "lost_gpu_seconds",
            "resumed_from",
            "checkpoints",
        ]

    def get_lost_seconds(self, attempt: Attempt) -> float:
        saves = (checkpoint.completed_at for checkpoint in attempt.checkpoints.all())
        return attempt.work_lost_s(max(filter(None, saves), default=None))

    def get_lost_gpu_seconds(self, attempt: Attempt) -> float:
        return self.get_lost_seconds(attempt) * attempt.charged_gpus

    @extend_schema_field(PlacedRoleSerializer(many=True))
    def get_roles(self, attempt: Attempt) -> Any:
        job, nodes, roles = attempt.job, iter(attempt.nodes), []
        for name, workers, gpus in job.role_sizes:
            amounts = attempt.resources.get(name) or {"cpu": job.cpu_millis, "memory": job.memory_bytes}
            resources = {key: _quantity(key, amount) for key, amount in amounts.items() if amount and key != "pods"}
            roles.append({"name": name, "nodes": list(islice(nodes, workers)), "gpus": gpus, "resources": resources})
        return roles

    @extend_schema_field(OtherJobSerializer(allow_null=True))
    def get_stopped_for(self, attempt: Attempt) -> Any:
        preemptor = get_preemptor(attempt, self.context["actor"])
        return preemptor and OtherJobSerializer(preemptor).data

    @extend_schema_field(GroundSerializer(many=True))
    def get_grounds(self, attempt: Attempt) -> Any:
        return get_preemption_evidence(attempt, self.context["actor"])

    def to_representation(self, instance: Attempt) -> dict[str, Any]:
        written = super().to_representation(instance)
        return written | {name: written[name] or None for name in ("outcome", "reason")}


def _quantity(resource: str, amount: int) -> str:
    if resource == "cpu":
        return format_cpu(amount)
    return str(amount) if "/" in resource else format_bytes(amount)


class LogTailSerializer(serializers.ModelSerializer[LogTail]):
    attempt = serializers.IntegerField(source="attempt.number")
    read_at = serializers.DateTimeField()

    class Meta:
        model = LogTail
        fields = read_only_fields = ["attempt", "worker", "failed", "exit_code", "read_at", "text"]


class JobEventSerializer(serializers.ModelSerializer[JobEvent]):
    class Meta:
        model = JobEvent
        fields = read_only_fields = ["at", "actor", "action", "text"]


@extend_schema_field(JobSpec)
class JobSpecField(serializers.Field[Job, Any, dict[str, Any], Any]):
    """Writes a job's spec with the shared `JobSpec`. Nested, that would build its many fields again for each answer."""

    def to_representation(self, value: Job) -> dict[str, Any]:
        return masked_job(shared(JobSpec).to_representation(value), mask_for(value, self.context["actor"]))


class JobSerializer(serializers.ModelSerializer[Job]):
    tenant = serializers.CharField(source="tenant.name")
    cluster = serializers.CharField(source="cluster.name")
    any_pool = serializers.BooleanField(help_text="It named no pool, so until it starts its cluster may change.")
    total_gpus = serializers.IntegerField(help_text="Or slices. For an elastic job, at its full size.")
    charged_gpus = Gpus(help_text="What those are expected to cost.")
    roles = serializers.SerializerMethodField(help_text="A job that names none has one, `worker`.")
    notes = serializers.SerializerMethodField(help_text="On its manifest, and only in the answer to its submission.")
    spec = JobSpecField(source="*", help_text="With its defaults filled in. Only its submitter sees its credentials.")
    addresses = serializers.SerializerMethodField(help_text="Of its ports, inside the cluster.")
    waiting = serializers.SerializerMethodField(help_text="Why it waits; null if it does not.")
    result = serializers.SerializerMethodField(help_text="Null until it ends. Only `failed` is its program's fault.")
    exit_code = serializers.SerializerMethodField(help_text="0, or that of the first worker to fail, if it is known.")
    queue_deadline = serializers.DateTimeField(allow_null=True, help_text="When its present wait times out.")

    class Meta:
        model = Job
        fields = read_only_fields = [
            "id",
            "state",
            "result",
            "exit_code",
            "name",
            "tenant",
            "cluster",
            "any_pool",
            "total_gpus",
            "charged_gpus",
            "roles",
            "message",
            "origin",
            "sweep",
            "submitted_by",
            "submitted_at",
            "finished_at",
            "lease_until",
            "queue_deadline",
            "waiting",
            "addresses",
            "notes",
            "spec",
        ]

    @extend_schema_field(serializers.ChoiceField(Result.values, allow_null=True))
    def get_result(self, job: Job) -> Any:
        return (finished := self.context["results"].get(job.pk)) and finished.result

    def get_exit_code(self, job: Job) -> int | None:
        return finished.exit_code if (finished := self.context["results"].get(job.pk)) else None

    @extend_schema_field(RoleSizeSerializer(many=True))
    def get_roles(self, job: Job) -> Any:
        return [size._asdict() for size in job.role_sizes]

    @extend_schema_field(NoteSerializer(many=True))
    def get_notes(self, job: Job) -> Any:
        return list(job.notes)

    def get_addresses(self, job: Job) -> list[str]:
        return connection.addresses if (connection := get_port_access(job)) else []

    @extend_schema_field(WaitSerializer(allow_null=True))
    def get_waiting(self, job: Job) -> Any:
        wait = self.context["waits"].get(job.pk)
        return wait and shared(WaitSerializer).to_representation(wait)


class JobsSerializer(serializers.Serializer[Any]):
    jobs = JobSerializer(many=True, help_text="In the order in which they were given.")


class FailureSerializer(serializers.Serializer[Any]):
    attempt = serializers.IntegerField()
    blame = serializers.ChoiceField(["code", "node", "unknown"], help_text="A judgement; `text` gives the evidence.")
    text = serializers.CharField()
    worker = serializers.CharField(allow_null=True, help_text="The first to fail.")
    tied_with = serializers.ListField(child=serializers.CharField(), help_text="Those that failed in the same second.")
    node = serializers.CharField(allow_null=True)
    exit_code = serializers.IntegerField(allow_null=True)
    last_lines = serializers.CharField()


class WorkAtRiskSerializer(serializers.Serializer[Any]):
    seconds = serializers.FloatField()
    gpu_hours = serializers.FloatField()
    saved_at = serializers.DateTimeField(allow_null=True)
    saves_on_notice = serializers.BooleanField(help_text="And has not failed to, so only a crash would lose this.")


class JobDetailSerializer(JobSerializer):
    failure = serializers.SerializerMethodField(help_text="Of its latest attempt that has stopped, if that failed.")
    at_risk = serializers.SerializerMethodField(help_text="The work that it has not saved, while it runs.")
    attempts = AttemptSerializer(many=True)
    events = JobEventSerializer(many=True)
    gpu_use = serializers.SerializerMethodField(help_text="Of its latest attempt that has run, if that is known.")

    class Meta(JobSerializer.Meta):
        fields = [*JobSerializer.Meta.fields, "attempts", "events", "gpu_use", "idle_exemption", "failure", "at_risk"]

    @extend_schema_field(FailureSerializer(allow_null=True))
    def get_failure(self, job: Job) -> Any:
        failure = get_latest_failure(job, self.context["actor"]) if job.attempts.all() else None
        return failure and FailureSerializer(failure).data

    @extend_schema_field(WorkAtRiskSerializer(allow_null=True))
    def get_at_risk(self, job: Job) -> Any:
        live = next((attempt for attempt in job.attempts.all() if attempt.ended_at is None), None)
        risk = get_work_at_risk(job, live, timezone.now())
        return risk and WorkAtRiskSerializer(risk).data

    @extend_schema_field(JobUseHistorySerializer(allow_null=True))
    def get_gpu_use(self, job: Job) -> Any:
        use = get_latest_use(job, self.context["actor"], timezone.now()) if job.attempts.all() else None
        return use and JobUseHistorySerializer(use).data


class NewJobSerializer(JobSerializer):
    """Writes what `JobDetailSerializer` would, without asking the database for a past that the job cannot have."""

    def to_representation(self, instance: Job) -> dict[str, Any]:
        return super().to_representation(instance) | {
            "attempts": [],
            "events": [shared(JobEventSerializer).to_representation(build_submit_event(instance))],
            "gpu_use": None,
            "idle_exemption": instance.idle_exemption,
            "failure": None,
            "at_risk": None,
        }


class StopSerializer(serializers.Serializer[Any]):
    job = OtherJobSerializer()
    reason = serializers.ChoiceField(Attempt.Reason.values)


class ReplacedSerializer(serializers.ModelSerializer[Job]):
    class Meta:
        model = Job
        fields = read_only_fields = ["id", "name", "state", "submitted_by", "concurrency_group"]


class BulkForecastSerializer(serializers.Serializer[Any]):
    replaces = ReplacedSerializer(many=True, help_text="The jobs that their concurrency groups would cancel.")


class ForecastSerializer(serializers.Serializer[Any]):
    """What would become of a job if it were submitted now."""

    verdict = serializers.ChoiceField(["now", "later"])
    code = serializers.CharField()
    text = serializers.CharField()
    pool = serializers.CharField(allow_null=True)
    nodes = serializers.ListField(child=serializers.CharField())
    roles = RoleSizeSerializer(many=True)
    charged_gpus = Gpus()
    notes = NoteSerializer(many=True)
    borrowed = Gpus()
    stops = StopSerializer(many=True, help_text="The jobs that would be stopped for it.")
    replaces = ReplacedSerializer(many=True, help_text="The jobs that its concurrency group would cancel.")
    position = serializers.IntegerField(allow_null=True, help_text="In the queue, if it would wait.")
    estimated_start = serializers.DateTimeField(allow_null=True)
    estimate_is_rough = serializers.BooleanField(help_text="It guesses when jobs with no time limit will end.")
