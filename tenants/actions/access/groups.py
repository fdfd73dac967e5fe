"""Keeps the roles that come from single sign-on groups.

They are stored beside those given by hand, and replace none.
"""

from collections.abc import Collection

from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.models import Membership, Tenant, User

BY_GROUPS = "By the groups of single sign-on."


def roles_for(groups: Collection[str]) -> dict[Tenant, str]:
    """Returns the role that these groups give in each tenant."""
    mapped = Tenant.objects.not_removed().exclude(sso_groups=[])
    return {tenant: role for tenant in mapped if (role := tenant.role_for(groups))}


def apply_groups(user: User, *, actor: Actor) -> None:
    """Updates a person's group roles to match the groups that they have just signed in with."""
    due = roles_for(user.sso_groups)
    held = {each.tenant: each for each in user.memberships.select_for_update(of=["self"]).select_related("tenant")}
    for tenant in held | due:
        _set_group_role(held.get(tenant) or Membership(tenant=tenant, user=user), due.get(tenant, ""), actor)


def withdraw_unmapped_roles(tenant: Tenant, *, actor: Actor) -> None:
    """Removes or lowers the roles that a tenant's group mapping no longer gives.

    New roles are given only at a sign-in, when the person's groups are fresh.
    """
    from_groups = tenant.memberships.exclude(group_role="").select_for_update(of=["self"]).select_related("user")
    for membership in from_groups:
        due = tenant.role_for(membership.user.sso_groups)
        if not due or Role(due).rank < Role(membership.group_role).rank:
            _set_group_role(membership, due, actor)


def _set_group_role(membership: Membership, role: str, actor: Actor) -> None:
    if role == membership.group_role:
        return
    before = membership.role
    membership.set_roles(by_hand=membership.hand_role, by_group=role)
    if membership.role != before:
        old, new = ({"role": each} if each else None for each in (before, membership.role))
        action = "member.add" if not old else "member.update" if new else "member.remove"
        record(action, membership, actor=actor, tenant=membership.tenant, old=old, new=new, note=BY_GROUPS)
    if membership.role:
        membership.save()
    else:
        membership.delete()
