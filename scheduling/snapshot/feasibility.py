"""Whether a job could ever run."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from scheduling.engine.explain.feasibility import why_never
from scheduling.engine.explain.wording import Reason
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.snapshot.flavors import open_at_its_largest
from scheduling.snapshot.fleet import empty_snapshot
from scheduling.snapshot.jobs import engine_job
from scheduling.snapshot.live_rows import all_tenants, nodes_of
from scheduling.snapshot.lookups import Lookups, lookups_at
from scheduling.snapshot.quotas import engine_tenants
from scheduling.snapshot.roles import RolePlanner, demand_of, planner_for
from tenants.models import Cluster, Grant
from tenants.queries.entitlements import Entitlement, entitlements


def load_largest(cluster: Cluster, now: datetime) -> Snapshot:
    """The cluster empty, fully grown and with its cards whole, and each quota at the most that it will ever be."""
    pools = list(cluster.pools.all())
    largest = entitlements(now, pools)
    for moment in set(Grant.objects.filter(pool__in=pools, starts_at__gt=now).values_list("starts_at", flat=True)):
        for key, later in entitlements(moment, pools).items():
            largest[key] = largest.get(key, Entitlement()).at_least(later)
    tenants = engine_tenants(all_tenants(), pools, largest, {}, {})
    return empty_snapshot(cluster, pools, nodes_of(cluster), tenants, now, uncut=True)


def why_it_never_fits(job: Job, largest: Snapshot, planner: RolePlanner | None = None) -> Reason | None:
    """Returns why the job could not start even in an empty cluster, under any layout of the cards."""
    open_at_its_largest(largest, job)
    return why_never(largest, engine_job(job, within=largest, planner=planner))


@dataclass
class Bounds:
    """A cluster at its largest, with what has been found of each shape of job."""

    cluster: Cluster
    loaded_at: datetime
    _largest: dict[Hashable, Snapshot] = field(default_factory=dict)
    _causes: dict[Hashable, Reason | None] = field(default_factory=dict)

    @cached_property
    def _planner(self) -> RolePlanner:
        return planner_for(self.cluster)

    def why_never(self, job: Job) -> Reason | None:
        # Checking a job cuts the cards for it, so only jobs that would cut them alike can share a snapshot.
        planned = engine_job(job, planner=self._planner)
        cut = (job.device, job.gpu_memory_bytes, planned.pools, *job.tenant.mig_profiles) if job.wants_slices else None
        if (shape := (cut, planned.tenant, planned.tier, planned.shape, demand_of(job))) not in self._causes:
            largest = self._largest.get(cut) or load_largest(self.cluster, self.loaded_at)
            self._causes[shape] = why_it_never_fits(job, largest, self._planner)
            self._largest[cut] = largest  # only now that it is cut, as other threads read it
        return self._causes[shape]


def bounds_of(cluster: Cluster, now: datetime, lookups: Lookups | None = None) -> Bounds:
    lookups = lookups or lookups_at(now)
    return lookups.recall(_bounds, cluster, lookups.since, tuple(cluster.levels))


def _bounds(cluster: Cluster, at: datetime, levels: Hashable) -> Bounds:
    """`levels` tells apart a cluster that was read before a change to them."""
    return Bounds(cluster, at)
