"""Learns how long a team's jobs take to save and to restart, for those of its jobs that have never been stopped.

The live cycle and replays both use it. Larger jobs take longer, so times are kept by size class, and no team's times
bear on another's.
"""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

from scheduling.engine.tuning import ASSUMED_RESTORE, ASSUMED_SAVE, JOBS_TO_LEARN_FROM, MAX_LEARNT_TIME


class StopTimes(NamedTuple):
    """The seconds that a job takes to save after a notice, and to be back at work after it is started again."""

    save: float
    restore: float


ASSUMED_TIMES = StopTimes(ASSUMED_SAVE, ASSUMED_RESTORE)


class TeamStopTimes(NamedTuple):
    """A team's typical times, for each size class in which one has been measured."""

    saves: Mapping[int, float] = {}
    restores: Mapping[int, float] = {}

    def expected(self, gpus: int) -> StopTimes:
        """Returns the times of the team's jobs that are nearest to this size."""
        size = _size_class(gpus)
        return StopTimes(_nearest(self.saves, size, ASSUMED_SAVE), _nearest(self.restores, size, ASSUMED_RESTORE))


class StopHistory:
    """The measured times of one team's newest jobs of each size class."""

    def __init__(self) -> None:
        # By size class, and then by job.
        self._saves: dict[int, dict[int, float]] = defaultdict(dict)
        self._restores: dict[int, dict[int, float]] = defaultdict(dict)

    def record(self, job_id: int, gpus: int, *, save: float | None = None, restore: float | None = None) -> None:
        """Records what has been measured of a job. A job counts once, however often it is stopped."""
        for by_size, seconds in ((self._saves, save), (self._restores, restore)):
            if seconds is not None:
                by_job = by_size[_size_class(gpus)]
                by_job[job_id] = min(seconds, MAX_LEARNT_TIME)
                if len(by_job) > JOBS_TO_LEARN_FROM:
                    del by_job[min(by_job)]

    def typical(self) -> TeamStopTimes:
        """Returns the median times."""
        return TeamStopTimes(_medians(self._saves), _medians(self._restores))


def _size_class(gpus: int) -> int:
    """Returns the exponent of the smallest power of two that holds this many GPUs."""
    return max(0, gpus - 1).bit_length()


def _medians(by_size: Mapping[int, Mapping[int, float]]) -> dict[int, float]:
    return {size: median(by_job.values()) for size, by_job in by_size.items()}


def _nearest(by_size: Mapping[int, float], size: int, default: float) -> float:
    """Returns the time of the nearest size class, and of the larger one if two are as near."""
    return by_size[min(by_size, key=lambda other: (abs(other - size), -other))] if by_size else default
