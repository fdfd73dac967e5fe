"""The engine's constants, in seconds unless named otherwise. docs/scheduling.md says what each one does to a job."""

from dataclasses import dataclass

MINUTE, HOUR = 60, 3600


@dataclass(frozen=True, slots=True)
class Tuning:
    sweep_every: float = MINUTE
    half_life: float = 24 * HOUR  # of past use, in fair share

    # What a stop costs each of the victim's GPUs.
    assumed_save: float = 30
    assumed_restore: float = 30
    interruption: float = MINUTE
    interruption_growth: float = 2
    # What ranks victims besides.
    higher_tier: float = 30 * MINUTE
    eviction_gpu_seconds: float = 10 * MINUTE

    # What a job may cost others for each of its GPUs before it has waited at all.
    allowance: float = 10 * MINUTE
    guaranteed_allowance: float = 2 * HOUR

    # A spread gang's slowdown, and how long it is expected to stay spread.
    slowdown: float = 0.15
    slowdown_per_wider_level: float = 0.10
    spread_if_saves: float = HOUR
    spread_if_periodic: float = 6 * HOUR
    spread_if_fixed: float = 24 * HOUR
    regather_horizon: float = 2 * HOUR

    # A job is overdue, and may reserve nodes, once it has waited this long.
    overdue_gang: float = 10 * MINUTE
    overdue_single: float = 4 * HOUR
    backfill_horizon: float = HOUR
    backfill_interruptions: int = 4

    assumed_run_before_maintenance: float = 24 * HOUR
