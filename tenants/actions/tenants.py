"""Creates and changes tenants and their standing quotas, and records the earlier values that reports need."""

from collections.abc import Mapping
from typing import Any

from django.utils import timezone

from tenants.actions.access.groups import withdraw_unmapped_roles
from tenants.actions.audit import record, save_from_spec
from tenants.actions.quotas.guarantees import platform_change
from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.models import GuaranteeChange, PastParent, PastQuota, Pool, Quota, Tenant
from tenants.models.history import terms_without_quota
from tenants.specs.tenant import QuotaSpec, TenantSpec


def save_tenant(tenant: Tenant | None, values: Any, *, actor: Actor) -> Tenant:
    """Changes a tenant, or creates one if `tenant` is None."""
    actor.require_admin()
    with platform_change("parent"):
        refuse_removed_name(tenant.name if tenant else isinstance(values, Mapping) and values.get("name"))
        parents = list(Tenant.objects.filter(pk=tenant.pk).values_list("parent", flat=True)) if tenant else []
        saved = save_from_spec(tenant or Tenant(), TenantSpec, values, actor=actor, fixed=("name", "kind", "namespace"))
        if parents and parents[0] != saved.parent_id:
            # Keep moves in order even if two servers' clocks differ. Otherwise a past tree could contain a cycle.
            until = max([timezone.now(), *PastParent.objects.order_by("-pk").values_list("until", flat=True)[:1]])
            PastParent.objects.create(tenant=saved, parent_id=parents[0], until=until)
        withdraw_unmapped_roles(saved, actor=actor)
        return saved


def refuse_removed_name(name: object) -> None:
    """Refuses a removed tenant's name, under which a new one would read its jobs and its namespace's Secrets."""
    # The name has not been validated yet, and a query with a NUL or a lone surrogate would raise an error.
    is_well_formed = isinstance(name, str) and name.isascii() and name.isprintable()
    if is_well_formed and Tenant.objects.removed().filter(name=name).exists():
        raise Invalid(
            {
                "name": f"{name} was removed, and keeps its name and its history. Give a new team another name. "
                f"To bring {name} back, restore it on its page or with `fairway admin restore-tenant {name}`."
            }
        )


def set_quota(tenant: Tenant, pool: Pool, values: Any, *, actor: Actor, note: str = "") -> Quota:
    """Creates or changes a standing quota. Lowering one stops no job: the excess counts as borrowed."""
    actor.require_admin()
    with platform_change("guaranteed"):
        tenant.require_not_removed()
        quota = tenant.quotas.filter(pool=pool).first() or Quota(tenant=tenant, pool=pool)
        before, terms = quota.guaranteed, (quota.limit, quota.weight) if quota.pk else terms_without_quota(tenant)
        save_from_spec(quota, QuotaSpec, values, actor=actor, fixed=(), note=note)
        _record_past_quota(tenant, pool, terms, (quota.limit, quota.weight))
        if quota.guaranteed != before:
            GuaranteeChange.objects.create(tenant=tenant, pool=pool, at=timezone.now(), guaranteed=quota.guaranteed)
        return quota


def remove_quota(tenant: Tenant, pool: Pool, *, actor: Actor) -> None:
    actor.require_admin()
    with platform_change():
        for quota in tenant.quotas.filter(pool=pool):
            record("quota.remove", quota, actor=actor, tenant=tenant, old=QuotaSpec(quota).data)
            GuaranteeChange.objects.create(tenant=tenant, pool=pool, at=timezone.now(), guaranteed=0)
            _record_past_quota(tenant, pool, (quota.limit, quota.weight), terms_without_quota(tenant))
            quota.delete()


def _record_past_quota(
    tenant: Tenant, pool: Pool, old: tuple[int | None, float], new: tuple[int | None, float]
) -> None:
    """Stores the old limit and weight, from which the fairness of earlier periods is computed."""
    if old != new:
        PastQuota.objects.create(tenant=tenant, pool=pool, limit=old[0], weight=old[1], until=timezone.now())
