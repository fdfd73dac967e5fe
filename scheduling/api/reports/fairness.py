"""The fairness report, and the preemptions behind it."""

from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.models import Attempt
from scheduling.reports.fairness.report import FairnessSpec, StopsSpec, build_fairness_report, list_stops
from tenants.api.base import Endpoint
from tenants.specs.base import Gpus


class FairShareSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField()
    pool = serializers.CharField()
    asked_gpu_hours = serializers.FloatField(source="asked")
    entitled_gpu_hours = serializers.FloatField(source="entitled")
    held_gpu_hours = serializers.FloatField(source="held")
    deviation = serializers.FloatField(allow_null=True, help_text="Held over entitled, less 1.")
    verdict = serializers.CharField(help_text="fair, or beyond 20% under or over.")


class EvictionsSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField(source="team")
    runs = serializers.IntegerField()
    evicted = serializers.IntegerField()
    rate = serializers.FloatField()
    moved = serializers.IntegerField()
    caused = serializers.IntegerField()
    lost_gpu_hours = serializers.FloatField(source="lost_hours")


class AppetiteSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField(source="team")
    pool = serializers.CharField()
    cpus_per_gpu = serializers.FloatField(source="cpus")
    memory_bytes_per_gpu = serializers.IntegerField(source="memory_bytes")
    cpu_ratio = serializers.FloatField(help_text="To what one GPU of the pool comes with.")
    memory_ratio = serializers.FloatField()
    is_heavy = serializers.BooleanField()
    worst_job = serializers.IntegerField()


class DisputeSerializer(serializers.Serializer[Any]):
    by = serializers.CharField(source="claimant", allow_null=True)
    tenant = serializers.CharField(source="victim")
    rule = serializers.CharField()
    stops = serializers.IntegerField()
    lost_gpu_hours = serializers.FloatField(source="lost_hours")


class FairnessSerializer(serializers.Serializer[Any]):
    start = serializers.DateTimeField(source="scope.period.start")
    end = serializers.DateTimeField(source="scope.period.end")
    shares = FairShareSerializer(many=True)
    evictions = EvictionsSerializer(many=True)
    appetites = AppetiteSerializer(source="resources_per_gpu", many=True)
    disputes = DisputeSerializer(source="preemption_groups", many=True)


class DisputedStopSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField(source="job_id")
    tenant = serializers.CharField()
    pool = serializers.CharField()
    gpus = Gpus(source="charged_gpus")
    ended_at = serializers.DateTimeField()
    rule = serializers.CharField(source="reason")
    for_job = serializers.IntegerField(source="stopped_for_id", allow_null=True)
    by = serializers.CharField(source="stopped_for.tenant", allow_null=True)
    lost_s = serializers.FloatField()


class Fairness(Endpoint):
    """For admins."""

    queryset = Attempt.objects.none()
    serializer_class = FairnessSerializer
    parameters = {"report": FairnessSpec, "stops": StopsSpec}
    paged = ("stops",)

    @action(detail=False)
    def report(self, request: Request) -> Response:
        """Shares against entitlements, eviction rates, CPU and memory per GPU, and who stopped whom."""
        return self.respond(build_fairness_report(self.query, self.actor, timezone.now()))

    @extend_schema(responses=DisputedStopSerializer(many=True))
    @action(detail=False)
    def stops(self, request: Request) -> Response:
        """Each stop of one job for another."""
        page = self.paginate_queryset(list_stops(self.query, self.actor, timezone.now()))
        return self.get_paginated_response(DisputedStopSerializer(page, many=True).data)
