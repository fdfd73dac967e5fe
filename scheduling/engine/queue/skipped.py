"""Chooses which jobs get a turn out of order, once a pass has run out of budget and has had to skip some.

This is what keeps a guarantee usable whatever other teams queue. A team goes to the back when its turn fails, and the
next cycle is told, so a team whose jobs can be admitted is ahead of any number of teams whose jobs cannot.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from heapq import heapify, heappop, heappush, nsmallest
from itertools import chain, zip_longest
from math import inf

from scheduling.engine.queue.budget import sample, sampling_order
from scheduling.engine.queue.ordering import head
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import SHORTLIST
from scheduling.engine.types import Job

JOBS_IN_A_TURN = 2  # one of each of the two orders in `_shortlist`


class SkippedJobs:
    """The turns out of order of one pool's guaranteed jobs, or of its borrowers, in one cycle."""

    def __init__(self, snapshot: Snapshot, pool: str, now: float, work: float, failed_at: dict[str, float]) -> None:
        """Sets aside this much work. `failed_at` has the time of each team's last failed turn, and is kept current."""
        self.snapshot, self.pool, self.now = snapshot, pool, now
        self.work_left, self.failed_at = work, failed_at
        self.spent_by: Counter[str] = Counter()  # in the whole cycle, in order or out of it
        self.tried: set[int] = set()  # the jobs that need no further turn
        self.has_hopeful_team_left = False  # the work ran out before a team that has not failed

    def turns(self, teams: Collection[str], jobs_of: Callable[[str], list[Job]]) -> Iterator[Job]:
        """Yields jobs of these teams until the work is spent. The caller gives each its turn before the next."""
        snapshot, heads, rotation = self.snapshot, self.snapshot.team_heads[self.pool], sampling_order(self.now)
        reserving = {snapshot.waiting[job].tenant for job in self._with_backfill_to_end()}

        def rank(team: str) -> tuple[float, bool, int, int, str]:
            by_lot = rotation(heads[team][0]) if heads[team] else 0
            return self.failed_at.get(team, -inf), team not in reserving, self.spent_by[team], by_lot, team

        queue = [rank(team) for team in teams if heads[team]]
        heapify(queue)
        shortlists: dict[str, Iterator[Job]] = {}
        while queue and self.work_left > 0:
            *_, team = heappop(queue)
            if team not in shortlists:
                shortlists[team] = self._untried(self._shortlist(jobs_of(team)))
            before, admitted = snapshot.work, []
            for _, job in zip(range(JOBS_IN_A_TURN), shortlists[team], strict=False):
                self.tried.add(job.id)
                yield job
                admitted.append(job.id not in snapshot.waiting)
            self.work_left -= snapshot.work - before
            if any(admitted):
                self.failed_at.pop(team, None)
            elif admitted:
                self.failed_at[team] = self.now
            if len(admitted) == JOBS_IN_A_TURN:
                heappush(queue, rank(team))
            self.has_hopeful_team_left |= self.work_left <= 0 and bool(queue) and queue[0][0] == -inf

    def _shortlist(self, jobs: list[Job]) -> Iterator[Job]:
        """Yields a team's jobs, in turn the likeliest to be admitted and one of a sample.

        The sample takes one job of each size before a second of any, since a flood is mostly of a few sizes.
        """
        jobs = [job for job in jobs if job.id not in self.tried]
        since, reserving = self.snapshot.periodic_cycle_at, self._with_backfill_to_end()

        def promise(job: Job) -> tuple[float, ...]:
            return job.id not in reserving, job.queued_at < since, job.total_gpus, *job.seniority

        def size(job: Job) -> tuple[int, ...]:
            return job.total_gpus, job.workers, job.required

        sampled = sample(jobs, SHORTLIST, self.now, group=size)
        return filter(None, chain.from_iterable(zip_longest(nsmallest(SHORTLIST, jobs, key=promise), sampled)))

    def _untried(self, jobs: Iterator[Job]) -> Iterator[Job]:
        """Yields the first ready job of each one's shape, and the next for as long as they are admitted."""
        for oldest in jobs:
            while (job := head(self.snapshot.queue_of(oldest), self.now)) and job.id not in self.tried:
                yield job

    def _with_backfill_to_end(self) -> set[int]:
        """Returns the waiting jobs whose reservations others are backfilling."""
        return {job for job, runs in self.snapshot.backfilling.items() if runs and job in self.snapshot.waiting}
