"""The job form, which is built from `JobSpec`, and the functions that fill it in from an existing job."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from django import forms
from django.http import QueryDict
from django.utils.text import capfirst

from scheduling.credentials.masking import mask_for, masked_job
from scheduling.forms.roles import RoleCards
from scheduling.models import Job
from scheduling.pods.elastic import ElasticPolicy
from scheduling.snapshot.flavors import list_mig_profiles
from scheduling.specs.jobs import JobSpec, from_stored, write_for_resubmitting
from scheduling.specs.workers import AUTO
from tenants.actor import Actor, Role
from tenants.formats.credentials import HIDDEN
from tenants.formats.documents import write_document
from tenants.formats.units import NUMBER
from tenants.forms.base import SpecForm, fields_by_path
from tenants.forms.controls import SpecField, TolerantSelect, code_box, default_of, name_select
from tenants.hardware.locality import WITHIN
from tenants.models import Cluster, Pool, Tenant, Tier
from tenants.specs.base import Duration

SIMULATION_HINT = (
    " On a simulated cluster these steer the program: SIMULATED_RUNTIME (a duration; 1h, or N for the command"
    " “sleep N”), SIMULATED_SAVE (how long a save takes: 3s, or never) and SIMULATED_EXIT_CODE."
)
# The sections that are closed until they are needed, and what each holds.
FOLDED = {
    "Kubernetes manifest": "Paste a Job, PyTorchJob, JobSet, RayJob or the like",
    "Roles": "Several kinds of worker, such as trainers, rollouts and a head",
    "Resources": "CPU, memory, scratch disk, huge pages and adapters",
    "Pod": "Service account, init containers, sidecars and the rest",
    "Less than a GPU": "MIG and time slices",
    "Secrets": "Variables, files and registry credentials",
    "Notebook or service": "Kind and ports",
    "Placement": "Pools, racks and node labels",
    "Inside a node": "NUMA, PCIe and NVLink",
    "Pipelines": "When to give it up",
    "More": "Retries, tolerations, labels and moves",
}
GROUPS = ("topology", "locality", "checkpoint")  # nested specs whose fields each have their own control
LEFT_EMPTY = ("workers", "retries")  # shown empty, since their defaults would override a manifest
# Placeholders for the name and image, so that the dry run need not wait for them to be typed.
UNNAMED = {"name": "unnamed", "image": "unnamed"}


@dataclass(frozen=True)
class Section:
    """One section of the job form, which can be rendered as a form of its own."""

    heading: str
    fields: list[forms.BoundField]

    @property
    def is_folded(self) -> bool:
        return self.heading in FOLDED

    @property
    def summary(self) -> str:
        return FOLDED.get(self.heading, "")

    @property
    def is_in_use(self) -> bool:
        """Whether any of its fields is filled in or has an error, so that it must be shown open."""
        return any(field.errors or _as_text(field.value()) != _as_text(field.field.initial) for field in self.fields)

    def sections(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [("" if self.is_folded else self.heading, self.fields)]


def _as_text(value: object) -> str:
    return str(value) if value and value != "0" else ""


def clone_job(job: Job, actor: Actor) -> dict[str, Any]:
    """Returns a job's spec for submitting it again, with other people's credentials masked."""
    return without_manifest_fields(masked_job(write_for_resubmitting(job), mask_for(job, actor)))


def without_manifest_fields(written: dict[str, Any]) -> dict[str, Any]:
    """Returns a spec without the fields that its manifest also sets, which would override an edit of the manifest."""
    if not (manifest := written.get("manifest")):
        return written
    said = ("image", "command", "env", "gpus", *["workers"] * (manifest["kind"] != "Pod"))
    if manifest["kind"] == "PyTorchJob" and ElasticPolicy(manifest).get_range():
        said += ("min_workers",)
    return {name: value for name, value in written.items() if name not in said}


def initial_from(job: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the form's initial values for a job spec.

    The concurrency group is left out, so that a copy does not cancel its original.
    """
    if not job:
        return {}
    spec = JobSpec(data=job)
    # A template may use shorthand, which validation expands. One that is no longer valid is shown as it is, to be
    # fixed.
    is_valid_spec = not job.get("manifest") and spec.is_valid()
    written = spec.to_representation(spec.validated_data) if is_valid_spec else from_stored(job)
    # Validation has copied `workers` and `gpus` into each role, and on the job they would be totals.
    if is_valid_spec and written.get("roles"):
        written |= {"workers": None, "gpus": None}
    initial: dict[str, Any] = {}
    for name, value in written.items():
        if name == "manifest" and value:
            documents = (value, *job.get("companions", ()))
            initial[name] = "\n---\n".join(d if isinstance(d, str) else write_document(d).strip() for d in documents)
        elif name in GROUPS and isinstance(value, Mapping):
            initial |= {f"{name}.{inner}": each for inner, each in value.items()}
        elif name == "command" and isinstance(value, list):
            initial[name] = shlex.join(map(str, value))
        elif (
            value is not None and name != "concurrency_group" and (name, value) not in (("cpu", AUTO), ("memory", AUTO))
        ):
            initial[name] = value
    for path, field in fields_by_path(spec):
        if isinstance(field, Duration) and re.fullmatch(NUMBER, str(initial.get(path))):
            initial[path] = f"{initial[path]}s"  # a form takes no bare number
    return initial


class JobForm(SpecForm):
    """The form that submits a job. A field that is added to `JobSpec` appears in it by itself."""

    spec = JobSpec
    omitted: ClassVar[Sequence[str]] = ("companions", "strict")  # a manifest's box takes several documents
    layout = {
        "Kubernetes manifest": ("manifest",),
        "Job": ("name", "tenant", "image", "command", "env", "workers", "min_workers", "gpus", "tier", "time_limit"),
        "Roles": ("roles",),
        "Storage and checkpoints": ("volumes", "checkpoint.path", "checkpoint.every", "checkpoint.on_notice"),
        "Resources": ("cpu", "memory", "scratch", "resources"),
        "Pod": ("pod",),
        "Less than a GPU": ("mig", "gpu_memory", "shared"),
        "Secrets": ("secrets", "pull_secrets"),
        "Notebook or service": ("kind", "ports"),
        "Placement": ("pool", "topology.level", "topology.required", "allow_spread", "node_selector"),
        "Inside a node": ("locality.within", "locality.pcie_generation", "locality.required"),
        "Pipelines": ("queue_timeout", "lease", "concurrency_group"),
        "More": ("retries", "tolerations", "labels"),
    }
    labels = {
        "manifest": "Manifest",
        "resources": "Other resources",
        "pod": "Part of a pod template",
        "tenant": "Team",
        "env": "Environment",
        "min_workers": "Fewest workers",
        "gpus": "GPUs per worker",
        "mig": "MIG profile",
        "shared": "Share a GPU by time",
        "pool": "Pools",
        "topology.level": "Keep within one",
        "topology.required": "Wait rather than spread",
        "allow_spread": "Spread rather than wait",
        "locality.within": "A worker’s GPUs on",
        "locality.pcie_generation": "PCIe generation",
        "locality.required": "Wait rather than do without",
        "checkpoint.path": "Checkpoint folder",
        "checkpoint.every": "Saves every",
        "checkpoint.on_notice": "Saves on notice",
    }
    hints = {
        "tenant": "",
        "command": "Split into words as a shell would; the image's own if empty.",
        "env": "One NAME=value a line.",
        "kind": "A service is started again until it is cancelled. A notebook is interactive.",
        "ports": "For a service or a notebook. Its page then says how to connect.",
        "secrets": "Of the team's namespace. Give a key for one variable, a path for files, or neither for a variable "
        "per key.",
        "workers": "They start together, or not at all.",
        "min_workers": "Makes it elastic: it starts on what is free, and shrinks rather than stops. If it saves "
        "checkpoints, it also grows.",
        "gpus": "0 for a job that needs none.",
        "manifest": "It runs as written, and may come with its ConfigMaps, Secrets, claims and Services. Whatever you "
        "fill in below wins over it.",
        "roles": "An empty input takes the job's value. The job ends with its first role, or with those that it is to "
        "wait for, and the others are then stopped.",
        "cpu": "Per worker. If empty, its GPUs' share of the node, or the team's default.",
        "memory": "Per worker. If empty, its GPUs' share of the node, or the team's default.",
        "resources": "Per worker, one name=quantity a line. A pool may add its network adapters by itself.",
        "node_selector": "Labels that each worker's node must have, one name=value a line.",
        "pod": "YAML that is laid over the fields of this form. The job's own container is named worker.",
        "pool": "In order of preference. If empty, whichever of the team's pools can start it soonest.",
        "mig": "For each GPU of each role.",
        "tier": "Its priority inside the team.",
        "topology.level": "A gang always takes the fewest that it can.",
        "topology.required": "Never start it across more than one.",
        "locality.within": "The job’s page says which guarantee each attempt got.",
        "locality.required": "It is refused if no node can promise this.",
        "volumes": "PersistentVolumeClaims in the team's namespace, and where to mount them. A sub path mounts only "
        "that folder of the claim.",
        "checkpoint.on_notice": "It saves and reports when given notice, so a stop loses no work and it borrows first.",
        "lease": "It is cancelled unless a program renews it this often, through the API. This page does not.",
        "concurrency_group": "It cancels those of this group's jobs that you could. A copy leaves it out.",
        "labels": "One name=value a line.",
        "movable": "It may be checkpointed, and then moved for a gang or paused for a new job.",
    }
    examples = {
        "name": "finetune",
        "image": "registry.example.com/train:1.4",
        "command": "torchrun train.py",
        "workers": "1",
        "gpus": "1",
        "retries": "0",
        "manifest": "apiVersion: batch/v1\nkind: Job\nmetadata: {name: finetune}\nspec: ...",
        "resources": "hugepages-2Mi=5Gi",
        "node_selector": "topology.kubernetes.io/zone=east-1a",
        "pod": "spec:\n  serviceAccountName: s3-reader\n  containers:\n  - {name: worker, workingDir: /src}",
        "gpu_memory": "18Gi",
        "locality.pcie_generation": "5",
        "ports": "8888",
        "time_limit": "12h",
        "queue_timeout": "30m",
        "checkpoint.path": "/ckpt",
        "checkpoint.every": "30m",
    }

    def __init__(self, data: QueryDict | None, actor: Actor, **initial: Any) -> None:
        self.teams = list(Tenant.objects.visible_to(actor, Role.MEMBER).not_removed().teams())
        self.clusters = list(Cluster.objects.all())
        super().__init__(data, **initial)
        for name in LEFT_EMPTY:
            self.fields[name].initial = None
        self.fields["image"].widget.attrs["aria-required"] = "true"
        self.fields["pool"].widget.attrs["placeholder"] = ", ".join(Pool.objects.values_list("name", flat=True))
        if any(cluster.is_simulated for cluster in self.clusters):
            self.fields["env"].help_text = self.hints["env"] + SIMULATION_HINT

    def fields_with_hidden_values(self) -> list[str]:
        """Returns the labels of the fields that still have the mask of someone else's credential."""
        return [str(field.label) for field in self if HIDDEN in str(field.value())]

    def parts(self) -> Iterator[Section]:
        return (Section(heading, fields) for heading, fields in self.sections())

    def values(self) -> dict[str, Any]:
        """Returns what was entered. With a manifest, that is only what differs from the empty form."""
        values = super().values()
        if not values.get("manifest"):
            return {"gpus": 1} | values
        untouched = {path: str(default_of(field)) for path, field in self.spec_fields.items() if path not in LEFT_EMPTY}
        given = {name: value for name, value in values.items() if str(value) != untouched.get(name)}
        return {name: value for name, value in given.items() if value or name == "movable"}

    def values_to_check(self) -> dict[str, Any]:
        """Returns what was entered, with placeholders for the name and image so that a dry run can go ahead."""
        values = self.values()
        return values if values.get("manifest") else UNNAMED | values

    def clean_manifest(self) -> str:
        text = str(self.cleaned_data["manifest"]).replace("\r\n", "\n")
        return text if text.strip() else ""

    def clean_command(self) -> str:
        # browsers send CRLF, even inside a quoted script
        return str(self.cleaned_data["command"]).replace("\r\n", "\n")

    def _add_field_error(self, path: str, problem: str, line: int | None) -> None:
        super()._add_field_error(
            path.removeprefix("job."), problem, line
        )  # as it is named inside a sweep or a template

    def control_for(self, path: str, field: SpecField) -> forms.Field:
        match path:
            case "tenant":
                return forms.CharField(required=False, widget=name_select([team.name for team in self.teams]))
            case "tier":
                tiers = [("", "The team's usual one"), *Tier.objects.values_list("name", "name")]
                return forms.CharField(required=False, widget=TolerantSelect(choices=tiers))
            case "mig":
                return forms.CharField(required=False, widget=TolerantSelect(choices=self._mig_choices))  # type: ignore[arg-type]
            case "roles":
                return RoleCards()
            case "manifest":
                return forms.CharField(required=False, strip=False, widget=code_box())
            case "command":
                return forms.CharField(required=False, widget=code_box())
            case "locality.within":
                choices = [("", "No preference"), *((name, capfirst(text)) for name, text in WITHIN.items())]
                return forms.CharField(required=False, widget=forms.Select(choices=choices))
            case "topology.level":
                levels = {level: level for cluster in self.clusters for level in cluster.levels}
                return forms.CharField(
                    required=False, widget=TolerantSelect(choices=[("", "No preference"), *levels.items()])
                )
        return super().control_for(path, field)

    def _mig_choices(self) -> list[tuple[str, str]]:
        """Returns the MIG profiles on offer. It is called only when the menu is drawn, which a dry run does not do."""
        profiles = list_mig_profiles(self.teams)
        offered = [(name, f"{name} (on offer in {', '.join(pools)})") for name, pools in profiles.items() if pools]
        uncut = [(name, f"{name} (waits for a new layout)") for name, pools in profiles.items() if not pools]
        return [("", "None"), *offered, *uncut]
