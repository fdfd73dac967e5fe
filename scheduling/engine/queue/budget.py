"""Shares a cycle's work out between teams, and samples jobs where it does not cover all of them.

Work is counted in operations, in `Snapshot.work`, and never by the clock, so one input always gives one plan.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from heapq import nsmallest
from operator import attrgetter
from typing import Any

from scheduling.engine.types import Job

JobKey = Callable[[Job], Any]
TEAM = attrgetter("tenant")


class Budget:
    """An amount of work that teams share.

    Any team may use it while it lasts. After that, a team that has used less than an equal part still gets that part,
    so one team's hopeless jobs use up only its own. A step that has begun is finished, and so can overspend. To bound
    the total however many teams do that, nobody gets more once twice the amount has gone.
    """

    def __init__(self, work: float, teams: int) -> None:
        self.work, self.part = work, work / max(1, teams)
        self.spent = 0
        self.spent_by: Counter[str] = Counter()
        self.refused: set[str] = set()  # the teams that have asked for more than they could have

    def allows(self, team: str) -> bool:
        """Returns whether the team may begin another step."""
        if self.spent < self.work or (self.spent < 2 * self.work and self.spent_by[team] < self.part):
            return True
        self.refused.add(team)
        return False

    def spend(self, team: str, work: int) -> None:
        self.spent += work
        self.spent_by[team] += work


def sampling_order(now: float) -> Callable[[Job], int]:
    """Returns a sort key that looks random and changes with the time, so that no job is always left out."""
    return lambda job: hash((hash((now, job.id)), job.id))


def round_robin(
    jobs: Iterable[Job], count: int, group: JobKey, order_within: JobKey, order_between: JobKey
) -> list[Job]:
    """Returns up to `count` jobs, taking each group's first job before any group's second."""
    groups = defaultdict(list)
    for job in jobs:
        groups[group(job)].append(job)
    ranked = [
        (rank, order_between(job), job.id, job)
        for alike in groups.values()
        for rank, job in enumerate(nsmallest(count, alike, key=order_within))
    ]
    return [job for *_, job in nsmallest(count, ranked)]


def sample(jobs: Iterable[Job], count: int, now: float, group: JobKey = TEAM) -> list[Job]:
    """Returns up to `count` of the jobs, evenly between groups, in a pseudo-random order that the time decides."""
    # With one order for both, the first of a large group would nearly always come before that of a small one.
    return round_robin(jobs, count, group, sampling_order(now), sampling_order(-1 - now))
