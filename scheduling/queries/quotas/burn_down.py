"""Computes a budget's burn-down: the GPU-hours left over its last window, and over the next if usage stays as it is.

The window rolls, so hours come back as old usage leaves it. Only billed hours count.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from urllib.parse import urlencode

from scheduling.queries.quotas.quota_usage import QuotaUsage, list_quota_usage
from scheduling.reports.consumption import measure_billed_gpus
from tenants.actor import Actor
from tenants.models import Tenant

STEPS = 28  # in a window: four a day for a week


@dataclass(frozen=True)
class Balance:
    """The GPU-hours left in a budget at one moment."""

    at: datetime
    left_hours: float  # below zero when overspent


@dataclass(frozen=True)
class BurnDown:
    """One budget's balances over the last window and the next."""

    usage: QuotaUsage
    past: list[Balance]  # against today's budget; the last is now
    ahead: list[Balance]  # the first is now

    @property
    def left_hours(self) -> float:
        return max(0, self.past[-1].left_hours)

    @property
    def spent_hours(self) -> float:
        return (self.usage.budget_hours or 0) - self.past[-1].left_hours

    @property
    def usage_query(self) -> str:
        """Returns the query string of the usage report that covers the present window, and so has the same total."""
        names = {"tenant": self.usage.tenant.name, "pool": self.usage.pool.name}
        return urlencode(names | {"start": self.past[0].at.isoformat(), "end": self.past[-1].at.isoformat()})

    @property
    def runs_out_at(self) -> datetime | None:
        """Returns when the budget will be spent at the present rate, or None if it never will be or already is."""
        for before, after in pairwise(self.ahead if self.left_hours else ()):
            if after.left_hours <= 0:
                return before.at + (after.at - before.at) * (before.left_hours / (before.left_hours - after.left_hours))
        return None


def list_burn_downs(actor: Actor, tenant: Tenant, now: datetime) -> list[BurnDown]:
    """Returns the burn-down of each of the tenant's budgets."""
    budgeted = (
        each for each in list_quota_usage(actor, now) if each.tenant == tenant and each.budget_hours is not None
    )
    return [_burn_down(usage, now) for usage in budgeted]


def _burn_down(usage: QuotaUsage, now: datetime) -> BurnDown:
    step = timedelta(seconds=usage.quota.budget.window_s) / STEPS
    start, step_hours = now - 2 * STEPS * step, step / timedelta(hours=1)
    held = [*measure_billed_gpus(usage.tenant, usage.pool, start, step, 2 * STEPS), *[usage.used] * STEPS]
    total = [0, *accumulate(gpus * step_hours for gpus in held)]
    balances = [
        Balance(start + edge * step, (usage.budget_hours or 0) - (total[edge] - total[edge - STEPS]))
        for edge in range(STEPS, len(total))
    ]
    return BurnDown(usage, balances[: STEPS + 1], balances[STEPS:])
