"""One scheduling cycle: `plan` takes a snapshot of a cluster and the time, and returns decisions.

There are four kinds of decision, which `decisions.py` defines:

- `Start` runs a job on free nodes now.
- `Claim` holds nodes for a job that cannot start yet, and preempts or moves the jobs on them. Victims get a grace
  period to checkpoint, so the job starts from its *hold* in a later cycle, once the nodes have emptied.
- `Release` gives up a hold whose nodes or quota can no longer be had, or a borrower's that a guarantee needs.
- `Drain` stops a job ahead of maintenance.

`_Cycle.run` has the steps. It applies each decision to the snapshot at once, so that the next sees it, and `plan` rolls
them all back at the end. Nothing here reads a clock, the database or a cluster: the same input gives the same plan.

Each kind of work has a budget that teams share, so a cycle is bounded whatever they queue. A job inside its
team's guaranteed quota may search in every cycle. A borrower, which would go over that quota, may search on arrival and
then in *periodic* cycles, once a minute; after five minutes only in *full* cycles, which are every fifth periodic one.

The package's `__init__.py` defines the engine's words. `scheduling/control/cycle.py` is the loop that calls `plan`.
"""

from collections.abc import Callable, Iterator, Mapping
from math import inf
from operator import attrgetter
from typing import Any

from scheduling.engine.decisions import Claim, Decision, Drain, Plan, Release, Start
from scheduling.engine.elastic.growth import grow
from scheduling.engine.elastic.shrinking import shrink
from scheduling.engine.preemption.consolidation import consolidate
from scheduling.engine.queue.admission import NO_HOSTS, Admission
from scheduling.engine.queue.budget import Budget, sample
from scheduling.engine.queue.holds import resolve_holds, take_over_holds
from scheduling.engine.queue.ordering import head
from scheduling.engine.queue.queue_pass import PhaseBudgets, QueuePass
from scheduling.engine.state.snapshot import SENIORITY, Snapshot, fifo_key
from scheduling.engine.tuning import BUDGETS_IN_ALL, SCAN_WORK, SHORTLIST
from scheduling.engine.types import Job, Run


def plan(snapshot: Snapshot, now: float) -> Plan:
    """Returns the jobs to start, preempt, move and drain now. The snapshot is left as it was."""
    cycle = _Cycle(snapshot, now)
    with snapshot.trial():
        cycle.run()
        return Plan(
            tuple(cycle.decisions), cycle.is_periodic, cycle.reserving_jobs(), cycle.failed_turn_at, cycle.is_unfinished
        )


class _Cycle:
    """The steps of one call to `plan`, and the decisions that they have made so far."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.snapshot, self.now = snapshot, now
        self.is_periodic = snapshot.is_periodic_cycle_due(now)
        self.decisions: list[Decision] = []
        self.work_before, self.held_before, self.is_unfinished = snapshot.work, list(snapshot.holds), False
        self.failed_turn_at = {team: at for team, at in snapshot.failed_turn_at.items() if team in snapshot.tenants}
        self.budgets: dict[str, tuple[PhaseBudgets, PhaseBudgets]] = {}  # by pool: of guaranteed jobs, and of borrowers
        # Each of these is done at most once in a cycle.
        self.wide_search_is_due = self.growth_is_due = self.is_periodic
        self.consolidation_is_due = snapshot.is_full_cycle_due(now)
        self.to_shrink: list[int] = []  # stopping elastic jobs that have not yet been offered a smaller place
        # These two are by pool, and last for one pass.
        self.admissions: dict[str, Admission] = {}
        self.guaranteed_job: dict[str, Job | None] = {}  # the cache of `has_guaranteed_job_waiting`

    def run(self) -> None:
        """Drains nodes that are due for maintenance, then makes passes over the jobs until one decides nothing.

        One decision can make another possible, as when a released hold frees its nodes. Repeating the pass means that
        a second cycle on the result finds nothing to do, unless this one ran out of budget.
        """
        self.drain_for_maintenance()
        holds_made_since: float | None = -inf
        while True:
            is_last = not self.can_afford_passes(2)
            decided = self.run_pass(holds_made_since, is_last=is_last)
            if is_last or not decided:
                break
            # The first pass has settled the older holds, so later passes look only at those of this cycle.
            holds_made_since = self.now if any(isinstance(decision, Claim) for decision in decided) else None
        has_team_left = any(own.skipped.has_hopeful_team_left for own, _ in self.budgets.values())
        self.is_unfinished = bool(decided) or has_team_left or self.may_reclaim_in_next_cycle()

    def may_reclaim_in_next_cycle(self) -> bool:
        """Returns whether a guaranteed job waits in a pool where a borrower has just started from its hold.

        No job is stopped in the cycle that starts it.
        """
        started = (self.snapshot.runs[job] for job in self.held_before if job in self.snapshot.runs)
        ledger = self.snapshot.ledger
        pools = {
            run.pool for run in started if run.started_at == self.now and ledger.account(run.job, run.pool).borrowed
        }
        return any(self.has_guaranteed_job_waiting(self.admissions[pool]) for pool in pools)

    def can_afford_passes(self, passes: int) -> bool:
        spent = self.snapshot.work - self.work_before + passes * SCAN_WORK * self.snapshot.size
        return spent < BUDGETS_IN_ALL * self.snapshot.tuning.search_work

    def run_pass(self, holds_made_since: float | None, *, is_last: bool) -> list[Decision]:
        """Starts held jobs, admits waiting ones, and improves running ones. Returns what it decided.

        Only the holds made since `holds_made_since` are looked at, or none if that is None. Running jobs come
        last, so they wait for a pass that decides nothing else, or for the last.
        """
        before = len(self.decisions)
        self.snapshot.work += SCAN_WORK * self.snapshot.size
        self.admissions = {pool: Admission(self.snapshot, pool, self.now) for pool in self.snapshot.pool_states}
        self.guaranteed_job = {}
        if holds_made_since is not None:
            self.start_held_jobs(holds_made_since)
        self.shrink_jobs()
        if self.snapshot.waiting:
            self.admit_waiting_jobs()
        if self.growth_is_due and (is_last or len(self.decisions) == before):
            self.grow_jobs()
        if self.consolidation_is_due and (is_last or len(self.decisions) == before):
            self.consolidate_gangs()
        return self.decisions[before:]

    def drain_for_maintenance(self) -> None:
        """Stops each job whose node goes into maintenance within the job's grace period."""
        for host in self.snapshot.hosts_under_maintenance():
            for job_id, run in sorted(host.runs.items()):
                if not host.is_open(self.now, self.now + run.job.tier.grace + 1):
                    self.decide(Drain(job_id))

    def start_held_jobs(self, made_since: float) -> None:
        """Starts the jobs whose held nodes have emptied, and releases the holds that can no longer be honoured."""
        # Under a lending limit, one decision can change whether an older hold passes quota. Only then must all holds
        # be looked at again, until none changes.
        has_lending_limits = any(root.unlendable_below for root in self.snapshot.ledger.roots.values())
        since = -inf if has_lending_limits else made_since
        while self.snapshot.holds and (decisions := resolve_holds(self.snapshot, self.now, since)):
            for decision in decisions:
                self.decide(decision)
            if not has_lending_limits:
                break

    def admit_waiting_jobs(self) -> None:
        """Calls `try_job` for the waiting jobs in fair-share order: those with guaranteed quota first, then borrowers.

        Each phase covers all pools before the next begins. `QueuePass` picks the jobs, and bounds the work that their
        turns may take. Last, once in a periodic cycle, one team's guaranteed jobs may search more nodes.
        """
        pools = self.pools_by_oldest_job()
        work = self.snapshot.tuning.search_work / max(1, len(pools))
        for pool in pools:
            if pool not in self.budgets:
                guaranteed = PhaseBudgets(self.snapshot, pool, self.now, work, self.failed_turn_at)
                self.budgets[pool] = guaranteed, PhaseBudgets(self.snapshot, pool, self.now, work, {})
        queues = [QueuePass(self.admissions[pool], self.try_job, *self.budgets[pool]) for pool in pools]
        phases = [QueuePass.admit_guaranteed, QueuePass.admit_borrowers]
        if self.wide_search_is_due:
            phases.append(QueuePass.wide_search)
        for phase in phases:
            if phase is QueuePass.wide_search:
                self.wide_search_is_due = False
            for decision in (decision for queue in queues for decision in phase(queue)):
                self.decide(decision)
                self.shrink_jobs()
                # A preemption changes the teams' usage, and so the order. Begin a new pass, if the budget allows one.
                if isinstance(decision, Claim) and decision.stops and self.can_afford_passes(1):
                    return

    def shrink_jobs(self) -> None:
        """Holds what is left for the elastic jobs that have just been preempted, before any other job takes it."""
        while self.to_shrink:
            run = self.snapshot.runs[self.to_shrink.pop(0)]
            if claim := shrink(self.admissions[run.pool], run):
                self.decide(claim)

    def grow_jobs(self) -> None:
        """Gives a sample of the elastic jobs more workers, if the speed-up is worth the stops."""
        self.growth_is_due = False
        for run in self.sample_of_runs(self.snapshot.shrunk, SENIORITY):
            if claim := grow(self.admissions[run.pool], run):
                self.decide(claim)
                self.shrink_jobs()

    def consolidate_gangs(self) -> None:
        """Moves a sample of the gangs that run across more racks than they need, if the speed-up is worth the stops."""
        self.consolidation_is_due = False
        for run in self.sample_of_runs(self.snapshot.spread_out, attrgetter("id")):
            reserved = self.admissions[run.pool].blocking_node_reservation(run.job)
            if claim := consolidate(self.snapshot, run, self.now, reserved.hosts if reserved else NO_HOSTS):
                self.decide(claim)

    def sample_of_runs(self, runs: Mapping[int, Run], order: Callable[[Job], Any]) -> Iterator[Run]:
        """Yields a sample of these runs in this order, for as long as the work that the caller does on them allows."""
        snapshot = self.snapshot
        chosen = sample((run.job for run in runs.values()), SHORTLIST, self.now)
        budget = Budget(snapshot.tuning.search_work, len({job.tenant for job in chosen}))
        # The first by lot is always tried, so that costly jobs cannot keep a later one out for ever.
        for job in sorted(chosen, key=order):
            if (run := runs.get(job.id)) and (budget.allows(job.tenant) or job is chosen[0]):
                before = snapshot.work
                yield run
                budget.spend(job.tenant, snapshot.work - before)

    def decide(self, decision: Decision) -> None:
        """Adds a decision to the plan, and applies it to the snapshot."""
        self.decisions.append(decision)
        self.snapshot.apply(decision, self.now)
        runs = filter(None, map(self.snapshot.runs.get, _left_without_nodes(decision)))
        self.to_shrink += [run.job.id for run in runs if run.job.min_workers]

    def try_job(self, job: Job, pool: str, search_breadth: int) -> Start | Claim | None:
        """Returns the decision that admits a job whose turn has come in this pool, or None if it must go on waiting.

        A job lists its pools in order of preference. Free GPUs in an earlier pool come first, unless it would borrow
        them ahead of a guaranteed job. It preempts only if none of its pools has free GPUs for it. A job whose owner
        gave no order tries the pools whose guarantees cover it, preempting if need be, before it borrows in any.
        `search_breadth` multiplies the number of nodes that are searched for victims; with 0 there is no search.
        """
        pools = job.pools
        if job.any_pool and self.admissions[pool].is_within_guarantee(job):
            pools = tuple(each for each in pools if self.admissions[each].is_within_guarantee(job))
        index = pools.index(pool)
        for preferred in pools[:index]:
            admission = self.admissions[preferred]
            must_yield = not admission.is_within_guarantee(job) and self.has_guaranteed_job_waiting(admission)
            if not (must_yield and job.total_gpus) and (decision := admission.decide(job, may_preempt=False)):
                return decision
        may_preempt = search_breadth > 0 and not any(
            self.admissions[other].decide(job, may_preempt=False) for other in pools[index + 1 :]
        )
        admission = self.admissions[pool]
        decision = admission.decide(job, may_preempt=may_preempt, breadth=search_breadth)
        if not decision and may_preempt and self.snapshot.holds and admission.is_within_guarantee(job):
            releases, decision = take_over_holds(admission, job, search_breadth)
            for release in releases:
                self.decide(release)
        return decision

    def has_guaranteed_job_waiting(self, admission: Admission) -> bool:
        """Returns whether a job that its team's guarantee covers is waiting for this pool.

        The last such job found is remembered, so the queue is scanned again only once that one no longer counts.
        """
        pool, job = admission.pool, self.guaranteed_job.get(admission.pool)
        is_stale = job and not (job.id in self.snapshot.waiting and admission.is_within_guarantee(job))
        if pool not in self.guaranteed_job or is_stale:
            # Jobs of one team and shape are covered alike, so the oldest of each stands for the others.
            guaranteed = filter(admission.is_within_guarantee, self.snapshot.heads(pool))
            ready = (head(self.snapshot.queue_of(job), self.now) for job in guaranteed)
            self.guaranteed_job[pool] = next(filter(None, ready), None)
        return self.guaranteed_job[pool] is not None

    def pools_by_oldest_job(self) -> list[str]:
        """Returns the pools that have waiting jobs, the one with the oldest job first.

        Caps on CPU, memory and one person's GPUs span pools, so a pool that always went first could starve the others.
        """
        if len(self.admissions) == 1:
            return list(self.admissions)
        oldest = (_oldest(heads) for pool in self.admissions if (heads := self.snapshot.heads(pool)))
        in_order = sorted(oldest, key=fifo_key)
        return list(dict.fromkeys(pool for job in in_order for pool in job.pools if pool in self.admissions))

    def reserving_jobs(self) -> dict[str, int]:
        """Returns, by pool, the job for which nodes are reserved, so that the next cycle reserves for the same job.

        As in Slurm's backfill, a job that has waited too long reserves nodes, which others may use only if they will
        not delay it.
        """
        if not self.is_periodic:  # choosing a new job takes a search, which only periodic cycles pay for
            return {pool: job for pool, job in self.snapshot.reserved_for.items() if job in self.snapshot.waiting}
        return {
            pool: reservation.job.id
            for pool, admission in self.admissions.items()
            if (reservation := admission.reservations.node_reservation)
        }


def _left_without_nodes(decision: Decision) -> list[int]:
    """Returns the jobs that the decision stops without holding nodes for them, or whose hold it releases."""
    if isinstance(decision, Claim):
        return [stop.job for stop in decision.stops if not stop.destination]
    return [decision.job] if isinstance(decision, Drain | Release) else []


def _oldest(jobs: list[Job]) -> Job:
    """Returns the job that was submitted first. Finding the time first avoids a key tuple for each of many jobs."""
    earliest = min(map(attrgetter("submitted_at"), jobs))
    return min((job for job in jobs if job.submitted_at == earliest), key=fifo_key)
