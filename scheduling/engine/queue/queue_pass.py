"""One pass over a pool's queue, within the cycle's budgets.

Jobs take turns in fair-share order, unless the pre-filter rules them out. A team that is out of budget for searches
still gets free GPUs. One that is out of budget for placements too has its jobs skipped, and `skipped.py` then
gives some of them a turn out of order.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import inf

from scheduling.engine.decisions import Claim, Start
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.budget import Budget
from scheduling.engine.queue.ordering import TeamQueue, in_fair_order
from scheduling.engine.queue.prefilter import Prefilter
from scheduling.engine.queue.skipped import SkippedJobs
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import SCAN_WORK, TURN_WORK, WIDE_SEARCH
from scheduling.engine.types import Job

Filter = Callable[[str, list[Job]], list[Job]]  # quickly drops many of a team's jobs that cannot be admitted
# Tries to admit a job to a pool. The number is the breadth of its search for victims, or 0 for none.
TryJob = Callable[[Job, str, int], Start | Claim | None]
Decisions = Iterator[Start | Claim]  # the caller applies each before it asks for the next


class PhaseBudgets:
    """The work that one pool's guaranteed jobs, or its borrowers, may do in all the passes of a cycle."""

    def __init__(self, snapshot: Snapshot, pool: str, now: float, work: float, failed_at: dict[str, float]) -> None:
        teams = sum(map(bool, snapshot.team_heads[pool].values()))
        self.searches = Budget(work, teams)
        # These are apart so that, for example, gangs which find no close placement never keep a small job waiting.
        self._gangs, self._singles, self._without_gpus = (Budget(work, teams) for _ in range(3))
        self.skipped = SkippedJobs(snapshot, pool, now, work, failed_at)

    def placements(self, job: Job) -> Budget:
        """Returns the budget for placing jobs like this one.

        Only failures are charged to it, as the pool's GPUs bound the rest. A job without GPUs is charged to start too.
        """
        return (self._gangs if job.workers > 1 else self._singles) if job.total_gpus else self._without_gpus

    def refused_teams(self) -> set[str]:
        return self.searches.refused | self._gangs.refused | self._singles.refused | self._without_gpus.refused


class QueuePass:
    """Gives turns to one pool's waiting jobs in fair-share order, and yields the resulting decisions."""

    def __init__(
        self, admission: Admission, try_job: TryJob, guaranteed: PhaseBudgets, borrowers: PhaseBudgets
    ) -> None:
        self.admission, self.try_job, self.guaranteed, self.borrowers = admission, try_job, guaranteed, borrowers
        self.snapshot, self.pool, self.now = admission.snapshot, admission.pool, admission.now
        self.prefilter, self.heads = Prefilter(admission), self.snapshot.team_heads[self.pool]

    def admit_guaranteed(self) -> Decisions:
        """Admits the jobs that their team's guarantee covers."""
        admission, prefilter, budgets = self.admission, self.prefilter, self.guaranteed
        may_search = budgets.searches.allows

        def keep(team: str, jobs: list[Job]) -> list[Job]:
            jobs = prefilter.filter_guaranteed(team, jobs)
            return jobs if not jobs or may_search(team) else prefilter.with_room(team, jobs, coarse=True)

        def is_eligible(job: Job) -> bool:
            return admission.is_within_guarantee(job) and (may_search(job.tenant) or prefilter.has_room(job))

        yield from self._admit_in_order(map(prefilter.front_of_queue, self.heads), keep, is_eligible, budgets)
        if teams := budgets.refused_teams():
            turns = budgets.skipped.turns(teams, self._guaranteed_jobs)
            yield from self._admit_out_of_order(turns, admission.is_within_guarantee, budgets)

    def admit_borrowers(self) -> Decisions:
        """Admits the jobs that have to borrow."""
        admission, prefilter, budgets = self.admission, self.prefilter, self.borrowers
        may_search, since = budgets.searches.allows, admission.searches_if_queued_since

        def with_room_or_due(team: str, jobs: list[Job], *, coarse: bool = False) -> list[Job]:
            if since == -inf:
                return jobs
            ids = {job.id for job in prefilter.with_room(team, jobs, coarse=coarse)}
            return [job for job in jobs if job.queued_at >= since or job.id in ids]

        def keep(team: str, jobs: list[Job]) -> list[Job]:
            if any(job.queued_at >= since for job in jobs) and may_search(team):
                return with_room_or_due(team, jobs, coarse=True)
            return prefilter.with_room(team, jobs, coarse=True)

        def may_fit(job: Job) -> bool:
            if prefilter.has_room(job):
                return not admission.is_within_guarantee(job)
            return admission.may_preempt_to_borrow(job)

        def is_eligible(job: Job) -> bool:
            if prefilter.has_room(job):
                return not admission.is_within_guarantee(job)
            if job.queued_at < since or not may_search(job.tenant):
                return False
            if not (may_preempt := admission.may_preempt_to_borrow(job)):
                budgets.searches.spend(job.tenant, TURN_WORK)
            return may_preempt

        yield from self._admit_in_order(self.heads.values(), keep, is_eligible, budgets)
        if teams := budgets.refused_teams():
            turns = budgets.skipped.turns(teams, lambda team: with_room_or_due(team, self.heads[team]))
            yield from self._admit_out_of_order(turns, may_fit, budgets)

    def wide_search(self) -> Decisions:
        """Lets one team's guaranteed jobs search more nodes than usual, if the usual search leaves any out."""
        if self.admission.candidates.limit < len(self.admission.pool_state.hosts):
            one_turn = SkippedJobs(self.snapshot, self.pool, self.now, 1, self.guaranteed.skipped.failed_at)
            turns = one_turn.turns(self.heads, self._guaranteed_jobs)
            yield from self._admit_out_of_order(turns, self.admission.is_within_guarantee, self.guaranteed, WIDE_SEARCH)

    def _admit_in_order(
        self, by_team: Iterable[list[Job]], keep: Filter, is_eligible: Callable[[Job], bool], budgets: PhaseBudgets
    ) -> Decisions:
        """Gives a turn to each eligible job in fair-share order, and charges its work to its team."""
        snapshot, by_name = self.snapshot, sorted(filter(None, by_team), key=_team)
        for job in in_fair_order(
            [_FilteredQueue(self.admission, jobs, keep, is_eligible, budgets) for jobs in by_name]
        ):
            team, searches = job.tenant, snapshot.searches
            decision, work = self._turn(job, int(budgets.searches.allows(team)), budgets)
            if has_searched := snapshot.searches > searches:
                budgets.searches.spend(team, work)
                budgets.skipped.tried.add(job.id)
            elif not (decision and job.total_gpus):
                budgets.placements(job).spend(team, work)
            if decision:
                yield decision
            elif not has_searched or self.prefilter.has_room(job):
                self.prefilter.invalidate(job)

    def _admit_out_of_order(
        self, jobs: Iterable[Job], may_fit: Callable[[Job], bool], budgets: PhaseBudgets, breadth: int = 1
    ) -> Decisions:
        for job in jobs:
            if not may_fit(job):
                self.snapshot.work += TURN_WORK
            elif decision := self._turn(job, breadth, budgets)[0]:
                yield decision

    def _turn(self, job: Job, breadth: int, budgets: PhaseBudgets) -> tuple[Start | Claim | None, int]:
        """Tries to admit the job, and returns the decision and the work that it took."""
        # Reservations are worked out on first use, and other teams' jobs decide how much work that is.
        self.admission.blocking_node_reservation(job)
        self.admission.reservations.for_team(job.tenant)
        before = self.snapshot.work
        decision = self.try_job(job, self.pool, breadth)
        self.snapshot.work += TURN_WORK
        budgets.skipped.spent_by[job.tenant] += self.snapshot.work - before
        return decision, self.snapshot.work - before

    def _guaranteed_jobs(self, team: str) -> list[Job]:
        return self.prefilter.filter_guaranteed(team, self.prefilter.front_of_queue(team))


def _team(jobs: list[Job]) -> str:
    return jobs[0].tenant


class _FilteredQueue(TeamQueue):
    """A team's queue from which jobs are dropped in bulk: by the pre-filter, or for lack of budget to place them."""

    def __init__(
        self,
        admission: Admission,
        heads: list[Job],
        keep: Filter,
        eligible: Callable[[Job], bool],
        budgets: PhaseBudgets,
    ) -> None:
        self.prefilter, self.budgets = partial(keep, _team(heads)), budgets
        self.was_filtered = False

        def may_have_turn(job: Job) -> bool:
            return budgets.placements(job).allows(job.tenant) and eligible(job)

        super().__init__(admission.snapshot, admission.pool, admission.now, heads, may_have_turn)

    def on_skip(self, job: Job) -> None:
        budget = self.budgets.placements(job)
        if not budget.allows(self.team):
            self.keep(lambda jobs: [other for other in jobs if self.budgets.placements(other) is not budget])
        elif not self.was_filtered:
            self.keep(self.prefilter)
            self.was_filtered = True
        else:
            budget.spend(self.team, SCAN_WORK)
