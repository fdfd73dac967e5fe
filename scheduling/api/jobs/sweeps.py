"""Routes for parameter sweeps."""

from typing import Any

from django.urls import reverse
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.jobs.rules import NeverFits
from scheduling.actions.jobs.sweeps import cancel_sweep, draft_sweep, rerun_sweep, set_sweep_cap, submit_sweep
from scheduling.api.jobs.endpoints import IDEMPOTENCY_KEY, SubmissionOptions
from scheduling.api.jobs.serializers import ForecastSerializer
from scheduling.credentials.masking import mask_for, masked_job
from scheduling.models import Sweep
from scheduling.queries.jobs.sweeps import SweepProgress, list_sweep_progress
from scheduling.queries.queue.dry_run import dry_run
from scheduling.specs.jobs import from_stored
from scheduling.specs.sweeps import CapSpec, RerunSpec, SweepSpec
from tenants.actor import Scope
from tenants.api.base import Endpoint, actor_filter, name_filter, text_filter
from tenants.specs.base import StrictSerializer


class SweepSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField(source="sweep.pk")
    name = serializers.CharField(source="sweep.name")
    tenant = serializers.CharField(source="sweep.tenant.name")
    submitted_by = serializers.CharField(source="sweep.submitted_by")
    submitted_at = serializers.DateTimeField(source="sweep.submitted_at")
    max_running = serializers.IntegerField(source="sweep.max_running", allow_null=True)
    finished = serializers.BooleanField(source="is_finished")
    counts = serializers.DictField(
        child=serializers.IntegerField(),
        help_text="Variants by their latest job: succeeded, failed, cancelled, running, waiting, or held by the cap.",
    )


class SweepDetailSerializer(SweepSerializer):
    job = serializers.DictField(source="sweep.spec")
    variants = serializers.ListField(source="sweep.variants", child=serializers.DictField())

    def to_representation(self, instance: SweepProgress) -> dict[str, Any]:
        written, mask = super().to_representation(instance), mask_for(instance.sweep, self.context["view"].actor)
        job, variants = from_stored(masked_job(written["job"], mask)), mask.document(written["variants"])
        return {**written, "job": job, "variants": variants}


class SweepForecastSerializer(serializers.Serializer[Any]):
    jobs = serializers.IntegerField()
    first = ForecastSerializer(help_text="Of its first job.")


class SweepFilters(StrictSerializer):
    tenant = name_filter("tenant__name")
    name = text_filter("name__iexact")
    submitted_by = actor_filter("submitted_by")


class Sweeps(Endpoint):
    queryset = Sweep.objects.select_related("tenant")
    serializer_class = SweepDetailSerializer
    parameters = {"list": SweepFilters, "create": SubmissionOptions}
    scopes = {"create": Scope.SUBMIT, "partial_update": Scope.SUBMIT, "rerun": Scope.SUBMIT, "cancel": Scope.CANCEL}

    @extend_schema(responses=SweepSerializer(many=True))
    def list(self, request: Request) -> Response:
        """The sweeps of your teams, newest first."""
        sweeps = self.paginate_queryset(self.filter_queryset(self.get_queryset()).defer("spec", "variants")) or []
        return self.get_paginated_response(SweepSerializer(list_sweep_progress(sweeps), many=True).data)

    def retrieve(self, request: Request, id: int) -> Response:
        """Its jobs are at `jobs/?sweep={id}`."""
        return self._detail(self.get_object())

    @extend_schema(
        request=SweepSpec,
        parameters=[OpenApiParameter(IDEMPOTENCY_KEY, location="header", description="As for a job.")],
        responses={
            201: SweepDetailSerializer,
            200: OpenApiResponse(
                PolymorphicProxySerializer("SweepOrForecast", [SweepDetailSerializer, SweepForecastSerializer], None),
                "The sweep that this key has made already, or a dry run's forecast.",
            ),
        },
    )
    def create(self, request: Request) -> Response:
        """Submit all of its jobs, or none."""
        if self.query["dry_run"]:
            sweep, _ = draft_sweep(self.body, actor=self.actor)
            first = dry_run(self.body["job"], actor=self.actor)
            if first.verdict == "never":
                raise NeverFits(first.code, first.text, field=first.field)
            return Response(SweepForecastSerializer({"jobs": len(sweep.variants), "first": first}).data)
        key = request.headers.get(IDEMPOTENCY_KEY, "")
        sweep, is_new = submit_sweep(self.body, actor=self.actor, idempotency_key=key)
        response = self._detail(sweep, 201 if is_new else 200)
        response["Location"] = reverse("api:sweep-detail", args=[sweep.pk])
        return response

    @extend_schema(request=CapSpec)
    def partial_update(self, request: Request, id: int) -> Response:
        """Change its cap. Lowering it stops no job."""
        return self._detail(set_sweep_cap(self.get_object(), self.body, actor=self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: int) -> Response:
        """All of its jobs that are not over."""
        cancel_sweep(sweep := self.get_object(), actor=self.actor)
        return self._detail(sweep)

    @extend_schema(request=RerunSpec)
    @action(detail=True, methods=["post"])
    def rerun(self, request: Request, id: int) -> Response:
        """A new job for each variant that failed or was cancelled, or for each that is over."""
        rerun_sweep(sweep := self.get_object(), self.body, actor=self.actor)
        return self._detail(sweep)

    def _detail(self, sweep: Sweep, status: int = 200) -> Response:
        return self.respond(list_sweep_progress([sweep])[0], status)
