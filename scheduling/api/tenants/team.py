"""Routes for a team's usage, budgets, queue and caps, for reordering a job, and for following a quota request."""

from typing import Any

from django.utils import timezone
from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.jobs import team_queue as team_jobs
from scheduling.actions.tenants.people import offboard_member
from scheduling.api.tenants import team_serializers
from scheduling.models import Job
from scheduling.queries.queue.team_queue import list_team_queue, preview_reorder
from scheduling.queries.quotas.burn_down import list_burn_downs
from scheduling.queries.quotas.exposure import list_exposed_jobs
from scheduling.queries.quotas.grants import list_request_stages, preview_grant_expiries
from scheduling.queries.quotas.person_usage import list_cap_usage, list_person_usage
from scheduling.queries.quotas.quota_usage import list_quota_usage
from scheduling.specs.job_changes import CancelAllSpec, CancellationSpec, LeaverSpec, ReorderSpec
from tenants.actions.quotas.caps import PersonCapSpec, set_person_cap
from tenants.actions.quotas.requests import RenewalSpec, renew_grant
from tenants.actor import Scope
from tenants.api.base import Endpoint
from tenants.api.quotas import QuotaRequestSerializer
from tenants.models import PersonCap, QuotaRequest, Tenant
from tenants.specs.base import StrictSerializer


class Team(Endpoint):
    queryset = Tenant.objects.all()
    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "slug"
    pagination_class = None  # type: ignore[assignment]
    scopes = {"cancel_jobs": Scope.CANCEL, "cancel_all_jobs": Scope.CANCEL}

    @action(detail=True, serializer_class=team_serializers.TeamPositionSerializer)
    def position(self, request: Request, name: str) -> Response:
        """Who holds what, how near the caps are, and the jobs that are exposed to reclaim."""
        tenant, now = self.get_object(), timezone.now()
        usages = list_quota_usage(self.actor, now)
        people = list_person_usage(self.actor, tenant, usages)
        caps, exposed = list_cap_usage(self.actor, tenant, people), list_exposed_jobs(self.actor, tenant, usages, now)
        return self.respond({"people": people, "caps": caps, "exposed": exposed})

    @action(detail=True, serializer_class=team_serializers.TeamOutlookSerializer)
    def outlook(self, request: Request, name: str) -> Response:
        """Each budget's burn-down, and the grants that end in the next 14 days."""
        arguments = self.actor, self.get_object(), timezone.now()
        return self.respond({"budgets": list_burn_downs(*arguments), "expiring": preview_grant_expiries(*arguments)})

    @extend_schema(responses=team_serializers.QueuePlaceSerializer(many=True))
    @action(detail=True)
    def queue(self, request: Request, name: str) -> Response:
        """A team's unfinished jobs. Those that wait come first, in the order of their turns, and held ones last."""
        return Response(
            team_serializers.QueuePlaceSerializer(list_team_queue(self.actor, self.get_object()), many=True).data
        )

    @extend_schema(request=CancellationSpec, responses=team_serializers.TeamJobSerializer(many=True))
    @action(detail=True, methods=["post"], url_path="cancel-jobs")
    def cancel_jobs(self, request: Request, name: str) -> Response:
        """For leads. All or none. Answers with those that had not finished already."""
        jobs = team_jobs.cancel_team_jobs(self.get_object(), self.body, actor=self.actor)
        return Response(team_serializers.TeamJobSerializer(jobs, many=True).data)

    @extend_schema(request=CancelAllSpec)
    @action(
        detail=True, methods=["post"], url_path="cancel-all-jobs", serializer_class=team_serializers.CancelledSerializer
    )
    def cancel_all_jobs(self, request: Request, name: str) -> Response:
        """Cancels every unfinished job of the team or of one person, with those that sweeps hold. For leads."""
        return self.respond(team_jobs.cancel_all_team_jobs(self.get_object(), self.body, actor=self.actor))

    @extend_schema(methods=["GET"], responses=team_serializers.LeadCapSerializer(many=True))
    @extend_schema(methods=["POST"], request=PersonCapSpec, responses=team_serializers.LeadCapSerializer(many=True))
    @action(detail=True, methods=["get", "post"], url_path="person-caps")
    def person_caps(self, request: Request, name: str) -> Response:
        """The caps that its leads have set. POST sets or removes one."""
        tenant = self.get_object()
        if request.method == "POST":
            set_person_cap(tenant, self.body, actor=self.actor)
        caps = PersonCap.objects.visible_to(self.actor).filter(tenant=tenant).select_related("user").order_by("pk")
        return Response(team_serializers.LeadCapSerializer(caps, many=True).data)

    @extend_schema(request=LeaverSpec, responses={204: None})
    @action(detail=True, methods=["post"], url_path="leavers/<str:username>")
    def leavers(self, request: Request, name: str, username: str) -> Response:
        """For leads. Removes a member and, if asked, their jobs and the team's tokens that they made."""
        offboard_member(self.get_object(), username, self.body, actor=self.actor)
        return Response(status=204)


class ReorderOptions(StrictSerializer):
    dry_run = serializers.BooleanField(default=False, help_text="Say what would happen, and change nothing.")


class Reordering(Endpoint):
    queryset = Job.objects.select_related("tenant", "tier", "cluster")
    parameters = {"reorder": ReorderOptions}

    @extend_schema(
        request=ReorderSpec,
        responses=PolymorphicProxySerializer(
            "JobOrReordering", [team_serializers.TeamJobSerializer, team_serializers.ReorderingSerializer], None
        ),
    )
    @action(detail=True, methods=["post"])
    def reorder(self, request: Request, id: int) -> Response:
        """For leads. Puts a waiting job at the front of its team's queue, or in another tier."""
        serializer: serializers.Serializer[Any]
        if self.query["dry_run"]:
            serializer = team_serializers.ReorderingSerializer(
                preview_reorder(self.get_object(), self.body, actor=self.actor)
            )
        else:
            serializer = team_serializers.TeamJobSerializer(
                team_jobs.reorder_job(self.get_object(), self.body, actor=self.actor)
            )
        return Response(serializer.data)


class RequestProgress(Endpoint):
    queryset = QuotaRequest.objects.all()
    pagination_class = None  # type: ignore[assignment]

    @extend_schema(responses=team_serializers.RequestStageSerializer(many=True))
    @action(detail=True)
    def progress(self, request: Request, id: int) -> Response:
        """From asked to decided, applied and expired."""
        stages = list_request_stages(self.actor, self.get_object(), timezone.now())
        return Response(team_serializers.RequestStageSerializer(stages, many=True).data)

    @extend_schema(request=RenewalSpec, responses={201: QuotaRequestSerializer})
    @action(detail=True, methods=["post"], serializer_class=QuotaRequestSerializer)
    def renew(self, request: Request, id: int) -> Response:
        """For leads. Asks for its grant again, from the moment that it ends."""
        return self.respond(renew_grant(self.get_object(), self.body, actor=self.actor), 201)
