"""Creates a tenant together with its first quotas."""

from collections.abc import Mapping
from typing import Any

from tenants.actions.quotas.guarantees import Overcommitted, platform_change
from tenants.actions.tenants import save_tenant, set_quota
from tenants.actor import Actor
from tenants.errors import Invalid, Location
from tenants.models import Pool, Tenant


def add_tenant(values: Mapping[str, Any], *, actor: Actor) -> Tenant:
    """Creates a tenant and its quotas, all or nothing. `values` are a tenant's fields, with `quotas` by pool name."""
    actor.require_admin()
    fields, pools = dict(values), Pool.objects.in_bulk(field_name="name")
    quotas = fields.pop("quotas", {})
    if not isinstance(quotas, Mapping):
        raise Invalid({"quotas": "Expected a quota for each pool's name."})
    try:
        with platform_change():
            tenant = save_tenant(None, fields, actor=actor)
            for name, quota in quotas.items():
                if name not in pools:
                    raise Invalid({"quotas": f"There is no pool named {name!r}."})
                _set_quota(tenant, pools[name], quota, actor)
    except Overcommitted as refusal:
        refusal.relocate({"": Location(f"quotas.{refusal.found.pool}.guaranteed")})
        raise
    return tenant


def _set_quota(tenant: Tenant, pool: Pool, quota: Any, actor: Actor) -> None:
    """Sets one quota, and reports its errors under `quotas.POOL`."""
    try:
        set_quota(tenant, pool, quota, actor=actor)
    except Invalid as error:
        raise Invalid({f"quotas.{pool}.{path}".rstrip("."): text for path, text in error.problems.items()}) from None
