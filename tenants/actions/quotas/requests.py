"""Files, renews, approves, refuses, withdraws and reverts requests for more quota."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from rest_framework import serializers

from tenants.actions.audit import record
from tenants.actions.quotas.guarantees import platform_change
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden, Invalid
from tenants.models import Grant, QuotaRequest, Tenant
from tenants.queries.effective_quotas import EffectiveQuota, get_effective_quotas
from tenants.specs.base import Duration, StrictSerializer, validated
from tenants.specs.tenant import ApprovalSpec, QuotaRequestSpec, RefusalSpec

State = QuotaRequest.State
OPEN_OR_GRANTED = (State.PENDING, State.APPROVED, State.REDUCED)


@transaction.atomic
def request_quota(tenant: Tenant, values: Any, *, actor: Actor) -> QuotaRequest:
    actor.require(Role.LEAD, tenant.pk)
    tenant.require_not_removed()
    data = validated(QuotaRequestSpec(data=values))
    # A token's request counts as its sponsor's, or an admin could approve their own by way of one.
    request = QuotaRequest.objects.create(tenant=tenant, requester_id=actor.person_id, requested_by=actor.name, **data)
    written = dict(QuotaRequestSpec(request).data)
    record("request.create", request, actor=actor, tenant=tenant, note=written.pop("reason"), new=written)
    return request


def approve_request(request: QuotaRequest, values: Any, *, actor: Actor) -> Grant:
    """Grants what was asked for or, with a note, less."""
    _require_other_admin(request, actor)
    given = validated(ApprovalSpec(data=values))
    guaranteed, limit = get_approved_amounts(request, given)
    reduced = (guaranteed, limit) != (request.guaranteed, request.limit)
    if reduced and not given["note"]:
        raise Invalid({"note": "Say why you are giving less than was asked for."})
    with platform_change("guaranteed"):
        now = timezone.now()
        starts_at = max(request.starts_at or now, now)
        _close(request, State.REDUCED if reduced else State.APPROVED, given["note"], actor)
        if request.ends_at and request.ends_at <= now:
            raise Conflict("expired", "The period that was asked for is over. Refuse the request instead.")
        old = get_effective_quotas(starts_at, [request.pool]).get(
            (request.tenant_id, request.pool_id), EffectiveQuota()
        )
        grant = Grant.objects.create(
            request=request,
            tenant=request.tenant,
            pool=request.pool,
            guaranteed=guaranteed,
            limit=limit,
            starts_at=starts_at,
            ends_at=request.ends_at,
        )
        new = get_effective_quotas(starts_at, [request.pool])[request.tenant_id, request.pool_id]
        record(
            "request.reduce" if reduced else "request.approve",
            request,
            actor=actor,
            tenant=request.tenant,
            old={"guaranteed": old.guaranteed, "limit": old.limit},
            new={"pool": request.pool.name, "guaranteed": new.guaranteed, "limit": new.limit},
            note=given["note"],
        )
    request.refresh_from_db()
    return grant


@transaction.atomic
def refuse_request(request: QuotaRequest, values: Any, *, actor: Actor) -> None:
    actor.require_admin()
    note = validated(RefusalSpec(data=values))["note"]
    _close(request, State.REFUSED, note, actor)
    record("request.refuse", request, actor=actor, tenant=request.tenant, note=note)
    request.refresh_from_db()


@transaction.atomic
def withdraw_request(request: QuotaRequest, *, actor: Actor) -> None:
    actor.require(Role.LEAD, request.tenant_id)
    _close(request, State.WITHDRAWN, "", actor)
    record("request.withdraw", request, actor=actor, tenant=request.tenant)
    request.refresh_from_db()


def revert_approval(request: QuotaRequest, *, actor: Actor) -> None:
    """Ends an approved request's grant now, or cancels it if it has not begun. It stops no job."""
    actor.require_admin()
    with platform_change():
        now = timezone.now()
        grant = Grant.objects.select_for_update().get(request=request)  # a renewal takes this lock too
        if grant.ends_at and grant.ends_at <= now:
            raise Conflict("grant_ended", f"The grant of {grant} has ended already.")
        old, new = {"ends_at": grant.ends_at}, {"ends_at": now}
        grant.starts_at, grant.ends_at = min(grant.starts_at, now), now
        grant.save(update_fields=["starts_at", "ends_at"])
        record("grant.end", grant, actor=actor, tenant=grant.tenant, old=old, new=new)
        before, after = {"state": request.state}, {"state": State.REVERTED}
        record("request.revert", request, actor=actor, tenant=request.tenant, old=before, new=after)
        request.state, request.reverted_by, request.reverted_at = State.REVERTED, actor.name, now
        request.save(update_fields=["state", "reverted_by", "reverted_at"])


def get_approved_amounts(request: QuotaRequest, values: Any) -> tuple[int, int]:
    """Returns what an approval with these values would add to the guarantee, and to the limit."""
    given = validated(ApprovalSpec(data=values))
    guaranteed = request.guaranteed if given.get("guaranteed") is None else given["guaranteed"]
    limit = request.limit - (request.guaranteed - guaranteed) if given.get("limit") is None else given["limit"]
    _check_amounts(request, guaranteed, limit)
    return guaranteed, limit


def _require_other_admin(request: QuotaRequest, actor: Actor) -> None:
    actor.require_admin()
    if actor.user_id is not None and actor.user_id == request.requester_id:
        raise Forbidden("Another admin has to approve a request that you made.", code="own_request")


def _check_amounts(request: QuotaRequest, guaranteed: int, limit: int) -> None:
    if guaranteed > request.guaranteed:
        raise Invalid({"guaranteed": f"This is more than the {request.guaranteed} that were asked for."})
    if not guaranteed <= limit <= request.limit:
        raise Invalid({"limit": f"The limit can rise by {guaranteed} to {request.limit}."})
    if not limit:
        raise Invalid({"guaranteed": "This grants nothing. Refuse the request instead."})


def _close(request: QuotaRequest, state: State, note: str, actor: Actor) -> None:
    """Decides a pending request with a conditional update, so that only one of two concurrent decisions succeeds."""
    pending = QuotaRequest.objects.filter(pk=request.pk, state=State.PENDING)
    if not pending.update(state=state, note=note, decided_by=actor.name, decided_at=timezone.now()):
        decided = QuotaRequest.objects.get(pk=request.pk)
        by = decided.reverted_by or decided.decided_by
        raise Conflict("already_decided", f"This request was already {decided.state} by {by}.")


class RenewalSpec(StrictSerializer):
    length = Duration(required=False, allow_null=True, help_text="Such as 3d; as long as before, if absent.")
    reason = serializers.CharField(max_length=2000)


@transaction.atomic
def renew_grant(request: QuotaRequest, values: Any, *, actor: Actor) -> QuotaRequest:
    """Files a new request for the granted amounts that starts when the grant ends, so with no gap and no overlap."""
    actor.require(Role.LEAD, request.tenant_id)
    data = validated(RenewalSpec(data=values))
    grant = Grant.objects.select_for_update().filter(request=request).first()
    if QuotaRequest.objects.filter(pk=request.pk, state=State.REVERTED).exists():
        raise Conflict("not_renewable", "Its approval was reverted. Make a new request instead.")
    if grant is None or grant.ends_at is None:
        raise Conflict("not_renewable", "Only a grant that has an end can be renewed.")
    if earlier := request.renewals.filter(state__in=OPEN_OR_GRANTED).first():
        raise Conflict("already_renewed", f"Request {earlier.pk} renews it, and is {earlier.state}.")
    length = timedelta(seconds=data["length"]) if data.get("length") else grant.ends_at - grant.starts_at
    start = max(grant.ends_at, timezone.now())
    if length > datetime.max.replace(tzinfo=UTC) - start:
        raise Invalid({"length": "It would end after the last year of the calendar. Give a shorter length."})
    amounts = {"pool": grant.pool.name, "guaranteed": grant.guaranteed, "limit": grant.limit}
    period = {"starts_at": start, "ends_at": start + length}
    renewal = request_quota(grant.tenant, {**amounts, **period, "reason": data["reason"]}, actor=actor)
    renewal.renews = request
    renewal.save(update_fields=["renews"])
    return renewal
