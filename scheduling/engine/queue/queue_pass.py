"""One pass over a pool's queue, within the search budget.

Free GPUs are offered to every job that the pre-filter does not rule out. Searches for victims are paid for from the
budget. When it does not cover all jobs, the newest and a sample of the rest get a search.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, zip_longest

from scheduling.engine.decisions import Claim, Start
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.budget import SearchBudget, round_robin_by_team, sample, sampling_order
from scheduling.engine.queue.ordering import TeamQueue, head, in_fair_order
from scheduling.engine.queue.prefilter import Prefilter
from scheduling.engine.tuning import (
    ELIGIBILITY_WORK,
    MAX_TURN_COST,
    RESERVATION_SEARCHES,
    SHORTLIST,
    SKIP_COST,
    SKIPS_BETWEEN_FILTERS,
    WIDE_SEARCH,
)
from scheduling.engine.types import Job

# Filters a team's jobs to those that might be admitted. The flag asks for a quicker, coarser test.
Filter = Callable[[str, bool, list[Job]], list[Job]]
# Tries to admit a job to a pool. The number is the breadth of its search for victims, or 0 for none.
TryJob = Callable[[Job, str, int], Start | Claim | None]
Decisions = Iterator[Start | Claim]  # the caller applies each before it asks for the next


class QueuePass:
    """Gives turns to one pool's waiting jobs in fair-share order, and yields the resulting decisions."""

    def __init__(self, admission: Admission, try_job: TryJob, search_work: float, *, pools: int) -> None:
        """Sets up the pass. The search work and the failed turns are divided equally between `pools` pools."""
        self.admission, self.try_job = admission, try_job
        self.snapshot, self.pool, self.now = admission.snapshot, admission.pool, admission.now
        self.tuning, self.prefilter = admission.tuning, Prefilter(admission)
        self.heads = self.snapshot.team_heads[self.pool]
        self.search_work, self.failed_turn_limit = search_work / pools, self.tuning.max_failed_turns / pools
        self.failed_turns = 0.0  # weighted by `SKIP_COST` and `MAX_TURN_COST`
        self._searched: set[int] = set()

    def admit_guaranteed(self) -> Decisions:
        """Admits the jobs that their team's guarantee covers."""
        admission, prefilter = self.admission, self.prefilter
        by_team = [jobs for team in self.heads if (jobs := prefilter.front_of_queue(team))]
        budget = SearchBudget(self.search_work, len(by_team), self.tuning.min_team_work)

        def keep(team: str, coarse: bool, jobs: list[Job]) -> list[Job]:
            jobs = prefilter.filter_guaranteed(team, jobs)
            return jobs if not jobs or budget.allows_in_turn(team) else prefilter.with_room(team, jobs, coarse=coarse)

        def is_eligible(job: Job) -> bool:
            return admission.is_within_guarantee(job) and (budget.allows_in_turn(job.tenant) or prefilter.has_room(job))

        yield from self._admit_in_order(by_team, keep, is_eligible, budget)
        if budget.has_refused and budget.work_left_for_skipped_jobs() > 0:
            yield from self._search_reserving_jobs(admission.is_within_guarantee)
            yield from self._search_skipped_jobs(budget, self._guaranteed_by_team(), admission.is_within_guarantee)

    def admit_borrowers(self) -> Decisions:
        """Admits the jobs that have to borrow. Their search budget is halved outside periodic cycles."""
        admission, prefilter, since = self.admission, self.prefilter, self.admission.searches_if_queued_since
        by_team = [jobs for jobs in self.heads.values() if jobs]
        work = self.search_work / (1 if self.snapshot.is_periodic_cycle_due(self.now) else 2)
        budget = SearchBudget(work, len(by_team), self.tuning.min_team_work)

        def keep(team: str, coarse: bool, jobs: list[Job]) -> list[Job]:
            with_room = prefilter.with_room(team, jobs, coarse=coarse)
            due = [job for job in jobs if job.queued_at >= since] if work > 0 else []
            if not (due and budget.allows_in_turn(team)):
                return with_room
            ids = {job.id for job in (*with_room, *due)}
            return [job for job in jobs if job.id in ids]

        def is_eligible(job: Job) -> bool:
            if prefilter.has_room(job):
                return not admission.is_within_guarantee(job)
            if job.queued_at < since or not budget.allows_in_turn(job.tenant):
                return False
            if not (may_fit := admission.may_preempt_to_borrow(job)):
                budget.spend(job.tenant, ELIGIBILITY_WORK, failed=True)
            return may_fit

        yield from self._admit_in_order(by_team, keep, is_eligible, budget)
        if budget.has_refused and work > 0:
            yield from self._search_reserving_jobs(admission.may_preempt_to_borrow)
            due = [[job for job in jobs if job.queued_at >= since] for jobs in self.heads.values()]
            yield from self._search_skipped_jobs(budget, due, admission.may_preempt_to_borrow)

    def wide_search(self) -> Decisions:
        """Lets one guaranteed job search more nodes than usual, if the usual search leaves any out."""
        if self.search_work > 0 and self.admission.candidates.limit < len(self.admission.pool_state.hosts):
            for job in sample(chain(*self._guaranteed_by_team()), 1, self.now):
                yield from self._search(job, self.admission.is_within_guarantee, WIDE_SEARCH)

    def _admit_in_order(
        self, by_team: list[list[Job]], keep: Filter, is_eligible: Callable[[Job], bool], budget: SearchBudget
    ) -> Decisions:
        """Gives a turn to each eligible job in fair-share order, and charges its search to the budget."""
        misses = max(1, int(self.failed_turn_limit / max(1, len(by_team))))
        queues = [_FilteredQueue(self, jobs, keep, is_eligible, misses) for jobs in sorted(by_team, key=_team)]
        for job in in_fair_order(queues):
            before = self.admission.search_work
            decision = self.try_job(job, self.pool, int(budget.allows_in_turn(job.tenant)))
            if work := self.admission.search_work - before:
                budget.spend(job.tenant, work, failed=decision is None)
                self._searched.add(job.id)
            if decision:
                yield decision
            # A job that had no free capacity and only searched has been charged to the budget, and is not counted here.
            elif not work or self.prefilter.has_room(job):
                self.failed_turns += min(job.workers, MAX_TURN_COST)
                self.prefilter.invalidate(job)

    def _search_skipped_jobs(
        self, budget: SearchBudget, by_team: list[list[Job]], may_fit: Callable[[Job], bool]
    ) -> Decisions:
        """Spends the rest of the budget on jobs that had no search, alternating the newest with a sample."""
        by_team = [left for jobs in by_team if (left := [job for job in jobs if job.id not in self._searched])]
        newest = round_robin_by_team(by_team, SHORTLIST, lambda job: (-job.queued_at, -job.id))
        sampled = round_robin_by_team(by_team, SHORTLIST, sampling_order(self.now))
        until = self.admission.search_work + budget.work_left_for_skipped_jobs()
        for pair in zip_longest(newest, sampled):
            if self.admission.search_work >= until:
                return
            for job in filter(None, pair):
                if job.id not in self._searched:
                    yield from self._search(job, may_fit)

    def _search_reserving_jobs(self, may_fit: Callable[[Job], bool]) -> Decisions:
        """Searches for victims on behalf of jobs whose reservations others are backfilling."""
        holders = (self.snapshot.waiting.get(job_id) for job_id, runs in self.snapshot.backfilling.items() if runs)
        left = (job for job in holders if job and self.pool in job.pools and job.id not in self._searched)
        for job in sample(left, RESERVATION_SEARCHES, self.now):
            yield from self._search(job, may_fit)

    def _search(self, oldest: Job, may_fit: Callable[[Job], bool], breadth: int = 1) -> Decisions:
        if (job := head(self.snapshot.queue_of(oldest), self.now)) and may_fit(job):
            self._searched.add(job.id)
            if decision := self.try_job(job, self.pool, breadth):
                yield decision

    def _guaranteed_by_team(self) -> list[list[Job]]:
        return [self.prefilter.filter_guaranteed(team, self.prefilter.front_of_queue(team)) for team in self.heads]


def _team(jobs: list[Job]) -> str:
    return jobs[0].tenant


class _FilteredQueue(TeamQueue):
    """A team's queue from which the pre-filter drops hopeless jobs in bulk.

    Once the pass has had too many failed turns, the next failure cuts the queue to a sample, and only `misses` more are
    allowed. Gangs and single workers are cut separately, so that gangs which find no close placement never keep a small
    job from free GPUs.
    """

    def __init__(
        self, queue_pass: QueuePass, heads: list[Job], keep: Filter, eligible: Callable[[Job], bool], misses: int
    ) -> None:
        self.queue_pass, self.prefilter, self.misses = queue_pass, partial(keep, _team(heads)), misses
        self.skips_to_next_filter, self.was_filtered = 0, False
        self.misses_left: dict[bool, int] = {}  # by `is_gang`, once those jobs have been cut to a sample
        super().__init__(queue_pass.snapshot, queue_pass.pool, queue_pass.now, heads, eligible)

    def end_turn(self, job: Job) -> bool:
        if super().end_turn(job):
            return True
        is_gang = job.workers > 1
        if is_gang in self.misses_left:
            self.misses_left[is_gang] -= 1
            if not self.misses_left[is_gang]:
                self.keep(partial(self._cut, is_gang, 0))
        self._cut_if_over_limit(is_gang)
        return False

    def on_skip(self, job: Job) -> None:
        self.queue_pass.failed_turns += SKIP_COST
        self.skips_to_next_filter -= 1
        if self.skips_to_next_filter < 0:
            # Free GPUs usually run out before most of a long queue is reached, so the first filter is the coarse one.
            self.keep(partial(self.prefilter, not self.was_filtered))
            self.was_filtered = True
            self.skips_to_next_filter = int(self.count() * SKIPS_BETWEEN_FILTERS)
        else:
            self._cut_if_over_limit(job.workers > 1)

    def _cut_if_over_limit(self, is_gang: bool) -> None:
        if is_gang not in self.misses_left and self.queue_pass.failed_turns > self.queue_pass.failed_turn_limit:
            self.misses_left[is_gang] = self.misses
            self.keep(lambda jobs: self._cut(is_gang, round(self.misses / SKIP_COST), self.prefilter(False, jobs)))

    def _cut(self, is_gang: bool, most: int, jobs: list[Job]) -> list[Job]:
        """Returns the jobs with the gangs, or else the single workers, reduced to a sample of `most`."""
        alike = [job for job in jobs if (job.workers > 1) == is_gang]
        if len(alike) <= most:
            return jobs
        kept = {job.id for job in sample(alike, most, self.now)}
        return [job for job in jobs if (job.workers > 1) != is_gang or job.id in kept]
