"""Reverts an audited change, through the same actions that could have made it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Q, QuerySet

from tenants.actions.access.groups import BY_GROUPS
from tenants.actions.access.members import remove_member, set_member
from tenants.actions.audit import record
from tenants.actions.fleet import save_cluster, save_pool, save_tier
from tenants.actions.quotas.guarantees import platform_change
from tenants.actions.quotas.requests import revert_approval
from tenants.actions.tenants import remove_quota, save_tenant, set_quota
from tenants.actor import Actor
from tenants.errors import Conflict, Invalid
from tenants.formats.wording import format_value
from tenants.models import AuditEntry, Cluster, Pool, QuotaRequest, Tenant, Tier, User
from tenants.specs.fleet import ClusterSpec, TierSpec
from tenants.specs.pools import PoolSpec
from tenants.specs.tenant import QuotaSpec, TenantSpec

# What to do in place of a revert, by the action or else by its first word.
ALTERNATIVES = {
    "audit.revert": "Revert one of the changes that it made instead, which come just before it.",
    "tenant.create": "A tenant is kept for its history. Remove it from its page instead.",
    "tenant.remove": "Its jobs were cancelled and its tokens revoked. Restore it on its page instead.",
    "tenant.restore": "Remove it again from its page instead.",
    **dict.fromkeys(("cluster.remove", "pool.remove", "tier.remove"), "Create it again, with this entry's old values."),
    "request.create": "Refuse or withdraw the request instead.",
    "request": "A closed request stays closed. The team can ask again.",
    "grant": "A grant that has ended stays ended. The team can ask again.",
    "token": "A secret cannot be taken back or had again. Revoke the token, or make a new one.",
    "job": "What has happened to a job cannot be taken back. Cancel it, or submit it again.",
}
# A revert skips these entries: two only summarise their group, and a new account has no rights by itself.
NOTHING_TO_UNDO = ("quota.move", "audit.revert", "person.create")


def why_irreversible(entry: AuditEntry) -> str:
    """Returns why entries of this kind cannot be reverted, or "".

    It makes no query, so a list can call it for every row.
    """
    if entry.action == "cluster.update" and "mode" in entry.new:
        return "A cluster's mode is changed on its own page, which first checks that it is safe."
    if entry.action.startswith("member.") and (entry.note == BY_GROUPS or "role" not in entry.old | entry.new):
        return "A role that comes from a group follows the provider at each sign-in. Change the group instead."
    if entry.action in _UNDO or entry.action == "quota.move":
        return ""
    subject = entry.action.partition(".")[0]
    return ALTERNATIVES.get(entry.action) or ALTERNATIVES.get(subject) or f"No action undoes {entry.action}."


def get_entry_group(entry: AuditEntry) -> QuerySet[AuditEntry]:
    """Returns the entries that were written together with this one, itself included, newest first."""
    return AuditEntry.objects.filter(act=entry.act) if entry.act else AuditEntry.objects.filter(pk=entry.pk)


def changes_to_revert(entry: AuditEntry) -> list[AuditEntry]:
    """Returns the changes that reverting this entry undoes, newest first.

    Raises unless its whole group can be undone.
    """
    if cause := why_irreversible(entry):
        raise Conflict("irreversible", cause)
    marks = AuditEntry.objects.filter(reverts__in=get_entry_group(entry))
    if earlier := marks.filter(Q(reverts=entry) | Q(reverts__action="quota.move")).first():
        raise Conflict("already_reverted", f"{earlier.actor} has reverted this already.")
    # A role that a group gave needs no undoing either: it comes back at the next sign-in.
    parts = get_entry_group(entry).exclude(action__in=NOTHING_TO_UNDO).exclude(note=BY_GROUPS)
    changes = []
    for part in parts.filter(reverted_by=None).order_by("pk").iterator():
        if cause := why_irreversible(part):
            whole = f"This was done in one act with {part.action} of {part.target}, which cannot be reverted."
            raise Conflict("irreversible", f"{whole} {cause}")
        changes.append(part)
    return changes[::-1]


def revert(entry: AuditEntry, *, actor: Actor) -> None:
    """Restores the old values of every entry in this one's group, unless they have been changed again since.

    Reverting an approval ends its grant.
    """
    actor.require_admin()
    with platform_change():
        changes = changes_to_revert(entry)
        try:
            for change in changes:
                _UNDO[change.action](change, actor)
        except Invalid as error:
            raise Conflict("no_longer_valid", f"The old values are no longer allowed. {error.detail}") from None
        for done in (*changes[::-1], *get_entry_group(entry).filter(action="quota.move")):
            note = f"Reverts {done.action} by {done.actor}, entry {done.pk}."
            record("audit.revert", done.target, actor=actor, tenant=done.tenant, note=note, reverts=done)


def _require_unchanged(what: str, left: Mapping[str, Any] | None, present: Mapping[str, Any] | None) -> None:
    """Refuses unless the `present` values are those that the change `left`.

    None stands for a row that does not exist.
    """
    if left is None or present is None:
        if left is not present:
            raise Conflict("changed_since", f"{what} has been {'set again' if left is None else 'removed'} since.")
        return
    present = json.loads(json.dumps(present, cls=DjangoJSONEncoder))
    for name, value in left.items():
        if present.get(name) != value:
            found, expected = format_value(present.get(name)), format_value(value)
            raise Conflict("changed_since", f"{what} has been changed since: {name} is {found}, not {expected}.")


def _undo_edit(model: Any, spec: Any, save: Callable[..., object]) -> Callable[[AuditEntry, Actor], None]:
    def undo(entry: AuditEntry, actor: Actor) -> None:
        row = model.objects.filter(name=entry.target).first()
        if isinstance(row, Tenant):
            row.require_not_removed()
        _require_unchanged(entry.target, entry.new, row and spec(row).data)
        save(row, entry.old, actor=actor)

    return undo


def _undo_quota(entry: AuditEntry, actor: Actor) -> None:
    assert entry.tenant
    tenant, pool_name = entry.tenant, entry.target.rpartition(" in ")[2]
    if (pool := Pool.objects.filter(name=pool_name).first()) is None:
        raise Conflict("changed_since", f"The pool {pool_name} has been removed since.")
    quota = tenant.quotas.filter(pool=pool).first()
    _require_unchanged(f"The quota of {entry.target}", entry.new or None, QuotaSpec(quota).data if quota else None)
    if entry.old:
        set_quota(tenant, pool, entry.old, actor=actor)
    else:
        remove_quota(tenant, pool, actor=actor)


def _undo_membership(entry: AuditEntry, actor: Actor) -> None:
    assert entry.tenant
    username = entry.target.rpartition(" in ")[0]
    held = entry.tenant.memberships.filter(user__username=username).first()
    present = {"role": held.hand_role} if held and held.hand_role else None
    _require_unchanged(f"The role of {entry.target}", entry.new or None, present)
    if not entry.old:
        remove_member(entry.tenant, username, actor=actor, keep_group_role=True)
    elif User.objects.filter(username=username, is_active=True).exists():
        set_member(entry.tenant, {"username": username, "role": entry.old["role"]}, actor=actor)
    else:
        raise Conflict("changed_since", f"{username} has been removed from the portal since.")


def _undo_approval(entry: AuditEntry, actor: Actor) -> None:
    _, request_id, *_ = entry.target.split()  # request 7 of vision
    revert_approval(QuotaRequest.objects.get(pk=int(request_id)), actor=actor)


_UNDO: dict[str, Callable[[AuditEntry, Actor], None]] = {
    "cluster.update": _undo_edit(Cluster, ClusterSpec, save_cluster),
    "pool.update": _undo_edit(Pool, PoolSpec, save_pool),
    "tier.update": _undo_edit(Tier, TierSpec, save_tier),
    "tenant.update": _undo_edit(Tenant, TenantSpec, save_tenant),
    **dict.fromkeys(("quota.create", "quota.update", "quota.remove"), _undo_quota),
    **dict.fromkeys(("member.add", "member.update", "member.remove"), _undo_membership),
    **dict.fromkeys(("request.approve", "request.reduce"), _undo_approval),
}
