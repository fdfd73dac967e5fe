"""The phrases that events about quota requests and grants share."""

from django.urls import reverse

from portal.notifications.events import Event, Topic
from portal.notifications.times import format_stored_time
from tenants.models import Grant, QuotaRequest


def describe_amount(addition: QuotaRequest | Grant) -> str:
    gpus, sort = (addition.guaranteed, "guaranteed") if addition.guaranteed else (addition.limit, "borrowable")
    return f"{gpus:,} more {sort} GPU{'s' * (gpus != 1)} in {addition.pool}"


def build_grant_event(topic: Topic, grant: Grant, predicate: str, text: str) -> Event:
    """Returns an event about a grant, for whoever asked for it and for the tenant's leads."""
    title, url = f"The grant of {describe_amount(grant)} {predicate}", reverse("request", args=[grant.request_id])
    return Event(
        topic, title, text, url, tenant_id=grant.tenant_id, to_people=[grant.request.requester_id], to_leads=True
    )


def describe_period(addition: QuotaRequest | Grant) -> str:
    start = format_stored_time(addition.starts_at) if addition.starts_at else "approval"
    return (
        f"From {start} until {format_stored_time(addition.ends_at)}."
        if addition.ends_at
        else f"From {start}, with no end."
    )
