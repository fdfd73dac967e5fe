"""Checks whether a job could ever run, on the cluster at its largest."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from scheduling.engine.explain.feasibility import infeasibility_reason
from scheduling.engine.explain.wording import Reason
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.snapshot.flavors import open_max_flavors
from scheduling.snapshot.fleet import FleetRows, build_empty_snapshot
from scheduling.snapshot.jobs import to_engine_job
from scheduling.snapshot.platform_cache import PlatformCache, get_platform_cache
from scheduling.snapshot.quotas import to_engine_tenants
from scheduling.snapshot.roles import RolePlanner, get_demand, get_role_planner
from scheduling.snapshot.rows import get_tenants
from tenants.models import Cluster, Grant
from tenants.queries.effective_quotas import EffectiveQuota, get_effective_quotas


def load_max_snapshot(cluster: Cluster, now: datetime) -> Snapshot:
    """Returns the cluster empty, fully scaled up and unpartitioned, with each quota at the most that it will be."""
    fleet = FleetRows.load(cluster, now)
    pools = fleet.pools
    largest = get_effective_quotas(now, pools)
    for moment in set(Grant.objects.filter(pool__in=pools, starts_at__gt=now).values_list("starts_at", flat=True)):
        for key, later in get_effective_quotas(moment, pools).items():
            largest[key] = largest.get(key, EffectiveQuota()).at_least(later)
    tenants = to_engine_tenants(get_tenants(), pools, largest, {}, {})
    return build_empty_snapshot(fleet, tenants, at_max=True)


def explain_never_fits(job: Job, largest: Snapshot, planner: RolePlanner | None = None) -> Reason | None:
    """Returns why the job could not start even in an empty cluster, under any MIG layout, or None if it could."""
    open_max_flavors(largest, job)
    return infeasibility_reason(largest, to_engine_job(job, within=largest, planner=planner))


@dataclass
class FeasibilityChecker:
    """Checks jobs against one cluster at its largest, and memoizes the answer for each shape of job."""

    cluster: Cluster
    loaded_at: datetime
    _largest: dict[Hashable, Snapshot] = field(default_factory=dict)
    _causes: dict[Hashable, Reason | None] = field(default_factory=dict)

    @cached_property
    def _planner(self) -> RolePlanner:
        return get_role_planner(self.cluster)

    def explain_never_fits(self, job: Job) -> Reason | None:
        """Returns why the job could never start, or None if it could."""
        # A check partitions the snapshot's GPUs for the job, so only jobs that ask for the same slices share one.
        planned = to_engine_job(job, planner=self._planner)
        slices = (
            (job.device, job.gpu_memory_bytes, planned.pools, *job.tenant.mig_profiles) if job.wants_slices else None
        )
        if (shape := (slices, planned.tenant, planned.tier, planned.shape, get_demand(job))) not in self._causes:
            largest = self._largest.get(slices) or load_max_snapshot(self.cluster, self.loaded_at)
            self._causes[shape] = explain_never_fits(job, largest, self._planner)
            self._largest[slices] = largest  # only now that its flavors are open, as other threads read it
        return self._causes[shape]


def get_feasibility_checker(
    cluster: Cluster, now: datetime, platform: PlatformCache | None = None
) -> FeasibilityChecker:
    """Returns the cluster's checker, which submissions share until the platform changes."""
    platform = platform or get_platform_cache(now)
    return platform.get(_build_checker, cluster, platform.since, tuple(cluster.levels))


def _build_checker(cluster: Cluster, at: datetime, levels: Hashable) -> FeasibilityChecker:
    """Returns a new checker. `levels` is only part of the cache key, for a cluster read before a change to them."""
    return FeasibilityChecker(cluster, at)
