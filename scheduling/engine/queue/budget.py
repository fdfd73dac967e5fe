"""Bounds a cycle's searches for victims, and samples the jobs when the budget does not cover all of them.

Work is counted in operations. A pass's budget follows from the snapshot alone, so one input always gives one plan.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from heapq import nsmallest
from typing import Any

from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import PASS_WORK
from scheduling.engine.types import Job


def search_work_left(snapshot: Snapshot, now: float) -> float:
    """Returns the search budget of a pass: the cycle's, less the cost of the extra pass that each claim caused."""
    claims = sum(hold.since == now and job_id not in snapshot.runs for job_id, hold in snapshot.holds.items())
    return snapshot.tuning.search_work - claims * PASS_WORK * snapshot.size


def can_afford_another_pass(snapshot: Snapshot, now: float) -> bool:
    """Returns whether a new pass would still have half of the cycle's budget."""
    least = snapshot.tuning.search_work / 2
    return PASS_WORK * snapshot.size <= least and search_work_left(snapshot, now) >= least


class SearchBudget:
    """The work that guaranteed jobs, or borrowers, may spend on searches in one pool's pass.

    Jobs search in queue order until their team's failed searches have used its share, or all failed searches half of
    the budget. So one team's hopeless jobs use up only its own part, and the other half is left for jobs that were
    skipped.
    """

    def __init__(self, work: float, teams: int, min_team_work: float) -> None:
        self.left = work
        self.has_refused = False
        self._failed_work_left = work / 2
        self._team_share = max(min_team_work, work / 2 / max(1, teams))
        self._failed_work: Counter[str] = Counter()

    def allows_in_turn(self, team: str) -> bool:
        """Returns whether this team's next job in queue order may search for victims."""
        is_allowed = self.left > 0 and self._failed_work_left > 0 and self._failed_work[team] < self._team_share
        self.has_refused |= not is_allowed
        return is_allowed

    def work_left_for_skipped_jobs(self) -> float:
        """Returns the work left for jobs that got no search in queue order.

        What a failed search overspent is not taken from them.
        """
        return self.left - min(0, self._failed_work_left)

    def spend(self, team: str, work: int, *, failed: bool) -> None:
        self.left -= work
        if failed:
            self._failed_work_left -= work
            self._failed_work[team] += work


def sampling_order(now: float) -> Callable[[Job], int]:
    """Returns a sort key that looks random and changes with the time, so that no job is always left out."""
    return lambda job: hash((hash((now, job.id)), job.id))


def sample(jobs: Iterable[Job], count: int, now: float) -> list[Job]:
    """Returns up to `count` of the jobs, chosen by a pseudo-random order that depends only on the time."""
    return nsmallest(count, jobs, key=sampling_order(now)) if count > 0 else []


def round_robin_by_team(by_team: list[list[Job]], count: int, key: Callable[[Job], Any]) -> list[Job]:
    """Returns `count` jobs, lowest key first, taking each team's first job before any team's second."""
    each = count // max(1, len(by_team)) + 1
    ranked = [
        (rank, key(job), -job.id, job) for jobs in by_team for rank, job in enumerate(nsmallest(each, jobs, key=key))
    ]
    return [job for *_, job in nsmallest(count, ranked)]
