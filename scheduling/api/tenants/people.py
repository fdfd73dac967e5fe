"""Routes for managing accounts. They are in this app because removing a person cancels their jobs."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.tenants.people import list_created_team_tokens, list_unfinished_jobs, remove_person
from tenants.actions.access.accounts import change_person, restore_person
from tenants.actions.access.people import issue_password
from tenants.api.base import Resource, text_filter
from tenants.api.tokens import TokenSerializer
from tenants.models import Membership, Token, User
from tenants.specs.base import StrictSerializer
from tenants.specs.people import PersonChangeSpec, RemovalSpec
from tenants.specs.tenant import PersonSpec

MAX_LISTED = 1000


class HeldRoleSerializer(serializers.ModelSerializer[Membership]):
    tenant = serializers.CharField(source="tenant.name")
    hand_role = serializers.CharField()

    class Meta:
        model = Membership
        fields = ["tenant", "role", "hand_role", "group_role"]


class AccountSerializer(serializers.ModelSerializer[User]):
    email = serializers.CharField(help_text="Empty if they have none.")
    admin = serializers.BooleanField(source="is_superuser")
    active = serializers.BooleanField(source="is_active", help_text="False once they are removed.")
    has_password = serializers.BooleanField(source="has_usable_password")
    roles = HeldRoleSerializer(source="memberships", many=True)

    class Meta:
        model = User
        fields = read_only_fields = [
            *("username", "email", "active", "admin", "admin_by_group", "has_password", "last_login", "roles"),
            *("sso_subject", "sso_groups", "sso_expires_at", "sso_claim"),
        ]


class MadeTokenSerializer(TokenSerializer):
    tenant = serializers.CharField(source="tenant.name")

    class Meta:
        model = Token
        fields = read_only_fields = [*TokenSerializer.Meta.fields, "tenant"]


class HoldingsSerializer(serializers.Serializer[Any]):
    job_count = serializers.IntegerField(help_text="Of unfinished jobs.")
    jobs = serializers.ListField(child=serializers.IntegerField(), help_text=f"The ids of the first {MAX_LISTED}.")
    team_tokens = MadeTokenSerializer(many=True)


class IssuedPasswordSerializer(serializers.Serializer[Any]):
    username = serializers.CharField()
    password = serializers.CharField(help_text="Never shown again.")


class PeopleFilters(StrictSerializer):
    search = text_filter("username__icontains")
    active = serializers.BooleanField(source="is_active", required=False)


class People(Resource):
    """Everyone with an account, removed or not. For admins."""

    queryset = User.objects.prefetch_related("memberships__tenant")
    serializer_class = AccountSerializer
    parameters = {"list": PeopleFilters}
    ordering = "username"
    lookup_field, lookup_url_kwarg, lookup_value_converter = "username", "username", "str"

    def get_queryset(self) -> QuerySet[User]:
        self.actor.require_admin()
        return self.queryset.all()

    @extend_schema(request=PersonSpec, responses={200: IssuedPasswordSerializer})
    def create(self, request: Request) -> Response:
        """Gives a person, new or known, a generated password."""
        user, password = issue_password(self.body, actor=self.actor)
        return Response({"username": user.username, "password": password}, headers={"Cache-Control": "no-store"})

    @extend_schema(request=PersonChangeSpec)
    def partial_update(self, request: Request, username: str) -> Response:
        return self.respond(change_person(self.get_object(), self.body, actor=self.actor))

    @extend_schema(responses=HoldingsSerializer)
    @action(detail=True)
    def holdings(self, request: Request, username: str) -> Response:
        """What removing them would end: their unfinished jobs, and the live team tokens that they made."""
        person = self.get_object()
        jobs, tokens = (
            list_unfinished_jobs(person, self.actor),
            list_created_team_tokens(person, self.actor).select_related("tenant"),
        )
        held = {"job_count": jobs.count(), "jobs": jobs.values_list("pk", flat=True)[:MAX_LISTED]}
        return Response(HoldingsSerializer(held | {"team_tokens": tokens}).data)

    @extend_schema(request=RemovalSpec)
    @action(detail=True, methods=["post"])
    def remove(self, request: Request, username: str) -> Response:
        """Ends their sessions, roles and tokens at once. The last admin cannot be removed."""
        return self.respond(remove_person(self.get_object(), self.body, actor=self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def restore(self, request: Request, username: str) -> Response:
        """Lets them sign in again."""
        return self.respond(restore_person(self.get_object(), actor=self.actor))
