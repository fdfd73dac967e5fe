"""Adds to every operation in the OpenAPI schema its query parameters, its authentication and its errors."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from rest_framework import serializers

from tenants.api.errors import PROBLEM_JSON


class FieldProblem(serializers.Serializer[Any]):
    field = serializers.CharField()
    detail = serializers.CharField()
    line = serializers.IntegerField(required=False, help_text="If the field is in a manifest that was sent as text.")


class Problem(serializers.Serializer[Any]):
    """An RFC 9457 problem document."""

    type = serializers.CharField()
    title = serializers.CharField()
    status = serializers.IntegerField()
    code = serializers.CharField(help_text="Stable, for programs.")
    detail = serializers.CharField(help_text="For people.")
    field = serializers.CharField(allow_null=True, help_text="The first input at fault, as a dotted path.")
    errors = FieldProblem(many=True)  # type: ignore[assignment]  # the metaclass moves declared fields aside


class Schema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        """Returns the spec against which an `Endpoint` checks this action's query."""
        spec = getattr(self.view, "parameters", {}).get(getattr(self.view, "action", None))
        return [spec] if spec else []

    def get_operation(self, *arguments: Any, **options: Any) -> dict[str, Any] | None:
        operation = super().get_operation(*arguments, **options)
        if operation is not None:
            problem = self.resolve_serializer(Problem, "response").ref
            operation["responses"]["default"] = {
                "description": "A refusal or a failure.",
                "content": {PROBLEM_JSON: {"schema": problem}},
            }
        return operation


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]  # its __init_subclass__
    target_class = "tenants.api.auth.BearerAuthentication"
    name = "token"
    description = "A person's or a team's token."

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer", "description": self.description}
