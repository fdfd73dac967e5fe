"""Routes for the fleet map and a cluster's nodes."""

from typing import Any

from django.shortcuts import get_object_or_404
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.queries.fleet.fleet_map import FleetMap, MapSpec, build_fleet_map
from tenants.api.base import Endpoint
from tenants.models import Cluster
from tenants.specs.base import Gpus


class NodeHoldingSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField(source="job_id")
    tenant = serializers.CharField()
    device = serializers.CharField(help_text="Empty for whole GPUs.")
    devices = serializers.IntegerField()
    busy = serializers.FloatField(allow_null=True, help_text="The mean of all the job's GPUs, from 0 to 1.")
    is_stopping = serializers.BooleanField()


class NodeStandingSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(source="node.name")
    pool = serializers.CharField(allow_null=True)
    path = serializers.ListField(child=serializers.CharField())
    state = serializers.CharField()
    gpus = serializers.IntegerField(source="node.cards")
    free = Gpus()
    holdings = NodeHoldingSerializer(source="allocations", many=True)


class DomainSerializer(serializers.Serializer[Any]):
    at = serializers.CharField(help_text="Pass it back to look inside.")
    nodes = serializers.IntegerField(source="node_count")
    free_nodes = serializers.IntegerField()
    gpus = serializers.IntegerField()
    used = Gpus()
    free = Gpus()
    closed = serializers.DictField(child=serializers.IntegerField(), help_text="Nodes, by state.")


class KeptPlaceSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField(source="job.pk")
    nodes = serializers.ListField(child=serializers.CharField())
    is_held = serializers.BooleanField(help_text="Its place is proven; else its nodes are reserved as they free up.")
    ready_at = serializers.DateTimeField(allow_null=True)
    fillers = serializers.IntegerField()


class FleetMapSerializer(serializers.Serializer[Any]):
    total = DomainSerializer(source="shown")
    next_level = serializers.CharField(allow_null=True)
    parts = DomainSerializer(many=True)
    kept = KeptPlaceSerializer(source="reservations", many=True)


class Maps(Endpoint):
    """For admins: a cluster's nodes as they stand."""

    serializer_class = FleetMapSerializer
    parameters = {"summary": MapSpec, "nodes": MapSpec}
    pagination_class = None  # type: ignore[assignment]  # `at` narrows it
    lookup_url_kwarg, lookup_value_converter = "name", "slug"

    @extend_schema(operation_id="clusters_map")
    @action(detail=True, url_path="map")
    def summary(self, request: Request, name: str) -> Response:
        """Totals for each block or rack, and the nodes that are kept for waiting jobs."""
        return self.respond(self._map(name))

    @extend_schema(responses=NodeStandingSerializer(many=True))
    @action(detail=True)
    def nodes(self, request: Request, name: str) -> Response:
        """Each node with its state and its jobs."""
        return Response(NodeStandingSerializer(self._map(name).shown.nodes, many=True).data)

    def _map(self, name: str) -> FleetMap:
        self.actor.require_admin()
        return build_fleet_map(self.actor, get_object_or_404(Cluster, name=name), self.query, timezone.now())
