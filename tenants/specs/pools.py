"""The spec of a pool: which nodes it holds, what its workers are given, and how it autoscales."""

from collections.abc import Iterator, Mapping
from typing import Any

from rest_framework import serializers

from tenants.formats.units import parse_quantity
from tenants.hardware.accelerators import GPU_RESOURCE, LAYOUT_LABELS, is_accelerator, is_slice
from tenants.hardware.simulated_fleet import declared_nodes
from tenants.models import Cluster, Pool
from tenants.specs.base import ByName, Bytes, Cpu, Duration, StrictSerializer, gpu_count
from tenants.specs.fleet import NO_AUTOSCALING, NO_LAYOUTS, ONLY_NVIDIA_UNDER_DRA, label_key, label_value
from tenants.specs.pods import NodeLabels, PodLayer, Quantities, containers_in
from tenants.specs.sizes import why_quantity_too_small

NODE_SHAPE = {"node_gpus": "node_gpus", "node_cpu": "node_cpu_millis", "node_memory": "node_memory_bytes"}
AUTOSCALING_FIELDS = ("max_size", "grow_after", "grow_deadline", "provisioning_class", *NODE_SHAPE)
DNS_NAME = r"\A[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\Z"
ADDS_NO_NODES = "check-capacity.autoscaling.x-k8s.io"
MAX_DEADLINE_S = 7 * 86400  # Cluster Autoscaler gives up then
SHORTEST_POLICY_S, LONGEST_POLICY_S = 60, 30 * 86400  # of the starvation threshold and the half-life
MAPS = ("selector", "per_gpu", "pod")
NOT_BESIDE_GPUS = "is the name of a pool's GPUs, of which a worker gets what its job asks for."
ONLY_AS_A_SIDECAR = (
    "A pod ends only when all its containers have, so one of the pool's own would keep finished jobs on their GPUs. "
    "Put it under initContainers, with restartPolicy: Always."
)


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


def check_policy_duration(seconds: int) -> None:
    if not SHORTEST_POLICY_S <= seconds <= LONGEST_POLICY_S:
        raise serializers.ValidationError("Give a time from 1m to 30d.")


class PerGpu(Quantities):
    """Quantities for each GPU. One may be a fraction, as on nodes with one adapter for two GPUs."""

    example = "{vpc.amazonaws.com/efa: 4}"

    def why_invalid(self, name: str, text: str) -> str:
        if is_accelerator(name):
            return f"This {NOT_BESIDE_GPUS}"
        try:
            is_zero = not parse_quantity(text)
        except ValueError as error:
            return str(error)
        if is_zero:
            return "This must be more than zero."
        return super().why_invalid(name, "1Gi") or why_quantity_too_small(name, text)


class PoolSpec(AutoscalingSpec, serializers.ModelSerializer[Pool]):
    cluster = ByName(queryset=Cluster.objects.all())
    model = label_value()
    selector = NodeLabels(required=False, help_text="Labels that its nodes must also have, such as their zone.")
    resource = label_key(required=False, help_text="The name under which pods request its GPUs.")
    per_gpu = PerGpu(required=False, help_text="What each worker also gets, for each of its GPUs.")
    pod = PodLayer(by_admin=True, required=False, help_text="Laid over the pod of each worker that has GPUs.")
    size = gpu_count(allow_null=True, required=False, help_text="GPUs to promise; all that are found if absent.")
    rate = serializers.FloatField(
        min_value=0,
        max_value=10**6,
        allow_null=True,
        required=False,
        help_text="The price of a GPU-hour from now on; earlier use keeps its price. Not priced if absent.",
    )
    rack_slowdown = serializers.FloatField(
        min_value=0,
        max_value=1,
        required=False,
        help_text="How much longer a gang takes on more racks than it needs, as 0.15 for 15%.",
        error_messages={"max_value": "Give a fraction of up to 1, such as 0.15 for 15 percent."},
    )
    starvation_threshold = Duration(
        source="starvation_threshold_s",
        required=False,
        validators=[check_policy_duration],
        help_text="How long smaller jobs may overtake a new job, before it may reserve nodes. One that has run waits "
        "longer.",
    )
    half_life = Duration(
        source="half_life_s",
        required=False,
        validators=[check_policy_duration],
        help_text="After this long, past use counts half in fair share.",
    )

    class Meta:
        model = Pool
        fields = [
            "name",
            "cluster",
            "model",
            "selector",
            "resource",
            "per_gpu",
            "pod",
            "size",
            "rate",
            "moves",
            "fair_share_preemption",
            "idle_bars_borrowing",
            "rack_slowdown",
            "starvation_threshold",
            "half_life",
            "mixes_teams",
            "auto_layouts",
            *AUTOSCALING_FIELDS,
        ]
        extra_kwargs = {"moves": {"help_text": "Jobs that checkpoint may be moved for a gang or paused for a new job."}}
        validators: list[Any] = []

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):  # in YAML, a key with nothing after it is null
            data = {name: {} if value is None and name in MAPS else value for name, value in data.items()}
        return super().to_internal_value(data)

    def validate_selector(self, selector: dict[str, str]) -> dict[str, str]:
        for key in selector.keys() & LAYOUT_LABELS:
            raise serializers.ValidationError({key: "This changes with a node's layout, so it would leave the pool."})
        return selector

    def validate_pod(self, pod: dict[str, Any]) -> dict[str, Any]:
        for index, container in enumerate(pod.get("spec", {}).get("containers", ())):
            if "image" in container:
                raise serializers.ValidationError({f"spec.containers.{index}.image": ONLY_AS_A_SIDECAR})
        return pod

    def validate_resource(self, resource: str) -> str:
        if "/" not in resource or resource.partition("/")[0].endswith("kubernetes.io"):
            raise serializers.ValidationError("Give the name that the device plugin advertises, such as amd.com/gpu.")
        if is_slice(resource):
            raise serializers.ValidationError(f"Slices belong to the pool of their cards, which has {GPU_RESOURCE}.")
        return resource

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        check_autoscaling(attrs)
        pool = Pool(**attrs)
        if problems := dict((*_cluster_problems(pool), *_resource_problems(pool), *self._change_problems(pool))):
            raise serializers.ValidationError(problems)
        return attrs

    def _change_problems(self, pool: Pool) -> Iterator[tuple[str, str]]:
        stored = self.instance
        if stored is None or stored.resource == pool.resource:
            return
        if job := pool.cluster.jobs.unfinished().filter(attempts__pool=stored, attempts__ended_at=None).first():
            cause = f"This cannot change while jobs run in {pool}, such as {job.name}."
            yield "resource", f"{cause} Plan maintenance to empty it."


def _cluster_problems(pool: Pool) -> Iterator[tuple[str, str]]:
    """Yields what the pool's cluster rules out, by field."""
    cluster = pool.cluster
    if cluster.dra and pool.max_size:
        yield "max_size", NO_AUTOSCALING
    if cluster.dra and pool.auto_layouts:
        yield "auto_layouts", NO_LAYOUTS
    models = sorted({group["model"] for group in cluster.fleet if group["gpus"]})
    if cluster.is_simulated and pool.model not in models:
        yield "model", f"The fleet of {cluster} has only {', '.join(models) or 'nodes without GPUs'}."
    if pool.selector.get(cluster.model_label, pool.model) != pool.model:
        yield "selector", f"No node could match: its {cluster.model_label} is the pool's model, {pool.model}."


def _resource_problems(pool: Pool) -> Iterator[tuple[str, str]]:
    """Yields each use of a name both for GPUs and for something else, and each setting that needs NVIDIA's GPUs."""
    others = list(pool.cluster.pools.exclude(name=pool.name))
    gpu_names = {each.resource for each in (pool, *others)}
    for field, names in (("per_gpu", set(pool.per_gpu)), ("pod", _named_in(pool.pod))):
        for name in sorted(names & gpu_names):
            yield field, f"{name} {NOT_BESIDE_GPUS}"
    for other in others:
        if pool.resource in {*other.per_gpu, *_named_in(other.pod)}:
            yield "resource", f"Pool {other} gives out {pool.resource} beside its GPUs, free of charge."
    if pool.is_nvidia:
        return
    cluster, no_slices = pool.cluster, f"MIG and time slices need {GPU_RESOURCE}, and this pool has {pool.resource}."
    if cluster.dra:
        yield "resource", ONLY_NVIDIA_UNDER_DRA
    yield from ((name, no_slices) for name in ("auto_layouts", "mixes_teams") if getattr(pool, name))
    nodes = declared_nodes(cluster.fleet, cluster.topology_labels, cluster.model_label)
    sliced = (node for node in nodes if node.group.get("mig") or node.group.get("time_slices"))
    if node := next((node for node in sliced if pool.holds(node.model, node.labels)), None):
        yield "resource", f"The fleet cuts the cards of {node.name} into slices. {no_slices}"


def _named_in(pod: Mapping[str, Any]) -> set[str]:
    """Returns the resources that the containers of a pod layer ask for."""
    resources = [container.get("resources", {}) for _, container in containers_in(pod.get("spec", {}))]
    return {name for each in resources for kind in ("requests", "limits") for name in each.get(kind, ())}
