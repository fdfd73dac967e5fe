"""Routes for measured GPU use, exemptions from idle timeouts, and GPU faults."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.fleet.node_health import clear_fault
from scheduling.actions.jobs.idle import end_exemption, exempt_job
from scheduling.models import GpuFault, Job
from scheduling.queries.fleet.gpu_use import JobUse, list_job_uses, list_node_uses, list_team_uses
from scheduling.specs.job_changes import ExemptionSpec
from tenants.api.base import Endpoint
from tenants.specs.base import StrictSerializer


class UseSerializer(serializers.Serializer[Any]):
    held = serializers.FloatField(help_text="In whole GPUs, as are the next three.")
    measured = serializers.FloatField(help_text="The part of that for which there are metrics.")
    used = serializers.FloatField(allow_null=True, help_text="Null: unknown.")
    unused = serializers.FloatField(allow_null=True, help_text="Of those measured.")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        written = super().to_representation(instance)
        return {name: round(value, 3) if isinstance(value, float) else value for name, value in written.items()}


class TeamUseSerializer(UseSerializer):
    tenant = serializers.CharField(source="tenant.name")
    pool = serializers.CharField(source="pool.name")
    simulated = serializers.BooleanField(source="pool.cluster.simulates_telemetry")
    idle = serializers.FloatField(help_text="Held by jobs that do nothing with any of them.")
    barred_from_borrowing = serializers.BooleanField(source="is_barred")
    measured_hours = serializers.FloatField(help_text="GPU-hours in the last 7 days.")
    used_hours = serializers.FloatField()


class JobUseSerializer(UseSerializer):
    job = serializers.IntegerField(source="attempt.job_id")
    attempt = serializers.IntegerField(source="attempt.number")
    tier = serializers.CharField(source="attempt.job.tier.name")
    tenant = serializers.CharField(source="attempt.tenant.name")
    pool = serializers.CharField(source="attempt.pool.name")
    simulated = serializers.BooleanField(source="attempt.pool.cluster.simulates_telemetry")
    state = serializers.ChoiceField(["active", "idle", "partial", "unknown"])
    mean_busy = serializers.FloatField(source="record.mean_busy", allow_null=True, help_text="Since it began; 0 to 1.")
    memory_bytes = serializers.IntegerField(source="current.memory_bytes", allow_null=True, help_text="Fullest GPU.")
    idle_seconds = serializers.FloatField(source="idle_s", allow_null=True)
    idle_timeout_seconds = serializers.IntegerField(source="attempt.job.idle_timeout_s", allow_null=True)
    stop_at = serializers.DateTimeField(allow_null=True, help_text="Once it has been warned, if it stays idle.")


class SlotSerializer(serializers.Serializer[Any]):
    since = serializers.DateTimeField()
    busy = serializers.FloatField(allow_null=True, help_text="From 0 to 1. Null: unknown.")


class JobUseHistorySerializer(JobUseSerializer):
    history = serializers.SerializerMethodField()

    @extend_schema_field(SlotSerializer(many=True))
    def get_history(self, use: JobUse) -> Any:
        return SlotSerializer([{"since": since, "busy": busy} for since, busy in use.history], many=True).data


class NodeUseSerializer(UseSerializer):
    cluster = serializers.CharField(source="node.cluster.name")
    node = serializers.CharField(source="node.name")
    simulated = serializers.BooleanField(source="node.cluster.simulates_telemetry")
    gpus = serializers.IntegerField(source="node.cards")
    has_fault = serializers.BooleanField(source="node.has_fault")


class UseFilters(StrictSerializer):
    tenant = serializers.CharField(required=False)
    pool = serializers.CharField(required=False)


class JobUseFilters(UseFilters):
    state = serializers.ChoiceField(["active", "idle", "partial", "unknown"], required=False)


class NodeUseFilters(StrictSerializer):
    cluster = serializers.CharField(required=False)


class GpuUses(Endpoint):
    """Each list is worked out as a whole, so it is one page."""

    serializer_class = TeamUseSerializer
    parameters = {"list": UseFilters, "jobs": JobUseFilters, "nodes": NodeUseFilters}
    paged = ("list", "jobs", "nodes")

    def list(self, request: Request) -> Response:
        """GPUs held against GPUs used, for each of your tenants in each pool."""
        return self._page(TeamUseSerializer, list_team_uses(self.actor, timezone.now()))

    @extend_schema(responses=JobUseSerializer(many=True))
    @action(detail=False)
    def jobs(self, request: Request) -> Response:
        """Your teams' jobs that hold GPUs, those with the most unused first."""
        return self._page(JobUseSerializer, list_job_uses(self.actor, timezone.now()))

    @extend_schema(responses=NodeUseSerializer(many=True))
    @action(detail=False)
    def nodes(self, request: Request) -> Response:
        """For admins. `used` includes the work of pods from outside."""
        now = timezone.now()
        return self._page(NodeUseSerializer, list_node_uses(self.actor, list_job_uses(self.actor, now), now))

    def _page(self, serializer: type[UseSerializer], uses: Sequence[object]) -> Response:
        rows = serializer(uses, many=True).data
        wanted = [row for row in rows if all(row[name] == value for name, value in self.query.items())]
        return Response({"next": None, "previous": None, "results": wanted})


class Exemptions(Endpoint):
    queryset = Job.objects.all()

    @extend_schema(request=ExemptionSpec, responses={204: None})
    @action(detail=True, methods=["put"])
    def exemption(self, request: Request, id: int) -> Response:
        """For admins. The job is not stopped for being idle, nor does it keep its team from borrowing."""
        exempt_job(self.get_object(), self.body, actor=self.actor)
        return Response(status=204)

    @extend_schema(request=None, responses={204: None})
    @exemption.mapping.delete
    def end(self, request: Request, id: int) -> Response:
        """For admins."""
        end_exemption(self.get_object(), actor=self.actor)
        return Response(status=204)


class GpuFaultSerializer(serializers.ModelSerializer[GpuFault]):
    cluster = serializers.CharField(source="node.cluster.name")
    node = serializers.CharField(source="node.name")

    class Meta:
        model = GpuFault
        fields = read_only_fields = ["id", "cluster", "node", "gpu", "xid", "meaning", "seen_at"]


class GpuFaults(mixins.ListModelMixin, Endpoint):
    """For admins. The fatal XIDs that keep nodes out of service."""

    queryset = GpuFault.objects.select_related("node__cluster")
    serializer_class = GpuFaultSerializer

    def get_queryset(self) -> QuerySet[Any]:
        self.actor.require_admin()
        faults = GpuFault.objects.select_related("node__cluster")
        return faults.filter(cleared_at=None) if self.action == "list" else faults

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def clear(self, request: Request, id: int) -> Response:
        """For admins, once the GPU has been reset or replaced. The node reopens with its last fault."""
        clear_fault(self.get_object(), actor=self.actor)
        return Response(status=204)
