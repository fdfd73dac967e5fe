"""Moves part of one team's standing quota to another, as one change."""

from typing import Any

from tenants.actions.audit import record
from tenants.actions.quotas.guarantees import platform_change
from tenants.actions.tenants import set_quota
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.models import AuditEntry, Pool, Quota, Tenant

MOVED = ("guaranteed", "limit", "lend_limit")


def shift_quota(giver: Tenant, taker: Tenant, pool: Pool, gpus: int, note: str, *, actor: Actor) -> AuditEntry:
    """Moves GPUs between two teams' quotas, and between those of the departments that hold only one of the two.

    Each tenant gets its own audit entry. The one that is returned sums them up, and all are reverted together.
    """
    actor.require_admin()
    with platform_change("gpus"):
        quotas = {quota.tenant_id: quota for quota in pool.quotas.all()}
        giving, taking = giver.lineage(), taker.lineage()
        old, new = {}, {}
        for side, other, change in ((giving, taking, -gpus), (taking, giving, gpus)):
            for tenant in side:
                quota = quotas.get(tenant.pk)
                if tenant in other or (quota is None and not tenant.is_team):
                    continue
                values = _shifted(quota or Quota(tenant=tenant, pool=pool, limit=0), change)
                changed = [name for name in MOVED if quota is None or values[name] != getattr(quota, name)]
                old[tenant.name] = quota and {name: getattr(quota, name) for name in changed}
                new[tenant.name] = {name: values[name] for name in changed}
                set_quota(
                    tenant, pool, values, actor=actor, note=f"{gpus} moved from {giver} to {taker}. {note}".strip()
                )
        return record("quota.move", f"{giver} to {taker} in {pool}", actor=actor, old=old, new=new, note=note)


def _shifted(quota: Quota, change: int) -> dict[str, Any]:
    guaranteed = quota.guaranteed + change
    if guaranteed < 0:
        detail = f"{quota.tenant} has a standing guarantee of {quota.guaranteed} in {quota.pool}. Grants cannot move."
        raise Conflict("not_enough_quota", detail, field="gpus")
    return {
        "guaranteed": guaranteed,
        "limit": None if quota.limit is None else quota.limit + change,
        "lend_limit": None if quota.lend_limit is None else min(quota.lend_limit, guaranteed),
    }
