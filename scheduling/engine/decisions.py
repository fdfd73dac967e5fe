"""What the engine answers. Decisions are applied in order, each whole or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class PreemptionReason(StrEnum):
    """The only reasons for which one job is stopped for another."""

    RECLAIM = "reclaim"
    TIER = "tier"
    FAIR_SHARE = "fair_share"
    BACKFILL = "backfill"
    MOVE = "move"


@dataclass(frozen=True, slots=True)
class Start:
    job: int
    pool: str
    nodes: tuple[str, ...]  # by rank
    backfill_for: int | None = None


@dataclass(frozen=True, slots=True)
class Stop:
    job: int
    reason: PreemptionReason
    destination: tuple[str, ...] = ()  # the place held for a job that is moved


@dataclass(frozen=True, slots=True)
class Claim:
    """Hold these nodes for a job, and give notice to those in its way. A gang that moves itself is among the stops."""

    job: int
    pool: str
    nodes: tuple[str, ...]
    stops: tuple[Stop, ...] = ()


@dataclass(frozen=True, slots=True)
class Release:
    """The job's hold can no longer be honoured."""

    job: int


@dataclass(frozen=True, slots=True)
class Drain:
    """Give the job notice, because maintenance is about to begin on one of its nodes."""

    job: int


Decision = Start | Claim | Release | Drain


@dataclass(frozen=True, slots=True)
class Plan:
    decisions: tuple[Decision, ...] = ()
    # The rest is for the next snapshot to `remember`.
    was_periodic: bool = False  # it was a periodic pass, in which the slower searches run
    reserved_for: Mapping[str, int] = field(default_factory=dict)
