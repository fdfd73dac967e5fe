"""Routes for nodes' MIG layouts, layout changes and recommended layouts."""

from collections import Counter
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.fleet.layouts import cancel_layout_change, reopen_node, request_layout, retry_layout_change
from scheduling.clusters.findings import join_names
from scheduling.models import LayoutChange, LayoutStep, Node
from scheduling.queries.fleet.recommendations import list_all_recommendations
from scheduling.specs.fleet import LayoutRequestSpec, LayoutSpec
from tenants.api.base import Endpoint, Resource, choice_filter, name_filter
from tenants.errors import Invalid
from tenants.hardware.accelerators import get_card
from tenants.hardware.mig_layouts import Layout, maximal_mixes
from tenants.specs.base import Duration, StrictSerializer, validated


class NodeLayoutSerializer(serializers.ModelSerializer[Node]):
    cluster = serializers.CharField(source="cluster.name")
    layout = serializers.SerializerMethodField()

    class Meta:
        model = Node
        fields = ["id", "name", "cluster", "model", "layout", "recut"]

    @extend_schema_field(LayoutSpec(allow_null=True))
    def get_layout(self, node: Node) -> dict[str, Any] | None:
        return layout.to_json() if (layout := node.layout) else None


class MixesSerializer(serializers.Serializer[Any]):
    mixes = serializers.ListField(child=serializers.DictField(child=serializers.IntegerField()))


class NodeLayoutFilters(StrictSerializer):
    cluster = name_filter("cluster__name")
    name = serializers.CharField(required=False, max_length=253)


class NodeLayouts(Resource):
    """For admins: how each node's cards are cut."""

    serializer_class = NodeLayoutSerializer
    queryset = Node.objects.with_gpus().select_related("cluster")
    parameters = {"list": NodeLayoutFilters}
    ordering = "pk"

    def get_queryset(self) -> QuerySet[Any]:
        self.actor.require_admin()
        return self.queryset.all()

    @extend_schema(responses=MixesSerializer)
    @action(detail=True)
    def mixes(self, request: Request, id: int) -> Response:
        """The fullest mixes of one of its cards. A mix is legal if it is a part of one of these."""
        card = get_card(self.get_object().model)
        return Response({"mixes": [Counter(mix) for mix in (maximal_mixes(card) if card else ())]})

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def reopen(self, request: Request, id: int) -> Response:
        """Trusts a node again whose change failed and was cancelled."""
        reopen_node(self.get_object(), actor=self.actor)
        return self.respond(self.get_object())


class LayoutStepSerializer(serializers.ModelSerializer[LayoutStep]):
    class Meta:
        model = LayoutStep
        fields = ["node", "state", "message", "tries", "began_at", "labelled_at", "deadline", "ended_at"]


class LayoutChangeSerializer(serializers.ModelSerializer[LayoutChange]):
    cluster = serializers.CharField(source="cluster.name")
    layout = LayoutSpec(source="target")
    preempt = serializers.BooleanField(source="preempts")
    timeout = Duration(source="timeout_s")
    steps = LayoutStepSerializer(many=True)

    class Meta:
        model = LayoutChange
        fields = [
            *("id", "cluster", "state", "layout", "preempt", "timeout", "reason"),
            *("requested_by", "requested_at", "ended_at", "steps"),
        ]


class LayoutChangeFilters(StrictSerializer):
    cluster = name_filter("cluster__name")
    state = choice_filter("state", LayoutChange.State.values)


class LayoutChanges(Resource):
    """For admins: rollouts of a layout, which take one node at a time."""

    serializer_class = LayoutChangeSerializer
    queryset = LayoutChange.objects.select_related("cluster").prefetch_related("steps")
    parameters = {"list": LayoutChangeFilters}

    def get_queryset(self) -> QuerySet[Any]:
        self.actor.require_admin()
        return self.queryset.all()

    @extend_schema(request=LayoutRequestSpec)
    def create(self, request: Request) -> Response:
        self.actor.require_admin()
        values = validated(LayoutRequestSpec(data=self.body))
        nodes = {node.name: node for node in values["cluster"].nodes.with_gpus()}
        if unknown := set(values["nodes"]) - set(nodes):
            raise Invalid({"nodes": f"{values['cluster']} has no GPU node named {join_names(unknown)}."})
        change = request_layout(
            [nodes[name] for name in values["nodes"]],
            Layout.from_json(values["layout"]),
            actor=self.actor,
            preempt=values["preempt"],
            timeout_s=values["timeout"],
            reason=values["reason"],
        )
        return self.respond(change, 201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, id: int) -> Response:
        """Tries the node that failed again, under a new config name, and then goes on."""
        retry_layout_change(self.get_object(), actor=self.actor)
        return self.respond(self.get_object())

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: int) -> Response:
        """A node that is labelled already is seen through. One that has failed stays closed."""
        cancel_layout_change(self.get_object(), actor=self.actor)
        return self.respond(self.get_object())


class RecommendationSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField(source="pool.cluster.name")
    pool = serializers.CharField(source="pool.name")
    node = serializers.CharField(source="node.name")
    layout = LayoutSpec(source="layout.to_json")
    in_the_way = serializers.ListField(child=serializers.IntegerField(), help_text="Jobs that must leave the node.")
    starts = serializers.ListField(
        child=serializers.IntegerField(), help_text="Waiting jobs that it would start, after the pool's earlier ones."
    )


class Recommendations(Endpoint):
    """For admins: layouts that would serve demand better, the best of each pool first. Apply one as a layout change."""

    serializer_class = RecommendationSerializer
    pagination_class = None  # type: ignore[assignment]  # a few for each pool
    paged = ()

    @extend_schema(responses=RecommendationSerializer(many=True))
    def list(self, request: Request) -> Response:
        self.actor.require_admin()
        return Response(self.get_serializer(list_all_recommendations(timezone.now()), many=True).data)
