"""What figures are grouped and filtered by."""

from collections.abc import Mapping
from typing import NamedTuple

from django.db.models import BigIntegerField, F
from django.db.models.expressions import Combinable
from django.db.models.functions import Cast, Coalesce

from tenants.devices import WHOLE

SIZES = {
    "single": "1 GPU or less",
    "small": "2 to 8 GPUs",
    "medium": "9 to 32 GPUs",
    "large": "33 to 128 GPUs",
    "huge": "Over 128 GPUs",
}
_MOST_GPUS = {"single": 1, "small": 8, "medium": 32, "large": 128}
ANY_STOP = "any"
STOPS = {
    "reclaim": "Preempted: reclaim",
    "tier": "Preempted: higher tier",
    "fair_share": "Preempted: fair share",
    "backfill": "Preempted: backfill ended",
    "move": "Moved",
    "preempted": "Preempted: no rule recorded",
    "drained": "Drained",
    "node_failed": "Lost a node",
    "evicted": "Lost a worker",
    "gpu_fault": "Lost a GPU",
}
HEADINGS = {"tenant": "Team", "person": "Person", "pool": "Pool", "tier": "Tier", "size": "Job size", "stop": "Stop"}


class Labels(NamedTuple):
    """Of one attempt or one wait. Each is also a parameter that keeps only those with that label."""

    tenant: str
    pool: str
    person: str
    tier: str
    size: str
    stop: str = ""  # what interrupted the attempt, if anything did

    def match(self, filters: Mapping[str, str]) -> bool:
        return all(
            bool(self.stop) if (name, value) == ("stop", ANY_STOP) else getattr(self, name) == value
            for name, value in filters.items()
        )


def job_columns(path: str = "") -> tuple[Combinable, ...]:
    """A job's person, its tier, and its size in units. A team's token counts as a person."""
    units = Cast(f"{path}workers", BigIntegerField()) * F(f"{path}gpus") * F(f"{path}device_units")
    return Coalesce(f"{path}owner__username", f"{path}submitted_by"), F(f"{path}tier__name"), units


def size_of(units: int) -> str:
    return next((name for name, most in _MOST_GPUS.items() if units <= most * WHOLE), "huge")


def in_words(dimension: str, value: str) -> str:
    return {"size": SIZES, "stop": STOPS | {ANY_STOP: "Any"}}.get(dimension, {}).get(value, value)
