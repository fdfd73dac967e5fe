"""The written form of a job, a checkpoint report and maintenance: the same fields in the form, a file and the API."""

import posixpath
import re
from difflib import get_close_matches
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from scheduling.engine.types import MOST_WORKERS
from scheduling.manifests.names import HOST_VARIABLES, is_run_name
from scheduling.models import Job
from tenants.localities import PCIE_GENERATIONS, WITHIN
from tenants.models import Cluster, Tier
from tenants.specs.base import ByName, Bytes, Cpu, Duration, Strict, Time
from tenants.specs.fleet import label_key
from tenants.words import split_words

TEXT_OR_LIST = {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}


def is_within(path: str, folder: str) -> bool:
    return posixpath.commonpath([path, folder]) == folder


class Verbatim(serializers.CharField):
    """Text that goes to a program exactly as it was given."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_blank=True, trim_whitespace=False, **options)

    def to_internal_value(self, data: Any) -> str:
        return str(data).lower() if isinstance(data, bool) else super().to_internal_value(data)


class AbsolutePath(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=1000, **options)

    def to_internal_value(self, data: Any) -> str:
        path = super().to_internal_value(data)
        if not path.startswith("/") or not path.isprintable():
            raise serializers.ValidationError("This must be an absolute path, such as /ckpt.")
        return posixpath.normpath("/" + path.lstrip("/"))


@extend_schema_field(TEXT_OR_LIST)
class Command(serializers.ListField):
    """A list, or one string that is split into words as a shell would, with nothing expanded."""

    child = Verbatim()

    def to_internal_value(self, data: Any) -> list[str]:
        if isinstance(data, str):
            try:
                data = split_words(re.sub(r"\\\r?\n", "", data))
            except ValueError as fault:
                raise serializers.ValidationError(f"{fault}.") from None
        return super().to_internal_value(data)


@extend_schema_field(TEXT_OR_LIST)
class PoolNames(serializers.ListField):
    child = serializers.CharField(max_length=40)

    def to_internal_value(self, data: Any) -> list[str]:
        return list(dict.fromkeys(super().to_internal_value([data] if isinstance(data, str) else data)))


class TopologySpec(Strict):
    level = serializers.CharField(max_length=40, help_text="One of the cluster's levels, such as rack.")
    required = serializers.BooleanField(default=False)  # type: ignore[assignment]  # moved aside by the metaclass


class LocalitySpec(Strict):
    within = serializers.ChoiceField(
        list(WITHIN), default=None, allow_null=True, help_text="What all the GPUs of a worker share."
    )
    pcie_generation = serializers.IntegerField(
        min_value=min(PCIE_GENERATIONS),
        max_value=max(PCIE_GENERATIONS),
        default=None,
        allow_null=True,
        help_text="The oldest that its nodes may have.",
    )
    required = serializers.BooleanField(default=False)  # type: ignore[assignment]  # moved aside by the metaclass

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not (attrs["within"] or attrs["pcie_generation"]):
            raise serializers.ValidationError({"within": "Give this, or pcie_generation, or both."})
        return attrs


def object_name(kind: str) -> serializers.RegexField:
    """It has no room for a slash, so it can only name something in the team's own namespace."""
    return serializers.RegexField(
        r"\A[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?\Z", error_messages={"invalid": f"This is not the name of a {kind}."}
    )


def check_variable(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]{0,250}", name):
        raise serializers.ValidationError(f"{name[:40]!r} cannot be the name of a variable.")
    if name.startswith("FAIRWAY_"):
        raise serializers.ValidationError(f"Names that begin with FAIRWAY_, as {name} does, are the portal's.")
    if name in HOST_VARIABLES:
        raise serializers.ValidationError(f"{name} would reach past the job's own GPUs, so the cluster sets it.")


class VolumeSpec(Strict):
    claim = object_name("PersistentVolumeClaim")
    path = AbsolutePath()


class SecretSpec(Strict):
    """A Secret in the team's namespace. With only a name, each of its keys becomes a variable."""

    name = object_name("Secret")
    key = serializers.RegexField(
        r"\A[A-Za-z0-9_.-]{1,253}\Z", required=False, help_text="Only this key, as a variable."
    )
    env = serializers.CharField(required=False, help_text="That variable's name; the key's if absent.")
    path = AbsolutePath(required=False, help_text="Or a folder in which each key becomes a file.")

    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value({"name": data} if isinstance(data, str) else data)

    def validate_name(self, name: str) -> str:
        if is_run_name(name):
            raise serializers.ValidationError("This holds the token of another attempt.")
        return name

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "path" in attrs and attrs.keys() & {"key", "env"}:
            raise serializers.ValidationError({"path": "Give either a path, for files, or a key, for a variable."})
        if "env" in attrs and "key" not in attrs:
            raise serializers.ValidationError({"key": f"Name the key that {attrs['env'][:40]} is read from."})
        if "key" in attrs:
            check_variable(attrs.setdefault("env", attrs["key"]))
        return attrs


class CheckpointPolicySpec(Strict):
    path = AbsolutePath(help_text="A folder on one of the job's volumes.")
    every = Duration(source="every_s", default=None, allow_null=True)
    on_notice = serializers.BooleanField(default=False, help_text="It saves and reports when it is given notice.")


class JobSpec(Strict):
    name = serializers.CharField(max_length=100)
    kind = serializers.ChoiceField(
        Job.Kind.choices, default=Job.Kind.BATCH, help_text="A service is started again until it is cancelled."
    )
    tenant = serializers.CharField(max_length=40, required=False, help_text="Needed if you are in several teams.")
    pool = PoolNames(source="pools", required=False, max_length=20, help_text="Any in which the team has quota.")
    tier = ByName(queryset=Tier.objects.all(), required=False, help_text=f"{Tier.DEFAULT} if absent.")
    image = serializers.RegexField(
        r"\A[A-Za-z0-9][A-Za-z0-9._:/@+-]*\Z",
        max_length=500,
        error_messages={"invalid": "This is not an image reference, such as registry.example.com/train:1.4."},
    )
    command = Command(required=False, max_length=1000)
    workers = serializers.IntegerField(min_value=1, max_value=MOST_WORKERS, default=1)
    gpus = serializers.IntegerField(
        min_value=1, max_value=1024, required=False, help_text="Per worker; for slices, 1 if absent."
    )
    mig = serializers.CharField(
        max_length=20, required=False, allow_blank=True, help_text="A profile, such as 1g.10gb."
    )
    gpu_memory = Bytes(
        source="gpu_memory_bytes", required=False, allow_null=True, help_text="For the smallest slice that holds it."
    )
    shared = serializers.BooleanField(
        default=False, help_text="A time slice: cheap, but with no memory isolation and no set share of the GPU's time."
    )
    cpu = Cpu(source="cpu_millis", required=False, help_text="Per worker; the team's default if absent.")
    memory = Bytes(source="memory_bytes", required=False, help_text="Per worker; the team's default if absent.")
    scratch = Bytes(source="scratch_bytes", required=False, help_text="Local disk per worker; 100Gi if absent.")
    topology = TopologySpec(required=False, allow_null=True)
    locality = LocalitySpec(required=False, allow_null=True, help_text="Inside each node.")
    time_limit = Duration(source="time_limit_s", required=False, allow_null=True, help_text="Of each attempt.")
    volumes = serializers.ListField(child=VolumeSpec(), required=False, max_length=32)
    checkpoint = CheckpointPolicySpec(required=False, allow_null=True)
    env = serializers.DictField(child=Verbatim(), required=False)
    secrets = serializers.ListField(child=SecretSpec(), required=False, max_length=64)
    pull_secrets = serializers.ListField(
        child=object_name("Secret"), required=False, max_length=8, help_text="Secrets that open the image's registry."
    )
    ports = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=65_535),
        required=False,
        max_length=16,
        help_text="TCP ports on which the first worker of a service or an interactive job listens.",
    )
    labels = serializers.DictField(child=Verbatim(max_length=200), required=False)
    tolerations = serializers.ListField(child=label_key(), required=False, max_length=32, help_text="Taint keys.")
    retries = serializers.IntegerField(min_value=0, max_value=100, default=0, help_text="After its own failures.")
    queue_timeout = Duration(
        source="queue_timeout_s", required=False, allow_null=True, help_text="It fails if one wait lasts this long."
    )
    lease = Duration(
        source="lease_s", required=False, allow_null=True, help_text="It is cancelled unless renewed this often."
    )
    concurrency_group = serializers.CharField(
        max_length=200, required=False, allow_blank=True, help_text="It replaces the team's older job in this group."
    )
    exclusive = serializers.BooleanField(default=False, help_text="Each worker has its node to itself.")
    movable = serializers.BooleanField(default=True, help_text="False: never moved to make room for a gang.")

    def validate_name(self, name: str) -> str:
        if len(name.splitlines()) > 1:
            raise serializers.ValidationError("A name is one line.")
        return name

    def validate_concurrency_group(self, group: str) -> str:
        if not group.isprintable():
            raise serializers.ValidationError("A group's name is one line of printable characters.")
        return group

    def validate_env(self, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            check_variable(name)
        return env

    def validate_ports(self, ports: list[int]) -> list[int]:
        return list(dict.fromkeys(ports))

    def validate_labels(self, labels: dict[str, str]) -> dict[str, str]:
        for name in labels:
            if not 0 < len(name) <= 100 or not name.isprintable():
                raise serializers.ValidationError(f"{name[:40]!r} is not 1 to 100 printable characters.")
        return labels

    def _check_request(self, attrs: dict[str, Any]) -> None:
        slices = [name for name in ("mig", "gpu_memory", "shared") if attrs.get(name) or attrs.get(f"{name}_bytes")]
        if len(slices) > 1:
            raise serializers.ValidationError({slices[1]: "Give only one of mig, gpu_memory and shared."})
        if not slices and "gpus" not in attrs:
            raise serializers.ValidationError({"gpus": "This field is required, or one of mig, gpu_memory and shared."})
        attrs.setdefault("gpus", 1)
        if slices and attrs.get("locality"):
            raise serializers.ValidationError({"locality": "Locality is promised only for whole GPUs."})
        if slices and attrs["exclusive"]:
            raise serializers.ValidationError({"exclusive": "A job on slices cannot have a node to itself."})

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        self._check_request(attrs)
        mounts = [volume["path"] for volume in attrs.get("volumes", [])]
        if "/" in mounts or len(set(mounts)) < len(mounts):
            raise serializers.ValidationError({"volumes": "Each volume needs a folder of its own, below /."})
        folders = ["/", *mounts, *(secret["path"] for secret in attrs.get("secrets", []) if "path" in secret)]
        if len(set(folders)) < len(folders):
            raise serializers.ValidationError({"secrets": "Each Secret needs a folder of its own, below /."})
        if attrs.get("ports") and attrs["kind"] == Job.Kind.BATCH:
            raise serializers.ValidationError({"ports": "Only a job whose kind is service or interactive has ports."})
        checkpoint = attrs.get("checkpoint")
        if checkpoint and not any(is_within(checkpoint["path"], mount) for mount in mounts):
            message = f"{checkpoint['path']} is on none of the job's volumes, so a save would vanish with its pod."
            raise serializers.ValidationError({"checkpoint": {"path": message}})
        return attrs


class CheckpointReportSpec(Strict):
    path = AbsolutePath(help_text="What the next attempt resumes from; inside the job's checkpoint folder.")
    step = serializers.IntegerField(min_value=0, max_value=2**62, required=False, allow_null=True)
    complete = serializers.BooleanField(default=True, help_text="False: the save has only begun.")
    age_seconds = serializers.IntegerField(
        min_value=0, max_value=2**31, default=0, help_text="Of a report that comes late: how long ago this happened."
    )


class MaintenanceSpec(Strict):
    cluster = ByName(queryset=Cluster.objects.all())
    nodes = serializers.ListField(
        child=serializers.CharField(max_length=253),
        max_length=5000,
        default=list,
        help_text="Names of nodes, racks, blocks or pools; the whole cluster if absent.",
    )
    starts_at = Time(required=False, allow_null=True, help_text="Now, if absent.")
    ends_at = Time()
    reason = serializers.CharField(max_length=200, help_text="Everyone can read it.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        cluster, now = attrs["cluster"], timezone.now()
        attrs["starts_at"] = max(attrs.get("starts_at") or now, now)
        if attrs["ends_at"] <= attrs["starts_at"]:
            raise serializers.ValidationError({"ends_at": "The end must be in the future, and after the start."})
        _check_places(cluster, attrs["nodes"])
        return attrs


class UncordonSpec(Strict):
    cluster = ByName(queryset=Cluster.objects.all())
    nodes = serializers.ListField(
        child=serializers.CharField(max_length=253),
        min_length=1,
        max_length=20_000,
        help_text="Names of nodes, racks, blocks or pools.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        cordoned = set(attrs["cluster"].cordons.values_list("node", flat=True))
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
    known = {name for node, domains in cluster.nodes.values_list("name", "domains") for name in (node, *domains)}
    known.update(cluster.pools.values_list("name", flat=True))
    for name in names:
        if name not in known:
            hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, sorted(known), n=1))
            raise serializers.ValidationError({"nodes": f"{cluster} has nothing named {name!r}.{hint}"})
