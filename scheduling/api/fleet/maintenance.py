"""Routes for maintenance windows."""

from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.fleet.maintenance import draft_maintenance, end_maintenance, plan_maintenance
from scheduling.api.fleet.disruption import DryRun, StoppedJobSerializer
from scheduling.models import Maintenance
from scheduling.queries.fleet.disruption import preview_maintenance
from scheduling.queries.fleet.maintenance import measure_downtime
from scheduling.specs.fleet import MaintenanceSpec
from tenants.api.base import Resource, name_filter
from tenants.specs.base import StrictSerializer


class MaintenanceSerializer(MaintenanceSpec):
    id = serializers.IntegerField(read_only=True)
    state = serializers.SerializerMethodField(
        help_text="scheduled or under_way; notice_only where Fairway does not manage the cluster, and so stops no job."
    )

    def get_state(self, window: Maintenance) -> str:
        return window.state_at(timezone.now())


class PlannedMaintenanceSerializer(MaintenanceSerializer):
    stops = StoppedJobSerializer(many=True, help_text="The jobs that run there now and could outlast its start.")


class DowntimeSerializer(serializers.Serializer[Any]):
    days = serializers.IntegerField(help_text="How far back it counts.")
    gpu_hours = serializers.FloatField()
    by_pool = serializers.DictField(child=serializers.FloatField())


class MaintenanceFilters(StrictSerializer):
    cluster = name_filter("cluster__name")


class MaintenanceWindows(Resource):
    """Times at which nodes must be empty, now or to come. Any token may read them."""

    serializer_class = MaintenanceSerializer
    parameters = {"list": MaintenanceFilters, "create": DryRun}

    def get_queryset(self) -> QuerySet[Any]:
        return Maintenance.objects.unexpired(timezone.now()).select_related("cluster")

    @extend_schema(request=MaintenanceSpec, responses=dict.fromkeys((200, 201), PlannedMaintenanceSerializer))
    def create(self, request: Request) -> Response:
        """For admins. Jobs on those nodes get notice one grace period before it starts."""
        dry_run = self.query["dry_run"]
        stops = preview_maintenance(
            self.actor, window := draft_maintenance(self.body, actor=self.actor), timezone.now()
        ).jobs
        window = window if dry_run else plan_maintenance(self.body, actor=self.actor)
        found = {**MaintenanceSerializer(window).data, "stops": StoppedJobSerializer(stops, many=True).data}
        return Response(found, 200 if dry_run else 201)

    def destroy(self, request: Request, id: int) -> Response:
        """For admins. Calls it off, or ends it now."""
        end_maintenance(self.get_object(), actor=self.actor)
        return Response(status=204)

    @action(detail=False, serializer_class=DowntimeSerializer)
    def downtime(self, request: Request) -> Response:
        """For admins. The GPU-hours that windows have taken out of service lately."""
        self.actor.require_admin()
        return self.respond(measure_downtime(timezone.now()))
