"""Reconciles a cluster's namespaces, queues and priority classes with the tenants, quotas and tiers."""

import hashlib
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

from scheduling.clusters.base import Backend
from scheduling.control.lease import Lease
from scheduling.manifests.desired import DesiredPool, DesiredTenant, DesiredTier, PoolShare, TeamRules, Tenancy
from scheduling.models import AppliedQuota, Attempt, ClusterStatus
from scheduling.pods.requests import named_requests
from scheduling.reports.consumption import find_over_budget, load_consumption
from scheduling.snapshot.rows import get_nodes, get_tenants, list_live_attempts
from tenants.models import Cluster, Pool, Tenant, Tier
from tenants.queries.effective_quotas import EffectiveQuota, QuotaKey, get_effective_quotas

REPAIR_EVERY, RETRY_AFTER = timedelta(minutes=1), timedelta(seconds=20)
APPLIED = ("tenant_id", "pool_id", "guaranteed", "limit", "error")


def reconcile_tenancy(cluster: Cluster, backend: Backend, now: datetime, lease: Lease) -> None:
    """Applies the desired tenancy if it differs from what was last sent, and once a minute to repair drift.

    It goes by a digest, so a grant that begins or ends needs no write to announce it.
    """
    pools = list(cluster.pools.all())
    tenants = get_tenants()
    quotas = get_effective_quotas(now, pools, tenants=tenants)
    tenancy = _desired(cluster, pools, _lending_if_over_budget(quotas, pools, tenants, lease.status), tenants)
    settings = cluster.queueing, cluster.kubeconfig, cluster.context, cluster.model_label, cluster.topology
    digest = hashlib.sha256(repr((tenancy, settings, cluster.dra)).encode()).hexdigest()
    status = lease.status
    if digest == status.tenancy_digest and status.tenancy_due_at and now < status.tenancy_due_at:
        return
    errors = backend.apply_tenancy(tenancy)
    applied = {
        (tenant_id, pool_id, quota.guaranteed, quota.limit, errors.get(tenants[tenant_id].name, ""))
        for (tenant_id, pool_id), quota in quotas.items()
    }
    with lease.writing(tenancy_digest=digest, tenancy_due_at=now + (RETRY_AFTER if errors else REPAIR_EVERY)):
        stored = AppliedQuota.objects.filter(pool__in=pools)
        if applied != set(stored.values_list(*APPLIED)):
            stored.delete()
            AppliedQuota.objects.bulk_create(AppliedQuota(**dict(zip(APPLIED, row, strict=True))) for row in applied)


def load_desired_tenancy(cluster: Cluster, now: datetime) -> Tenancy:
    """Returns the pools, tiers and tenants that the cluster should have at that time."""
    pools = list(cluster.pools.all())
    tenants, status = get_tenants(), ClusterStatus.objects.filter(cluster=cluster).first() or ClusterStatus()
    quotas = _lending_if_over_budget(get_effective_quotas(now, pools), pools, tenants, status)
    return _desired(cluster, pools, quotas, tenants)


def _lending_if_over_budget(
    quotas: dict[QuotaKey, EffectiveQuota], pools: list[Pool], tenants: dict[int, Tenant], status: ClusterStatus
) -> dict[QuotaKey, EffectiveQuota]:
    """Lifts the lending limits of tenants past a hard budget, or the cluster would refuse those who take their GPUs."""
    over_budget = find_over_budget(quotas, load_consumption(status), {pool.pk: pool for pool in pools}, tenants)
    return quotas | {key: replace(quotas[key], lend_limit=None) for key in over_budget}


def _desired(
    cluster: Cluster, pools: list[Pool], quotas: dict[QuotaKey, EffectiveQuota], tenants: dict[int, Tenant]
) -> Tenancy:
    pool_names = {pool.pk: pool.name for pool in pools}
    shares: dict[int, dict[str, PoolShare]] = defaultdict(dict)
    for (tenant_id, pool_id), quota in sorted(quotas.items()):
        shares[tenant_id][pool_names[pool_id]] = PoolShare(quota.guaranteed, quota.limit, quota.lend_limit)
    # A team that has lost its quota, or been removed, keeps its place until its jobs are gone.
    busy = set(Attempt.objects.live().filter(pool__in=pools).order_by().values_list("tenant", flat=True).distinct())
    while busy:
        shares |= {pk: {} for pk in busy if pk not in shares}
        busy = {parent for pk in busy if (parent := tenants[pk].parent_id)}
    has_hypernodes = cluster.queueing == Cluster.Queueing.VOLCANO
    domains = cluster.nodes.with_gpus().values_list("domains", flat=True) if has_hypernodes else ()
    return Tenancy(
        pools=tuple(_pool(pool, cluster) for pool in pools),
        tiers=tuple(DesiredTier(tier.name, tier.priority) for tier in Tier.objects.all()),
        tenants=tuple(
            DesiredTenant(
                tenant.name,
                tenants[tenant.parent_id].name if tenant.parent_id else None,
                tenant.namespace or None,
                shares[pk],
                _rules(tenant),
            )
            for pk, tenant in tenants.items()
            if pk in shares
        ),
        domains=tuple(sorted(set(map(tuple, domains)))),
        resources=_resources(cluster, pools),
    )


def _pool(pool: Pool, cluster: Cluster) -> DesiredPool:
    split = cluster.nodes.filter(split_cards__gt=0).in_pool(pool)
    devices = {device for slices in split.values_list("slices", flat=True) for device in slices}
    by_memory = cluster.dra == Cluster.DraQuota.MEMORY
    memories = cluster.nodes.in_pool(pool).values_list("card_memory_bytes", flat=True) if by_memory else ()
    return DesiredPool(
        pool.name,
        pool.model,
        gpus=max(pool.gpus or 0, pool.most_gpus) + _held_outside(pool, cluster),
        devices=tuple(sorted(devices)),
        card_memory_bytes=max(memories, default=0),
        selector=dict(sorted(pool.selector.items())),
        resource=pool.resource,
        pod=pool.pod,
        per_gpu=dict(sorted(pool.per_gpu.items())),
    )


def _held_outside(pool: Pool, cluster: Cluster) -> int:
    """Counts the GPUs of the pool's attempts that are on nodes which its selector no longer matches.

    The cluster's queues still charge those to the pool, and would otherwise keep jobs off the nodes that it has left.
    """
    if not pool.selector:
        return 0
    nodes = (node for node in get_nodes(cluster).values() if node.model == pool.model)
    left = {node.name for node in nodes if not pool.holds(node.model, node.labels)}
    attempts = (attempt for attempt in list_live_attempts(cluster) if attempt.pool_id == pool.pk) if left else ()
    return sum(attempt.gpus for attempt in attempts if not left.isdisjoint(attempt.nodes))


def _resources(cluster: Cluster, pools: list[Pool]) -> tuple[str, ...]:
    """Returns the names that Kueue's queues must cover. Those of the pools come first, in case there are too many."""
    if cluster.queueing != Cluster.Queueing.KUEUE:
        return ()
    specs = [pool.pod.get("spec", {}) for pool in pools]
    containers = [each for spec in specs for group in ("containers", "initContainers") for each in spec.get(group, ())]
    given = {name for names in (*(pool.per_gpu for pool in pools), *map(named_requests, containers)) for name in names}
    offers = cluster.nodes.order_by().values_list("resources", flat=True).distinct()
    return *sorted(given), *sorted({name for offer in offers for name in offer} - given)


def _rules(tenant: Tenant) -> TeamRules:
    return TeamRules(
        group="" if tenant.removed_at else tenant.kubernetes_group,
        tiers=tuple(tenant.tiers),
        mig_profiles=tuple(tenant.mig_profiles),
        cpu_limit=tenant.cpu_limit_millis,
        memory_limit=tenant.memory_limit_bytes,
        default_cpu=tenant.default_cpu_millis,
        default_memory=tenant.default_memory_bytes,
        min_cpu=tenant.min_cpu_millis,
        min_memory=tenant.min_memory_bytes,
        pod_security=tenant.pod_security,
    )
