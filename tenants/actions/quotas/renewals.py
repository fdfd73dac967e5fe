"""Requests the renewal of a grant that has an end."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from rest_framework import serializers

from tenants.actions.quotas.requests import request_quota
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Invalid
from tenants.models import Grant, QuotaRequest
from tenants.specs.base import Duration, StrictSerializer, validated

State = QuotaRequest.State
OPEN_OR_GRANTED = (State.PENDING, State.APPROVED, State.REDUCED)


class RenewalSpec(StrictSerializer):
    length = Duration(required=False, allow_null=True, help_text="Such as 3d; as long as before, if absent.")
    reason = serializers.CharField(max_length=2000)


@transaction.atomic
def renew_grant(request: QuotaRequest, values: Any, *, actor: Actor) -> QuotaRequest:
    """Files a new request for the granted amounts that starts when the grant ends, so with no gap and no overlap."""
    actor.require(Role.LEAD, request.tenant_id)
    asked = validated(RenewalSpec(data=values))
    grant = Grant.objects.select_for_update().filter(request=request).first()
    if QuotaRequest.objects.filter(pk=request.pk, state=State.REVERTED).exists():
        raise Conflict("not_renewable", "Its approval was reverted. Make a new request instead.")
    if grant is None or grant.ends_at is None:
        raise Conflict("not_renewable", "Only a grant that has an end can be renewed.")
    if earlier := request.renewals.filter(state__in=OPEN_OR_GRANTED).first():
        raise Conflict("already_renewed", f"Request {earlier.pk} renews it, and is {earlier.state}.")
    length = timedelta(seconds=asked["length"]) if asked.get("length") else grant.ends_at - grant.starts_at
    start = max(grant.ends_at, timezone.now())
    if length > datetime.max.replace(tzinfo=UTC) - start:
        raise Invalid({"length": "It would end after the last year of the calendar. Give a shorter length."})
    amounts = {"pool": grant.pool.name, "guaranteed": grant.guaranteed, "limit": grant.limit}
    period = {"starts_at": start, "ends_at": start + length}
    renewal = request_quota(grant.tenant, {**amounts, **period, "reason": asked["reason"]}, actor=actor)
    renewal.renews = request
    renewal.save(update_fields=["renews"])
    return renewal
