"""Applies a platform file as the whole truth, so that what it leaves out is removed or reset.

Only the sections that the file has are pruned, so an empty or partial file cannot empty the portal.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from django.db.models import QuerySet

from scheduling.actions.fleet.removal import remove_cluster, remove_pool, remove_tier
from scheduling.actions.tenants.lifecycle import remove_tenant
from tenants.actions.access.members import remove_member
from tenants.actions.platform_file import Sections, read_sections, save_sections, tracked_change
from tenants.actions.tenants import remove_quota
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.models import AuditEntry, Cluster, Membership, Pool, Quota, Tenant, Tier, User
from tenants.models.named import Named

Row = TypeVar("Row", bound=Named)


def apply_and_prune(document: Any, *, actor: Actor, dry_run: bool = False) -> list[AuditEntry]:
    """Applies all of a platform file or none, removes what it does not list, and returns the changes."""
    actor.require_admin()
    sections = read_sections(document)
    with tracked_change(sections, actor, dry_run=dry_run) as changes:
        # Pools go before the file is saved, so that a new one can take their nodes, and their quotas go before them.
        if "tenants" in sections:
            _prune_quotas({values["name"]: values for _, values in sections["tenants"]}, actor)
        for pool in _unlisted(Pool.objects.all(), sections, "pools"):
            remove_pool(pool, actor=actor)
        save_sections(sections, actor, resets=True)
        if "tenants" in sections:
            _prune_tenants(_unlisted(Tenant.objects.not_removed(), sections, "tenants"), actor)
            _prune_members({values["name"]: values for _, values in sections["tenants"]}, actor)
        for tier in _unlisted(Tier.objects.exclude(name=Tier.DEFAULT), sections, "tiers"):
            remove_tier(tier, actor=actor)
        for cluster in _unlisted(Cluster.objects.all(), sections, "clusters"):
            remove_cluster(cluster, actor=actor)
    return changes


def _unlisted(rows: QuerySet[Row], sections: Sections, section: str) -> list[Row]:
    if section not in sections:
        return []
    listed = {values["name"] for _, values in sections[section]}
    return [row for row in rows.order_by("name") if row.name not in listed]


def _prune_quotas(entries: Mapping[str, Mapping[str, Any]], actor: Actor) -> None:
    for quota in Quota.objects.select_related("tenant", "pool").order_by("pk"):
        listed = entries.get(quota.tenant.name, {}).get("quotas")
        # The entry has not been checked yet. If it is malformed, saving it will undo this.
        if not isinstance(listed, Mapping) or quota.pool.name not in listed:
            remove_quota(quota.tenant, quota.pool, actor=actor)


def _prune_tenants(tenants: list[Tenant], actor: Actor) -> None:
    """Removes these tenants, teams before their departments. A line lost from a file must not cancel jobs."""
    for tenant in sorted(tenants, key=lambda tenant: -len(tenant.lineage())):
        if job := tenant.jobs.unfinished().first():
            cause = f"The file leaves out {tenant}, which has unfinished jobs, such as {job.name}."
            raise Conflict("has_jobs", f"{cause} List it, or remove it on its page, which cancels them.")
        remove_tenant(tenant, actor=actor)


def _prune_members(entries: Mapping[str, Mapping[str, Any]], actor: Actor) -> None:
    """Removes the roles that the file does not give. One from a group stays, as the file's `sso_groups` give it."""
    listed = {
        (name, User.objects.resolve_username(username.strip()))
        for name, values in entries.items()
        for username in values.get("members") or ()
    }
    for each in Membership.objects.select_related("tenant", "user").order_by("pk"):
        if each.hand_role and (each.tenant.name, each.user.username) not in listed:
            remove_member(each.tenant, each.user.username, actor=actor, keep_group_role=True)
