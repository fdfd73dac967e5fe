"""GPU-hours and queue waits, with the same parameters and figures as the pages."""

from typing import Any

from django.urls import path
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from scheduling.accounting.scope import Scope, ScopeSpec, read_scope
from scheduling.accounting.usage import GpuHours, measure_usage
from scheduling.accounting.waits import measure_waits
from tenants.actor import Actor


class BucketSerializer(serializers.Serializer[Any]):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()


class ScopeSerializer(BucketSerializer):
    step = serializers.CharField(help_text="hour or day.")
    pool = serializers.CharField(allow_null=True)
    tenant = serializers.CharField(allow_null=True)


class GpuHoursSerializer(serializers.Serializer[Any]):
    gpu_hours = serializers.FloatField(help_text="Guaranteed plus borrowed.")
    guaranteed_gpu_hours = serializers.FloatField()
    borrowed_gpu_hours = serializers.FloatField()
    lost_gpu_hours = serializers.FloatField(help_text="The part that stops threw away.")
    billed_gpu_hours = serializers.FloatField(help_text="All that was not lost.")


class UsageBucketSerializer(BucketSerializer, GpuHoursSerializer):
    pass


class TeamUsageSerializer(GpuHoursSerializer):
    tenant = serializers.CharField()
    over_time = UsageBucketSerializer(many=True, help_text="Only the hours or days in which it held GPUs.")


class UsageSerializer(ScopeSerializer):
    total = GpuHoursSerializer()
    tenants = TeamUsageSerializer(many=True)
    over_time = UsageBucketSerializer(many=True)


class WaitFiguresSerializer(serializers.Serializer[Any]):
    count = serializers.IntegerField(help_text="Waits that overlap this time, the two kinds below included.")
    still_waiting = serializers.IntegerField(help_text="Counted at their length so far.")
    cancelled = serializers.IntegerField(help_text="Counted up to the job's cancellation.")
    median_s = serializers.FloatField(allow_null=True)
    p95_s = serializers.FloatField(allow_null=True)
    longest_s = serializers.FloatField(allow_null=True)


class WaitBucketSerializer(BucketSerializer, WaitFiguresSerializer):
    pass


class TeamWaitsSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField(source="team.name")
    to_start = WaitFiguresSerializer()
    to_resume = WaitFiguresSerializer()


class WaitsSerializer(ScopeSerializer):
    to_start = WaitFiguresSerializer(help_text="From submission to the first attempt.")
    to_resume = WaitFiguresSerializer(help_text="From a stop that was not the job's doing to the next attempt.")
    tenants = TeamWaitsSerializer(many=True)
    over_time = WaitBucketSerializer(many=True, help_text="Waits to start.")


class UsageView(APIView):
    @extend_schema(operation_id="usage", tags=["usage"], parameters=[ScopeSpec], responses=UsageSerializer)
    def get(self, request: Request) -> Response:
        """GPU-hours by team and over time, guaranteed against borrowed."""
        scope = _scope(request)
        usage, buckets = measure_usage(scope), _buckets(scope)
        teams = [
            {
                "tenant": team.team.name,
                **_hours(team.total),
                "over_time": [
                    when | _hours(used) for when, used in zip(buckets, team.over_time, strict=True) if used.held
                ],
            }
            for team in usage.teams
        ]
        over_time = [when | _hours(used) for when, used in zip(buckets, usage.over_time, strict=True)]
        found = {"total": _hours(usage.total), "tenants": teams, "over_time": over_time}
        return Response(UsageSerializer(_described(scope) | found).data)


class WaitsView(APIView):
    @extend_schema(operation_id="waits", tags=["usage"], parameters=[ScopeSpec], responses=WaitsSerializer)
    def get(self, request: Request) -> Response:
        """The median and 95th percentile of queue waits, counting jobs that are still waiting."""
        scope = _scope(request)
        waits = measure_waits(scope)
        over_time = [when | vars(figures) for when, figures in zip(_buckets(scope), waits.over_time, strict=True)]
        found = {
            "to_start": waits.to_start,
            "to_resume": waits.to_resume,
            "tenants": waits.teams,
            "over_time": over_time,
        }
        return Response(WaitsSerializer(_described(scope) | found).data)


def _scope(request: Request) -> Scope:
    assert isinstance(request.auth, Actor)
    return read_scope(request.query_params.dict(), request.auth, timezone.now())


def _described(scope: Scope) -> dict[str, Any]:
    period = scope.period
    return {"start": period.start, "end": period.end, "step": period.step, "pool": scope.pool, "tenant": scope.tenant}


def _buckets(scope: Scope) -> list[dict[str, Any]]:
    return [{"start": start, "end": end} for start, end in scope.period.buckets]


def _hours(used: GpuHours) -> dict[str, float]:
    parts = {f"{name}_gpu_hours": getattr(used, name) for name in ("guaranteed", "borrowed", "lost", "billed")}
    return {name: round(hours, 4) for name, hours in ({"gpu_hours": used.held} | parts).items()}


urlpatterns = [
    path("usage/", UsageView.as_view(), name="api-usage"),
    path("waits/", WaitsView.as_view(), name="api-waits"),
]
