"""Routes for cordoning and draining nodes."""

from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.fleet.cordons import cordon_nodes, lift_cordon, resolve_nodes, uncordon_nodes
from scheduling.api.fleet.disruption import DryRun, StoppedJobSerializer
from scheduling.models import Cordon
from scheduling.queries.fleet.cordons import list_closure_causes
from scheduling.queries.fleet.disruption import preview_drain
from scheduling.specs.fleet import CordonSpec, UncordonSpec
from tenants.api.base import Endpoint, name_filter
from tenants.models import Cluster
from tenants.specs.base import StrictSerializer, validated


class CordonedNodeSerializer(serializers.ModelSerializer[Cordon]):
    """A node is listed once for each of its cordons. `place` is what was named: it, or its rack, block or pool."""

    cluster = serializers.CharField(source="cluster.name")

    class Meta:
        model = Cordon
        fields = ["id", "cluster", "node", "place", "drains", "reason", "by", "since", "error"]


class ChangedNodesSerializer(serializers.Serializer[Any]):
    nodes = serializers.ListField(child=serializers.CharField(), help_text="Those that were changed.")


class NewCordonSerializer(ChangedNodesSerializer):
    stops = StoppedJobSerializer(many=True, help_text="The jobs that a drain stops.")


class ObstacleSerializer(serializers.Serializer[Any]):
    node = serializers.CharField()
    cause = serializers.CharField(help_text="cordon, kubectl, maintenance, layout, fault, stuck_pod or down.")
    text = serializers.CharField()
    cordon = serializers.IntegerField(allow_null=True, help_text="Its id, if the cause is one.")


class LiftedSerializer(ChangedNodesSerializer):
    still_closed = ObstacleSerializer(many=True, help_text="All that still closes a node that was named.")


class CordonFilters(StrictSerializer):
    cluster = name_filter("cluster__name")


class Cordons(mixins.ListModelMixin, Endpoint):
    """The nodes that are closed to new jobs until further notice. For admins."""

    queryset = Cordon.objects.none()
    serializer_class = CordonedNodeSerializer
    parameters = {"list": CordonFilters, "create": DryRun}

    def get_queryset(self) -> QuerySet[Any]:
        self.actor.require_admin()
        return Cordon.objects.in_force().select_related("cluster")

    @extend_schema(request=CordonSpec, responses={200: NewCordonSerializer, 201: NewCordonSerializer})
    def create(self, request: Request) -> Response:
        """Cordons nodes. With `drain`, their jobs get notice, keep their places in the queue and use no retry."""
        now, dry_run = timezone.now(), self.query["dry_run"]
        with transaction.atomic():
            cordons = cordon_nodes(self.body, actor=self.actor)
            drained = [cordon.node for cordon in cordons if cordon.drains]
            stops = preview_drain(self.actor, cordons[0].cluster, drained, now, now).jobs if drained else []
            transaction.set_rollback(dry_run)
        found = {"nodes": [cordon.node for cordon in cordons], "stops": stops}
        return Response(NewCordonSerializer(found).data, 200 if dry_run else 201)

    @extend_schema(request=UncordonSpec, responses=LiftedSerializer)
    @action(detail=False, methods=["post"])
    def lift(self, request: Request) -> Response:
        """Lifts the cordons that were made here for these names, and a named node's only cordon."""
        self.actor.require_admin()
        data = validated(UncordonSpec(data=self.body))
        lifted = uncordon_nodes(self.body, actor=self.actor)
        return self._lifted(data["cluster"], lifted, [*resolve_nodes(data["cluster"], data["nodes"]), *data["nodes"]])

    @extend_schema(operation_id="cordons_lift_one", request=None, responses=LiftedSerializer)
    @action(detail=True, methods=["post"], url_path="lift", url_name="lift-one")
    def lift_one(self, request: Request, id: int) -> Response:
        """Lifts this cordon from every node that it was put on, and no other."""
        cordon = self.get_object()
        return self._lifted(cordon.cluster, lift_cordon(cordon, actor=self.actor), [])

    def _lifted(self, cluster: Cluster, lifted: Collection[Cordon], named: Collection[str]) -> Response:
        nodes = sorted({cordon.node for cordon in lifted})
        closed = list_closure_causes(self.actor, cluster, {*nodes, *named}, timezone.now())
        return Response(LiftedSerializer({"nodes": nodes, "still_closed": closed}).data)
