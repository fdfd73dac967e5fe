"""Reserves nodes or quota for jobs that have waited too long, so that none is overtaken for ever.

A pool has one node reservation. An overdue job gets it when its team's turn comes by fair share, and keeps it until it
starts. In addition, the quota under each limit or cap is reserved for the first overdue job that it blocks.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nsmallest
from itertools import groupby, islice
from math import inf
from operator import attrgetter

from scheduling.engine.explain.feasibility import infeasibility_in_pool
from scheduling.engine.preemption.cost import is_starving, starvation_threshold
from scheduling.engine.queue.budget import Budget
from scheduling.engine.queue.ordering import has_earlier_turn, team_shares, turn_in_tier, with_teammates_in_turn
from scheduling.engine.queue.reserved_nodes import expected_end, nodes_to_reserve
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.quota import ACROSS_POOLS, Account, QuotaRule, QuotaViolation
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Job


@dataclass(frozen=True, slots=True)
class Reservation:
    """Nodes, or quota under a limit, that are reserved for a waiting job."""

    job: Job
    ready_at: float  # inf if a job in its way has no time limit
    hosts: frozenset[Host] = frozenset()
    violation: QuotaViolation | None = None

    def can_finish_before(self, other: Job, now: float, tuning: Tuning) -> bool:
        """Returns whether another job, started now, would reach its time limit before the reservation is ready."""
        ready_at = self.ready_at if self.ready_at < inf else now + tuning.backfill_horizon
        return other.time_limit is not None and now + other.time_limit <= ready_at

    def backfill_window(self, now: float, tuning: Tuning) -> float:
        """Returns the longest time limit with which a job could backfill this reservation now."""
        return self.ready_at - now if self.ready_at < inf else tuning.backfill_horizon


class Reservations:
    """One pool's reservations, each computed on first use. In a long queue, most teams' are never needed."""

    def __init__(self, snapshot: Snapshot, pool: str, now: float) -> None:
        self.snapshot, self.pool, self.now = snapshot, pool, now
        self._by_scope: dict[Account, list[Reservation]] = {}
        self._by_team: dict[str, list[Reservation]] = {}

    @cached_property
    def node_reservation(self) -> Reservation | None:
        return reserve_nodes(self.snapshot, self.pool, self.now)

    def for_team(self, team: str) -> list[Reservation]:
        """Returns the quota reservations under the limits and caps that apply to this team."""
        if team not in self._by_team:
            ledger = self.snapshot.ledger
            scope = ledger.highest_limiting_account(team, self.pool)
            if scope not in self._by_scope:
                teams = [account.tenant for account in scope.subtree()] if scope.parent else None
                self._by_scope[scope] = reserve_quota(self.snapshot, self.pool, self.now, teams)
            above = {"", *(account.tenant for account in ledger.accounts[self.pool][team].path)}
            self._by_team[team] = [
                each for each in self._by_scope[scope] if each.violation and each.violation.tenant in above
            ]
        return self._by_team[team]


def reserve_nodes(snapshot: Snapshot, pool: str, now: float) -> Reservation | None:
    """Returns the pool's node reservation, which its present holder keeps if it still qualifies.

    A new holder is chosen by fair share. By age alone it would always be of the team with the longest backlog.
    """
    if holder := snapshot.waiting.get(snapshot.reserved_for.get(pool, -1)):
        may_keep = any(job is holder for job in _may_reserve(snapshot, pool, now, [holder.tenant]))
        if (
            may_keep
            and (kept := _node_reservation(snapshot, holder, pool, now))
            and not _was_used(snapshot, kept, pool)
        ):
            return kept
    heads = (job for heads in snapshot.team_heads[pool].values() for job in heads)
    if not any(_overdue_at(snapshot, job, pool) <= now for job in heads):
        return None
    jobs = _sample_candidates(_candidates_by_share(snapshot, pool, now), snapshot, now)
    return next(filter(None, (_node_reservation(snapshot, job, pool, now) for job in jobs)), None)


def reserve_quota(snapshot: Snapshot, pool: str, now: float, teams: Sequence[str] | None = None) -> list[Reservation]:
    """Returns, for each limit or cap, a reservation for the first overdue job of these teams that it blocks."""
    found: dict[tuple[QuotaRule, str, str, str | None], Reservation] = {}
    failures = Budget(snapshot.tuning.search_work, len(teams or snapshot.team_heads[pool]))
    for job_pool, pool_state in snapshot.pool_states.items():
        is_elsewhere = pool_state.quota_pool != snapshot.pool_states[pool].quota_pool
        among = filter(snapshot.ledger.is_capped, teams or snapshot.team_heads[job_pool]) if is_elsewhere else teams
        for job in overdue(snapshot, job_pool, now, among):
            violation = snapshot.ledger.violation(job, job_pool)
            if is_for_guarantee := job_pool == pool and violation is None:
                violation = _guarantee_in_use(snapshot, job, pool, now)
            if violation is None or (is_elsewhere and violation.rule not in ACROSS_POOLS):
                continue
            person = job.owner if violation.rule is QuotaRule.PERSON_LIMIT else None
            key = violation.rule, violation.tenant, violation.resource, person
            if key not in found and failures.allows(job.tenant):
                before = snapshot.work
                may_reserve = not is_for_guarantee or _first_open_pool(snapshot, job) == pool
                if may_reserve and (reservation := _quota_reservation(snapshot, job, job_pool, now, violation)):
                    found[key] = reservation
                else:
                    failures.spend(job.tenant, snapshot.work - before)
    return list(found.values())


def can_backfill(job: Job, tuning: Tuning) -> bool:
    """Returns whether the job may use reserved capacity, on condition that it is preempted when that is needed."""
    return job.saves_on_notice and job.tier.preemptible and job.interruptions < tuning.max_interruptions


def counts_against(snapshot: Snapshot, other: Job, blocked: Job, violation: QuotaViolation) -> bool:
    """Returns whether `other` uses the quota that `blocked` is waiting for."""
    if violation.resource == "gpus" and not other.total_gpus:
        return False
    if violation.rule is QuotaRule.PERSON_LIMIT and other.owner != blocked.owner:
        return False
    if violation.rule is QuotaRule.TIER_CANNOT_BORROW and other.tier.can_borrow:
        return False
    path = snapshot.ledger.account(other, other.pools[0]).path
    return not violation.tenant or any(account.tenant == violation.tenant for account in path)


def overdue(snapshot: Snapshot, pool: str, now: float, teams: Iterable[str] | None = None) -> list[Job]:
    """Returns the oldest job of each shape that has waited too long, in the order in which they became overdue.

    A team's jobs of one tier go in turn, so that one person's backlog does not get every reservation.
    """
    by_team = snapshot.team_heads[pool]
    most = snapshot.tuning.sample_size(len(snapshot.queues), least=1)
    jobs: list[Job] = []
    for heads in filter(None, by_team.values() if teams is None else map(by_team.get, teams)):
        jobs += heads if len(heads) <= most else _longest_waiting(snapshot, pool, now, heads, most)
    due = [(at, job.id, job) for job in jobs if (at := _overdue_at(snapshot, job, pool)) <= now]
    return with_teammates_in_turn(snapshot, [job for _, _, job in sorted(due)], pool)


def _was_used(snapshot: Snapshot, reservation: Reservation, pool: str) -> bool:
    """Returns whether a teammate with an earlier turn has just started on the reserved nodes.

    The team has then had its turn, and could otherwise keep the reservation from other teams for ever.
    """
    runs = (run for host in reservation.hosts for run in host.runs.values())
    return any(
        run.started_at >= snapshot.periodic_cycle_at and has_earlier_turn(snapshot, run.job, reservation.job, pool)
        for run in runs
    )


def _overdue_at(snapshot: Snapshot, job: Job, pool: str) -> float:
    """Returns the time from which the job may have a reservation."""
    pool_state = snapshot.pool_states[pool]
    threshold = starvation_threshold(job, pool_state.pool)
    if pool_state.devices(job) > pool_state.max_node_gpus or _is_owed_a_turn(snapshot, job, pool):
        threshold = min(threshold, snapshot.tuning.gang_starvation_threshold)
    return max(job.queued_at + threshold, job.not_before or 0)


def _is_owed_a_turn(snapshot: Snapshot, job: Job, pool: str) -> bool:
    """Returns whether a job of several GPUs would leave its owner's recent use no higher than what a teammate holds.

    Its turn comes first, but that teammate's smaller jobs would take each GPU as it came free.
    """
    if job.total_gpus <= 1:
        return False
    team = snapshot.ledger.account(job, pool)
    return team.recent_use(job.owner) + snapshot.pool_states[pool].charge(job) <= max(
        team.by_person.values(), default=0
    )


def _may_reserve_without_end(snapshot: Snapshot, job: Job, pool: str, now: float) -> bool:
    """Returns whether an overdue job may reserve nodes though no time limits say when they will be free."""
    return is_starving(job, snapshot.pool_states[pool], now) or _is_owed_a_turn(snapshot, job, pool)


def _longest_waiting(snapshot: Snapshot, pool: str, now: float, heads: list[Job], most: int) -> Iterable[Job]:
    """Returns a team's `most` longest-waiting jobs, as many of its gangs, and as many people's oldest jobs.

    One more job is added in rotation, in case those can never start.
    """
    widest, period = snapshot.pool_states[pool].max_node_gpus, int(now // snapshot.tuning.periodic_cycle_every)
    by_wait = sorted(heads, key=attrgetter("queued_at"))
    gangs = islice((job for job in by_wait if job.total_gpus > widest), most)
    each_persons_oldest = {job.owner: job for job in reversed(by_wait)}.values()
    in_turn = nsmallest(most, each_persons_oldest, key=lambda job: turn_in_tier(snapshot, job, pool))
    found = [*by_wait[:most], *gangs, *in_turn, heads[period % len(heads)]]
    holder = snapshot.waiting.get(snapshot.reserved_for.get(pool, -1))
    if holder and holder.tenant == heads[0].tenant and pool in holder.pools:
        found.append(holder)
    return {job.id: job for job in found}.values()


def _guarantee_in_use(snapshot: Snapshot, job: Job, pool: str, now: float) -> QuotaViolation | None:
    """Returns a violation that treats the team's guarantee as its limit, for a job that has long failed to borrow.

    Its teammates then stop taking the guarantee, until the job fits inside it and can reclaim.
    """
    team, wanted = snapshot.ledger.account(job, pool), snapshot.pool_states[pool].charge(job)
    is_due = now - job.queued_at >= snapshot.tuning.guarantee_starvation_threshold
    if is_due and job.total_gpus and wanted <= team.guaranteed < team.used + wanted:
        return QuotaViolation(QuotaRule.LIMIT, team.tenant, team.used, wanted, team.guaranteed)
    return None


def _may_reserve(snapshot: Snapshot, pool: str, now: float, teams: Iterable[str]) -> Iterator[Job]:
    """Yields these teams' overdue jobs that may reserve nodes. A job without GPUs may not, as GPUs would stand idle."""
    for job in overdue(snapshot, pool, now, teams):
        is_due = job.total_gpus and (snapshot.runs_by_end_time or _may_reserve_without_end(snapshot, job, pool, now))
        if is_due and not snapshot.ledger.violation(job, pool):
            yield job


def _candidates_by_share(snapshot: Snapshot, pool: str, now: float) -> Iterator[Job]:
    """Yields the jobs that may reserve nodes, by their teams' shares.

    It stops after the first team with a job that is too new to reserve, so that a team with a higher share does not
    overtake it.
    """
    by_team = snapshot.team_heads[pool]
    shares = {
        team: team_shares(snapshot, heads[0], pool)
        for team, heads in by_team.items()
        if heads and snapshot.ledger.available(team, pool) > 0
    }
    for _, equals in groupby(sorted(shares, key=shares.__getitem__), key=shares.__getitem__):
        teams = list(equals)
        yield from _may_reserve(snapshot, pool, now, teams)
        if any(_is_too_new(snapshot, pool, now, job) for team in teams for job in by_team[team]):
            return


def _sample_candidates(jobs: Iterator[Job], snapshot: Snapshot, now: float) -> Iterator[Job]:
    """Yields as many of the first jobs as the budget allows, and then one of the rest in rotation."""
    until = snapshot.work + snapshot.tuning.search_work
    for job in jobs:
        snapshot.work += snapshot.size  # the most that looking for its nodes goes over
        yield job
        if snapshot.work >= until:
            break
    if rest := list(jobs):
        yield rest[int(now // snapshot.tuning.periodic_cycle_every) % len(rest)]


def _is_too_new(snapshot: Snapshot, pool: str, now: float, job: Job) -> bool:
    """Returns whether quota would let the job start, but it has not waited long enough to reserve nodes."""
    is_new = _overdue_at(snapshot, job, pool) > now or not _may_reserve_without_end(snapshot, job, pool, now)
    return is_new and job.total_gpus > 0 and not snapshot.ledger.violation(job, pool)


def _first_open_pool(snapshot: Snapshot, job: Job) -> str | None:
    """Returns the first of the job's pools that could run it, which is the only one in which it may reserve."""
    if len(job.pools) == 1:
        return job.pools[0]
    pools, ledger = job.pools, snapshot.ledger
    if job.any_pool:
        pools = tuple(sorted(pools, key=lambda pool: not ledger.within_guarantee(job, pool)))
    allowed = (pool for pool in pools if not ledger.violation(job, pool))
    return next((pool for pool in allowed if _could_run(snapshot, job, pool)), None)


def _could_run(snapshot: Snapshot, job: Job, pool: str) -> bool:
    return snapshot.pool_states[pool].fits_if_drained(job) and infeasibility_in_pool(snapshot, job, pool) is None


def _node_reservation(snapshot: Snapshot, job: Job, pool: str, now: float) -> Reservation | None:
    if _first_open_pool(snapshot, job) != pool or (found := nodes_to_reserve(snapshot, job, pool, now)) is None:
        return None
    hosts, ready_at = found
    if ready_at == inf and not _may_reserve_without_end(snapshot, job, pool, now):
        return None
    return Reservation(job, ready_at, hosts)


def _quota_reservation(
    snapshot: Snapshot, job: Job, pool: str, now: float, violation: QuotaViolation
) -> Reservation | None:
    outlasts_running_jobs = (
        violation.rule in (QuotaRule.BUDGET, QuotaRule.IDLE_GPUS) or violation.wanted > violation.allowed
    )
    if outlasts_running_jobs or not _could_run(snapshot, job, pool):
        return None
    ready_at = _quota_free_at(snapshot, job, pool, now, violation)
    holds_up_other_teams = ready_at == inf and violation.tenant != job.tenant
    if holds_up_other_teams and not is_starving(job, snapshot.pool_states[pool], now):
        return None
    return Reservation(job, ready_at, violation=violation)


def _quota_free_at(snapshot: Snapshot, job: Job, pool: str, now: float, violation: QuotaViolation) -> float:
    """Returns the time by which running jobs' time limits will have freed enough quota, or inf."""
    if snapshot.ledger.violation(job, pool) is None:
        return inf  # the violation came from `_guarantee_in_use`, which the ledger does not enforce
    below = [
        account
        for name, root in snapshot.ledger.roots.items()
        if name == snapshot.pool_states[name].quota_pool
        for account in snapshot.ledger.accounts[name].get(violation.tenant, root).subtree()
    ]
    runs = [
        run for account in below for run in account.runs.values() if counts_against(snapshot, run.job, job, violation)
    ]
    snapshot.work += len(runs)
    ends = sorted((now if run.backfill_for == job.id else expected_end(run, now), run.job.id, run) for run in runs)
    with snapshot.trial():
        for end, _, run in ends:
            snapshot.charge(run.job, run.pool, -1)
            if end == inf or snapshot.ledger.violation(job, pool) is None:
                return end
    return inf
