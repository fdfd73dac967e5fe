"""What figures are grouped and filtered by."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scheduling.reports.archive.sorting import Column
from tenants.hardware.accelerators import WHOLE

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


def size_of(units: int) -> str:
    return next((name for name, most in _MOST_GPUS.items() if units <= most * WHOLE), "huge")


def units_in(size: str) -> int:
    """Of some job of this size."""
    return _MOST_GPUS.get(size, max(_MOST_GPUS.values()) + 1) * WHOLE


def sizes_of(units: Column) -> Column:
    """Each as its place in SIZES."""
    return sum((units > most * WHOLE for most in _MOST_GPUS.values()), np.zeros(len(units), np.uint8))


def describe_label(dimension: str, value: str) -> str:
    return {"size": SIZES, "stop": STOPS | {ANY_STOP: "Any"}}.get(dimension, {}).get(value, value)
