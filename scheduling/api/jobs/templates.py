"""Routes for saved and built-in job templates."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.jobs.templates import delete_template, save_template
from scheduling.credentials.masking import job_of_template
from scheduling.models import JobTemplate
from scheduling.queries.jobs.starter_templates import get_starter_templates
from scheduling.specs.jobs import from_stored
from scheduling.specs.sweeps import TemplateSpec
from tenants.actor import Scope
from tenants.api.base import Resource, name_filter, text_filter
from tenants.specs.base import StrictSerializer


class JobTemplateSerializer(serializers.ModelSerializer[JobTemplate]):
    tenant = serializers.CharField(source="tenant.name")
    job = serializers.SerializerMethodField(help_text="Only whoever saved it sees its credentials.")

    class Meta:
        model = JobTemplate
        fields = read_only_fields = ["id", "name", "tenant", "shared", "saved_by", "saved_at", "job"]

    def get_job(self, template: JobTemplate) -> dict[str, Any]:
        return from_stored(job_of_template(template, self.context["view"].actor))


class TemplateFilters(StrictSerializer):
    tenant = name_filter("tenant__name")
    name = text_filter("name__iexact")


class JobTemplates(Resource):
    """Your own, and those that your teams share."""

    queryset = JobTemplate.objects.select_related("tenant")
    scopes = {"create": Scope.SUBMIT, "destroy": Scope.SUBMIT}
    serializer_class = JobTemplateSerializer
    parameters = {"list": TemplateFilters}

    @extend_schema(request=TemplateSpec, responses={200: JobTemplateSerializer, 201: JobTemplateSerializer})
    def create(self, request: Request) -> Response:
        """It replaces one of the same name."""
        template, is_new = save_template(self.body, actor=self.actor)
        return self.respond(template, 201 if is_new else 200)

    def destroy(self, request: Request, id: int) -> Response:
        delete_template(self.get_object(), actor=self.actor)
        return Response(status=204)

    @extend_schema(responses={200: {"type": "object", "additionalProperties": {"type": "object"}}})
    @action(detail=False)
    def starters(self, request: Request) -> Response:
        """The jobs that every portal offers as templates, by name."""
        return Response(get_starter_templates())
