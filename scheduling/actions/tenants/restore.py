"""Restores a removed tenant, which is the only way in which its name, history or namespace is used again."""

from collections.abc import Iterator

from django.template.defaultfilters import pluralize

from scheduling.actions.jobs.cancel import cancel_jobs
from tenants.actions.audit import record
from tenants.actions.quotas.guarantees import platform_change
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.models import Tenant
from tenants.signals import restored

NOT_RESTORED = "Members added by hand, quotas, grants, tokens and webhooks do not come back, and no job starts again."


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
