"""The autoscaling fields of a pool."""

from typing import Any

from rest_framework import serializers

from tenants.specs.base import Bytes, Cpu, Duration, StrictSerializer, gpu_count

NODE_SHAPE = {"node_gpus": "node_gpus", "node_cpu": "node_cpu_millis", "node_memory": "node_memory_bytes"}
AUTOSCALING_FIELDS = ("max_size", "grow_after", "grow_deadline", "provisioning_class", *NODE_SHAPE)
DNS_NAME = r"\A[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\Z"
ADDS_NO_NODES = "check-capacity.autoscaling.x-k8s.io"
MAX_DEADLINE_S = 7 * 86400  # Cluster Autoscaler gives up then


class AutoscalingSpec(StrictSerializer):
    max_size = gpu_count(
        min_value=1, allow_null=True, required=False, help_text="GPUs that it may grow to. It does not grow if absent."
    )
    grow_after = Duration(
        source="grow_after_s", required=False, help_text="How long a job waits for room before nodes are requested."
    )
    grow_deadline = Duration(
        source="grow_deadline_s", required=False, help_text="A request whose job has not started by then is deleted."
    )
    provisioning_class = serializers.RegexField(
        DNS_NAME,
        max_length=253,
        required=False,
        help_text="Of its ProvisioningRequests.",
        error_messages={"invalid": "Use lower-case letters, digits, hyphens and dots."},
    )
    node_gpus = serializers.IntegerField(
        min_value=1,
        max_value=64,
        allow_null=True,
        required=False,
        help_text="Of a new node, for a pool that may have none. As its largest node if absent.",
    )
    node_cpu = Cpu(source="node_cpu_millis", allow_null=True, required=False, help_text="What one leaves for jobs.")
    node_memory = Bytes(
        source="node_memory_bytes", allow_null=True, required=False, help_text="What one leaves for jobs."
    )


def check_autoscaling(attrs: dict[str, Any]) -> None:
    missing = [name for name, source in NODE_SHAPE.items() if not attrs.get(source)]
    if 0 < len(missing) < len(NODE_SHAPE):
        raise serializers.ValidationError({missing[0]: "Give a node's GPUs, CPU and memory together, or none of them."})
    if attrs.get("max_size") and attrs["max_size"] < (attrs.get("size") or 0):
        raise serializers.ValidationError({"max_size": f"This is less than the pool's size of {attrs['size']}."})
    if attrs.get("provisioning_class") == ADDS_NO_NODES:
        raise serializers.ValidationError({"provisioning_class": "This class only looks for room, and adds no nodes."})
    if attrs.get("grow_deadline_s", 0) > MAX_DEADLINE_S:
        raise serializers.ValidationError({"grow_deadline": "An autoscaler keeps a request for 7d at most."})
