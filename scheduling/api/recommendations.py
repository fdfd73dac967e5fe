from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.answers.recommendations import all_recommendations
from scheduling.layout_specs import LayoutSpec
from tenants.api.base import Endpoint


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
        return Response(self.get_serializer(all_recommendations(timezone.now()), many=True).data)
