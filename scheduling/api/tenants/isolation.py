"""What a tenant has to itself, and what it shares with other teams."""

from typing import Any

from django.shortcuts import get_object_or_404
from django.utils import timezone
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.queries.quotas.isolation import build_isolation_report
from tenants.api.base import Endpoint
from tenants.models import Tenant


class OwnSerializer(serializers.Serializer[Any]):
    title = serializers.CharField()
    text = serializers.CharField()
    is_enforced = serializers.BooleanField()


class SharedItemSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    others = serializers.ListField(child=serializers.CharField(), allow_null=True, help_text="Null: only for admins.")
    note = serializers.CharField()


class SharingSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField()
    count = serializers.IntegerField()
    shared = serializers.IntegerField(allow_null=True)
    others = serializers.ListField(child=serializers.CharField())
    items = SharedItemSerializer(many=True, help_text="The 20 most widely shared.")


class IsolationSerializer(serializers.Serializer[Any]):
    own = OwnSerializer(many=True)
    shared = SharingSerializer(many=True)


class Isolations(Endpoint):
    queryset = Tenant.objects.all()
    serializer_class = IsolationSerializer
    lookup_url_kwarg, lookup_value_converter = "tenant", "slug"

    @action(detail=True)
    def isolation(self, request: Request, tenant: str) -> Response:
        """What is the tenant's own, and what it shares now with whom."""
        return self.respond(
            build_isolation_report(self.actor, get_object_or_404(self.get_queryset(), name=tenant), timezone.now())
        )
