"""Sets up the demo's platform and its requests through the real actions, and then backdates them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from portal.demo.scenario import A100, H100, PLATFORM
from tenants.access import actor_for_user
from tenants.actions.platform_file import apply_platform
from tenants.actions.quotas.requests import approve_request, refuse_request, request_quota
from tenants.actions.team_requests import request_team
from tenants.actor import Actor
from tenants.models import AuditEntry, Grant, GuaranteeChange, PastQuota, QuotaRequest, RateChange, Tenant, User

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def set_up_platform(installed_at: datetime, admin: Actor) -> None:
    with audited_at(installed_at):
        apply_platform(PLATFORM, actor=admin)
    GuaranteeChange.objects.update(at=installed_at)
    RateChange.objects.update(at=installed_at)
    PastQuota.objects.update(until=installed_at)


def set_up_requests(installed_at: datetime, now: datetime, admin: Actor) -> None:
    """Creates quota requests that are approved, reduced, refused and pending.

    No grant begins or ends between the founding and now, so one set of guarantees holds for the whole history.
    """
    next_week = now.replace(hour=0, minute=0, second=0, microsecond=0) + 7 * DAY

    request = _request_quota_at(
        "vision",
        H100,
        8,
        "The video model needs one more node for its nightly runs.",
        installed_at + HOUR,
        ends_at=next_week - 3 * DAY,
    )
    with _decided_at(request, installed_at + 3 * HOUR):
        approve_request(request, {"note": "There is room."}, actor=admin)
    Grant.objects.filter(request=request).update(starts_at=installed_at + 3 * HOUR)

    request = _request_quota_at("language", H100, 96, "A larger pretraining run, on three more racks.", now - 9.2 * DAY)
    with _decided_at(request, now - 8.9 * DAY):
        note = "The pool cannot promise that many. Checkpoint on notice, and borrow them while they are idle."
        refuse_request(request, {"note": note}, actor=admin)

    reason = "Rerunning the seasonal ensemble before a paper deadline."
    request = _request_quota_at(
        "climate", A100, 24, reason, now - 3.1 * DAY, starts_at=next_week, ends_at=next_week + 14 * DAY
    )
    with _decided_at(request, now - 2.3 * DAY):
        approve_request(request, {"guaranteed": 8, "note": "One node is certain; borrow the rest."}, actor=admin)

    _request_quota_at("search", H100, 8, "Re-embedding the catalogue.", now - 0.8 * DAY, ends_at=next_week + 21 * DAY)
    _request_quota_at(
        "robotics", A100, 16, "Our sweeps queue behind our limit while other GPUs are idle.", now - 0.4 * HOUR
    )


def _request_quota_at(team: str, pool: str, gpus: int, reason: str, when: datetime, **dates: datetime) -> QuotaRequest:
    tenant = Tenant.objects.get(name=team)
    lead = actor_for_user(User.objects.get(memberships__tenant=tenant, memberships__role="lead"))
    with audited_at(when):
        request = request_quota(tenant, {"pool": pool, "guaranteed": gpus, "reason": reason, **dates}, actor=lead)
    QuotaRequest.objects.filter(pk=request.pk).update(requested_at=when)
    return request


@contextmanager
def _decided_at(request: QuotaRequest, when: datetime) -> Iterator[None]:
    with audited_at(when):
        yield
    QuotaRequest.objects.filter(pk=request.pk).update(decided_at=when)


@contextmanager
def audited_at(when: datetime) -> Iterator[None]:
    """Backdates the audit entries that are recorded inside the block."""
    last = AuditEntry.objects.values_list("pk", flat=True).first() or 0
    yield
    AuditEntry.objects.filter(pk__gt=last).update(at=when)


def ask_for_a_team() -> None:
    requester = User.objects.filter(memberships__role="member").latest("username")
    values = {
        "name": "evaluation",
        "description": "Shared benchmarks for every team's models.",
        "reason": "Three of us now run evaluations full time, and they are counted against our old teams' quota.",
    }
    request_team(values, actor=actor_for_user(requester))
