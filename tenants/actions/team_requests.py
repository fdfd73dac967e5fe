"""Files, approves, refuses and withdraws requests for a new team."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from tenants.actions.access.members import set_member
from tenants.actions.audit import record
from tenants.actions.quotas.guarantees import platform_change
from tenants.actions.tenants import refuse_removed_name, save_tenant
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden, Invalid, NotFound
from tenants.models import TeamRequest, Tenant, User
from tenants.specs.base import validated
from tenants.specs.people import TeamApprovalSpec, TeamRequestSpec
from tenants.specs.tenant import RefusalSpec

State = TeamRequest.State
MAX_PENDING = 5  # for one person


@transaction.atomic
def request_team(values: Any, *, actor: Actor) -> TeamRequest:
    if actor.user_id is None:
        raise Forbidden("A team's token cannot ask for a team, since a person has to lead it.")
    data = validated(TeamRequestSpec(data=values))
    requester = User.objects.select_for_update(no_key=True).get(pk=actor.user_id)
    requester.require_not_removed()
    # A clash with a tenant that they cannot see is left to the admin, or this would tell them its name.
    if Tenant.objects.visible_to(actor).filter(name=data["name"]).exists():
        raise Invalid({"name": f"There is a tenant named {data['name']} already."})
    pending = TeamRequest.objects.filter(requester=requester).pending()
    if pending.filter(name=data["name"]).exists():
        raise Conflict("already_asked", "You have asked for this team already.", field="name")
    if pending.count() >= MAX_PENDING:
        raise Conflict("too_many_requests", f"The limit is {MAX_PENDING} pending requests. Withdraw one first.")
    request = TeamRequest.objects.create(requester=requester, **data)
    record("team_request.create", request, actor=actor, new={"name": request.name}, note=request.reason)
    return request


def approve_team_request(request: TeamRequest, values: Any, *, actor: Actor) -> Tenant:
    """Creates the team, with no quota, and makes the requester its lead."""
    actor.require_admin()
    if actor.user_id == request.requester_id:
        raise Forbidden("Another admin has to approve a request that you made.", code="own_request")
    given = validated(TeamApprovalSpec(data=values))
    team = {
        "name": given.get("name", request.name),
        "parent": given["parent"].name if given.get("parent") else None,
        "description": request.description,
    }
    with platform_change():
        _close(request, State.APPROVED, given["note"], actor)
        refuse_removed_name(team["name"])
        if Tenant.objects.filter(name=team["name"]).exists():
            raise Invalid({"name": f"There is a tenant named {team['name']} already. Choose another name."})
        tenant = save_tenant(None, team, actor=actor)
        set_member(tenant, {"username": request.requester.username, "role": Role.LEAD}, actor=actor)
        TeamRequest.objects.filter(pk=request.pk).update(tenant=tenant)
        record("team_request.approve", request, actor=actor, tenant=tenant, note=given["note"])
    request.refresh_from_db()
    return tenant


@transaction.atomic
def refuse_team_request(request: TeamRequest, values: Any, *, actor: Actor) -> None:
    actor.require_admin()
    note = validated(RefusalSpec(data=values))["note"]
    _close(request, State.REFUSED, note, actor)
    record("team_request.refuse", request, actor=actor, note=note)
    request.refresh_from_db()


@transaction.atomic
def withdraw_team_request(request: TeamRequest, *, actor: Actor) -> None:
    if not TeamRequest.objects.visible_to(actor).filter(pk=request.pk).exists():
        raise NotFound
    _close(request, State.WITHDRAWN, "", actor)
    record("team_request.withdraw", request, actor=actor)
    request.refresh_from_db()


def _close(request: TeamRequest, state: State, note: str, actor: Actor) -> None:
    """Decides a pending request with a conditional update, so that only one of two concurrent decisions succeeds."""
    pending = TeamRequest.objects.filter(pk=request.pk).pending()
    if not pending.update(state=state, note=note, decided_by=actor.name, decided_at=timezone.now()):
        decided = TeamRequest.objects.get(pk=request.pk)
        raise Conflict("already_decided", f"This request was already {decided.state} by {decided.decided_by}.")
