"""The API for requests for a new team."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.team_requests import approve_team_request, refuse_team_request, request_team, withdraw_team_request
from tenants.api.base import Resource, choice_filter
from tenants.models import TeamRequest
from tenants.specs.base import StrictSerializer
from tenants.specs.people import TeamApprovalSpec, TeamRequestSpec
from tenants.specs.tenant import RefusalSpec


class TeamRequestSerializer(serializers.ModelSerializer[TeamRequest]):
    requested_by = serializers.CharField(source="requester.username")
    tenant = serializers.CharField(source="tenant.name", allow_null=True, help_text="The team that was made.")

    class Meta:
        model = TeamRequest
        fields = read_only_fields = [
            *("id", "state", "name", "description", "reason", "requested_by", "requested_at"),
            *("decided_by", "decided_at", "note", "tenant"),
        ]


class TeamRequestFilters(StrictSerializer):
    state = choice_filter("state", TeamRequest.State.values)


class TeamRequests(Resource):
    """Your own requests for a new team, newest first. An admin sees everyone's."""

    queryset = TeamRequest.objects.select_related("requester", "tenant")
    serializer_class = TeamRequestSerializer
    parameters = {"list": TeamRequestFilters}

    @extend_schema(request=TeamRequestSpec)
    def create(self, request: Request) -> Response:
        """For any person."""
        return self.respond(request_team(self.body, actor=self.actor), 201)

    @extend_schema(request=TeamApprovalSpec)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, id: int) -> Response:
        """For admins, other than the one who asked. Creates the team, with the asker as its lead."""
        approve_team_request(asked := self.get_object(), self.body, actor=self.actor)
        return self.respond(asked)

    @extend_schema(request=RefusalSpec)
    @action(detail=True, methods=["post"])
    def refuse(self, request: Request, id: int) -> Response:
        """For admins."""
        refuse_team_request(asked := self.get_object(), self.body, actor=self.actor)
        return self.respond(asked)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, id: int) -> Response:
        withdraw_team_request(asked := self.get_object(), actor=self.actor)
        return self.respond(asked)
