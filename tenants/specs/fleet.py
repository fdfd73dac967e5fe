"""The specs of a cluster, with its topology, Prometheus and simulated nodes, and of a tier.

Prometheus's settings are stored, audited and shown, so they must hold no secret.
"""

import re
from collections import Counter
from typing import Any

from django.db.models import Q
from rest_framework import serializers
from rest_framework.serializers import ValidationError

from tenants.formats.labels import HOSTNAME, LABEL_VALUE
from tenants.formats.urls import is_http_url
from tenants.hardware.accelerators import GPU_RESOURCE, MAX_REPLICAS, get_card, why_illegal
from tenants.hardware.topology_presets import PRESETS, preset_levels
from tenants.models import Cluster, Tier
from tenants.models.named import dns_label
from tenants.specs.base import Bytes, Cpu, Duration, StrictSerializer
from tenants.specs.pods import NodeLabels, Quantities

MATCHER = r'\s*[A-Za-z_][A-Za-z0-9_]*\s*(=|!=|=~|!~)\s*"([^"\\\n]|\\.)*"\s*'
MAX_SIMULATED_NODES = 20_000
NO_AUTOSCALING = "Fairway cannot ask for nodes in a cluster that uses DRA."
ONLY_NVIDIA_UNDER_DRA = "In a cluster that uses DRA, Fairway reads only the devices of NVIDIA's driver."
NO_LAYOUTS = "Fairway changes no layout in a cluster that uses DRA."


def check_url(url: str) -> str:
    if url and not (is_http_url(url) and re.fullmatch("[!-~]+", url)):
        raise ValidationError("Give an address such as http://prometheus.monitoring:9090.")
    if set(url) & set("@?#"):
        raise ValidationError("Leave out any user, password or query. A token goes in a file on the workers.")
    return url.rstrip("/")


def check_token_file(path: str) -> str:
    if path and not (path.startswith("/") and path.isprintable()):
        raise ValidationError("Give the absolute path of the file on the workers, not its contents.")
    return path


def check_selector(selector: str) -> str:
    if selector.startswith("{") and selector.endswith("}"):
        selector = selector[1:-1].strip()
    if selector and not re.fullmatch(f"{MATCHER}(,{MATCHER})*", selector):
        raise ValidationError('Give label matchers with commas between them, such as cluster="lab".')
    return selector


def label_value(**options: Any) -> serializers.RegexField:
    message = "Use at most 63 letters, digits, dots, hyphens and underscores, as in a Kubernetes label."
    return serializers.RegexField(rf"\A{LABEL_VALUE}\Z", error_messages={"invalid": message}, **options)


def label_key(**options: Any) -> serializers.RegexField:
    message = "This is not a Kubernetes label key, such as example.com/rack."
    return serializers.RegexField(
        rf"\A([a-z0-9.-]{{1,253}}/)?{LABEL_VALUE}\Z", error_messages={"invalid": message}, **options
    )


class LevelSpec(StrictSerializer):
    level = serializers.CharField(max_length=40, validators=[dns_label])
    label = label_key()  # type: ignore[assignment]  # the metaclass moves declared fields aside


class Levels(serializers.ListField):
    """A field for topology levels: a list, or the name of a provider's preset."""

    child = LevelSpec()

    def to_internal_value(self, data: Any) -> list[Any]:
        if isinstance(data, str) and data not in PRESETS:
            raise serializers.ValidationError(f"Give a list of levels, or one of {', '.join(PRESETS)}.")
        return super().to_internal_value(preset_levels(data) if isinstance(data, str) else data)


class Mix(serializers.DictField):
    """A field for how many of each MIG profile one card holds: a mapping, or text like `3g.40gb + 4 x 1g.10gb`."""

    child = serializers.IntegerField(min_value=1, max_value=7)

    def to_internal_value(self, data: Any) -> dict[str, int]:
        if isinstance(data, str):
            terms = re.findall(r"(?:(\d+)\s*[x×]\s*)?(\d+g\.\d+gb(?:\+me)?)|[^\s+,]+", data[:200])
            data = Counter(name or "?" for count, name in terms for _ in range(min(int(count or 1), 99)))
        return dict(super().to_internal_value(data))


class NodeGroupSpec(StrictSerializer):
    model = label_value(required=False, help_text="Left out for nodes without GPUs.")
    nodes = serializers.IntegerField(min_value=1, max_value=MAX_SIMULATED_NODES)
    gpus = serializers.IntegerField(min_value=0, max_value=64, default=8)
    nodes_per_rack = serializers.IntegerField(min_value=1, max_value=MAX_SIMULATED_NODES, default=8)
    racks_per_block = serializers.IntegerField(min_value=1, max_value=MAX_SIMULATED_NODES, default=4)
    cpu = Cpu(source="cpu_millis", required=False, help_text="Per node; 16 for each GPU if absent.")
    memory = Bytes(source="memory_bytes", required=False, help_text="Per node; 128Gi for each GPU if absent.")
    mig = Mix(required=False, help_text="The slices that each card is cut into at first.")
    time_slices = serializers.IntegerField(min_value=2, max_value=MAX_REPLICAS, required=False)
    inside = serializers.RegexField(
        r"\A((numa-[1-8]|nvswitch|pcie-[3-7])( +|\Z))+\Z",
        max_length=40,
        required=False,
        help_text="Its NUMA zones, NVSwitch and PCIe generation, such as numa-2 nvswitch pcie-5.",
        error_messages={"invalid": "Give any of numa-1 to numa-8, nvswitch and pcie-3 to pcie-7, with spaces between."},
    )
    labels = NodeLabels(required=False, help_text="Of each node, beside its model, host name and topology labels.")
    resources = Quantities(
        required=False,
        refused={name: f"Give this with the group's own field {name}." for name in ("cpu", "memory")},
        help_text="What else each node offers, such as network adapters and huge pages.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["gpus"] and "model" not in attrs:
            raise serializers.ValidationError({"model": "Give the GPU model, or gpus: 0 for nodes without GPUs."})
        for name in () if attrs["gpus"] else ("model", "mig", "time_slices", "inside"):
            if attrs.get(name):
                raise serializers.ValidationError({name: "These nodes have no GPUs, so leave this out."})
        if attrs.get("mig") and attrs.get("time_slices"):
            raise serializers.ValidationError({"time_slices": "Give either this or mig."})
        if attrs.get("mig") and (error := why_illegal(get_card(attrs["model"]), attrs["mig"])):
            raise serializers.ValidationError({"mig": error})
        return attrs


class ClusterSpec(StrictSerializer, serializers.ModelSerializer[Cluster]):
    model_label = label_key(required=False)
    topology = Levels(max_length=8, required=False)
    launch_rate = serializers.IntegerField(
        min_value=1, max_value=10_000, required=False, help_text="The most pods to start in a second, on average."
    )
    fleet = serializers.ListField(child=NodeGroupSpec(), max_length=100, required=False)

    class Meta:
        model = Cluster
        fields = [
            *("name", "backend", "mode", "queueing", "queueing_namespace", "kubeconfig", "context"),
            *("launch_rate", "model_label", "topology", "fleet"),
            *("allocation", "dra_quota", "numa_topology"),
            *("prometheus_url", "prometheus_token_file", "prometheus_selector"),
        ]
        extra_kwargs = {"mode": {"help_text": "A new Kubernetes cluster is only observed, if this is absent."}}

    validate_prometheus_url = staticmethod(check_url)
    validate_prometheus_token_file = staticmethod(check_token_file)
    validate_prometheus_selector = staticmethod(check_selector)

    def validate_kubeconfig(self, path: str) -> str:
        # Pasted here, its credentials would be stored, audited and shown.
        if not path.isprintable() or path.startswith("{") or ": " in path:
            raise serializers.ValidationError("Give the path of the file on the workers, not its contents.")
        return path

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if self.instance is None and attrs["backend"] == Cluster.Backend.KUBERNETES:
            attrs.setdefault("mode", Cluster.Mode.OBSERVE)
        if attrs.get("allocation") == Cluster.Allocation.DRA:
            self._check_dra(attrs)
        if self.instance:
            _check_change_of_allocation(self.instance, attrs)
        for index, group in enumerate(attrs.get("fleet", [])):
            for key in group.get("labels", {}).keys() & {HOSTNAME, attrs.get("model_label", Cluster().model_label)}:
                raise serializers.ValidationError({f"fleet.{index}.labels": f"Fairway gives each node its {key}."})
        levels = [entry["level"] for entry in attrs.get("topology", [])]
        if len(set(levels)) < len(levels):
            raise serializers.ValidationError({"topology": "Each level can be named only once."})
        nodes = sum(group["nodes"] for group in attrs.get("fleet", []))
        if nodes > MAX_SIMULATED_NODES:
            raise serializers.ValidationError(
                {"fleet": f"A simulated cluster has {MAX_SIMULATED_NODES:,} nodes at most."}
            )
        if attrs["backend"] == Cluster.Backend.SIMULATED and not nodes:
            raise serializers.ValidationError({"fleet": "A simulated cluster needs a fleet."})
        if attrs["backend"] != Cluster.Backend.SIMULATED and nodes:
            raise serializers.ValidationError({"fleet": "A real cluster's nodes are discovered: leave the fleet out."})
        return attrs

    def _check_dra(self, attrs: dict[str, Any]) -> None:
        autoscaled = self.instance.pools.filter(max_size__gt=0).first() if self.instance else None
        partitioned = self.instance.pools.filter(auto_layouts=True).first() if self.instance else None
        foreign = self.instance.pools.exclude(resource=GPU_RESOURCE).first() if self.instance else None
        faults = {
            "queueing": attrs.get("queueing") == Cluster.Queueing.VOLCANO and "DRA works with native or kueue.",
            "numa_topology": attrs.get("numa_topology") and "Under DRA, NUMA zones are read from the ResourceSlices.",
            "fleet": any(group.get("time_slices") for group in attrs.get("fleet", []))
            and "DRA has no time slices here.",
            "allocation": (autoscaled and f"Pool {autoscaled} has a max_size. {NO_AUTOSCALING}")
            or (partitioned and f"Pool {partitioned} has auto_layouts. {NO_LAYOUTS}")
            or (foreign and f"Pool {foreign} has {foreign.resource}. {ONLY_NVIDIA_UNDER_DRA}"),
        }
        if any(faults.values()):
            raise serializers.ValidationError({name: error for name, error in faults.items() if error})


def _check_change_of_allocation(cluster: Cluster, attrs: dict[str, Any]) -> None:
    """Refuses to switch between the device plugin and DRA while jobs or layout changes depend on the present mode."""
    if Cluster(allocation=attrs["allocation"], dra_quota=attrs["dra_quota"]).dra == cluster.dra:
        return
    field = "allocation" if attrs["allocation"] != cluster.allocation else "dra_quota"
    jobs = cluster.jobs.unfinished()
    if job := jobs.exclude(state="waiting").first():
        error = f"This cannot change while jobs run in {cluster}, such as {job.name}. Plan maintenance to empty it."
    elif job := jobs.filter(Q(shared=True) | Q(origin="kubectl")).first():
        error = f"DRA has no time slices and no kubectl jobs here, and {job.name} waits as such. Cancel it first."
    elif change := cluster.layout_changes.filter(steps__isnull=False, steps__ended_at=None).first():
        error = f"Layout change {change.pk} is under way. Let it end, or cancel it."
    else:
        return
    raise serializers.ValidationError({field: error})


class TierSpec(StrictSerializer, serializers.ModelSerializer[Tier]):
    priority = serializers.IntegerField(min_value=0, max_value=10**9)  # the most that a PriorityClass takes
    grace = Duration(source="grace_s", required=False, allow_zero=True)
    min_run = Duration(source="min_run_s", required=False, allow_zero=True)
    max_run = Duration(source="max_run_s", required=False, allow_null=True)
    idle_timeout = Duration(source="idle_timeout_s", required=False, allow_null=True)

    class Meta:
        model = Tier
        fields = ["name", "priority", "preemptible", "can_borrow", "grace", "min_run", "max_run", "idle_timeout"]

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not attrs.get("preemptible", True) and attrs.setdefault("can_borrow", False):
            message = "A tier that cannot be preempted cannot borrow, or a guarantee could never be taken back."
            raise serializers.ValidationError({"can_borrow": message})
        return attrs
