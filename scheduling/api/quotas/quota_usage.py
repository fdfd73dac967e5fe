"""The route that lists each quota with its usage."""

from typing import Any

from django.utils import timezone
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.api.base import Endpoint
from tenants.specs.base import Gpus, StrictSerializer


class StandingSerializer(serializers.Serializer[Any]):
    """In GPUs. A department's figures include its teams'."""

    tenant = serializers.CharField(source="tenant.name")
    pool = serializers.CharField(source="pool.name")
    guaranteed = serializers.IntegerField(source="quota.guaranteed", help_text="Grants included.")
    granted = serializers.IntegerField(source="quota.granted", help_text="The part of that which comes from grants.")
    limit = serializers.IntegerField(source="quota.limit", allow_null=True, help_text="Null: no cap.")
    weight = serializers.FloatField(source="quota.weight")
    lend_limit = serializers.IntegerField(source="quota.lend_limit", allow_null=True)
    used = Gpus()
    borrowed = Gpus()
    waiting = Gpus()
    past_use = serializers.FloatField(
        source="consumption.past_use", help_text="Mean GPUs held, recent use counting most, as fair share sees it."
    )
    budget_hours = serializers.FloatField(allow_null=True, help_text="GPU-hours in the budget's window. Null: none.")
    spent_hours = serializers.FloatField(source="consumption.spent_hours", help_text="GPU-hours billed in that window.")
    over_budget = serializers.CharField(
        allow_blank=True, help_text="The tenant, this or one above it, whose spent hard budget suspends the guarantee."
    )
    sync = serializers.ChoiceField(["pending", "applied", "failed"], help_text="Whether the cluster has this quota.")
    sync_error = serializers.CharField(allow_blank=True)


class QuotaUsageFilters(StrictSerializer):
    tenant = serializers.CharField(required=False)
    pool = serializers.CharField(required=False)


class QuotaUsages(Endpoint):
    serializer_class = StandingSerializer
    parameters = {"list": QuotaUsageFilters}

    def list(self, request: Request) -> Response:
        """Each quota of yours as it stands now, and its use. It is worked out as a whole, so it is one page."""
        rows = self.get_serializer(list_quota_usage(self.actor, timezone.now()), many=True).data
        wanted = [row for row in rows if all(row[name] == value for name, value in self.query.items())]
        return Response({"next": None, "previous": None, "results": wanted})
