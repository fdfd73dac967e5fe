"""Routes for previewing a new tenant, removing one, and listing and restoring removed ones."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.tenants.lifecycle import preview_restore, remove_tenant, restore_tenant
from scheduling.control.tenants.preview import preview_tenant
from tenants.api.base import Endpoint
from tenants.models import Tenant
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


class RemovedTenantSerializer(serializers.ModelSerializer[Tenant]):
    parent = serializers.CharField(allow_null=True)  # type: ignore[assignment]

    class Meta:
        model = Tenant
        fields = read_only_fields = ["name", "kind", "parent", "namespace", "description", "removed_at"]


class RestorationSerializer(serializers.Serializer[Any]):
    effects = serializers.ListField(child=serializers.CharField(), help_text="What comes back, in sentences.")


class RemovedTenants(mixins.ListModelMixin, Endpoint):
    """The departments and teams that were removed. For admins."""

    queryset = Tenant.objects.removed().select_related("parent")
    serializer_class = RemovedTenantSerializer
    ordering = "name"

    def get_queryset(self) -> QuerySet[Any]:
        self.actor.require_admin()
        return super().get_queryset()


class TenantRemoval(Endpoint):
    queryset = Tenant.objects.all()
    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "slug"

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def remove(self, request: Request, name: str) -> Response:
        """For admins. Cancels its jobs and ends its quotas, members and tokens. Its usage history stays."""
        remove_tenant(self.get_object(), actor=self.actor)
        return Response(status=204)

    @extend_schema(request=None, responses=RestorationSerializer)
    @action(detail=True, methods=["get", "post"])
    def restore(self, request: Request, name: str) -> Response:
        """Restores a removed tenant, or on GET says what that would bring back. For admins."""
        tenant = self.get_object()
        effects = preview_restore(tenant, actor=self.actor)
        if request.method == "POST":
            restore_tenant(tenant, actor=self.actor)
        return Response({"effects": effects})
