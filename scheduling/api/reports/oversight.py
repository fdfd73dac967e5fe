"""What needs attention, fairness, isolation and the preview of a new team, with the same figures as the pages."""

from typing import Any

from django.shortcuts import get_object_or_404
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.control.tenants.preview import preview_tenant
from scheduling.models import Attempt
from scheduling.queries.alerts.ranking import list_admin_alerts
from scheduling.queries.quotas.isolation import build_isolation_report
from scheduling.queries.quotas.quota_usage import list_pool_loads, list_quota_usage
from scheduling.reports.fairness.report import FairnessSpec, StopsSpec, build_fairness_report, list_stops
from tenants.api.base import Endpoint
from tenants.models import Tenant
from tenants.specs.base import Gpus
from tenants.specs.tenant import QuotaSpec, TenantSpec

Plain = serializers.Serializer[Any]


class AdminConcernSerializer(Plain):
    key = serializers.CharField(help_text="Stays the same for as long as the cause does.")
    urgency = serializers.IntegerField(help_text="0: broken; 1: somebody waits; 2: waste; 3: a note.")
    title = serializers.CharField()
    detail = serializers.CharField()
    url = serializers.CharField(help_text="The path of the page that shows the cause.")
    gpus = Gpus()
    since = serializers.DateTimeField(allow_null=True)


class AdminAlerts(Endpoint):
    """For admins: what needs them, the most urgent first."""

    serializer_class = AdminConcernSerializer
    pagination_class = None  # type: ignore[assignment]  # a few of each kind
    paged = ()

    def list(self, request: Request) -> Response:
        self.actor.require_admin()
        now = timezone.now()
        found = list_admin_alerts(self.actor, list_quota_usage(self.actor, now), list_pool_loads(), now)
        return Response(self.get_serializer(found, many=True).data)


class FairShareSerializer(Plain):
    tenant = serializers.CharField()
    pool = serializers.CharField()
    asked_gpu_hours = serializers.FloatField(source="asked")
    entitled_gpu_hours = serializers.FloatField(source="entitled")
    held_gpu_hours = serializers.FloatField(source="held")
    deviation = serializers.FloatField(allow_null=True, help_text="Held over entitled, less 1.")
    verdict = serializers.CharField(help_text="fair, or beyond 20% under or over.")


class EvictionsSerializer(Plain):
    tenant = serializers.CharField(source="team")
    runs = serializers.IntegerField()
    evicted = serializers.IntegerField()
    rate = serializers.FloatField()
    moved = serializers.IntegerField()
    caused = serializers.IntegerField()
    lost_gpu_hours = serializers.FloatField(source="lost_hours")


class AppetiteSerializer(Plain):
    tenant = serializers.CharField(source="team")
    pool = serializers.CharField()
    cpus_per_gpu = serializers.FloatField(source="cpus")
    memory_bytes_per_gpu = serializers.IntegerField(source="memory_bytes")
    cpu_ratio = serializers.FloatField(help_text="To what one GPU of the pool comes with.")
    memory_ratio = serializers.FloatField()
    is_heavy = serializers.BooleanField()
    worst_job = serializers.IntegerField()


class DisputeSerializer(Plain):
    by = serializers.CharField(source="claimant", allow_null=True)
    tenant = serializers.CharField(source="victim")
    rule = serializers.CharField()
    stops = serializers.IntegerField()
    lost_gpu_hours = serializers.FloatField(source="lost_hours")


class FairnessSerializer(Plain):
    start = serializers.DateTimeField(source="scope.period.start")
    end = serializers.DateTimeField(source="scope.period.end")
    shares = FairShareSerializer(many=True)
    evictions = EvictionsSerializer(many=True)
    appetites = AppetiteSerializer(many=True)
    disputes = DisputeSerializer(many=True)


class DisputedStopSerializer(Plain):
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
        return self.answer(build_fairness_report(self.query, self.actor, timezone.now()))

    @extend_schema(responses=DisputedStopSerializer(many=True))
    @action(detail=False)
    def stops(self, request: Request) -> Response:
        """Each stop of one job for another."""
        page = self.paginate_queryset(list_stops(self.query, self.actor, timezone.now()))
        return self.get_paginated_response(DisputedStopSerializer(page, many=True).data)


class OwnSerializer(Plain):
    title = serializers.CharField()
    text = serializers.CharField()
    is_enforced = serializers.BooleanField()


class SharedItemSerializer(Plain):
    name = serializers.CharField()
    others = serializers.ListField(child=serializers.CharField(), allow_null=True, help_text="Null: only for admins.")
    note = serializers.CharField()


class SharingSerializer(Plain):
    kind = serializers.CharField()
    count = serializers.IntegerField()
    shared = serializers.IntegerField(allow_null=True)
    others = serializers.ListField(child=serializers.CharField())
    items = SharedItemSerializer(many=True, help_text="The 20 most widely shared.")


class IsolationSerializer(Plain):
    own = OwnSerializer(many=True)
    shared = SharingSerializer(many=True)


class Isolations(Endpoint):
    queryset = Tenant.objects.all()
    serializer_class = IsolationSerializer
    lookup_url_kwarg, lookup_value_converter = "tenant", "slug"

    @action(detail=True)
    def isolation(self, request: Request, tenant: str) -> Response:
        """What is the tenant's own, and what it shares now with whom."""
        return self.answer(
            build_isolation_report(self.actor, get_object_or_404(self.get_queryset(), name=tenant), timezone.now())
        )


class NewTenantSpec(TenantSpec):
    quotas = serializers.DictField(child=QuotaSpec(), required=False, help_text="By pool.")

    class Meta(TenantSpec.Meta):
        fields = [*TenantSpec.Meta.fields, "quotas"]


class PlannedObjectSerializer(Plain):
    action = serializers.CharField(help_text="create or update.")
    kind = serializers.CharField()
    namespace = serializers.CharField()
    name = serializers.CharField()
    text = serializers.CharField(help_text="YAML.")


class ClusterPreviewSerializer(Plain):
    cluster = serializers.CharField()
    objects = PlannedObjectSerializer(many=True)


class TenantPreviews(Endpoint):
    """For admins: what each cluster would be given for a new tenant. Nothing is changed."""

    serializer_class = ClusterPreviewSerializer
    pagination_class = None  # type: ignore[assignment]  # one for each cluster

    @extend_schema(request=NewTenantSpec, responses={200: ClusterPreviewSerializer(many=True)})
    def create(self, request: Request) -> Response:
        return Response(self.get_serializer(preview_tenant(self.body, actor=self.actor), many=True).data)
