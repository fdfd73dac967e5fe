"""The engine's output: a plan, and the decisions in it. They are applied in order, each whole or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class PreemptionReason(StrEnum):
    """The rules under which one job may be stopped for another."""

    RECLAIM = "reclaim"  # the victim borrows GPUs that the preemptor's guarantee covers
    TIER = "tier"  # the victim is of a lower tier in the preemptor's team
    FAIR_SHARE = "fair_share"  # the victim's branch of the tenant tree borrows more, for its weight
    BUDGET = "budget"  # the victim's team, or a department above it, has spent a hard budget
    BACKFILL = "backfill"  # the victim runs in the preemptor's reservation
    MOVE = "move"  # the victim restarts on other nodes, which are held for it
    RESIZE = "resize"  # an elastic job restarts with more workers, on nodes that are held for it


@dataclass(frozen=True, slots=True)
class Start:
    """Start a job on these nodes now. Their number is the size of an elastic job, here and in a `Claim`."""

    job: int
    pool: str
    nodes: tuple[str, ...]  # by rank
    backfill_for: int | None = None  # the job whose reservation it uses, and which may therefore preempt it


@dataclass(frozen=True, slots=True)
class Stop:
    """One victim of a `Claim`."""

    job: int
    reason: PreemptionReason
    destination: tuple[str, ...] = ()  # the nodes that are held for it, if it is moved and not requeued


@dataclass(frozen=True, slots=True)
class Claim:
    """Hold these nodes for a job, and stop the jobs that are in its way. The job starts once they have left.

    A gang that is moved to consolidate it, or that grows, is among its own stops. An elastic job shrinks by a claim of
    its own, with no stops, which follows the one that preempts it.
    """

    job: int
    pool: str
    nodes: tuple[str, ...]
    stops: tuple[Stop, ...] = ()


@dataclass(frozen=True, slots=True)
class Release:
    """Give up a job's hold, whose nodes or quota can no longer be had or are reclaimed. The job is queued again."""

    job: int


@dataclass(frozen=True, slots=True)
class Drain:
    """Stop a job, because maintenance is about to begin on one of its nodes."""

    job: int


Decision = Start | Claim | Release | Drain


@dataclass(frozen=True, slots=True)
class Plan:
    """The decisions of one cycle, and the state that it hands to the next."""

    decisions: tuple[Decision, ...] = ()
    # The caller passes these three to the next cycle, through `Snapshot.remember`.
    was_periodic: bool = False  # this was a periodic cycle, in which the slower searches run
    reserved_for: Mapping[str, int] = field(default_factory=dict)
    failed_turn_at: Mapping[str, float] = field(default_factory=dict)  # by team; see `queue/skipped.py`
    is_unfinished: bool = False  # there may be more to decide, as when the budget ran out, so a cycle should follow
