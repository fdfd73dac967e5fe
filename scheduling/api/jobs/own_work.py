"""Routes for a person's own jobs: available GPUs and alerts, live logs, and longer time limits."""

from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.jobs.dismissals import dismiss_failures
from scheduling.actions.jobs.time_limits import extend_job
from scheduling.models import Job
from scheduling.queries.jobs.alerts import list_job_alerts
from scheduling.queries.jobs.logs import follow_log
from scheduling.queries.queue.available_gpus import list_available_gpus
from scheduling.queries.quotas.quota_usage import list_quota_usage
from scheduling.specs.job_changes import DismissalSpec, ExtensionSpec
from tenants.actor import Scope
from tenants.api.base import Endpoint
from tenants.specs.base import StrictSerializer


class FollowOptions(StrictSerializer):
    worker = serializers.CharField(
        required=False, max_length=253, help_text="Its rank, its role and index, or its pod; the first if absent."
    )
    attempt = serializers.IntegerField(
        required=False, min_value=1, max_value=10**8, help_text="Only this one; else the latest, and those after it."
    )
    cursor = serializers.CharField(required=False, help_text="From the last answer.")


class LogChunkSerializer(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(allow_null=True)
    worker = serializers.CharField()
    text = serializers.CharField(help_text="What is new since the cursor.")
    skipped = serializers.IntegerField(help_text="Characters before it that are no longer kept.")
    cursor = serializers.CharField()
    finished = serializers.BooleanField(help_text="Nothing more will come.")
    is_absent = serializers.BooleanField(help_text="This attempt of an elastic job is too small to have the worker.")


class JobConcernSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(help_text="time_limit, retrying, failed or sweep_failed.")
    name = serializers.CharField()
    text = serializers.CharField()
    job = serializers.IntegerField(allow_null=True)
    sweep = serializers.IntegerField(allow_null=True)


class RoomSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField(source="usage.tenant.name")
    pool = serializers.CharField(source="usage.pool.name")
    guaranteed = serializers.IntegerField()
    borrowable = serializers.IntegerField()
    held_back_by = serializers.CharField()
    in_whole_nodes = serializers.IntegerField(help_text="The GPUs of the largest job whose workers each fill a node.")
    in_small_jobs = serializers.IntegerField(help_text="The GPUs that several smaller jobs could take.")
    time_limit_seconds = serializers.IntegerField(
        source="time_limit_s", allow_null=True, help_text="With no more than this, a job could have `with_time_limit`."
    )
    with_time_limit = serializers.IntegerField()


class OverviewSerializer(serializers.Serializer[Any]):
    room = RoomSerializer(many=True, help_text="The largest job of one-GPU workers that you could start now.")
    concerns = JobConcernSerializer(many=True, help_text="Your own jobs that need you.")


class OwnWork(Endpoint):
    queryset = Job.objects.all()
    parameters = {"follow": FollowOptions}
    scopes = {"extend": Scope.SUBMIT, "dismiss": Scope.SUBMIT}

    @action(detail=False, serializer_class=OverviewSerializer)
    def overview(self, request: Request) -> Response:
        """What you can run now, and what needs you."""
        actor, now = self.actor, timezone.now()
        usages = [usage for usage in list_quota_usage(actor, now) if usage.tenant.is_team]
        return self.respond({"room": list_available_gpus(actor, usages, now), "concerns": list_job_alerts(actor, now)})

    @extend_schema(request=DismissalSpec, responses={204: None})
    @action(detail=False, methods=["post"])
    def dismiss(self, request: Request) -> Response:
        """Takes your failed jobs off your concerns: all of them, unless the body narrows that."""
        dismiss_failures(self.body, actor=self.actor)
        return Response(status=204)

    @action(detail=True, url_path="logs/follow", serializer_class=LogChunkSerializer)
    def follow(self, request: Request, id: int) -> Response:
        """One worker's log from a cursor. Polling it keeps that log fresh."""
        return self.respond(follow_log(self.get_object(), timezone.now(), self.actor, **self.query))

    @extend_schema(request=ExtensionSpec, responses=ExtensionSpec)
    @action(detail=True, methods=["post"])
    def extend(self, request: Request, id: int) -> Response:
        """Raise its time limit, up to its tier's maximum."""
        job = extend_job(self.get_object(), self.body, actor=self.actor)
        return Response(ExtensionSpec({"time_limit": job.time_limit_s}).data)
