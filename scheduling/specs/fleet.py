"""The specs of maintenance windows, cordons, and MIG or time-slicing layouts."""

from difflib import get_close_matches
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from tenants.hardware.accelerators import MAX_REPLICAS
from tenants.models import Cluster
from tenants.specs.base import ByName, Duration, StrictSerializer
from tenants.specs.times import End, Start

MAX_CARDS, MAX_NODES = 64, 5000
DEFAULT_TIMEOUT_S, MIN_TIMEOUT_S, MAX_TIMEOUT_S = 900, 300, 86_400


class MaintenanceSpec(StrictSerializer):
    cluster = ByName(queryset=Cluster.objects.all())
    nodes = serializers.ListField(
        child=serializers.CharField(max_length=253),
        max_length=5000,
        default=list,
        help_text="Names of nodes, racks, blocks or pools; the whole cluster if absent.",
    )
    starts_at = Start(if_absent="now")
    ends_at = End(help_text="A date alone includes that day.")
    reason = serializers.CharField(max_length=200, help_text="Everyone can read it.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        cluster, now = attrs["cluster"], timezone.now()
        attrs["starts_at"] = max(attrs.get("starts_at") or now, now)  # it can be a few seconds old
        if attrs["ends_at"] <= attrs["starts_at"]:
            raise serializers.ValidationError({"ends_at": "The end must be in the future, and after the start."})
        _check_places(cluster, attrs["nodes"])
        return attrs


class UncordonSpec(StrictSerializer):
    cluster = ByName(queryset=Cluster.objects.all())
    nodes = serializers.ListField(
        child=serializers.CharField(max_length=253),
        min_length=1,
        max_length=20_000,
        help_text="Names of nodes, racks, blocks or pools.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        cordoned = {name for names in attrs["cluster"].cordons.values_list("node", "place") for name in names}
        _check_places(attrs["cluster"], [name for name in attrs["nodes"] if name not in cordoned])
        return attrs


class CordonSpec(UncordonSpec):
    reason = serializers.CharField(max_length=200, help_text="The teams whose jobs are drained read it.")
    drain = serializers.BooleanField(default=False, help_text="Also give notice to the jobs that are there.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not attrs["cluster"].is_managed:
            raise serializers.ValidationError({"cluster": f"Fairway only observes {attrs['cluster']}: use kubectl."})
        _check_places(attrs["cluster"], attrs["nodes"])
        return attrs


def _check_places(cluster: Cluster, names: list[str]) -> None:
    """Refuses a name that is no node, topology domain or pool of the cluster, and suggests the nearest."""
    known = {name for node, domains in cluster.nodes.values_list("name", "domains") for name in (node, *domains)}
    known.update(cluster.pools.values_list("name", flat=True))
    for name in names:
        if name not in known:
            hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, sorted(known), n=1))
            raise serializers.ValidationError({"nodes": f"{cluster} has nothing named {name!r}.{hint}"})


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
