"""The specs of a node's MIG or time-slicing layout, and of a request to give nodes one."""

from typing import Any

from rest_framework import serializers

from tenants.hardware.accelerators import MAX_REPLICAS
from tenants.models import Cluster
from tenants.specs.base import ByName, Duration, StrictSerializer

MAX_CARDS, MAX_NODES = 64, 5000
DEFAULT_TIMEOUT_S, MIN_TIMEOUT_S, MAX_TIMEOUT_S = 900, 300, 86_400


class LayoutSpec(StrictSerializer):
    cards = serializers.ListField(
        child=serializers.DictField(child=serializers.IntegerField(min_value=0, max_value=MAX_CARDS)),
        min_length=1,
        max_length=MAX_CARDS,
        help_text="For each card, its count of each MIG profile. An empty one stays whole.",
    )
    time_slices = serializers.IntegerField(
        min_value=2, max_value=MAX_REPLICAS, allow_null=True, default=None, help_text="Of each card."
    )


class LayoutRequestSpec(StrictSerializer):
    cluster = ByName(queryset=Cluster.objects.all())
    nodes = serializers.ListField(child=serializers.CharField(max_length=253), min_length=1, max_length=MAX_NODES)
    layout = LayoutSpec()
    preempt = serializers.BooleanField(default=False, help_text="Give notice to a node's jobs, rather than wait.")
    timeout = Duration(default=DEFAULT_TIMEOUT_S, help_text="For each node, from its label.")
    reason = serializers.CharField(max_length=200, allow_blank=True, default="")

    def validate_timeout(self, seconds: int) -> Any:
        if not MIN_TIMEOUT_S <= seconds <= MAX_TIMEOUT_S:
            raise serializers.ValidationError("This must be from 5 minutes to a day.")
        return seconds
