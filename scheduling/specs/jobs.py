"""The spec of a job, and its conversion to and from the form in which templates and sweeps store it."""

import json
from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from scheduling.engine.types import MAX_WORKERS
from scheduling.models import Job
from scheduling.pods.roles import ROLE_FIELDS
from scheduling.specs.fields import AbsolutePath, PoolNames, Verbatim
from scheduling.specs.workers import Roles, WorkerSpec, roles_by_name, roles_in_order
from tenants.formats.scalars import resolve_scalars
from tenants.hardware.locality import PCIE_GENERATIONS, WITHIN
from tenants.models import Tier
from tenants.specs.base import ByName, Bytes, Duration, StrictSerializer

NEEDS_GPUS = "This field is required, or one of mig, gpu_memory and shared. It may be 0."
MAX_RETRIES = 100
MAX_INHERITED_BYTES = 2**20


class CheckpointPolicySpec(StrictSerializer):
    path = AbsolutePath(help_text="A folder on one of the job's volumes.")
    every = Duration(source="every_s", default=None, allow_null=True)
    on_notice = serializers.BooleanField(default=False, help_text="It saves and reports when it is given notice.")


class CheckpointReportSpec(StrictSerializer):
    path = AbsolutePath(help_text="What the next attempt resumes from; inside the job's checkpoint folder.")
    step = serializers.IntegerField(min_value=0, max_value=2**62, required=False, allow_null=True)
    complete = serializers.BooleanField(default=True, help_text="False: the save has only begun.")
    age_seconds = serializers.IntegerField(
        min_value=0, max_value=2**31, default=0, help_text="Of a report that comes late: how long ago this happened."
    )


class TopologySpec(StrictSerializer):
    level = serializers.CharField(max_length=40, help_text="One of the cluster's levels, such as rack.")
    required = serializers.BooleanField(default=False)  # type: ignore[assignment]  # moved aside by the metaclass


class LocalitySpec(StrictSerializer):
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


class _LeadingFields(StrictSerializer):
    """The fields with which a job is written first."""

    name = serializers.CharField(max_length=100)
    kind = serializers.ChoiceField(
        Job.Kind.choices, default=Job.Kind.BATCH, help_text="A service is started again until it is cancelled."
    )
    tenant = serializers.CharField(max_length=40, required=False, help_text="Needed if you are in several teams.")
    pool = PoolNames(source="pools", required=False, max_length=20, help_text="Any in which the team has quota.")
    tier = ByName(queryset=Tier.objects.all(), required=False, help_text=f"{Tier.DEFAULT} if absent.")


class JobSpec(_LeadingFields, WorkerSpec):
    unknown_key_hints = {"max_workers": "Unknown field. Give an elastic job's most workers as workers."}

    roles = Roles(required=False, help_text="Kinds of worker, by name and in order of rank. They start as one gang.")
    min_workers = serializers.IntegerField(
        min_value=1,
        max_value=MAX_WORKERS,
        required=False,
        allow_null=True,
        help_text="Makes it elastic: each attempt has from this many up to `workers`. Of roles, the last changes size.",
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
    topology = TopologySpec(required=False, allow_null=True)
    allow_spread = serializers.BooleanField(
        default=False, help_text="A gang starts across more racks than it needs, rather than wait for a closer place."
    )
    locality = LocalitySpec(required=False, allow_null=True, help_text="Inside each node.")
    time_limit = Duration(source="time_limit_s", required=False, allow_null=True, help_text="Of each attempt.")
    checkpoint = CheckpointPolicySpec(required=False, allow_null=True)
    labels = serializers.DictField(child=Verbatim(max_length=200), required=False)
    retries = serializers.IntegerField(
        min_value=0, max_value=MAX_RETRIES, default=0, help_text="After its own failures."
    )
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
    movable = serializers.BooleanField(default=True, help_text="False: never moved or paused to make room.")
    manifest = serializers.JSONField(
        required=False,
        allow_null=True,
        help_text="A Kubernetes object to run, or its YAML as text. It gives the name, the image and the GPUs.",
    )
    companions = serializers.ListField(
        child=serializers.DictField(),
        required=False,
        help_text="ConfigMaps, Secrets, claims and Services that go with the manifest. Answers leave out the Secrets.",
    )
    strict = serializers.BooleanField(
        required=False, write_only=True, help_text="Refuse a manifest of which Fairway would take over any field."
    )

    def to_internal_value(self, data: Any) -> Any:
        lacks_image = isinstance(data, Mapping) and "image" not in data and not data.get("roles")
        missing: dict[str, Any] = {"image": [self.error_messages["required"]]} if lacks_image else {}
        try:
            attrs = super().to_internal_value(data)
        except serializers.ValidationError as error:
            if missing and isinstance(error.detail, dict) and data.keys() <= self.fields.keys():
                raise serializers.ValidationError(
                    {str(key): each for key, each in error.detail.items()} | missing
                ) from None
            raise
        if missing:
            raise serializers.ValidationError(missing)
        return attrs

    def to_representation(self, instance: Any) -> dict[str, Any]:
        written = super().to_representation(instance)
        if written.get("manifest") is None:
            return {name: value for name, value in written.items() if name not in ("manifest", "companions")}
        written["companions"] = [each for each in written.get("companions", ()) if each.get("kind") != "Secret"]
        return {name: value for name, value in written.items() if name not in ("roles", "scratch")}

    def validate_name(self, name: str) -> str:
        if len(name.splitlines()) > 1:
            raise serializers.ValidationError("A name is one line.")
        return name

    def validate_concurrency_group(self, group: str) -> str:
        if not group.isprintable():
            raise serializers.ValidationError("A group's name is one line of printable characters.")
        return group

    def validate_labels(self, labels: dict[str, str]) -> dict[str, str]:
        for name in labels:
            if not 0 < len(name) <= 100 or not name.isprintable():
                raise serializers.ValidationError(f"{name[:40]!r} is not 1 to 100 printable characters.")
        return labels

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        attrs.pop("strict", None)
        if attrs.get("companions") and not attrs.get("manifest"):
            raise serializers.ValidationError({"companions": "These go only with a manifest."})
        slices = [name for name in ("mig", "gpu_memory", "shared") if attrs.get(name) or attrs.get(f"{name}_bytes")]
        if len(slices) > 1:
            raise serializers.ValidationError({slices[1]: "Give only one of mig, gpu_memory and shared."})
        if slices:
            attrs.setdefault("gpus", 1)
        _check_worker(attrs, {}, attrs["kind"])
        if attrs.get("roles"):
            _complete_roles(attrs)
        elif "gpus" not in attrs:
            raise serializers.ValidationError({"gpus": NEEDS_GPUS})
        if slices and attrs.get("locality"):
            raise serializers.ValidationError({"locality": "Locality is promised only for whole GPUs."})
        if slices and attrs["exclusive"]:
            raise serializers.ValidationError({"exclusive": "A job on slices cannot have a node to itself."})
        for_gpus = [*slices, *filter(attrs.get, ("locality", "exclusive"))]
        if for_gpus and not any(role["gpus"] for role in attrs.get("roles") or [attrs]):
            raise serializers.ValidationError({for_gpus[0]: "This is for a job with GPUs, and gpus is 0."})
        return attrs


def _complete_roles(job: dict[str, Any]) -> None:
    """Gives each role its `workers` and `gpus`, and the job the image and ports that stand for it on pages."""
    inherited = json.dumps([job.get(name) for name in (*ROLE_FIELDS, "labels")])
    if len(job["roles"]) * len(inherited) > MAX_INHERITED_BYTES:
        raise serializers.ValidationError(
            {"roles": "With what each inherits, these come to more than the limit of 1 MiB."}
        )
    for role in job["roles"]:
        for name in ("gpus", "image"):
            if name not in role and name not in job:
                problem = "This field is required, in the role or on the job." + " It may be 0." * (name == "gpus")
                raise serializers.ValidationError({"roles": {role["name"]: {name: problem}}})
        try:
            _check_worker(role, job, job["kind"])
        except serializers.ValidationError as error:
            raise serializers.ValidationError({"roles": {role["name"]: error.detail}}) from None
        role.update(workers=role.get("workers", job["workers"]), gpus=role.get("gpus", job.get("gpus")))
    if (workers := sum(role["workers"] for role in job["roles"])) > MAX_WORKERS:
        raise serializers.ValidationError(
            {"roles": f"These have {workers:,} workers, and the limit is {MAX_WORKERS:,}."}
        )
    job.setdefault("image", max(job["roles"], key=lambda role: role["workers"] * role["gpus"]).get("image"))
    if not any(role.get("wait_for", True) for role in job["roles"]):
        raise serializers.ValidationError({"roles": "With wait_for false in every role, the job would never end."})
    if any("ports" in role for role in job["roles"]):  # a job's address leads to the first role that has ports
        ports = [role.setdefault("ports", job.get("ports", [])) for role in job["roles"]]
        job["ports"] = next(filter(None, ports), [])


def _check_worker(own: Mapping[str, Any], inherited: Mapping[str, Any], kind: str) -> None:
    """Checks the fields of a job, or those of a role together with what it inherits."""
    fields = {**inherited, **own}
    mounts = [volume["path"] for volume in fields.get("volumes", [])]
    if "/" in mounts or len(set(mounts)) < len(mounts):
        raise serializers.ValidationError({"volumes": "Each volume needs a folder of its own, below /."})
    folders = ["/", *mounts, *(secret["path"] for secret in fields.get("secrets", []) if "path" in secret)]
    if len(set(folders)) < len(folders):
        name, noun = ("secrets", "Secret") if "secrets" in own else ("volumes", "volume")
        raise serializers.ValidationError({name: f"Each {noun} needs a folder of its own, below /."})
    if own.get("ports") and kind == Job.Kind.BATCH:
        raise serializers.ValidationError({"ports": "Only a job whose kind is service or interactive has ports."})


def write_for_resubmitting(job: Job) -> dict[str, Any]:
    """Returns a job's spec without the pools that Fairway chose for it, which a copy would take for a given order."""
    return {name: value for name, value in JobSpec(job).data.items() if not (name == "pool" and job.any_pool)}


def to_stored(job: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a submitted job in a form that means the same when it is read back from a JSON column.

    Its roles become a list, since PostgreSQL sorts the keys of a map. The unquoted YAML scalars in its pods get their
    types, since JSON would quote them as text.
    """
    roles = roles_in_order(job["roles"]) if isinstance(job.get("roles"), dict) else job.get("roles")
    return _with_typed_pod(job) | ({"roles": [_with_typed_pod(role) for role in roles]} if roles else {})


def _with_typed_pod(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: resolve_scalars(value) if name == "pod" else value for name, value in fields.items()}


def from_stored(job: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored job with its roles as a map again."""
    return {**job, "roles": roles_by_name(job["roles"])} if isinstance(job.get("roles"), list) else dict(job)
