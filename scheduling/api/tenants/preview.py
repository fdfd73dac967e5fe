"""The Kubernetes objects that a new tenant would be given."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.control.tenants.preview import preview_tenant
from tenants.api.base import Endpoint
from tenants.specs.tenant import QuotaSpec, TenantSpec


class NewTenantSpec(TenantSpec):
    quotas = serializers.DictField(child=QuotaSpec(), required=False, help_text="By pool.")

    class Meta(TenantSpec.Meta):
        fields = [*TenantSpec.Meta.fields, "quotas"]


class PlannedObjectSerializer(serializers.Serializer[Any]):
    action = serializers.CharField(help_text="create or update.")
    kind = serializers.CharField()
    namespace = serializers.CharField()
    name = serializers.CharField()
    text = serializers.CharField(help_text="YAML.")


class ClusterPreviewSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    objects = PlannedObjectSerializer(many=True)


class TenantPreviews(Endpoint):
    """For admins: what each cluster would be given for a new tenant. Nothing is changed."""

    serializer_class = ClusterPreviewSerializer
    pagination_class = None  # type: ignore[assignment]  # one for each cluster

    @extend_schema(request=NewTenantSpec, responses={200: ClusterPreviewSerializer(many=True)})
    def create(self, request: Request) -> Response:
        return Response(self.get_serializer(preview_tenant(self.body, actor=self.actor), many=True).data)
