"""The `Reason` type, and helpers that name roles, resources and job fields in a reason's text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scheduling.engine.resources import GIB
from scheduling.engine.types import Job, PodSet

IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")


@dataclass(frozen=True, slots=True)
class Reason:
    """An explanation for a user. `code` is stable, `text` is a sentence, and `figures` are the numbers in it."""

    code: str
    text: str
    figures: Mapping[str, float] = field(default_factory=dict)
    field: str | None = None  # the job's field to change, if that would help


def has_roles(job: Job) -> bool:
    """Returns whether the job has more than one role."""
    return len(job.roles[job.pools[0]]) > 1


def role_suffix(job: Job, pods: PodSet) -> str:
    """Returns " of role NAME", to follow "worker" in a sentence, or nothing if the job has only one role."""
    return f" of role {pods.name}" if has_roles(job) else ""


def field_of(job: Job, pods: PodSet, name: str) -> str:
    """Returns the path of a role's field."""
    return f"roles.{pods.name}.{name}" if has_roles(job) else name


def resource_field(job: Job, pods: PodSet, resource: str) -> str:
    """Returns the path of the field that asks for this resource."""
    named = {"gpus": "gpus", "cpu": "cpu", "memory": "memory", "pods": "workers"}
    return field_of(job, pods, named.get(resource, "resources"))


def unit_of(resource: str) -> tuple[str, int]:
    """Returns the words that follow an amount of the resource, and how many of the engine's units make one."""
    if resource.startswith(IN_BYTES):
        return f"Gi of {resource}", GIB
    return {"gpus": ("GPUs", 1), "cpu": ("CPUs", 1000), "pods": ("pods", 1)}.get(resource, (f"of {resource}", 1))


def pluralize(number: float, noun: str) -> str:
    """Returns a count with its noun, such as "1 GPU" or "8 GPUs"."""
    return f"{round(number, 3):g} {noun}{'s' * (number != 1)}"


def join_words(parts: Sequence[str]) -> str:
    """Joins the parts as "a, b and c"."""
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def format_duration(seconds: float) -> str:
    """Returns a length of time such as "26 h 5 min", rounded down."""
    hours, minutes = divmod(int(seconds) // 60, 60)
    return " ".join([f"{hours} h"] * (hours > 0) + [f"{minutes} min"] * (minutes > 0)) or f"{int(seconds)} s"
