"""Who is calling, and a tenant's members and tokens."""

from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.accounts import set_own_email
from tenants.actions.people import create_token, remove_member, revoke_token, set_member
from tenants.actor import Role
from tenants.api.base import Endpoint, TenantResource
from tenants.models import Membership, Tenant, Token, User
from tenants.specs.people import EmailSpec
from tenants.specs.tenant import MemberSpec, TokenSpec


class CallerSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    admin = serializers.BooleanField()
    roles = serializers.DictField(
        child=serializers.ChoiceField(Role.values), help_text="By tenant, with those inherited from a department."
    )


class Me(Endpoint):
    serializer_class = CallerSerializer

    def retrieve(self, request: Request) -> Response:
        """Whom this token acts as."""
        actor = self.actor
        roles = {tenant.name: actor.roles[tenant.pk] for tenant in Tenant.objects.filter(pk__in=actor.roles)}
        return self.answer({"name": actor.name, "admin": actor.is_admin, "roles": roles})


class OwnEmail(Endpoint):
    """Where your notifications are sent. For a person's token."""

    serializer_class = EmailSpec

    def retrieve(self, request: Request) -> Response:
        return self.answer(get_object_or_404(User, pk=self.actor.user_id or 0))

    def update(self, request: Request) -> Response:
        return self.answer(set_own_email(self.body, actor=self.actor))


class MemberSerializer(serializers.ModelSerializer[Membership]):
    username = serializers.CharField(source="user.username")

    class Meta:
        model = Membership
        fields = ["username", "role"]


class Members(TenantResource):
    """Those who have a role in this tenant itself."""

    queryset = Membership.objects.select_related("user")
    serializer_class = MemberSerializer
    lookup_field, lookup_url_kwarg, lookup_value_converter = "user__username", "username", "str"

    @extend_schema(request=MemberSpec, responses={200: MemberSerializer})
    def create(self, request: Request, tenant: str) -> Response:
        """For leads. Adds a person, or changes their role."""
        return self.answer(set_member(self.tenant(), self.body, actor=self.actor))

    def destroy(self, request: Request, tenant: str, username: str) -> Response:
        """For leads."""
        remove_member(self.tenant(), username, actor=self.actor)
        return Response(status=204)


class TokenSerializer(serializers.ModelSerializer[Token]):
    class Meta:
        model = Token
        fields = ["id", "name", "role", "key", "created_at", "expires_at", "revoked_at", "last_used_at"]
        read_only_fields = fields


class NewTokenSerializer(TokenSerializer):
    secret = serializers.SerializerMethodField(help_text="The token itself, which is never shown again.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "secret"]

    def get_secret(self, token: Token) -> str:
        return str(self.context["secret"])


class Tokens(TenantResource):
    """A tenant's own tokens, for its leads."""

    queryset = Token.objects.all()
    serializer_class = TokenSerializer

    def tenant(self) -> Tenant:
        tenant = super().tenant()
        self.actor.require(Role.LEAD, tenant.pk)  # or a member would be told that there are none
        return tenant

    @extend_schema(request=TokenSpec, responses={201: NewTokenSerializer})
    def create(self, request: Request, tenant: str) -> Response:
        """Needs a person's token, since one of a team's cannot make another."""
        token, secret = create_token(self.tenant(), self.body, actor=self.actor)
        written = NewTokenSerializer(token, context={"secret": secret}).data
        return Response(written, 201, headers={"Cache-Control": "no-store"})

    def destroy(self, request: Request, tenant: str, id: int) -> Response:
        """Revokes it. It stays in the list."""
        revoke_token(self.get_object(), actor=self.actor)
        return Response(status=204)
