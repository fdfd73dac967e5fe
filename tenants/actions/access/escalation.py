"""Checks that keep anyone from turning a right that can expire, from a group or a token, into a permanent one."""

from tenants.actor import Actor, Role
from tenants.errors import Forbidden
from tenants.models import Tenant, Token, User


def forbid_self_promotion(user: User, tenant: Tenant, role: str, actor: Actor) -> None:
    """Refuses to raise a person's permanent role if they may be the one who is asking for it.

    A team's token may be held by its creator, its sponsor or any lead of the team.
    """
    held = list(user.memberships.filter(tenant__in=tenant.lineage()))
    lasting = Role.highest(each.permanent_role for each in held)
    if user.is_manual_admin or Role.highest([lasting, role]) == lasting:
        return
    if user.pk == actor.user_id:
        raise Forbidden(
            "Your role here comes from a group or a token. Someone else has to give you one that outlasts it."
        )
    if actor.token_id and (
        user.pk in (actor.sponsor_id, Token.objects.get(pk=actor.token_id).creator_id)
        or any(above.role_for(user.sso_groups) == Role.LEAD for above in tenant.lineage())
    ):
        raise Forbidden(f"{user} may hold this token, so it cannot give them a lasting role. Another lead has to.")


def forbid_admin_by_group(actor: Actor) -> None:
    """Refuses an actor whose admin rights come from a group. Call it before creating or taking over an admin."""
    if User.objects.filter(pk=actor.user_id or 0, admin_by_group=True).exists():
        raise Forbidden(
            "Your admin rights come from a group, so you cannot make or open an admin's account that outlasts it. "
            "Add the person to the group, or run `fairway admin user NAME --admin`."
        )
