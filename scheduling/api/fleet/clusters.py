"""Routes for connecting a cluster: the doctor's findings, the diff of what Fairway would write, the import and the
mode.
"""

from dataclasses import asdict
from typing import Any

from django.shortcuts import get_object_or_404
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.fleet import clusters as actions
from scheduling.clusters.findings import LEVELS
from scheduling.control.fleet.doctor_report import change_cluster_mode, current_findings, stored_survey
from scheduling.models import ClusterReport
from scheduling.queries.fleet.cluster_health import list_cluster_health
from tenants.api.base import Endpoint
from tenants.models import Cluster
from tenants.specs.base import StrictSerializer, validated


class ModeSpec(StrictSerializer):
    mode = serializers.ChoiceField(Cluster.Mode.values)
    force = serializers.BooleanField(default=False, help_text="Manage it although the doctor has not passed it.")


class FindingSerializer(serializers.Serializer[Any]):
    code = serializers.CharField()
    level = serializers.ChoiceField(LEVELS)
    found = serializers.CharField()
    mend = serializers.CharField()
    snippet = serializers.CharField()


class DoctorSerializer(serializers.Serializer[Any]):
    mode = serializers.CharField(source="health.cluster.mode")
    state = serializers.ChoiceField(["healthy", "pending", "unreachable", "overdue"], source="health.state")
    error = serializers.CharField(source="health.error")
    cycled_at = serializers.DateTimeField(source="health.cycled_at", allow_null=True)
    made_at = serializers.DateTimeField(allow_null=True, help_text="Null until a worker has looked, or if simulated.")
    is_current = serializers.BooleanField(help_text="The findings are recent, and of the present settings.")
    findings = FindingSerializer(many=True)


class ClusterWriteSerializer(serializers.Serializer[Any]):
    action = serializers.ChoiceField(["create", "update", "replace", "delete", "blocked"])
    kind = serializers.CharField()
    namespace = serializers.CharField()
    name = serializers.CharField()
    tenant = serializers.CharField()
    diff = serializers.CharField()
    problem = serializers.CharField(help_text="What blocks it.")


class ReportPartSerializer(serializers.Serializer[Any]):
    made_at = serializers.DateTimeField(allow_null=True, help_text="Null until a worker has looked, or if simulated.")
    error = serializers.CharField(default="", help_text="Why the worker could not find this out.")
    is_cut = serializers.BooleanField(default=False, help_text="There is more, which `fairway admin` prints.")


class ClusterDiffSerializer(ReportPartSerializer):
    changes = ClusterWriteSerializer(many=True)


class ImportableSerializer(ReportPartSerializer):
    document = serializers.DictField(help_text="What importing would add, as a platform file.")
    notes = serializers.ListField(child=serializers.CharField())


class ImportedSerializer(serializers.Serializer[Any]):
    changes = serializers.IntegerField(help_text="The audit log has each.")
    notes = serializers.ListField(child=serializers.CharField())


class ClusterSetup(Endpoint):
    """For admins. The reports are a worker's latest, since web processes hold no cluster credentials."""

    queryset = Cluster.objects.all()
    lookup_url_kwarg, lookup_value_converter = "name", "slug"

    @action(detail=True, serializer_class=DoctorSerializer)
    def doctor(self, request: Request, name: str) -> Response:
        """Whether it is being scheduled, and what stands in the way of managing it."""
        cluster, now = self._cluster(), timezone.now()
        report = ClusterReport.objects.filter(cluster=cluster).defer("changes", "survey").first()
        return self.respond(
            {
                "health": next(health for health in list_cluster_health(now) if health.cluster == cluster),
                "made_at": report and report.made_at,
                "is_current": current_findings(cluster, report, now) is not None,
                "findings": report.findings if report else [],
            }
        )

    @extend_schema(request=None, responses={202: None})
    @action(detail=True, methods=["post"])
    def check(self, request: Request, name: str) -> Response:
        """Have a worker make the reports again. The doctor's `is_current` is false until it has."""
        actions.request_cluster_check(self._cluster(), actor=self.actor)
        return Response(status=202)

    @action(detail=True, serializer_class=ClusterDiffSerializer)
    def diff(self, request: Request, name: str) -> Response:
        """What managing it would write."""
        part = self._part(self._cluster(), "changes")
        return self.respond(part | {"changes": part.get("kept", [])})

    @action(detail=True, url_path="import", serializer_class=ImportableSerializer)
    def importable(self, request: Request, name: str) -> Response:
        """The pools, tenants and quotas that it has, and the portal lacks."""
        cluster = self._cluster()
        return self.respond(
            self._part(cluster, "survey") | asdict(actions.build_import_proposal(cluster, stored_survey(cluster)))
        )

    @extend_schema(request=None, responses=ImportedSerializer)
    @importable.mapping.post
    def import_found(self, request: Request, name: str) -> Response:
        """Import all of those, or none."""
        cluster = self._cluster()
        changes, notes = actions.import_survey(cluster, stored_survey(cluster), actor=self.actor)
        return Response(ImportedSerializer({"changes": len(changes), "notes": notes}).data)

    @extend_schema(request=ModeSpec, responses={204: None})
    @action(detail=True, methods=["post"])
    def mode(self, request: Request, name: str) -> Response:
        """Observe, manage or release it. Managing is refused while the doctor finds a problem."""
        change_cluster_mode(self._cluster(), **validated(ModeSpec(data=self.body)), actor=self.actor)
        return Response(status=204)

    def _cluster(self) -> Cluster:
        self.actor.require_admin()
        return get_object_or_404(Cluster, name=self.kwargs["name"])

    def _part(self, cluster: Cluster, name: str) -> dict[str, Any]:
        """Returns one JSON column of the cluster's stored report, with the time at which the report was made."""
        made_at, part = ClusterReport.objects.filter(cluster=cluster).values_list("made_at", name).first() or (None, {})
        return {"made_at": made_at, **(part or {})}
