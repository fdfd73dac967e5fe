"""How far a quota request has come, and what the end of a grant will expose."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from django.db.models import OuterRef, Subquery

from scheduling.queries.quotas.exposure import Exposure, Exposures
from scheduling.queries.quotas.quota_usage import standings
from tenants.actions.renewals import STANDING
from tenants.actor import Actor
from tenants.models import Grant, QuotaRequest, Tenant

SOON = timedelta(days=14)
MOST_EXPIRIES = 5


@dataclass(frozen=True)
class Stage:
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
class Expiry:
    grant: Grant
    exposed: list[Exposure]  # once it has ended, of the jobs that run now
    renewal: int | None  # the request that would carry it on


def progress(actor: Actor, asked: QuotaRequest, now: datetime) -> list[Stage]:
    """A request that is refused or withdrawn has only the first two."""
    stages = [Stage("asked", "done", f"By {asked.requested_by}", asked.requested_at)]
    if asked.state == QuotaRequest.State.PENDING:
        return [
            *stages,
            Stage("decided", "next", "It is in the admins' inbox"),
            Stage("applied", "later", "By itself" if asked.starts_at else "On approval", asked.starts_at),
            _end(asked.ends_at, "later"),
        ]
    grant = Grant.objects.filter(request=asked).first()
    decision = f"{'Approved' if asked.reverted_at else asked.get_state_display()} by {asked.decided_by}"
    stages.append(Stage("decided", "done" if grant else "failed", decision, asked.decided_at))
    if grant is None:
        return stages
    if grant.ends_at and grant.ends_at <= now:
        end = _end(grant.ends_at, "done")
        if asked.reverted_at:
            end = Stage("reverted", "failed", f"By {asked.reverted_by}, which ended the grant", asked.reverted_at)
        if grant.starts_at == grant.ends_at:
            return [*stages, Stage("applied", "failed", "It was called off before it began"), end]
        held = "Only until it was reverted" if asked.reverted_at else "It was in force"
        return [*stages, Stage("applied", "done", held, grant.starts_at), end]
    applied = _applied(actor, grant, now)
    return [*stages, applied, _end(grant.ends_at, "next" if applied.state == "done" else "later")]


def _applied(actor: Actor, grant: Grant, now: datetime) -> Stage:
    if now < grant.starts_at:
        return Stage("applied", "next", "It begins by itself", grant.starts_at)
    key = grant.tenant_id, grant.pool_id
    standing = next(held for held in standings(actor, now) if (held.tenant.pk, held.pool.pk) == key)
    cluster = standing.pool.cluster
    if standing.sync == "failed":
        return Stage("applied", "failed", f"{cluster} refused it: {standing.sync_error}")
    if standing.sync == "applied":
        return Stage("applied", "done", f"In force, and confirmed by {cluster}", grant.starts_at)
    return Stage("applied", "next", f"Waiting for {cluster}" if cluster.is_managed else f"{cluster} is only observed")


def _end(ends_at: datetime | None, state: Literal["done", "next", "later"]) -> Stage:
    if ends_at is None:
        return Stage("expired", "later", "Never: it has no end")
    return Stage("expired", state, "It has ended" if state == "done" else "It ends by itself", ends_at)


def expiring(actor: Actor, tenant: Tenant, now: datetime) -> list[Grant]:
    """The next few of the grants in force to end soon, each annotated with its `renewal`."""
    renewals = QuotaRequest.objects.filter(renews=OuterRef("request"), state__in=STANDING)
    grants = Grant.objects.visible_to(actor).active(now).filter(tenant=tenant, ends_at__lte=now + SOON)
    soonest = grants.select_related("pool").order_by("ends_at", "pk")
    return list(soonest.annotate(renewal=Subquery(renewals.values("pk")[:1]))[:MOST_EXPIRIES])


def expiries(actor: Actor, tenant: Tenant, now: datetime) -> Iterator[Expiry]:
    """An approved renewal is counted, and a pending one is not."""
    if grants := expiring(actor, tenant, now):
        exposures, branch = Exposures(actor, now, {grant.pool for grant in grants}), tenant.branch()
        for grant in grants:
            after = exposures.at(grant.ends_at or now)
            ours = [one for one in after if one.pool == grant.pool.name and one.job.tenant in branch]
            yield Expiry(grant, ours, vars(grant)["renewal"])
