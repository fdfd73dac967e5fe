"""The API for standing quotas, and for requests for more."""

from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.quotas.requests import approve_request, refuse_request, request_quota, withdraw_request
from tenants.actions.tenants import remove_quota, set_quota
from tenants.api.base import Resource, TenantResource, choice_filter, name_filter
from tenants.errors import NotFound
from tenants.models import Grant, Pool, Quota, QuotaRequest, Tenant
from tenants.specs.base import StrictSerializer, validated
from tenants.specs.tenant import ApprovalSpec, QuotaRequestSpec, QuotaSpec, RefusalSpec


class QuotaSerializer(QuotaSpec):
    pool = serializers.CharField(source="pool.name", read_only=True)

    class Meta(QuotaSpec.Meta):
        fields = ["pool", *QuotaSpec.Meta.fields]


class Quotas(TenantResource):
    """A tenant's standing quotas, without its grants. `quotas/` has what is in force."""

    queryset = Quota.objects.select_related("pool")
    serializer_class = QuotaSerializer
    lookup_field, lookup_url_kwarg, lookup_value_converter = "pool__name", "pool", "slug"

    @extend_schema(request=QuotaSpec)
    def update(self, request: Request, tenant: str, pool: str) -> Response:
        """For admins. Creates or replaces the quota: fields that are left out take their defaults."""
        values = {**QuotaSpec(Quota()).data, **self.body}
        return self.respond(set_quota(self.tenant(), get_object_or_404(Pool, name=pool), values, actor=self.actor))

    @extend_schema(request=QuotaSpec)
    def partial_update(self, request: Request, tenant: str, pool: str) -> Response:
        """For admins. Fields that are left out keep their values."""
        quota = self.get_object()
        return self.respond(set_quota(quota.tenant, quota.pool, self.body, actor=self.actor))

    def destroy(self, request: Request, tenant: str, pool: str) -> Response:
        """For admins. It stops no job."""
        quota = self.get_object()
        remove_quota(quota.tenant, quota.pool, actor=self.actor)
        return Response(status=204)


class GrantSerializer(serializers.ModelSerializer[Grant]):
    class Meta:
        model = Grant
        fields = ["guaranteed", "limit", "starts_at", "ends_at"]


class QuotaRequestSerializer(serializers.ModelSerializer[QuotaRequest]):
    """`guaranteed` and `limit` are the additions that were asked for; `grant` is what was given, until any revert."""

    tenant = serializers.CharField(source="tenant.name")
    pool = serializers.CharField(source="pool.name")
    grant = GrantSerializer(allow_null=True)

    class Meta:
        model = QuotaRequest
        fields = read_only_fields = [
            "id",
            "state",
            "tenant",
            "pool",
            "guaranteed",
            "limit",
            "starts_at",
            "ends_at",
            "reason",
            "requested_by",
            "requested_at",
            "decided_by",
            "decided_at",
            "note",
            "reverted_by",
            "reverted_at",
            "grant",
        ]


class ForTenant(serializers.Serializer[Any]):
    tenant = serializers.CharField(max_length=40)


class NewQuotaRequest(ForTenant, QuotaRequestSpec):
    pass


class QuotaRequestFilters(StrictSerializer):
    tenant = name_filter("tenant__name")
    pool = name_filter("pool__name")
    state = choice_filter("state", QuotaRequest.State.values)


class QuotaRequests(Resource):
    """Requests for more quota, newest first."""

    queryset = QuotaRequest.objects.select_related("tenant", "pool", "grant")
    serializer_class = QuotaRequestSerializer
    parameters = {"list": QuotaRequestFilters}

    @extend_schema(request=NewQuotaRequest)
    def create(self, request: Request) -> Response:
        """For a tenant's leads."""
        name = validated(ForTenant(data=self.body))["tenant"]
        tenant = Tenant.objects.visible_to(self.actor).filter(name=name).first()
        if tenant is None:
            raise NotFound(f"You are in no tenant named {name!r}.", field="tenant")
        values = {field: value for field, value in self.body.items() if field != "tenant"}
        return self.respond(request_quota(tenant, values, actor=self.actor), 201)

    @extend_schema(request=ApprovalSpec)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, id: int) -> Response:
        """For admins, other than the one who asked. Grants all of it or, with a note, less."""
        return self.respond(approve_request(self.get_object(), self.body, actor=self.actor).request)

    @extend_schema(request=RefusalSpec)
    @action(detail=True, methods=["post"])
    def refuse(self, request: Request, id: int) -> Response:
        """For admins."""
        refuse_request(asked := self.get_object(), self.body, actor=self.actor)
        return self.respond(asked)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, id: int) -> Response:
        """For the tenant's leads."""
        withdraw_request(asked := self.get_object(), actor=self.actor)
        return self.respond(asked)
