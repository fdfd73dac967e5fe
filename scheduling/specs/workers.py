"""The fields that describe a worker's pod. A job has them, and each of its roles may override them."""

import re
from typing import Any

from rest_framework import serializers

from scheduling.engine.types import MAX_ROLES, MAX_WORKERS
from scheduling.pods.requests import main_container
from scheduling.specs.fields import AbsolutePath, Command, Verbatim, check_variable, object_name
from tenants.formats.labels import NOTICE_DIR, is_run_name
from tenants.specs.base import Bytes, Cpu, Measure, StrictSerializer
from tenants.specs.fleet import label_key
from tenants.specs.pods import NodeLabels, PodLayer, Quantities, is_within

AUTO = "auto"
AUTO_HELP = f"Per worker. If absent or {AUTO}, its GPUs' share of the node, or the team's default where that applies."
ROLE_NAME = "[a-z]([a-z0-9-]{0,38}[a-z0-9])?"  # it is part of host names and of variables' names


class MeasureOrAuto(Measure):
    """An amount that may be left to Fairway. That is stored as None and written `auto`, so the field is always text."""

    def validate_empty_values(self, data: Any) -> tuple[bool, Any]:
        return (True, None) if data in (None, AUTO) else super().validate_empty_values(data)

    def get_attribute(self, instance: Any) -> Any:
        return super().get_attribute(instance) or 0  # a serializer would write None as null

    def to_representation(self, value: int) -> str:
        return super().to_representation(value) if value else AUTO


class CpuOrAuto(MeasureOrAuto, Cpu):
    pass


class BytesOrAuto(MeasureOrAuto, Bytes):
    pass


class MountPath(AbsolutePath):
    def to_internal_value(self, data: Any) -> str:
        if is_within(path := super().to_internal_value(data), NOTICE_DIR):
            raise serializers.ValidationError(f"{NOTICE_DIR} is reserved for the notice file.")
        return path


class VolumeSpec(StrictSerializer):
    claim = object_name("PersistentVolumeClaim")
    path = MountPath()
    sub_path = serializers.CharField(
        max_length=1000,
        required=False,
        allow_blank=True,
        help_text="A folder of the claim to mount; its root if absent.",
    )
    read_only = serializers.BooleanField(required=False)  # type: ignore[assignment]  # moved aside by the metaclass

    def validate_sub_path(self, path: str) -> str:
        if path.startswith("/") or ".." in path.split("/") or not path.isprintable():
            raise serializers.ValidationError("This is a folder inside the claim, such as v3/train, with no leading /.")
        return path


class SecretSpec(StrictSerializer):
    """A Secret in the team's namespace. With only a name, each of its keys becomes a variable."""

    name = object_name("Secret")
    key = serializers.RegexField(
        r"\A[A-Za-z0-9_.-]{1,253}\Z", required=False, help_text="Only this key, as a variable."
    )
    env = serializers.CharField(required=False, help_text="That variable's name; the key's if absent.")
    path = MountPath(required=False, help_text="Or a folder in which each key becomes a file.")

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


class WorkerSpec(StrictSerializer):
    image = serializers.RegexField(
        r"\A[A-Za-z0-9][A-Za-z0-9._:/@+-]*\Z",
        max_length=500,
        required=False,
        error_messages={"invalid": "This is not an image reference, such as registry.example.com/train:1.4."},
    )
    command = Command(required=False, max_length=1000)
    workers = serializers.IntegerField(min_value=1, max_value=MAX_WORKERS, default=1)
    gpus = serializers.IntegerField(
        min_value=0, max_value=1024, required=False, help_text="Per worker, and it may be 0; for slices, 1 if absent."
    )
    cpu = CpuOrAuto(source="cpu_millis", required=False, help_text=AUTO_HELP)
    memory = BytesOrAuto(source="memory_bytes", required=False, help_text=AUTO_HELP)
    scratch = Bytes(source="scratch_bytes", required=False, help_text="Local disk per worker; 100Gi if absent.")
    resources = Quantities(
        required=False,
        refused={name: f"Use the field {name}, beside resources." for name in ("cpu", "memory")},
        help_text="What else each worker needs of its node, such as huge pages or network adapters.",
    )
    node_selector = NodeLabels(required=False, help_text="Labels that each worker's node must have.")
    tolerations = serializers.ListField(child=label_key(), required=False, max_length=32, help_text="Taint keys.")
    volumes = serializers.ListField(child=VolumeSpec(), required=False, max_length=32)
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
    pod = PodLayer(required=False, help_text="Part of a PodTemplateSpec. The main container is named worker.")

    def validate_env(self, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            check_variable(name)
        return env

    def validate_ports(self, ports: list[int]) -> list[int]:
        return list(dict.fromkeys(ports))


class RoleSpec(WorkerSpec):
    """What differs from the job. `env`, `resources`, `node_selector` and `pod` add to the job's; the rest replace."""

    unknown_key_hints = {"min_workers": "Give this for the whole job, and list the role that changes size last."}

    workers = serializers.IntegerField(min_value=1, max_value=MAX_WORKERS, required=False)
    wait_for = serializers.BooleanField(
        required=False,
        help_text="The job has succeeded when these roles have, and the rest are stopped. If none says so, the first.",
    )


class Roles(serializers.DictField):
    """A map from names to roles, in order of rank, which is kept as a list of entries that each have a `name`.

    That list is accepted too, for clients and databases whose maps have no order.
    """

    child = RoleSpec()

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict | list) and len(data) > MAX_ROLES:
            raise serializers.ValidationError(f"This has {len(data):,} roles, and the limit is {MAX_ROLES}.")
        by_name = roles_by_name(data) if isinstance(data, list) else data
        if not isinstance(by_name, dict):
            raise serializers.ValidationError(
                "Give each role under its name, such as {trainer: {workers: 4, gpus: 8}}."
            )
        for name in by_name:
            if not re.fullmatch(ROLE_NAME, name):
                problem = "Use up to 40 lower-case letters, digits and hyphens, from a letter to a letter or a digit."
                raise serializers.ValidationError({name: problem})
        given: dict[str, Any] = {name: {} if role is None else role for name, role in by_name.items()}
        return roles_in_order(super().to_internal_value(given))

    def to_representation(self, value: Any) -> dict[str, Any]:
        roles = {}
        for entry in value:
            # Of a job made with kubectl, whose template has no place in a spec.
            image = {"image": main_container(entry["template"]["spec"]).get("image")} if "template" in entry else {}
            sizes = {name: entry[name] for name in ("workers", "gpus") if name in entry}
            roles[entry["name"]] = sizes | self.child.to_representation(entry | image)
        return roles


def roles_in_order(roles: dict[str, Any]) -> list[dict[str, Any]]:
    """Converts a map of roles to the list that keeps their order in any database."""
    return [{"name": name, **(role or {})} for name, role in roles.items()]


def roles_by_name(entries: list[Any]) -> dict[str, Any]:
    """Converts a list of roles, each with a `name`, to the map in which people write them."""
    roles: dict[str, Any] = {}
    for index, entry in enumerate(entries):
        if not (isinstance(entry, dict) and isinstance(name := entry.get("name"), str) and name):
            raise serializers.ValidationError({str(index): {"name": "Each role needs a name."}})
        if name in roles:
            raise serializers.ValidationError({str(index): {"name": f"Two roles are named {name[:40]}."}})
        roles[name] = {key: value for key, value in entry.items() if key != "name"}
    return roles
