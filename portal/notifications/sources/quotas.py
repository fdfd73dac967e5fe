"""Events about whether quotas have been applied to their clusters, and about budgets that run low."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.urls import reverse

from portal.notifications.events import ADMIN, Condition, Event, Kind, Topic
from portal.notifications.sources.wording import build_grant_event
from scheduling.models import AppliedQuota, ClusterStatus
from scheduling.reports.consumption import load_consumption
from tenants.formats.units import rough_duration
from tenants.models import Grant, Pool, Tenant
from tenants.queries.effective_quotas import get_effective_quotas

APPLIED = Topic("request.applied", Kind.APPROVALS)
NOT_APPLIED = Topic("request.failed", Kind.APPROVALS)
SYNC_FAILED = Topic("sync.failed", Kind.FAILURES, "{count} quotas could not be applied")
BUDGET_LOW = Topic("budget.low", Kind.BUDGETS)
BUDGET_SPENT = Topic("budget.spent", Kind.BUDGETS)

GRANTS_FOLLOWED_FOR = timedelta(days=7)  # from their start
LOW_BUDGET_FRACTION = 0.8
# The window rolls, so a team that lives at its budget crosses the line again and again.
BUDGET_QUIET_S = 24 * 3600


def quota_syncs(now: datetime) -> Iterator[Condition]:
    """Yields each quota that its cluster refused, and whether each recent grant has been applied."""
    quotas = get_effective_quotas(now)
    sent = {(row.tenant_id, row.pool_id): row for row in AppliedQuota.objects.select_related("tenant", "pool")}
    yield from (_sync_failed(row) for row in sent.values() if row.error)
    recent = Grant.objects.active(now).filter(starts_at__gt=now - GRANTS_FOLLOWED_FOR)
    for grant in recent.select_related("request", "pool"):
        row, quota = sent.get((grant.tenant_id, grant.pool_id)), quotas.get((grant.tenant_id, grant.pool_id))
        if row and quota and (row.guaranteed, row.limit) == (quota.guaranteed, quota.limit):
            yield _grant_synced(grant, row)


def _sync_failed(row: AppliedQuota) -> Condition:
    title, path = f"The quota of {row} could not be applied", reverse("tenant", args=[row.tenant])
    event = Event(SYNC_FAILED, title, row.error, path, subject=title, needs=ADMIN, to_admins=True)
    return Condition(f"sync:{row.tenant_id}:{row.pool_id}", event)


def _grant_synced(grant: Grant, row: AppliedQuota) -> Condition:
    topic, outcome, text = (
        (NOT_APPLIED, "could not be applied", f"Fairway keeps trying, and the admins have been told. {row.error}")
        if row.error
        else (APPLIED, "is in force", f"The cluster now guarantees {row.tenant} {row.guaranteed:,} GPUs.")
    )
    event = build_grant_event(topic, grant, outcome, text)
    return Condition(f"{topic.name}:{grant.pk}", event, int(GRANTS_FOLLOWED_FOR.total_seconds()))


def budgets(now: datetime) -> Iterator[Condition]:
    """Yields each budget that is nearly or wholly spent."""
    used = {
        key: entry
        for status in ClusterStatus.objects.only("consumption")
        for key, entry in load_consumption(status).items()
    }
    pools, names = Pool.objects.select_related("cluster").in_bulk(), dict(Tenant.objects.values_list("pk", "name"))
    for (tenant_id, pool_id), quota in get_effective_quotas(now).items():
        pool, budget, spent = pools[pool_id], quota.budget, used.get((tenant_id, pool_id))
        hours = budget.gpu_hours(pool)
        if not (hours and spent and spent.spent_hours >= LOW_BUDGET_FRACTION * hours):
            continue
        is_spent, name = spent.spent_hours >= hours, names[tenant_id]
        extent = "spent" if is_spent else f"used {int(100 * spent.spent_hours / hours)}% of"
        barred = "starts no job and gives way to any that waits" if budget.hard else "cannot borrow"
        event = Event(
            BUDGET_SPENT if is_spent else BUDGET_LOW,
            f"{name} has {extent} its budget in {pool}",
            f"{spent.spent_hours:,.1f} of {hours:,.1f} GPU-hours in the last {rough_duration(budget.window_s)}. "
            + (f"It {barred} until older use leaves that window." if is_spent else f"Past the budget it {barred}."),
            reverse("tenant", args=[name]),
            tenant_id=tenant_id,
            to_leads=True,
        )
        # Changing the budget makes a new condition.
        key = f"budget:{tenant_id}:{pool_id}:{budget.hours}:{budget.percent}"
        yield Condition(f"{key}:low", None if is_spent else event, BUDGET_QUIET_S)
        if is_spent:
            yield Condition(f"{key}:spent", event, BUDGET_QUIET_S)
