"""What an admin sees before deciding a quota request: whether it fits, and what a replay says of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from scheduling.models import WhatIf
from scheduling.queries.quotas.quota_usage import QuotaUsage, list_quota_usage
from tenants.actor import Actor
from tenants.models import Grant, QuotaRequest, Tenant
from tenants.queries.effective_quotas import GuaranteeSchedule, Overcommitment


@dataclass(frozen=True)
class GrantFit:
    """Whether all guarantees would still fit in the pool on every date of a grant."""

    promised: int  # the pool's guarantees with the grant, at their peak
    fullest_at: datetime | None  # when that peak begins; None: now
    available: int | None  # None: the pool's size is not known yet
    problem: str  # empty: it fits
    most: int  # how much of the requested guarantee fits


@dataclass(frozen=True)
class RequestReview:
    """The review of one amount of a request. An admin may approve less than was asked for."""

    request: QuotaRequest
    guaranteed: int
    limit: int
    fit: GrantFit | None  # None: it has been decided
    what_if: WhatIf | None
    usage: QuotaUsage | None = None

    @property
    def result(self) -> dict[str, Any]:
        """Returns the what-if's result, which is empty until it has finished."""
        return (self.what_if and self.what_if.result) or {}

    @cached_property
    def changes(self) -> list[dict[str, Any]]:
        """Returns each team's simulated change in waits: the requester, then significant changes, the largest first."""
        teams = [
            team | {"change_s": abs(team["after"]["mean_wait_s"] - team["before"]["mean_wait_s"])}
            for team in self.result.get("teams", ())
        ]
        asking = self.request.tenant.name
        return sorted(teams, key=lambda team: (team["team"] != asking, not _is_significant(team), -team["change_s"]))

    @property
    def significant_changes(self) -> list[dict[str, Any]]:
        return [team for team in self.changes if _is_significant(team)]

    @property
    def period(self) -> list[datetime]:
        return [datetime.fromisoformat(self.result[edge]) for edge in ("start", "end")]

    @property
    def team_rows(self) -> list[tuple[Tenant, dict[str, Any]]]:
        tenants = Tenant.objects.in_bulk(field_name="name")
        return [(tenants[team["team"]], team) for team in self.changes]


def _is_significant(team: dict[str, Any]) -> bool:
    """Returns whether the team's waits changed by more than the replay's noise."""
    return team["verdict"] in ("shorter", "longer")


def review_request(request: QuotaRequest, guaranteed: int, limit: int, now: datetime, *, actor: Actor) -> RequestReview:
    """Returns the review of granting this much of the request."""
    actor.require_admin()
    what_if = request.what_ifs.filter(guaranteed=guaranteed, limit=limit).first()
    is_pending = request.state == QuotaRequest.State.PENDING
    fit = _check_fit(request, guaranteed, GuaranteeSchedule(now), now) if is_pending else None
    return RequestReview(request, guaranteed, limit, fit, what_if)


def review_pending_requests(
    requests: Iterable[QuotaRequest], now: datetime, *, actor: Actor
) -> dict[int, RequestReview]:
    """Returns the review of each pending request's full amount, by id, in a fixed number of queries."""
    actor.require_admin()
    pending = [request for request in requests if request.state == QuotaRequest.State.PENDING]
    schedule = GuaranteeSchedule(now)
    usages = {(each.tenant.pk, each.pool.pk): each for each in list_quota_usage(actor, now)}
    what_ifs = {(row.request_id, row.guaranteed, row.limit): row for row in WhatIf.objects.filter(request__in=pending)}
    return {
        request.pk: RequestReview(
            request,
            request.guaranteed,
            request.limit,
            _check_fit(request, request.guaranteed, schedule, now),
            what_ifs.get((request.pk, request.guaranteed, request.limit)),
            usages.get((request.tenant_id, request.pool_id)),
        )
        for request in pending
    }


def _check_fit(request: QuotaRequest, guaranteed: int, schedule: GuaranteeSchedule, now: datetime) -> GrantFit:
    """Returns whether the grant fits, by the rule for an approval: it may not cause or increase an overcommitment."""
    schedule = schedule.of_pool(request.pool_id)
    grant = [Grant(tenant_id=request.tenant_id, pool_id=request.pool_id, guaranteed=guaranteed, limit=guaranteed)]
    first, *later = schedule.change_times(max(request.starts_at or now, now))
    moments = [first, *(moment for moment in later if request.ends_at is None or moment < request.ends_at)]
    totals = {moment: schedule.total(moment, grant) for moment in moments}
    fullest = max(moments, key=totals.__getitem__)
    worst: Overcommitment | None = None
    problem = ""
    for moment in moments:
        known = schedule.overcommitments(moment)
        for place, found in schedule.overcommitments(moment, grant).items():
            grows = place not in known or found.excess > known[place].excess
            if grows and (worst is None or found.excess > worst.excess):
                worst, problem = found, found.describe(moment if moment > now else None)
    most = max(0, guaranteed - worst.excess) if worst else guaranteed
    if request.ends_at and request.ends_at <= now:
        problem, most = "The period that was asked for is over.", 0
    return GrantFit(
        totals[fullest], fullest if fullest > now else None, schedule.size_of(request.pool_id), problem, most
    )
