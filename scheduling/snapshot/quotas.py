"""Converts tenants, with their quotas and what they have used, to the engine's types."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace
from datetime import datetime

from scheduling.engine import types
from scheduling.reports.consumption import Consumption
from scheduling.snapshot.rows import get_tenants
from tenants.models import PersonCap, Pool, Tenant
from tenants.queries.effective_quotas import EffectiveQuota, QuotaKey, get_effective_quotas


def load_tenants(pools: list[Pool], at: datetime) -> list[types.Tenant]:
    """Returns the tenant tree with the quotas in force at that time, and with no past use."""
    tenants = get_tenants()
    return to_engine_tenants(tenants, pools, get_effective_quotas(at, pools, tenants=tenants), {}, {})


def to_engine_tenants(
    tenants: Mapping[int, Tenant],
    pools: list[Pool],
    quotas: dict[QuotaKey, EffectiveQuota],
    used: dict[QuotaKey, Consumption],
    rooms: dict[str, dict[str, int]],
    idling: Container[QuotaKey] = (),
) -> list[types.Tenant]:
    """Returns the engine's tenants. `rooms` is what ResourceQuotas leave, and `idling` who may not borrow where."""
    pool_of = {pool.pk: pool for pool in pools}
    most_gpus: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by tenant, and as `rooms` names its GPUs
    held: dict[int, dict[str, types.Quota]] = defaultdict(dict)
    for (tenant_id, pool_id), quota in quotas.items():
        pool = pool_of[pool_id]
        held[tenant_id][pool.name] = _quota(quota, pool, used.get((tenant_id, pool_id), Consumption()))
        if (tenant_id, pool_id) in idling:
            held[tenant_id][pool.name] = replace(held[tenant_id][pool.name], idling=True)
        most_gpus[tenant_id][room_key(pool)] += pool.most_gpus if quota.limit is None else quota.limit
    lead_caps: dict[int, dict[str | None, int]] = defaultdict(dict)
    for tenant_id, username, gpus in PersonCap.objects.values_list("tenant", "user__username", "gpus"):
        lead_caps[tenant_id][username] = gpus
    return [
        types.Tenant(
            tenant.name,
            held[pk],
            tenants[tenant.parent_id].name if tenant.parent_id else None,
            tenant.cpu_limit_millis,
            tenant.memory_limit_bytes,
            tenant.person_limit,
            _select_binding_room(rooms.get(tenant.namespace, {}), tenant, most_gpus[pk]),
            lead_caps[pk],
        )
        for pk, tenant in tenants.items()
    ]


def room_key(pool: Pool) -> str:
    """Returns the name under which a namespace's room counts the pool's GPUs."""
    return "gpus" if pool.is_nvidia else pool.resource


def _select_binding_room(room: dict[str, int], tenant: Tenant, most_gpus: Counter[str]) -> dict[str, int]:
    """Returns the part of a namespace's room that is tighter than the tenant's own limits.

    Fairway's own ResourceQuota only repeats those limits, until other pods take some of it.
    """
    limits = {"gpus": 0, **most_gpus, "cpu": tenant.cpu_limit_millis, "memory": tenant.memory_limit_bytes}
    return {name: left for name, left in room.items() if (limit := limits.get(name)) is None or left < limit}


def _quota(quota: EffectiveQuota, pool: Pool, used: Consumption) -> types.Quota:
    overspent = None
    if quota.budget.is_spent(pool, used.spent_hours):
        overspent = types.Overspent.HARD if quota.budget.hard else types.Overspent.SOFT
    by_person = {name or None: past_use for name, past_use in used.by_person.items()}
    amounts = quota.guaranteed, quota.limit, quota.weight, quota.lend_limit
    return types.Quota(*amounts, used.past_use, overspent, past_use_by_person=by_person)
