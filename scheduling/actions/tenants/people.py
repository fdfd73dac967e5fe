"""Removes a person from the portal or from a tenant, and deals with the jobs and tokens that they leave behind."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from scheduling.actions.jobs.cancel import cancel_jobs
from scheduling.models import Job
from scheduling.models.job import JobQuerySet
from scheduling.specs.job_changes import LeaverSpec
from tenants.actions.access.accounts import end_access
from tenants.actions.access.members import remove_member
from tenants.actions.access.tokens import revoke_token, take_over_token
from tenants.actions.audit import group_audit_entries
from tenants.actor import Actor, Role
from tenants.models import Tenant, Token, User
from tenants.specs.base import validated
from tenants.specs.people import RemovalSpec


def list_unfinished_jobs(person: User, actor: Actor) -> JobQuerySet:
    """Returns the person's unfinished jobs that the actor can see, oldest first."""
    return Job.objects.visible_to(actor).unfinished().filter(owner=person).order_by("pk")


def list_created_team_tokens(person: User, actor: Actor) -> QuerySet[Token]:
    """Returns the live team tokens that the person created, and so has seen the secrets of."""
    return Token.objects.visible_to(actor).live(timezone.now()).filter(creator=person, user=None)


def list_sponsored_tokens(person: User, actor: Actor) -> QuerySet[Token]:
    """Returns the live team tokens that the person sponsors."""
    return Token.objects.visible_to(actor).live(timezone.now()).filter(sponsor=person)


def remove_person(person: User, values: Any, *, actor: Actor) -> User:
    """Ends a person's access, and unless told to keep them, revokes their team tokens and cancels their jobs.

    Removing them again deals with whatever was kept the first time.
    """
    actor.require_admin()
    fields = validated(RemovalSpec(data=values))
    with transaction.atomic(), group_audit_entries():
        user = end_access(person, actor=actor)
        if fields["keep_team_tokens"]:
            for token in list_sponsored_tokens(user, actor):
                take_over_token(token, actor=actor)
        else:
            for token in list_created_team_tokens(user, actor):
                revoke_token(token, actor=actor)
    if not fields["keep_jobs"]:  # last, so that their access has ended however long this takes
        cancel_jobs(list_unfinished_jobs(user, actor), actor)
    return user


@group_audit_entries()
def offboard_member(tenant: Tenant, username: str, values: Any, *, actor: Actor) -> None:
    """Removes a member from a tenant and, if asked, deals with their jobs and tokens in it and its teams."""
    actor.require(Role.LEAD, tenant.pk)
    fields = validated(LeaverSpec(data=values))
    with transaction.atomic():
        remove_member(tenant, username, actor=actor)
        if fields["revoke_tokens"]:
            for token in list_tokens_created_in(username, tenant, actor):
                revoke_token(token, actor=actor)
        if fields["take_over_tokens"]:
            for token in list_tokens_sponsored_in(username, tenant, actor):
                take_over_token(token, actor=actor)
    if fields["cancel_jobs"]:
        theirs = Job.objects.filter(tenant__in=tenant.subtree(), owner__username=username)
        cancel_jobs(theirs, actor, f"{username} has left {tenant}.")


def list_tokens_sponsored_in(username: str, tenant: Tenant, actor: Actor) -> QuerySet[Token]:
    """Returns the live tokens that the person sponsors in the tenant and the teams under it."""
    live = Token.objects.visible_to(actor).live(timezone.now())
    return live.filter(tenant__in=tenant.subtree(), sponsor__username=username)


def list_tokens_created_in(username: str, tenant: Tenant, actor: Actor) -> QuerySet[Token]:
    """Returns the live tokens that the person created in the tenant and the teams under it."""
    live = Token.objects.visible_to(actor).live(timezone.now())
    return live.filter(tenant__in=tenant.subtree(), creator__username=username)
