from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.text import capfirst

from scheduling.specs import JobSpec
from tenants.actor import Actor, Role
from tenants.forms.base import SpecForm
from tenants.forms.controls import SpecField, choice_of, code_box
from tenants.localities import WITHIN
from tenants.models import Cluster, Pool, Tenant, Tier

SIMULATION_HINT = (
    " On a simulated cluster these steer the program: SIMULATED_RUNTIME (a duration; 1h, or N for the command"
    " “sleep N”), SIMULATED_SAVE (how long a save takes: 3s, or never) and SIMULATED_EXIT_CODE."
)


class JobForm(SpecForm):
    spec = JobSpec
    layout = {
        "Program": ("name", "tenant", "image", "command", "env", "kind", "ports"),
        "Size": ("workers", "gpus", "cpu", "memory", "scratch"),
        "Less than a GPU": ("mig", "gpu_memory", "shared"),
        "Scheduling": ("pool", "tier", "topology.level", "time_limit", "topology.required"),
        "Inside a node": ("locality.within", "locality.pcie_generation", "locality.required"),
        "Storage and checkpoints": ("volumes", "checkpoint.path", "checkpoint.every", "checkpoint.on_notice"),
        "Secrets": ("secrets", "pull_secrets"),
        "More": ("retries", "tolerations", "labels"),
    }
    labels = {
        "tenant": "Team",
        "env": "Environment",
        "gpus": "GPUs per worker",
        "mig": "MIG profile",
        "shared": "Share a GPU by time",
        "pool": "Pools",
        "topology.level": "Keep within one",
        "topology.required": "Wait rather than spread",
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
        "gpus": "",
        "pool": "In order of preference; any in which the team has quota, if empty.",
        "tier": "Its priority inside the team.",
        "topology.level": "A gang always takes the fewest that it can.",
        "topology.required": "Never start it across more than one.",
        "locality.within": "The job’s page says which guarantee each attempt got.",
        "locality.required": "It is refused if no node can promise this.",
        "volumes": "PersistentVolumeClaims in the team's namespace, and where to mount them.",
        "checkpoint.on_notice": "It saves and reports when given notice, so a stop loses no work and it borrows first.",
        "labels": "One name=value a line.",
        "movable": "It may be checkpointed and moved to make room for a gang.",
    }
    examples = {
        "name": "finetune",
        "image": "registry.example.com/train:1.4",
        "command": "torchrun train.py",
        "mig": "1g.10gb",
        "gpu_memory": "18Gi",
        "locality.pcie_generation": "5",
        "ports": "8888",
        "time_limit": "12h",
        "checkpoint.path": "/ckpt",
        "checkpoint.every": "30m",
    }

    def __init__(self, data: QueryDict | None, actor: Actor, **initial: Any) -> None:
        self.teams = list(
            Tenant.objects.visible_to(actor, Role.MEMBER).present().teams().values_list("name", flat=True)
        )
        self.clusters = list(Cluster.objects.all())
        super().__init__(data, **{"gpus": 1, "tier": Tier.DEFAULT} | initial)
        self.fields["pool"].widget.attrs["placeholder"] = ", ".join(Pool.objects.values_list("name", flat=True))
        if any(cluster.is_simulated for cluster in self.clusters):
            self.fields["env"].help_text = self.hints["env"] + SIMULATION_HINT

    def control_for(self, path: str, field: SpecField) -> forms.Field:
        match path:
            case "tenant":
                return forms.CharField(required=False, widget=choice_of(self.teams))
            case "command":
                return forms.CharField(required=False, widget=code_box())
            case "locality.within":
                choices = [("", "No preference"), *((name, capfirst(text)) for name, text in WITHIN.items())]
                return forms.CharField(required=False, widget=forms.Select(choices=choices))
            case "topology.level":
                levels = dict.fromkeys(level for cluster in self.clusters for level in cluster.levels)
                return forms.CharField(required=False, widget=choice_of(list(levels), "No preference"))
        return super().control_for(path, field)
