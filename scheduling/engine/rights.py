"""Whom a claimant may evict, and under which rule."""

from scheduling.engine.decisions import Why
from scheduling.engine.ledger import Account
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.types import Job, Run


class Rights:
    """Reads the ledger as it stands at each call, with the claimant not yet charged."""

    def __init__(self, snapshot: Snapshot, claimant: Job, pool: str, now: float) -> None:
        self.snapshot, self.claimant, self.pool, self.now = snapshot, claimant, pool, now
        self.accounts = snapshot.ledger.accounts[pool]
        self.team = self.accounts[claimant.tenant]
        self.wanted = snapshot.fleets[pool].charge(claimant)
        self.fair_share = snapshot.fleets[pool].pool.fair_share_preemption

    def evictable(self) -> list[tuple[Run, Why]]:
        """Each run that could be the first victim."""
        may_take = self.fair_share or any(self._stays_inside(account) for account in self.team.path)
        found: dict[int, tuple[Run, Why]] = {}
        for account in self.accounts.values() if may_take else [self.team]:
            if account.runs and ((over_team := self._over_team(account)) or account is self.team):
                for job_id, run in account.runs.items():
                    if why := self._over_run(run, account, over_team):
                        found[job_id] = run, why
        for job_id, run in self.snapshot.foreseeable.items():
            if run.backfill_for == self.claimant.id and run.pool == self.pool and (why := self.over(run)):
                found[job_id] = run, why
        return list(found.values())

    def over(self, run: Run) -> Why | None:
        account = self.accounts[run.job.tenant]
        return self._over_run(run, account, self._over_team(account))

    def is_fair(self, victim: Run) -> bool:
        """To be asked with every victim gone."""
        ours, theirs = self._branches(self.accounts[victim.job.tenant])
        return self._share(ours, self.wanted) <= self._share(theirs, 0)

    def _over_run(self, run: Run, account: Account, over_team: Why | None) -> Why | None:
        tier = run.job.tier
        if run.started_at >= self.now:
            return None  # it was started in this very cycle
        if run.backfill_for == self.claimant.id:
            return Why.BACKFILL
        if over_team is Why.RECLAIM:
            return Why.RECLAIM if tier.preemptible or account.unborrowable > account.guaranteed else None
        if not tier.preemptible or self.now - run.started_at < tier.min_run:
            return None
        if account is self.team:
            return Why.TIER if tier.priority < self.claimant.tier.priority else None
        return over_team

    def _over_team(self, account: Account) -> Why | None:
        if account is self.team or account.used <= account.guaranteed:
            return None
        ours, theirs = self._branches(account)
        if not all(above.used > above.guaranteed for above in account.path[len(theirs.path) - 1 :]):
            return None
        if self._stays_inside(ours):
            return Why.RECLAIM
        if self.fair_share and self._share(ours, self.wanted) < self._share(theirs, 0):
            return Why.FAIR_SHARE
        return None

    def _stays_inside(self, account: Account) -> bool:
        return account.used + self.wanted <= account.guaranteed

    def _branches(self, other: Account) -> tuple[Account, Account]:
        """The claimant's side and the other team's, just below where they meet."""
        return next(
            (ours, theirs) for ours, theirs in zip(self.team.path, other.path, strict=False) if ours is not theirs
        )

    @staticmethod
    def _share(account: Account, more: int) -> float:
        return max(0, account.used + more - account.guaranteed) / account.quota.weight
