"""The API for a tenant's tokens, and for a person's own."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.access import effective_token_role
from tenants.actions.access.tokens import create_token, revoke_token, rotate_token, take_over_token
from tenants.actor import Role, Scope
from tenants.api.base import Resource, TenantResource, get_actor_cache
from tenants.models import Tenant, Token, User
from tenants.specs.tenant import RotationSpec, TokenSpec


class TokenSerializer(serializers.ModelSerializer[Token]):
    role = serializers.ChoiceField(Role.values, allow_blank=True, help_text="Empty for a person's token.")
    scopes = serializers.ListField(child=serializers.ChoiceField(Scope.values), help_text="Empty: all of them.")
    highest_tier = serializers.CharField(allow_null=True)
    sponsor = serializers.CharField(allow_null=True, help_text="Who answers for a team's token.")
    suspended = serializers.SerializerMethodField(help_text="True while its sponsor has no role in the tenant.")

    class Meta:
        model = Token
        fields = read_only_fields = [
            *("id", "name", "role", "scopes", "highest_tier", "key", "sponsor", "suspended"),
            *("created_at", "expires_at", "rotated_at", "revoked_at", "last_used_at"),
        ]

    def get_suspended(self, token: Token) -> bool:
        return token.sponsor is not None and not effective_token_role(token, timezone.now(), get_actor_cache(self))


class NewTokenSerializer(TokenSerializer):
    secret = serializers.SerializerMethodField(help_text="The token itself, which is never shown again.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "secret"]

    def get_secret(self, token: Token) -> str:
        return str(self.context["secret"])


class OwnTokens(Resource):
    """Your personal tokens."""

    queryset = Token.objects.select_related("highest_tier", "sponsor")
    serializer_class = TokenSerializer

    def owner(self) -> Tenant | User:
        return get_object_or_404(User, pk=self.actor.user_id or 0)

    def get_queryset(self) -> QuerySet[Any]:
        return super().get_queryset() & self.owner().tokens.all()

    @extend_schema(request=TokenSpec, responses={201: NewTokenSerializer})
    def create(self, request: Request, **path: Any) -> Response:
        """Needs a person's token that is not narrowed by scopes."""
        return _issued(*create_token(self.owner(), self.body, actor=self.actor))

    @extend_schema(request=RotationSpec, responses={201: NewTokenSerializer})
    @action(detail=True, methods=["post"])
    def rotate(self, request: Request, **path: Any) -> Response:
        """Makes a successor with the same rights. This one works on until the overlap ends."""
        return _issued(*rotate_token(self.get_object(), self.body, actor=self.actor))

    def destroy(self, request: Request, **path: Any) -> Response:
        """Revokes it. It stays in the list."""
        revoke_token(self.get_object(), actor=self.actor)
        return Response(status=204)


class TenantTokens(TenantResource, OwnTokens):
    """A tenant's own tokens, for its leads."""

    def owner(self) -> Tenant:
        tenant = self.tenant()
        self.actor.require(Role.LEAD, tenant.pk)  # otherwise a member would get an empty list, and not a 403
        return tenant

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="take-over")
    def take_over(self, request: Request, **path: Any) -> Response:
        """Makes you its sponsor. Its secret stays the same."""
        return self.respond(take_over_token(self.get_object(), actor=self.actor))


def _issued(token: Token, secret: str) -> Response:
    written = NewTokenSerializer(token, context={"secret": secret}).data
    return Response(written, 201, headers={"Cache-Control": "no-store"})
