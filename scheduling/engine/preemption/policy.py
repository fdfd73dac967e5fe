"""The preemption policy: which running jobs a waiting job may evict, and under which rule."""

from collections.abc import Callable, Iterable
from math import inf

from scheduling.engine.decisions import PreemptionReason, Stop
from scheduling.engine.preemption.cost import is_starving, unsaved_work
from scheduling.engine.preemption.long_jobs import can_be_paused, is_long_job
from scheduling.engine.state.quota import Account
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job, Run, Tier


def can_be_reclaimed(run: Run, team: Account) -> bool:
    """Returns whether a borrowing team's run may be reclaimed. A non-preemptible tier is safe inside the guarantee."""
    return run.job.tier.preemptible or team.non_borrowing > team.guaranteed


def protecting_department(team: Account) -> Account | None:
    """Returns the team's nearest department that is inside its guarantee, which no outsider may reclaim from."""
    departments = () if team.is_over_budget else reversed(team.path[:-1])
    return next((above for above in departments if above.used <= above.guaranteed), None)


class PreemptionPolicy:
    """The preemption rules for one preemptor. Each call reads the current ledger, without the preemptor charged."""

    def __init__(self, snapshot: Snapshot, preemptor: Job, pool: str, now: float) -> None:
        self.snapshot, self.preemptor, self.pool, self.now = snapshot, preemptor, pool, now
        self.accounts = snapshot.ledger.accounts[pool]
        self.team = self.accounts[preemptor.tenant]
        self.pool_state = snapshot.pool_states[pool]
        self.wanted = self.pool_state.charge(preemptor)
        self.evens_out_shares = self.pool_state.pool.fair_share_preemption
        is_queued = preemptor.id in snapshot.waiting  # a job that is growing is not, and pauses nobody
        self._may_pause = is_queued and not is_long_job(preemptor, self.pool_state, snapshot.tuning)
        self.fair_share = self.evens_out_shares or self._may_pause
        self.is_guaranteed = snapshot.ledger.within_guarantee(preemptor, pool)
        self._may_reclaim = self.is_guaranteed or snapshot.ledger.covers_requests(preemptor, pool)
        self.oversized: dict[int, Run] = {}  # by job, the runs that are reclaimed from as a last resort
        self.lower_tier_gpus = sum(
            gpus for rank, gpus in self.team.by_priority.items() if rank < preemptor.tier.priority
        )
        # A team that borrows already would have to evict more of its own GPUs than the preemptor needs to get inside
        # its guarantee, so that is not tried.
        would_fit = (
            not self.team.borrowed and self.team.used - self.lower_tier_gpus + self.wanted <= self.team.guaranteed
        )
        is_urgent = self.is_guaranteed or is_starving(preemptor, self.pool_state, now)
        self._fits_without_lower_tiers = would_fit and is_urgent and self._may_reclaim
        over_budget = () if self.team.is_over_budget else snapshot.ledger.over_budget[pool]
        self._has_victims_over_budget = any(team.runs for team in over_budget)

    def eviction_reason(self, run: Run) -> PreemptionReason | None:
        """Returns the rule under which this run could be the next victim, or None."""
        account = self.accounts[run.job.tenant]
        return self._rule_for_run(run, account, self._rule_for_team(account))

    def evictable(self, *, after_own_victims: bool = False) -> list[tuple[Run, PreemptionReason]]:
        """Returns each run that could be the first victim, with its rule.

        With `after_own_victims`, it includes runs that could be reclaimed once the preemptor's own team or department
        has made room in its guarantee.
        """
        first_victim_reason, takes_from_others = (
            self.first_victim_test(after_own_victims=after_own_victims),
            self.may_take_from_others(),
        )
        teams = [team for team in self.accounts.values() if team.borrowed] if takes_from_others else []
        runs = {job_id: run for team in (self.team, *teams) for job_id, run in team.runs.items()}
        runs |= self.snapshot.backfilling.get(self.preemptor.id, {})
        runs |= self.borrowers_of_other_resources()
        return [(run, reason) for run in runs.values() if (reason := first_victim_reason(run))]

    def borrowers_of_other_resources(self) -> dict[int, Run]:
        """Returns, by job, the runs that may be reclaimed from though their teams borrow no GPUs."""
        return self.snapshot.without_gpus | self.oversized if self.is_guaranteed else {}

    def first_victim_test(self, *, after_own_victims: bool = False) -> Callable[[Run], PreemptionReason | None]:
        """Returns a function that tests one run as `evictable` does. It is valid until the ledger changes."""
        team_rules: dict[str, tuple[PreemptionReason | None, float]] = {}
        takes_from_others = self.may_take_from_others()

        def reason(run: Run) -> PreemptionReason | None:
            if run.pool != self.pool and run.job.id not in self.oversized:
                return None
            if run.backfill_for == self.preemptor.id or not run.job.total_gpus or run.job.id in self.oversized:
                return self.eviction_reason(run)
            account = self.accounts[team := run.job.tenant]
            if team not in team_rules:
                team_rules[team] = (
                    self._team_eviction_rule(account, after_own_victims) if takes_from_others else (None, inf)
                )
            rule, most_unsaved = team_rules[team]
            if not (rule or account is self.team) or (
                most_unsaved < inf and unsaved_work(run, self.now) > most_unsaved
            ):
                return None
            return self._rule_for_run(run, account, rule)

        return reason

    def could_free(self, gpus: int) -> bool:
        """Returns False if the possible victims certainly have fewer GPUs than this. It is quicker than a search."""
        return (
            self.lower_tier_gpus >= gpus * self.pool_state.pool.cost
            or self.may_take_from_others()
            or bool(self.snapshot.backfilling.get(self.preemptor.id))
        )

    def may_take_from_others(self) -> bool:
        """Returns whether any rule could give the preemptor another team's GPUs."""
        return (
            self.fair_share
            or self._has_victims_over_budget
            or self._fits_without_lower_tiers
            or any(map(self._stays_within_guarantee, self.team.path))
        )

    def may_take_from_other_departments(self) -> bool:
        """Returns whether the first victim could be from outside the preemptor's top department."""
        return self.fair_share or self._has_victims_over_budget or self._stays_within_guarantee(self.team.path[0])

    def could_reclaim_after_own_victims(self) -> bool:
        """Returns whether it could reclaim from more teams after evicting its lower tiers or borrowing siblings."""
        return self._could_stay_within_guarantee() and not all(map(self._stays_within_guarantee, self.team.path))

    def is_fair(self, victim: Run) -> bool:
        """Returns whether a stop for fair share is still allowed once all the victims have gone."""
        ours, theirs = self._branches(team := self.accounts[victim.job.tenant])
        if self.evens_out_shares and self._share(ours, self.wanted) <= self._share(theirs, 0):
            return True
        return self._could_pause(victim, team, 0)

    def branch_past_guarantee(self, stops: Iterable[Stop]) -> Account | None:
        """Returns a tenant that these stops reclaim GPUs for, but that would still end up over its guarantee."""
        for stop in stops:
            is_for_gpus = stop.reason is PreemptionReason.RECLAIM and stop.job not in self.oversized
            if is_for_gpus and (victim := self.snapshot.runs[stop.job].job).total_gpus:
                ours, _ = self._branches(self.accounts[victim.tenant])
                if not self._stays_within_guarantee(ours):
                    return ours
        return None

    def _team_eviction_rule(self, team: Account, after_own_victims: bool) -> tuple[PreemptionReason | None, float]:
        """Returns the rule under which a team could lose the first victim, and the most unsaved work it may have.

        A job that is only now starting cannot be stopped yet, but will soon be the cheapest victim. If such jobs are
        all that the team borrows, its jobs that would lose hours are spared meanwhile.
        """
        rule = self._rule_for_team(team)
        if rule is not PreemptionReason.RECLAIM:
            return rule, inf
        if not (after_own_victims or self._stays_within_guarantee(self._branches(team)[0])):
            return None, inf
        starting = [run.job for run in team.runs.values() if run.started_at >= self.now and run.pool == self.pool]
        starting += [hold.job for hold in team.holds.values() if hold.pool == self.pool]
        is_spared = sum(map(self.pool_state.charge, starting)) >= team.borrowed
        return rule, self.snapshot.tuning.max_unsaved_work if is_spared else inf

    def _rule_for_run(self, run: Run, account: Account, for_team: PreemptionReason | None) -> PreemptionReason | None:
        tier, own_priority = run.job.tier, self.preemptor.tier.priority
        if run.started_at >= self.now:
            return None  # it was started in this very cycle
        if run.backfill_for == self.preemptor.id:
            return PreemptionReason.BACKFILL
        if run.job.id in self.oversized:
            return PreemptionReason.RECLAIM
        if not run.job.total_gpus:
            # A job without GPUs has no guarantee, so on a GPU node any guaranteed job may reclaim from it, except a
            # teammate of a lower tier.
            is_borrower = run.job.id in self.snapshot.without_gpus
            if self.is_guaranteed and is_borrower and (account is not self.team or tier.priority <= own_priority):
                return PreemptionReason.RECLAIM
            for_team = None
        if for_team is PreemptionReason.BUDGET:
            # A budget returns by degrees, so a job that has resumed would be past it again within a minute.
            has_just_resumed = run.job.interruptions and self.now - run.started_at < tier.min_run
            return None if has_just_resumed and not self.is_guaranteed else for_team
        if for_team is PreemptionReason.RECLAIM:
            return PreemptionReason.RECLAIM if can_be_reclaimed(run, account) else None
        if not tier.preemptible or (self.now - run.started_at < tier.min_run and not self._overrides_min_run(tier)):
            return None
        if account is self.team:
            return PreemptionReason.TIER if tier.priority < own_priority else None
        if for_team is PreemptionReason.FAIR_SHARE and not self._would_even_out(account):
            return for_team if self._could_pause(run, account, self.pool_state.charge(run.job)) else None
        return for_team

    def _would_even_out(self, team: Account) -> bool:
        """Returns whether the pool preempts for fair share, and the team's branch borrows more than the preemptor's."""
        if not self.evens_out_shares:
            return False
        ours, theirs = self._branches(team)
        return self._share(ours, self.wanted) < self._share(theirs, 0)

    def _could_pause(self, run: Run, team: Account, gpus: float) -> bool:
        """Returns whether the run may be paused, which takes `gpus` more from its team.

        All its GPUs must be borrowed, by its team and by each department that the preemptor is outside of. A team that
        floods the queue with new jobs gets only a little way ahead of the victim's.
        """
        tuning = self.snapshot.tuning
        if not (self._may_pause and can_be_paused(run, self.preemptor, self.pool_state, self.now, tuning)):
            return False
        ours, theirs = self._branches(team)
        is_borrowed = all(each.used - gpus >= each.guaranteed for each in team.path[len(theirs.path) - 1 :])
        lead = tuning.pause_lead * self.pool_state.quota_pool_total.gpus
        return is_borrowed and self._share(ours, -lead) <= self._share(theirs, -gpus)

    def _overrides_min_run(self, victims: Tier) -> bool:
        """Returns whether the preemptor may stop jobs that are still inside their minimum run time.

        Otherwise a stream of new jobs could keep it from its guarantee.
        """
        preemptor = self.preemptor
        return self.is_guaranteed and (
            not preemptor.tier.can_borrow or self.now - preemptor.queued_at >= victims.min_run
        )

    def _rule_for_team(self, account: Account) -> PreemptionReason | None:
        """Returns the rule under which another team could lose GPUs to the preemptor."""
        if account is self.team or account.used <= account.guaranteed:
            return None
        if account.is_over_budget:
            return PreemptionReason.BUDGET
        ours, _ = self._branches(account)
        if (department := protecting_department(account)) and department not in self.team.path:
            return None
        # This is provisional: `branch_past_guarantee` checks again once all the victims are known.
        if self._could_stay_within_guarantee() or any(
            map(self._stays_within_guarantee, self.team.path[len(ours.path) - 1 : -1])
        ):
            return PreemptionReason.RECLAIM
        return PreemptionReason.FAIR_SHARE if self._may_pause or self._would_even_out(account) else None

    def _could_stay_within_guarantee(self) -> bool:
        return self._fits_without_lower_tiers or self._stays_within_guarantee(self.team)

    def _stays_within_guarantee(self, account: Account) -> bool:
        return account.used + self.wanted <= account.guaranteed and self._may_reclaim

    def _branches(self, other: Account) -> tuple[Account, Account]:
        """Returns the preemptor's ancestor and the other team's, just below their lowest common ancestor."""
        level = 0
        while self.team.path[level] is other.path[level]:
            level += 1
        return self.team.path[level], other.path[level]

    @staticmethod
    def _share(account: Account, more: float) -> float:
        return max(0, account.used + more - account.guaranteed) / account.quota.weight
