"""The admins' ranked list of alerts."""

from typing import Any

from django.utils import timezone
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.queries.alerts.ranking import list_admin_alerts
from scheduling.queries.fleet.pool_load import list_pool_loads
from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.api.base import Endpoint
from tenants.specs.base import Gpus


class AdminConcernSerializer(serializers.Serializer[Any]):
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
