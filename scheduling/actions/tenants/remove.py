"""Removes a tenant, and cancels its jobs."""

from django.db.models.functions import Least
from django.utils import timezone

from scheduling.actions.jobs.cancel import cancel_jobs
from tenants.actions.access.members import remove_member
from tenants.actions.access.tokens import revoke_token
from tenants.actions.audit import record
from tenants.actions.quotas.guarantees import platform_change
from tenants.actions.quotas.requests import withdraw_request
from tenants.actions.tenants import remove_quota
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.models import QuotaRequest, Tenant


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
