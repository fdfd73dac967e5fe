"""Routes for submitting, listing, reading and cancelling jobs."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Prefetch, prefetch_related_objects
from django.urls import reverse
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.jobs.bulk import dry_run_jobs, submit_jobs
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.deadlines import renew_lease
from scheduling.actions.jobs.rules import NeverFits
from scheduling.actions.jobs.spread import allow_spread
from scheduling.actions.jobs.submit import submit_job
from scheduling.api.jobs.serializers import (
    BulkForecastSerializer,
    ForecastSerializer,
    JobDetailSerializer,
    JobSerializer,
    JobsSerializer,
    LogTailSerializer,
    NewJobSerializer,
)
from scheduling.credentials.masking import mask_for
from scheduling.models import Attempt, Job, LogTail
from scheduling.queries.jobs.filters import filter_jobs
from scheduling.queries.jobs.results import get_job_results
from scheduling.queries.queue.dry_run import dry_run
from scheduling.queries.queue.publisher import explain_submitted, get_waits
from scheduling.specs.jobs import JobSpec
from scheduling.specs.sweeps import BulkSpec
from tenants.actor import Scope
from tenants.api.base import Endpoint
from tenants.specs.base import StrictSerializer
from tenants.specs.times import End, Time

IDEMPOTENCY_KEY = "Idempotency-Key"
KEY_HEADER = OpenApiParameter(
    IDEMPOTENCY_KEY, location="header", description="A repeat under one key gets what the first made."
)


def _text() -> serializers.CharField:
    return serializers.CharField(required=False, max_length=200)


class JobFilters(StrictSerializer):
    # These only parse the query string. `filter_jobs` says what each matches.
    state = serializers.ListField(
        child=serializers.ChoiceField(Job.State.values), required=False, help_text="Repeat it for several."
    )
    tenant = _text()
    cluster = _text()
    tier = _text()
    name = _text()
    submitted_by = _text()
    sweep = serializers.IntegerField(required=False, min_value=1, max_value=2**62)
    concurrency_group = _text()
    label = serializers.ListField(  # type: ignore[assignment]  # moved aside by the metaclass
        child=serializers.RegexField(
            r"^[^=]+=", trim_whitespace=False, error_messages={"invalid": "Write it as key=value."}
        ),
        required=False,
        max_length=20,
        help_text="key=value. Repeat it for jobs that have all of them.",
    )
    since = Time(required=False)
    until = End(required=False, help_text="A date alone includes that day.")


class SubmissionOptions(StrictSerializer):
    dry_run = serializers.BooleanField(default=False, help_text="Say what would happen, and submit nothing.")


class Jobs(Endpoint):
    queryset = Job.objects.whole().select_related("tenant", "cluster", "tier")
    serializer_class = JobDetailSerializer
    parameters = {"list": JobFilters, "create": SubmissionOptions, "bulk": SubmissionOptions}
    scopes = {**dict.fromkeys(("create", "bulk", "renew", "spread"), Scope.SUBMIT), "cancel": Scope.CANCEL}
    paged = ("list", "logs")

    @extend_schema(responses=JobSerializer(many=True))
    def list(self, request: Request) -> Response:
        """The jobs of your teams, newest first."""
        jobs = self.paginate_queryset(filter_jobs(self.queryset.visible_to(self.actor), self.query, self.actor)) or []
        return self.get_paginated_response(JobSerializer(jobs, many=True, context=self._context(jobs)).data)

    def retrieve(self, request: Request, id: int) -> Response:
        """A job, why it waits, and each of its attempts."""
        return self._detail(self.get_object())

    @extend_schema(
        request=JobSpec,
        parameters=[KEY_HEADER],
        responses={
            201: JobDetailSerializer,
            200: OpenApiResponse(
                PolymorphicProxySerializer("JobOrForecast", [JobDetailSerializer, ForecastSerializer], None),
                "The job that this key has made already, or a dry run's forecast.",
            ),
        },
    )
    def create(self, request: Request) -> Response:
        """Submit a job. One that could never start is refused with a 422, in a dry run too."""
        if self.query["dry_run"]:
            forecast = dry_run(self.body, actor=self.actor)
            if forecast.verdict == "never":
                refusal = NeverFits(forecast.code, forecast.text, field=forecast.field)
                refusal.lines = {forecast.field: forecast.line} if forecast.field and forecast.line else {}
                raise refusal
            return Response(ForecastSerializer(forecast).data)
        key = request.headers.get(IDEMPOTENCY_KEY, "")
        job, is_new = submit_job(self.body, actor=self.actor, idempotency_key=key)
        response = self._as_submitted(job) if is_new else self._detail(job)
        response["Location"] = reverse("api:job-detail", args=[job.pk])
        return response

    @extend_schema(
        request=BulkSpec,
        parameters=[KEY_HEADER],
        responses={
            201: JobsSerializer,
            200: OpenApiResponse(
                PolymorphicProxySerializer("JobsOrForecast", [JobsSerializer, BulkForecastSerializer], None),
                "The jobs that this key has made already, or those that a dry run would replace.",
            ),
            204: None,
        },
    )
    @action(detail=False, methods=["post"])
    def bulk(self, request: Request) -> Response:
        """Submit many jobs of one team: all or none. A repeat under its key is a 200, and a sound dry run a 204."""
        if self.query["dry_run"]:
            replaced = dry_run_jobs(self.body, actor=self.actor)
            return Response(BulkForecastSerializer({"replaces": replaced}).data) if replaced else Response(status=204)
        jobs, are_new = submit_jobs(
            self.body, actor=self.actor, idempotency_key=request.headers.get(IDEMPOTENCY_KEY, "")
        )
        context = self._context(jobs, are_new)
        return Response(JobsSerializer({"jobs": jobs}, context=context).data, 201 if are_new else 200)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def renew(self, request: Request, id: int) -> Response:
        """Start its lease afresh. Once it is over, or has notice for a lapse, this changes nothing."""
        return self._detail(renew_lease(self.get_object(), actor=self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def spread(self, request: Request, id: int) -> Response:
        """Let a waiting gang start spread out, rather than wait for a closer place. It keeps its place in the queue."""
        return self._detail(allow_spread(self.get_object(), actor=self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: int) -> Response:
        """Cancelling twice, or once the job is over, is not an error."""
        return self._detail(cancel_job(self.get_object(), actor=self.actor))

    @extend_schema(responses=LogTailSerializer(many=True))
    @action(detail=True)
    def logs(self, request: Request, id: int) -> Response:
        """The last lines of a few workers of each attempt, newest first. They outlive the pods."""
        job = self.get_object()
        rows = LogTail.objects.visible_to(self.actor).filter(attempt__job=job).select_related("attempt")
        tails, mask = self.paginate_queryset(rows) or [], mask_for(job, self.actor)
        for tail in tails:
            tail.text = mask.text(tail.text)
        return self.get_paginated_response(LogTailSerializer(tails, many=True).data)

    def _as_submitted(self, job: Job) -> Response:
        return Response(NewJobSerializer(job, context=self._context([job], are_new=True)).data, 201)

    def _detail(self, job: Job) -> Response:
        attempts = Attempt.objects.select_related("pool", "resumed_from", "stopped_for__tenant")
        prefetch_related_objects([job], Prefetch("attempts", attempts.prefetch_related("checkpoints")))
        return Response(JobDetailSerializer(job, context=self._context([job])).data)

    def _context(self, jobs: Sequence[Job], are_new: bool = False) -> dict[str, Any]:
        waits = explain_submitted(jobs) if are_new else get_waits(jobs)
        return {"actor": self.actor, "waits": waits, "results": get_job_results(jobs)}
