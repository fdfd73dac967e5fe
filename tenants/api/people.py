"""The API for the caller's own identity and email, and for a tenant's members."""

from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.access.accounts import set_own_email
from tenants.actions.access.members import remove_member, set_member
from tenants.actor import Role, Scope
from tenants.api.base import Endpoint, TenantResource
from tenants.models import Membership, Tenant, User
from tenants.specs.people import EmailSpec
from tenants.specs.tenant import MemberSpec


class CallerSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    admin = serializers.BooleanField()
    roles = serializers.DictField(
        child=serializers.ChoiceField(Role.values), help_text="By tenant, with those inherited from a department."
    )
    scopes = serializers.ListField(child=serializers.ChoiceField(Scope.values), help_text="Empty: all of them.")
    highest_tier = serializers.CharField(allow_null=True)
    expires_at = serializers.DateTimeField(allow_null=True)


class Me(Endpoint):
    serializer_class = CallerSerializer
    scopes = {"retrieve": None}

    def retrieve(self, request: Request) -> Response:
        """Whom this token acts as."""
        actor = self.actor
        roles = {tenant.name: actor.roles[tenant.pk] for tenant in Tenant.objects.filter(pk__in=actor.roles)}
        limits = {"scopes": actor.scopes, "highest_tier": actor.highest_tier, "expires_at": actor.expires_at}
        return self.respond({"name": actor.name, "admin": actor.is_admin, "roles": roles, **limits})


class OwnEmail(Endpoint):
    """Where your notifications are sent. For a person's token."""

    serializer_class = EmailSpec

    def retrieve(self, request: Request) -> Response:
        return self.respond(get_object_or_404(User, pk=self.actor.user_id or 0))

    def update(self, request: Request) -> Response:
        return self.respond(set_own_email(self.body, actor=self.actor))


class MemberSerializer(serializers.ModelSerializer[Membership]):
    username = serializers.CharField(source="user.username")
    lapsed = serializers.BooleanField(source="has_lapsed", help_text="A group or a token gave it, and no longer does.")

    class Meta:
        model = Membership
        fields = ["username", "role", "lapsed"]


class Members(TenantResource):
    """Those who have a role in this tenant itself."""

    queryset = Membership.objects.select_related("user", "token")
    serializer_class = MemberSerializer
    lookup_field, lookup_url_kwarg, lookup_value_converter = "user__username", "username", "str"

    @extend_schema(request=MemberSpec, responses={200: MemberSerializer})
    def create(self, request: Request, tenant: str) -> Response:
        """For leads. Adds a person, or changes their role."""
        return self.respond(set_member(self.tenant(), self.body, actor=self.actor))

    def destroy(self, request: Request, tenant: str, username: str) -> Response:
        """For leads."""
        remove_member(self.tenant(), username, actor=self.actor)
        return Response(status=204)
