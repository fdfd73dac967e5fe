"""The result of surveying a cluster: the GPU models, topology and queues that an import could use."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

MAX_NAME_LENGTH = 40


@dataclass(frozen=True)
class FoundQuota:
    """A quota that the cluster's own queues give, in GPUs of one model."""

    own: int = 0  # the guarantee, not counting the children's, as in Kueue
    limit: int | None = None
    lend_limit: int | None = None
    weight: float = 1


@dataclass(frozen=True)
class FoundTenant:
    """A team or a department that one of the cluster's own queues stands for."""

    name: str
    source: str  # such as "ClusterQueue vision"
    is_team: bool
    parent: str | None = None
    namespace: str = ""  # "": none was found
    quotas: dict[str, FoundQuota] = field(default_factory=dict)  # keyed as Survey.gpus is


@dataclass(frozen=True)
class Survey:
    """What one survey found, regardless of what the portal has. It is stored as JSON under these field names."""

    gpus: dict[str, int] = field(default_factory=dict)  # by model, or by `describe_node_set` where pools divide one
    preset: str = ""  # the one that fits the nodes best
    topology: list[dict[str, str]] = field(default_factory=list)  # the preset's levels that some node is labelled with
    absent_labels: list[str] = field(default_factory=list)  # of the cluster's own topology: those that no node has
    tenants: list[FoundTenant] = field(default_factory=list)  # each after its parent
    notes: list[str] = field(default_factory=list)  # on what cannot be carried over, or was guessed
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by model, the other fields of its new pool

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Survey":
        """Rebuilds a survey from the result of `dataclasses.asdict`."""
        tenants = [
            FoundTenant(**tenant | {"quotas": {model: FoundQuota(**q) for model, q in tenant["quotas"].items()}})
            for tenant in data["tenants"]
        ]
        return replace(cls(**data), tenants=tenants)


class Notes:
    """Collects remarks on an import, so that each sentence appears once, followed by all its subjects."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, sentence: str, subject: str) -> None:
        self._subjects.setdefault(sentence, {})[subject] = None

    def sentences(self) -> list[str]:
        return [f"{sentence}: {', '.join(subjects)}." for sentence, subjects in self._subjects.items()]


def choose_free_name(candidates: Iterable[str], taken: Container[str]) -> str:
    """Returns the first candidate that is free once made a valid name, or else the last one with a number added."""
    name = ""
    for candidate in candidates:
        name = re.sub("[^a-z0-9]+", "-", candidate.lower()).strip("-")[:MAX_NAME_LENGTH].rstrip("-")
        if name and name not in taken:
            return name
    numbered = (f"{name[: MAX_NAME_LENGTH - 6].rstrip('-')}-{number}" for number in count(2))
    return next(name for name in numbered if name not in taken)
