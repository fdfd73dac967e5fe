"""Routes for removing a tenant, and for listing and restoring removed ones."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.tenants.remove import remove_tenant
from scheduling.actions.tenants.restore import preview_restore, restore_tenant
from tenants.api.base import Endpoint
from tenants.models import Tenant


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
