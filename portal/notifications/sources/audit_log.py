"""Events from the audit log: requests, quota changes, and failures of nodes and layouts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from django.urls import reverse

from portal.notifications.events import ADMIN, Event, Kind, Topic
from portal.notifications.sources.access import tenant_removed
from portal.notifications.sources.fleet import maintenance_ended
from portal.notifications.sources.wording import describe_amount, describe_period
from tenants.models import AuditEntry, QuotaRequest, TeamRequest

ASKED = Topic("request.asked", Kind.APPROVALS, "{count} requests await a decision")
DECIDED = Topic("request.decided", Kind.APPROVALS)
QUOTA_CHANGED = Topic("quota.changed", Kind.NOTICES, "Quota was changed {count} times")
LAYOUT_FAILED = Topic("layout.failed", Kind.FAILURES, "Layout changes failed on {count} nodes")
NODE_CLOSED = Topic("node.closed", Kind.FAILURES, "{count} nodes were taken out of service")

QUOTA_FIELD_LABELS = {
    "guaranteed": "Guaranteed GPUs",
    "limit": "Limit",
    "budget_hours": "Budget in GPU-hours",
    "budget_percent": "Budget in per cent of the pool",
}


def filter_relevant(entries: QuerySet[AuditEntry]) -> QuerySet[AuditEntry]:
    return entries.filter(action__in=EVENT_BUILDERS).select_related("tenant")


def read_events(entry: AuditEntry) -> Iterator[Event]:
    for event in EVENT_BUILDERS[entry.action](entry):
        yield replace(event, at=entry.at, caused_by=entry.actor)


def _quota_asked(entry: AuditEntry) -> Iterator[Event]:
    quota_request = QuotaRequest.objects.select_related("pool").get(pk=_target_id(entry))
    if quota_request.state == QuotaRequest.State.PENDING:
        yield Event(
            ASKED,
            f"{entry.tenant} asks for {describe_amount(quota_request)}",
            f"{describe_period(quota_request)} {entry.actor}: “{quota_request.reason}”",
            reverse("request", args=[quota_request.pk]),
            tenant_id=quota_request.tenant_id,
            to_admins=True,
        )


def _quota_decided(entry: AuditEntry) -> Iterator[Event]:
    quota_request = QuotaRequest.objects.select_related("pool", "grant").get(pk=_target_id(entry))
    granted = (
        f"Granted: {describe_amount(quota_request.grant)}. {describe_period(quota_request.grant)} "
        if hasattr(quota_request, "grant")
        else ""
    )
    if quota_request.reverted_at:
        if entry.action != "request.revert":
            return  # the approval has been reverted since
        granted = "Its grant has ended. Jobs above the remaining guarantee count as borrowing. "
    yield Event(
        DECIDED,
        f"The request for {describe_amount(quota_request)} was {quota_request.state}",
        granted + _attribution(entry),
        reverse("request", args=[quota_request.pk]),
        tenant_id=quota_request.tenant_id,
        to_people=[quota_request.requester_id],
        to_leads=True,
    )


def _team_asked(entry: AuditEntry) -> Iterator[Event]:
    team_request = TeamRequest.objects.get(pk=_target_id(entry))
    if team_request.state == TeamRequest.State.PENDING:
        title, path = (
            f"{entry.actor} asks for a new team, {team_request.name}",
            reverse("team-request", args=[team_request.pk]),
        )
        yield Event(ASKED, title, f"“{team_request.reason}”", path, needs=ADMIN, to_admins=True)


def _team_decided(entry: AuditEntry) -> Iterator[Event]:
    team_request = TeamRequest.objects.get(pk=_target_id(entry))
    yield Event(
        DECIDED,
        f"The request for a new team, {team_request.name}, was {team_request.state}",
        (f"You lead {entry.tenant}. Ask for quota from its page. " if entry.tenant else "") + _attribution(entry),
        reverse("team-request", args=[team_request.pk]),
        tenant_id=entry.tenant_id,
        to_people=[team_request.requester_id],
    )


def _quota_changed(entry: AuditEntry) -> Iterator[Event]:
    assert entry.tenant is not None
    changed = {name: (entry.old.get(name), entry.new[name]) for name in QUOTA_FIELD_LABELS if name in entry.new}
    parts = [f"{QUOTA_FIELD_LABELS[name]}: {_figure(old)} → {_figure(new)}." for name, (old, new) in changed.items()]
    if entry.action == "quota.remove":
        happened = "removed"
    elif any(new is not None and (old is None or new < old) for old, new in changed.values()):
        happened = "lowered"
    elif changed:
        happened = "raised"
    else:
        return
    title, text = f"The quota of {entry.target} was {happened}", " ".join([*parts, _attribution(entry)])
    yield Event(QUOTA_CHANGED, title, text, _team_page(entry), tenant_id=entry.tenant_id, to_leads=True)


def _quota_given(entry: AuditEntry) -> Iterator[Event]:
    text = f"Guaranteed GPUs: {_figure(entry.new.get('guaranteed'))}. {_attribution(entry)}"
    title = f"There is a new quota for {entry.target}"
    yield Event(QUOTA_CHANGED, title, text, _team_page(entry), tenant_id=entry.tenant_id, to_leads=True)


def _layout_failed(entry: AuditEntry) -> Iterator[Event]:
    title, path = f"{entry.target.capitalize()} failed", reverse("layout-change", args=[_target_id(entry)])
    yield Event(LAYOUT_FAILED, title, entry.note, path, subject=title, needs=ADMIN, to_admins=True)


def _node_closed(entry: AuditEntry) -> Iterator[Event]:
    title = f"Node {entry.target} was taken out of service"
    yield Event(NODE_CLOSED, title, entry.note, reverse("home"), subject=title, needs=ADMIN, to_admins=True)


def _target_id(entry: AuditEntry) -> int:
    """Returns the id in an entry's target, which reads like `request 12 of vision`."""
    return next(int(word) for word in entry.target.split() if word.isdecimal())


def _team_page(entry: AuditEntry) -> str:
    return reverse("tenant", args=[entry.tenant])


def _attribution(entry: AuditEntry) -> str:
    return f"{entry.actor}: “{entry.note}”" if entry.note else f"By {entry.actor}."


def _figure(value: Any) -> str:
    return "none" if value is None else f"{value:,.10g}"


EVENT_BUILDERS: dict[str, Callable[[AuditEntry], Iterator[Event]]] = {
    "request.create": _quota_asked,
    **dict.fromkeys(("request.approve", "request.reduce", "request.refuse", "request.revert"), _quota_decided),
    "team_request.create": _team_asked,
    **dict.fromkeys(("team_request.approve", "team_request.refuse"), _team_decided),
    "tenant.remove": tenant_removed,
    "quota.create": _quota_given,
    **dict.fromkeys(("quota.update", "quota.remove"), _quota_changed),
    "maintenance.end": maintenance_ended,
    "layout.fail": _layout_failed,
    **dict.fromkeys(("node.fault", "node.quarantine"), _node_closed),
}
