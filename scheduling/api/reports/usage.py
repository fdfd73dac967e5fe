"""Routes for the usage and wait reports, with the same parameters and figures as the pages."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from django.conf import settings
from django.http import StreamingHttpResponse
from django.urls import path
from django.utils import timezone
from django.utils.http import urlencode
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from scheduling.api.reports.usage_serializers import (
    BucketSerializer,
    UsageJobsSerializer,
    UsageSerializer,
    WaitsJobsSerializer,
    WaitsSerializer,
)
from scheduling.reports import records
from scheduling.reports.export import UsageExportSpec, WaitsExportSpec, stream_usage_csv, stream_waits_csv
from scheduling.reports.gpu_hours import GpuHours
from scheduling.reports.records import Record
from scheduling.reports.scope import ReportScope, ScopeSpec, UsageSpec, WaitsSpec, read_scope
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import WaitGroup, measure_waits
from tenants.api.auth import actor_of
from tenants.api.pagination import CursorPages
from tenants.errors import Invalid

GROUPS = {"people": "person", "pools": "pool", "tiers": "tier", "sizes": "size", "stops": "stop"}
CSV = {(200, "text/csv"): str}


class Paging(ScopeSpec):
    page = serializers.IntegerField(min_value=1, max_value=10**9, default=1)
    page_size = serializers.IntegerField(
        min_value=1, max_value=CursorPages.max_page_size, default=CursorPages.page_size
    )


class UsageJobsSpec(UsageSpec, Paging):
    pass


class WaitsJobsSpec(WaitsSpec, Paging):
    pass


class UsageView(APIView):
    @extend_schema(operation_id="usage", tags=["usage"], parameters=[UsageSpec], responses=UsageSerializer)
    def get(self, request: Request) -> Response:
        """GPU-hours and cost by team, person, pool, tier, size and time, guaranteed against borrowed."""
        scope = _scope(request, UsageSpec)
        usage, buckets = measure_usage(scope), _buckets(scope)
        teams = [
            {
                "tenant": team.team.name,
                **records.usage_record(team.total),
                "over_time": _busy_buckets(buckets, team.over_time),
            }
            for team in usage.teams
        ]
        groups = {
            key: [
                {"name": group.names[0], "jobs": group.jobs, **records.usage_record(group.total)}
                for group in usage.by(by)
            ]
            for key, by in GROUPS.items()
        }
        found = {
            "total": records.hours_record(usage.total),
            **records.cost_record(usage.total),
            "currency": settings.FAIRWAY_CURRENCY,
            "tenants": teams,
            "over_time": [
                when | records.usage_record(used) for when, used in zip(buckets, usage.over_time, strict=True)
            ],
        }
        return _answer(UsageSerializer, scope, found | groups)


class WaitsView(APIView):
    @extend_schema(operation_id="waits", tags=["usage"], parameters=[WaitsSpec], responses=WaitsSerializer)
    def get(self, request: Request) -> Response:
        """Percentiles of queue waits, counting jobs that are still waiting, and the hours waited by cause."""
        scope = _scope(request, WaitsSpec)
        waits, series = measure_waits(scope), partial(_series, _buckets(scope))
        found = series(waits) | {"tenants": [{"tenant": team.name, **_waited(team)} for team in waits.teams]}
        for key, written in (("people", _waited), ("pools", _waited), ("tiers", series), ("sizes", series)):
            found[key] = [{"name": group.name, **written(group)} for group in waits.by(GROUPS[key])]
        return _answer(WaitsSerializer, scope, found)


class UsageJobsView(APIView):
    @extend_schema(operation_id="usage_jobs", tags=["usage"], parameters=[UsageJobsSpec], responses=UsageJobsSerializer)
    def get(self, request: Request) -> Response:
        """The jobs whose figures add up to the usage under the same parameters, the heaviest first."""
        scope = _scope(request, UsageJobsSpec)
        found = _page(request, scope, measure_usage(scope).jobs, records.job_records)
        return _answer(UsageJobsSerializer, scope, found)


class WaitsJobsView(APIView):
    @extend_schema(operation_id="waits_jobs", tags=["usage"], parameters=[WaitsJobsSpec], responses=WaitsJobsSerializer)
    def get(self, request: Request) -> Response:
        """Each wait behind the figures under the same parameters, the longest first."""
        scope = _scope(request, WaitsJobsSpec)
        found = _page(request, scope, measure_waits(scope).each, records.wait_records)
        return _answer(WaitsJobsSerializer, scope, found)


class Export(APIView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """Accepts any Accept header, since a client may ask for text/csv while errors are JSON."""
        return super().perform_content_negotiation(request, force=True)


class UsageExport(Export):
    @extend_schema(operation_id="usage_export", tags=["usage"], parameters=[UsageExportSpec], responses=CSV)
    def get(self, request: Request) -> StreamingHttpResponse:
        """One table of usage, as CSV."""
        return stream_usage_csv(_scope(request, UsageExportSpec))


class WaitsExport(Export):
    @extend_schema(operation_id="waits_export", tags=["usage"], parameters=[WaitsExportSpec], responses=CSV)
    def get(self, request: Request) -> StreamingHttpResponse:
        """One table of waits, as CSV."""
        return stream_waits_csv(_scope(request, WaitsExportSpec))


def _scope(request: Request, spec: type[ScopeSpec]) -> ReportScope:
    if repeated := [name for name, values in request.query_params.lists() if len(values) > 1]:
        raise Invalid({repeated[0][:100]: "Give this once."})
    return read_scope(request.query_params.dict(), actor_of(request), timezone.now(), spec)


def _answer(serializer: type[serializers.Serializer[Any]], scope: ReportScope, found: Record) -> Response:
    period = scope.period
    described = {"start": period.start, "end": period.end, "step": period.step, "time_zone": str(period.zone)}
    with timezone.override(period.zone):
        return Response(serializer(described | {"pool": scope.pool, "tenant": scope.tenant} | found).data)


def _page(
    request: Request,
    scope: ReportScope,
    rows: Sequence[Any],
    write: Callable[[Sequence[Any], ReportScope], Iterable[Record]],
) -> Record:
    """Returns one page of the rows. The next page's link fixes the period's ends, so that rows keep their order."""
    number, size = scope.parameters["page"], scope.parameters["page_size"]
    query = {name: value for name, value in request.query_params.dict().items() if name != "period"}
    query |= {"start": scope.period.start.isoformat(), "end": scope.period.end.isoformat(), "page": str(number + 1)}
    return {
        "count": len(rows),
        "next": request.build_absolute_uri(f"?{urlencode(query)}") if number * size < len(rows) else None,
        "results": list(write(rows[(number - 1) * size : number * size], scope)),
    }


def _busy_buckets(times: Sequence[Record], series: Sequence[GpuHours]) -> list[Record]:
    """Returns the usage of each bucket in which GPUs were held."""
    return [when | records.usage_record(used) for when, used in zip(times, series, strict=True) if used.held]


def _waited(waits: WaitGroup) -> Record:
    figures = {"to_start": vars(waits.to_start), "to_resume": vars(waits.to_resume)}
    return figures | {"causes": records.causes_record(waits.causes)}


def _buckets(scope: ReportScope) -> list[Record]:
    with timezone.override(scope.period.zone):
        return list(BucketSerializer(records.bucket_records(scope), many=True).data)


def _series(times: Sequence[Record], waits: WaitGroup) -> Record:
    buckets = zip(times, waits.over_time, waits.causes_over_time, strict=True)
    over_time = [when | vars(figures) | {"causes": records.causes_record(hours)} for when, figures, hours in buckets]
    return _waited(waits) | {"over_time": over_time}


urlpatterns = [
    path("usage/", UsageView.as_view(), name="api-usage"),
    path("usage/jobs/", UsageJobsView.as_view(), name="api-usage-jobs"),
    path("usage/export/", UsageExport.as_view(), name="api-usage-export"),
    path("waits/", WaitsView.as_view(), name="api-waits"),
    path("waits/jobs/", WaitsJobsView.as_view(), name="api-waits-jobs"),
    path("waits/export/", WaitsExport.as_view(), name="api-waits-export"),
]
