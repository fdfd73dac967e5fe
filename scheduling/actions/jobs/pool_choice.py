"""Finds the pools that a job may run in: those that it names, or else its team's in each cluster."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from django.utils import timezone

from scheduling.actions.jobs.rules import NeverFits, apply_rules
from scheduling.actions.jobs.slices import restrict_to_slice_pools
from scheduling.models import Job
from scheduling.snapshot.platform_cache import PlatformCache
from scheduling.snapshot.preflight import preflight_key
from scheduling.snapshot.roles import fit_digest
from scheduling.specs.layers import check_container_names
from tenants.errors import Invalid
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.models import Pool, Tenant


@dataclass
class PoolFinder:
    """Gives a draft its pools. One that names none gets those of the team's cluster at `index`."""

    platform: PlatformCache
    index: int = 0
    clusters: int = 0  # how many the draft could go to, once it is known to name no pool

    def find(self, names: tuple[str, ...], team: Tenant, resource: str = "") -> list[Pool]:
        """Returns the named pools, or else the team's. With a `resource`, only those whose GPUs go by that name."""
        if names:
            return self.platform.get(_find_named_pools, names, resource)
        by_cluster = self.platform.get(_group_team_pools, team, resource)
        self.clusters = len(by_cluster)
        return by_cluster[self.index]


def list_team_pools(team: Tenant) -> list[Pool]:
    """Returns the pools in which the team has a quota or a grant, the largest guarantee first."""
    quotas = team.quotas.select_related("pool__cluster").order_by()
    pools = [quota.pool for quota in sorted(quotas, key=lambda quota: (-quota.guaranteed, quota.pool.name))]
    pools += [grant.pool for grant in team.grants.unexpired(timezone.now()).only("tenant", "pool").order_by("pk")]
    return list(dict.fromkeys(pools))


def assign_pools(job: Job, pools: Sequence[Pool]) -> None:
    """Gives a job these pools of one cluster, and all that follows from them. Raises Invalid if they do not suit it."""
    job.cluster, job.pools = copy(pools[0].cluster), [pool.name for pool in pools]
    check_container_names(job, pools)
    apply_rules(job)
    restrict_to_slice_pools(job, pools)
    job.preflight, job.fit_digest = preflight_key(job), fit_digest(job)


def _group_team_pools(team: Tenant, resource: str) -> list[list[Pool]]:
    """Returns the team's pools of one vendor by cluster, beginning with the cluster that has its largest guarantee."""
    if not (pools := list_team_pools(team)):
        raise NeverFits("no_quota", f"{team} has no quota in any pool. A lead can ask for some.", field="pool")
    matching = _with_resource(pools, resource)
    # An image is built for one vendor's GPUs, and most are built for NVIDIA's.
    first = min(matching, key=lambda pool: (not pool.cluster.is_managed, pool.resource != GPU_RESOURCE))
    by_cluster: dict[int, list[Pool]] = {first.cluster_id: []}
    for pool in matching:
        if pool.resource == first.resource and (pool.cluster.is_managed or pool.cluster_id == first.cluster_id):
            by_cluster.setdefault(pool.cluster_id, []).append(pool)
    return list(by_cluster.values())


def _find_named_pools(names: Sequence[str], resource: str) -> list[Pool]:
    known = Pool.objects.select_related("cluster").in_bulk(field_name="name")
    if unknown := [name for name in names if name not in known]:
        raise Invalid({"pool": f"There is no pool named {unknown[0]!r}. The pools are: {', '.join(known) or 'none'}."})
    if len({known[name].cluster_id for name in names}) > 1:
        raise Invalid({"pool": "A job's pools must be in one cluster."})
    return _with_resource([known[name] for name in names], resource)


def _with_resource(pools: list[Pool], resource: str) -> list[Pool]:
    if matching := [pool for pool in pools if resource in ("", pool.resource)]:
        return matching
    offers = ", ".join(f"{pool} has {pool.resource}" for pool in pools)
    raise Invalid({"pool": f"The job asks for {resource}, which none of its pools has: {offers}."})
