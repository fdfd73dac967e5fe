"""Finds the running jobs that another team could preempt to reclaim its guarantee, today or under other quotas."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from scheduling.engine import types
from scheduling.engine.preemption.cost import stop_cost
from scheduling.engine.preemption.policy import can_be_reclaimed, protecting_department
from scheduling.engine.state.quota import Account
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.queries.jobs.preemptions import seconds_lost_if_stopped
from scheduling.queries.quotas.quota_usage import QuotaUsage
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.quotas import load_tenants
from tenants.actor import Actor
from tenants.hardware.accelerators import round_gpus
from tenants.models import Cluster, Pool, Tenant


@dataclass(frozen=True)
class Exposure:
    """A running job that could be preempted by a reclaim, because its team borrows or it is oversized.

    A reclaim may pick any job of a team that borrows, until the team is back inside its guarantee.
    """

    job: Job
    pool: str
    gpus: float
    unsaved_s: float  # the work that it would lose if it were stopped now
    team_borrows: float
    within: str | None  # only teams of this department can reclaim; None: any team in the pool
    likely: bool  # among the cheapest to stop that cover what the team borrows; placement may pick others
    is_new: bool = False  # it is not exposed under today's guarantees
    is_oversized: bool = False  # it is exposed only because it takes more of a node than its GPUs' share

    @property
    def unsaved_gpu_hours(self) -> float:
        return self.gpus * self.unsaved_s / 3600


class ExposureFinder:
    """Loads each cluster once, and then finds the exposed jobs under any quotas.

    The attribute `today` lists the jobs that are exposed under the present quotas.
    """

    def __init__(
        self, actor: Actor, now: datetime, pools: Iterable[Pool] | None = None, teams: Iterable[Tenant] | None = None
    ) -> None:
        """Loads the clusters of `pools`, or all.

        Results have only jobs that the actor may see, and of `teams` if given.
        """
        self._now = now
        self._pools = {pool.pk: pool for pool in (Pool.objects.all() if pools is None else pools)}
        clusters = Cluster.objects.filter(pk__in={pool.cluster_id for pool in self._pools.values()})
        self._snapshots = {cluster.pk: load_snapshot(cluster, now, queue_of=()) for cluster in clusters}
        jobs = Job.objects.visible_to(actor).filter(
            cluster__in=list(self._snapshots), state__in=(Job.State.STARTING, Job.State.RUNNING)
        )
        self._jobs = (
            (jobs if teams is None else jobs.filter(tenant__in=teams)).select_related("tenant", "tier").in_bulk()
        )
        self.today = list(self._exposed())

    def at(self, moment: datetime) -> list[Exposure]:
        """Returns the jobs running now that would be exposed under the grants in force at that moment."""
        return self.among(load_tenants(list(self._pools.values()), moment))

    def among(self, tenants: Sequence[types.Tenant]) -> list[Exposure]:
        """Returns the jobs running now that would be exposed under this tenant tree and its quotas."""
        for snapshot in self._snapshots.values():
            snapshot.set_tenants(tenants, self._now.timestamp())
        parents = {tenant.name: tenant.parent for tenant in tenants}
        before = {exposure.job.pk: exposure.within for exposure in self.today}

        def is_inside(department: str | None, other: str | None) -> bool:
            return department == other or (department is not None and is_inside(parents[department], other))

        return [
            replace(after, is_new=after.job.pk not in before or not is_inside(after.within, before[after.job.pk]))
            for after in self._exposed()
        ]

    def oversized(self) -> Iterator[Exposure]:
        """Yields the jobs that are exposed under any quotas, for taking more than their share, but not in `today`."""
        listed = {exposure.job.pk for exposure in self.today}
        for snapshot in self._snapshots.values():
            for run in (run for runs in snapshot.oversized.values() for run in runs):
                if (job := self._jobs.get(run.job.id)) and job.pk not in listed and run.job.total_gpus:
                    pool_state = snapshot.pool_states[run.pool]
                    gpus = round_gpus(pool_state.charge(run.job))
                    unsaved_s = seconds_lost_if_stopped(job, run, self._now.timestamp())
                    yield Exposure(job, pool_state.quota_pool, gpus, unsaved_s, 0, None, False, is_oversized=True)

    def _exposed(self) -> Iterator[Exposure]:
        """Yields the exposed jobs by pool and team, the cheapest to preempt first."""
        now = self._now.timestamp()
        for pool in self._pools.values():
            snapshot = self._snapshots[pool.cluster_id]
            accounts = snapshot.ledger.accounts[pool.name].values()
            for team in accounts:
                if team.runs and team.borrowed and _can_anyone_reclaim(team, accounts):
                    yield from self._of_team(snapshot, team, pool.name, now)

    def _of_team(self, snapshot: Snapshot, team: Account, pool: str, now: float) -> Iterator[Exposure]:
        runs = [run for run in team.runs.values() if can_be_reclaimed(run, team)]
        department, owed = protecting_department(team), team.borrowed
        if not any(run.job.id in self._jobs for run in runs):
            return
        for run in sorted(runs, key=lambda run: (stop_cost(run, now, snapshot.tuning), run.job.id)):
            gpus = snapshot.pool_states[run.pool].charge(run.job)
            if job := self._jobs.get(run.job.id):
                within = department.tenant if department else None
                unsaved_s = seconds_lost_if_stopped(job, run, now)
                yield Exposure(job, pool, round_gpus(gpus), unsaved_s, round_gpus(team.borrowed), within, owed > 0)
            owed -= gpus


def list_exposed_jobs(actor: Actor, tenant: Tenant, usages: Iterable[QuotaUsage], now: datetime) -> list[Exposure]:
    """Returns the exposed jobs of a team, or of all the teams in a department, the likeliest victims first."""
    subtree, pools = tenant.subtree(), [usage.pool for usage in usages if usage.tenant == tenant and usage.used]
    finder = ExposureFinder(actor, now, pools, subtree)
    return sorted([*finder.today, *finder.oversized()], key=lambda exposure: not exposure.likely)


def _can_anyone_reclaim(team: Account, accounts: Iterable[Account]) -> bool:
    """Returns whether any tenant that may reclaim from this team has a guarantee, or needs none."""
    department = protecting_department(team)
    return team.is_over_budget or any(
        other.guaranteed and other not in team.path and (department is None or department in other.path)
        for other in accounts
    )
