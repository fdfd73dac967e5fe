"""Which running jobs another team could reclaim GPUs from: now, or if guarantees were different."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from scheduling.answers.standing import Standing
from scheduling.engine import types
from scheduling.engine.costs import stop_cost, unsaved_work
from scheduling.engine.ledger import Account
from scheduling.engine.rights import can_be_reclaimed, shelter
from scheduling.engine.snapshot import Snapshot
from scheduling.loading import load_snapshot
from scheduling.models import Job
from tenants.actor import Actor
from tenants.devices import tidy
from tenants.entitlements import Key, entitlements
from tenants.models import Cluster, Pool, Quota, Tenant


@dataclass(frozen=True)
class Exposure:
    """Any of a borrowing team's jobs may be picked, but only until the team is back inside its guarantee."""

    job: Job
    pool: str
    gpus: float
    unsaved_s: float  # the work that it would lose if it were stopped now
    team_borrows: float
    within: str | None  # only teams of this department can reclaim; None: any team in the pool
    likely: bool  # among the cheapest to stop that cover what the team borrows; placement may pick others
    is_new: bool = False  # it is not exposed under today's guarantees

    @property
    def unsaved_gpu_hours(self) -> float:
        return self.gpus * self.unsaved_s / 3600


class Exposures:
    """Reads each cluster once, and then answers for any guarantees. Running jobs are taken as they are now."""

    def __init__(self, actor: Actor, now: datetime, pools: Iterable[Pool] | None = None) -> None:
        """`pools` narrows the answers to those. Only jobs that the actor may see are named."""
        self._now = now
        self._pools = {pool.pk: pool for pool in (Pool.objects.all() if pools is None else pools)}
        clusters = Cluster.objects.filter(pk__in={pool.cluster_id for pool in self._pools.values()})
        self._snapshots = {cluster.pk: load_snapshot(cluster, now) for cluster in clusters}
        self._loaded = {pk: dict(snapshot.ledger.tenants) for pk, snapshot in self._snapshots.items()}
        self._tenants = Tenant.objects.in_bulk()
        self._jobs = (
            Job.objects.visible_to(actor)
            .filter(cluster__in=list(self._snapshots), state__in=(Job.State.STARTING, Job.State.RUNNING))
            .select_related("tenant", "tier")
            .in_bulk()
        )
        self.today = list(self._exposed())

    def under(self, guarantees: Mapping[Key, int] | None = None, at: datetime | None = None) -> list[Exposure]:
        """With the grants in force `at` that time, and then these whole guarantees, by tenant id and pool id.

        A department with no quota of its own follows its teams, as it would if the change were made.
        """
        standing = {key: quota.guaranteed for key, quota in entitlements(at or self._now, self._pools.values()).items()}
        own_quota = set(Quota.objects.values_list("tenant", "pool"))
        changes = {key: guaranteed - standing.get(key, 0) for key, guaranteed in (guarantees or {}).items()}
        for (tenant_id, pool_id), change in changes.items():
            standing[tenant_id, pool_id] = standing.get((tenant_id, pool_id), 0) + change
            above = self._tenants[tenant_id].parent_id
            while above is not None and (above, pool_id) not in own_quota and (above, pool_id) not in changes:
                standing[above, pool_id] = standing.get((above, pool_id), 0) + change
                above = self._tenants[above].parent_id
        for cluster_id, snapshot in self._snapshots.items():
            snapshot.set_tenants(self._guaranteed(cluster_id, standing), self._now.timestamp())
        before = {exposure.job.pk: self._reach(exposure) for exposure in self.today}
        return [replace(after, is_new=self._reach(after) > before.get(after.job.pk, 0)) for after in self._exposed()]

    def _reach(self, exposure: Exposure) -> int:
        """How many levels up the tree its claimants may come from."""
        levels, above = 1, exposure.job.tenant.parent_id
        while above is not None and self._tenants[above].name != exposure.within:
            levels, above = levels + 1, self._tenants[above].parent_id
        return levels

    def _guaranteed(self, cluster_id: int, standing: Mapping[Key, int]) -> Iterator[types.Tenant]:
        ids = {tenant.name: pk for pk, tenant in self._tenants.items()}
        pools = [pool for pool in self._pools.values() if pool.cluster_id == cluster_id]
        for name, tenant in self._loaded[cluster_id].items():
            quotas = dict(tenant.quotas)
            for pool in pools:
                if (ids[name], pool.pk) in standing or pool.name in quotas:
                    guaranteed = standing.get((ids[name], pool.pk), 0)
                    quotas[pool.name] = replace(quotas.get(pool.name, types.Quota()), guaranteed=guaranteed)
            yield replace(tenant, quotas=quotas)

    def _exposed(self) -> Iterator[Exposure]:
        """By pool and team, the cheapest to stop first."""
        now = self._now.timestamp()
        for pool in self._pools.values():
            snapshot = self._snapshots[pool.cluster_id]
            accounts = snapshot.ledger.accounts[pool.name].values()
            for team in accounts:
                if team.runs and team.borrowed and _has_a_claimant(team, accounts):
                    yield from self._of_team(snapshot, team, pool.name, now)

    def _of_team(self, snapshot: Snapshot, team: Account, pool: str, now: float) -> Iterator[Exposure]:
        runs = [run for run in team.runs.values() if can_be_reclaimed(run, team)]
        department, owed = shelter(team), team.borrowed
        for run in sorted(runs, key=lambda run: (stop_cost(run, now, snapshot.tuning), run.job.id)):
            gpus = snapshot.fleets[run.pool].charge(run.job)
            if job := self._jobs.get(run.job.id):
                within = department.tenant if department else None
                yield Exposure(job, pool, tidy(gpus), unsaved_work(run, now), tidy(team.borrowed), within, owed > 0)
            owed -= gpus


def exposed_jobs(
    actor: Actor, now: datetime, guarantees: Mapping[Key, int] | None = None, *, at: datetime | None = None
) -> list[Exposure]:
    """In every pool, or in those whose guarantees are changed. See `Exposures.under`."""
    pools = Pool.objects.filter(pk__in={pool_id for _, pool_id in guarantees}) if guarantees else None
    exposures = Exposures(actor, now, pools)
    return exposures.under(guarantees, at) if guarantees or at else exposures.today


def exposed_in(actor: Actor, tenant: Tenant, held: Iterable[Standing], now: datetime) -> list[Exposure]:
    """Those of a team, or of all the teams in a department. The likeliest to be stopped come first."""
    branch, pools = tenant.branch(), [standing.pool for standing in held if standing.tenant == tenant and standing.used]
    ours = (exposure for exposure in Exposures(actor, now, pools).today if exposure.job.tenant in branch)
    return sorted(ours, key=lambda exposure: not exposure.likely)


def _has_a_claimant(team: Account, accounts: Iterable[Account]) -> bool:
    """Whether anyone within reach has a guarantee to reclaim with."""
    department = shelter(team)
    return any(
        other.guaranteed and other not in team.path and (department is None or department in other.path)
        for other in accounts
    )
