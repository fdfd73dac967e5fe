"""The stages of a quota request, and the jobs that the expiry of a grant will expose to reclaim."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from django.db.models import OuterRef, Subquery

from scheduling.queries.quotas.exposure import Exposure, ExposureFinder
from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.actions.quotas.requests import OPEN_OR_GRANTED
from tenants.actor import Actor
from tenants.models import Grant, QuotaRequest, Tenant

SOON = timedelta(days=14)
MAX_EXPIRIES = 5


@dataclass(frozen=True)
class RequestStage:
    """One step on a quota request's timeline."""

    name: Literal["asked", "decided", "applied", "expired", "reverted"]
    state: Literal["done", "next", "later", "failed"]
    text: str
    at: datetime | None = None

    @property
    def label(self) -> str:
        if self.name == "applied" and self.state == "failed":
            return "Not applied"
        if self.state in ("done", "failed"):
            return self.name.capitalize()
        return "Expires" if self.name == "expired" else f"To be {self.name}"


@dataclass(frozen=True)
class GrantExpiry:
    """A grant that ends soon, and what its end would mean for the jobs that run now."""

    grant: Grant
    exposed: list[Exposure]  # the jobs running now that would be exposed once it has ended
    renewal: int | None  # the id of the request to renew it


def list_request_stages(actor: Actor, request: QuotaRequest, now: datetime) -> list[RequestStage]:
    """Returns the request's timeline. One that was refused or withdrawn has only `request` and `decided`."""
    stages = [RequestStage("asked", "done", f"By {request.requested_by}", request.requested_at)]
    if request.state == QuotaRequest.State.PENDING:
        return [
            *stages,
            RequestStage("decided", "next", "It is in the admins' inbox"),
            RequestStage("applied", "later", "By itself" if request.starts_at else "On approval", request.starts_at),
            _expiry_stage(request.ends_at, "later"),
        ]
    grant = Grant.objects.filter(request=request).first()
    decision = f"{'Approved' if request.reverted_at else request.get_state_display()} by {request.decided_by}"
    stages.append(RequestStage("decided", "done" if grant else "failed", decision, request.decided_at))
    if grant is None:
        return stages
    if grant.ends_at and grant.ends_at <= now:
        end = _expiry_stage(grant.ends_at, "done")
        if request.reverted_at:
            end = RequestStage(
                "reverted", "failed", f"By {request.reverted_by}, which ended the grant", request.reverted_at
            )
        if grant.starts_at == grant.ends_at:
            return [*stages, RequestStage("applied", "failed", "It was called off before it began"), end]
        held = "Only until it was reverted" if request.reverted_at else "It was in force"
        return [*stages, RequestStage("applied", "done", held, grant.starts_at), end]
    applied = _applied_stage(actor, grant, now)
    return [*stages, applied, _expiry_stage(grant.ends_at, "next" if applied.state == "done" else "later")]


def _applied_stage(actor: Actor, grant: Grant, now: datetime) -> RequestStage:
    if now < grant.starts_at:
        return RequestStage("applied", "next", "It begins by itself", grant.starts_at)
    key = grant.tenant_id, grant.pool_id
    usage = next(each for each in list_quota_usage(actor, now) if (each.tenant.pk, each.pool.pk) == key)
    cluster = usage.pool.cluster
    if usage.sync == "failed":
        return RequestStage("applied", "failed", f"{cluster} refused it: {usage.sync_error}")
    if usage.sync == "applied":
        return RequestStage("applied", "done", f"In force, and confirmed by {cluster}", grant.starts_at)
    return RequestStage(
        "applied", "next", f"Waiting for {cluster}" if cluster.is_managed else f"{cluster} is only observed"
    )


def _expiry_stage(ends_at: datetime | None, state: Literal["done", "next", "later"]) -> RequestStage:
    if ends_at is None:
        return RequestStage("expired", "later", "Never: it has no end")
    return RequestStage("expired", state, "It has ended" if state == "done" else "It ends by itself", ends_at)


def list_expiring_grants(actor: Actor, tenant: Tenant, now: datetime) -> list[Grant]:
    """Returns the tenant's next few active grants to end, each annotated with the id of its `renewal` request."""
    renewals = QuotaRequest.objects.filter(renews=OuterRef("request"), state__in=OPEN_OR_GRANTED)
    grants = Grant.objects.visible_to(actor).active(now).filter(tenant=tenant, ends_at__lte=now + SOON)
    soonest = grants.select_related("pool").order_by("ends_at", "pk")
    return list(soonest.annotate(renewal=Subquery(renewals.values("pk")[:1]))[:MAX_EXPIRIES])


def preview_grant_expiries(actor: Actor, tenant: Tenant, now: datetime) -> Iterator[GrantExpiry]:
    """Yields each expiring grant with the jobs that its end would expose. Only approved renewals are counted."""
    if grants := list_expiring_grants(actor, tenant, now):
        exposures, subtree = ExposureFinder(actor, now, {grant.pool for grant in grants}), tenant.subtree()
        for grant in grants:
            after = exposures.at(grant.ends_at or now)
            ours = [one for one in after if one.pool == grant.pool.name and one.job.tenant in subtree]
            yield GrantExpiry(grant, ours, vars(grant)["renewal"])
