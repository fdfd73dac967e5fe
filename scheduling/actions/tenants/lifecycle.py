"""Creates a tenant with its first quotas, removes one with its jobs, and restores a removed one.

Restoring is the only way in which a removed tenant's name, history or namespace is used again.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from django.db.models.functions import Least
from django.template.defaultfilters import pluralize
from django.utils import timezone

from scheduling.actions.jobs.cancel import cancel_jobs
from tenants.actions.access.members import remove_member
from tenants.actions.access.tokens import revoke_token
from tenants.actions.audit import record
from tenants.actions.quotas.guarantees import Overcommitted, platform_change
from tenants.actions.quotas.requests import withdraw_request
from tenants.actions.tenants import remove_quota, save_tenant, set_quota
from tenants.actor import Actor
from tenants.errors import Conflict, Invalid, Location
from tenants.models import Pool, QuotaRequest, Tenant
from tenants.signals import restored

NOT_RESTORED = "Members added by hand, quotas, grants, tokens and webhooks do not come back, and no job starts again."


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


def remove_tenant(tenant: Tenant, *, actor: Actor) -> None:
    """Removes a tenant with its members, quotas, grants and tokens, and cancels its jobs.

    Its row stays, for its usage history. Its queues are deleted from each cluster after its jobs, and its namespace
    never is.
    """
    actor.require_admin()
    _mark_removed(tenant, actor)
    # The tenant accepts no more jobs by now. If this is interrupted, the control cycle cancels the rest.
    cancel_jobs(tenant.jobs.all(), actor)


def _mark_removed(tenant: Tenant, actor: Actor) -> None:
    """Marks the tenant as removed and takes away all that it was given, in one transaction."""
    with platform_change():
        tenant.refresh_from_db()
        if tenant.removed_at:
            return
        if child := Tenant.objects.not_removed().filter(parent=tenant).first():
            raise Conflict("has_children", f"{tenant} still holds {child}. Move or remove that first.")
        now = tenant.removed_at = timezone.now()
        tenant.save(update_fields=["removed_at"])
        members = sorted(tenant.memberships.values_list("user__username", flat=True))
        record("tenant.remove", tenant, actor=actor, tenant=tenant, old={"members": members})
        for request in tenant.quota_requests.filter(state=QuotaRequest.State.PENDING):
            withdraw_request(request, actor=actor)
        tenant.grants.unexpired(now).update(starts_at=Least("starts_at", now), ends_at=now)
        for quota in tenant.quotas.select_related("pool"):
            remove_quota(tenant, quota.pool, actor=actor)
        for token in tenant.tokens.live(now):
            revoke_token(token, actor=actor)
        for username in members:
            remove_member(tenant, username, actor=actor)


def restore_tenant(tenant: Tenant, *, actor: Actor) -> Tenant:
    """Restores a removed tenant's settings and history, as `preview_restore` describes them."""
    effects = preview_restore(tenant, actor=actor)
    cancel_jobs(tenant.jobs.filter(tenant__removed_at__isnull=False), actor)  # in case the removal was cut short
    with platform_change():
        _require_restorable(tenant)
        tenant.removed_at = None
        tenant.save(update_fields=["removed_at"])
        restored.send(Tenant, instance=tenant)
        record("tenant.restore", tenant, actor=actor, tenant=tenant, note=" ".join(effects))
    return tenant


def preview_restore(tenant: Tenant, *, actor: Actor) -> list[str]:
    """Returns sentences on what restoring the tenant would give its next members, or refuses as restoring would."""
    actor.require_admin()
    _require_restorable(tenant)
    return [*_describe_effects(tenant), NOT_RESTORED]


def _require_restorable(tenant: Tenant) -> None:
    tenant.refresh_from_db()
    if tenant.removed_at is None:
        raise Conflict("not_removed", f"{tenant} is not removed.")
    if tenant.parent and tenant.parent.removed_at:
        raise Conflict("tenant_removed", f"Its department, {tenant.parent}, is removed too. Restore that first.")


def _describe_effects(tenant: Tenant) -> Iterator[str]:
    place = f", in {tenant.parent}" if tenant.parent else ""
    yield f"Its settings come back{place}. Its next members will read its usage and its audit log."
    if jobs := tenant.jobs.count():
        yield f"They will read its {jobs:,} old job{pluralize(jobs)}, with commands, variables and logs."
    if below := [each.name for each in tenant.subtree()[1:]]:
        yield f"They will also read the history of {', '.join(below)}, which it held."
    if templates := tenant.job_templates.filter(shared=True).count():
        yield f"They will get its {templates:,} shared template{pluralize(templates)}."
    if tenant.namespace:
        yield f"Its jobs can use the Secrets and volumes that are left in the namespace {tenant.namespace}."
        yield f"The Kubernetes group {tenant.kubernetes_group} can use kubectl there again, once it has a quota."
    for entry in tenant.sso_groups:
        yield f"Everyone in the group {entry['group']} becomes a {entry['role']} at their next sign-in."
