"""Gives and removes people's roles in a tenant."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.utils import timezone

from tenants.actions.access.escalation import forbid_self_promotion
from tenants.actions.access.people import get_or_create_person
from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, NotFound
from tenants.models import Membership, Tenant, User
from tenants.specs.base import validated
from tenants.specs.tenant import MemberSpec


@transaction.atomic
def set_member(
    tenant: Tenant, values: Any, *, actor: Actor, check: Callable[[Membership, str], None] | None = None
) -> Membership:
    """Gives a person a role in a tenant. A higher role from a single sign-on group stays in force.

    Someone unknown gets an account, for which an admin has to issue a password. `check` is given the membership as it
    was and the new role, under the person's lock, and may raise.
    """
    actor.require(Role.LEAD, tenant.pk)
    tenant.require_not_removed()
    member = validated(MemberSpec(data=values))
    user = get_or_create_person(member["username"], actor)
    forbid_self_promotion(user, tenant, member["role"], actor)
    membership = tenant.memberships.filter(user=user).first() or Membership(tenant=tenant, user=user)
    if Role.LEAD not in (member["role"], membership.group_role):
        _forbid_removing_last_lead(membership, actor)
    if check:
        check(membership, member["role"])
    old, new = {"role": membership.hand_role} if membership.hand_role else None, {"role": member["role"]}
    lasting = membership.permanent_role
    # A role given by a token with no sponsor ends with that token, since no person is accountable for it.
    token_id = actor.token_id if not actor.sponsor_id and Role.highest([lasting, member["role"]]) != lasting else None
    if old != new or token_id != membership.token_id:
        membership.token_id, membership.role_before_token = token_id, lasting if token_id else ""
        membership.set_roles(by_hand=member["role"], by_group=membership.group_role)
        membership.save()
        record("member.update" if old else "member.add", membership, actor=actor, tenant=tenant, old=old, new=new)
    return membership


@transaction.atomic
def remove_member(tenant: Tenant, username: str, *, actor: Actor, keep_group_role: bool = False) -> None:
    """Removes a person's role in a tenant. With `keep_group_role`, a role that comes from a group stays."""
    actor.require(Role.LEAD, tenant.pk)
    membership = tenant.memberships.filter(user__username=User.objects.resolve_username(username)).first()
    if membership is None:
        raise NotFound(f"{username} is not in {tenant}.")
    keeps = keep_group_role and membership.group_role
    _forbid_removing_last_lead(membership, actor)
    old = {"role": membership.hand_role, "group_role": "" if keeps else membership.group_role}
    record("member.remove", membership, actor=actor, tenant=tenant, old={name: old[name] for name in old if old[name]})
    if keeps:
        membership.token, membership.role_before_token = None, ""
        membership.set_roles(by_hand="", by_group=membership.group_role)
        membership.save()
    else:
        membership.delete()


def is_last_lead(membership: Membership) -> bool:
    """Whether this is the only lead of its tenant, counting those of the departments above.

    Call it in a transaction. It locks the leads, so that of two who leave at once, the second is found to be the last.
    """
    if membership.role != Role.LEAD:
        return False
    leads = Membership.objects.filter(tenant__in=membership.tenant.lineage(), role=Role.LEAD).order_by("pk")
    locked, now = leads.select_for_update(of=["self"]).select_related("user", "token"), timezone.now()
    return [each for each in locked if each.role_at(now) == Role.LEAD] == [membership]


def _forbid_removing_last_lead(membership: Membership, actor: Actor) -> None:
    """Refuses to remove a tenant's last lead, unless the actor is an admin, who can appoint another."""
    if not actor.is_admin and is_last_lead(membership):
        text = f"{membership.user} is the last lead of {membership.tenant}. Make someone else a lead first."
        raise Conflict("last_lead", text)
