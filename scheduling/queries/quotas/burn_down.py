"""What was left of a budget over its last window, and what will be if use stays as it is.

The window rolls, so hours come back as old use leaves it. Use is counted as in `consumption`.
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
    at: datetime
    left_hours: float  # below zero when overspent


@dataclass(frozen=True)
class BurnDown:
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
        """The filters of the usage report that covers just the present window, and so has the same total."""
        names = {"tenant": self.usage.tenant.name, "pool": self.usage.pool.name}
        return urlencode(names | {"start": self.past[0].at.isoformat(), "end": self.past[-1].at.isoformat()})

    @property
    def runs_out_at(self) -> datetime | None:
        """None if it is spent already, or this rate never spends it."""
        for before, after in pairwise(self.ahead if self.left_hours else ()):
            if after.left_hours <= 0:
                return before.at + (after.at - before.at) * (before.left_hours / (before.left_hours - after.left_hours))
        return None


def list_burn_downs(actor: Actor, tenant: Tenant, now: datetime) -> list[BurnDown]:
    budgeted = (
        held for held in list_quota_usage(actor, now) if held.tenant == tenant and held.budget_hours is not None
    )
    return [_burn_down(usage, now) for usage in budgeted]


def _burn_down(usage: QuotaUsage, now: datetime) -> BurnDown:
    step = timedelta(seconds=usage.quota.budget.window_s) / STEPS
    start, step_hours = now - 2 * STEPS * step, step / timedelta(hours=1)
    edges = [start + index * step for index in range(2 * STEPS + 1)]
    held = [*measure_billed_gpus(usage.tenant, usage.pool, edges), *[usage.used] * STEPS]
    total = [0, *accumulate(gpus * step_hours for gpus in held)]
    balances = [
        Balance(start + edge * step, (usage.budget_hours or 0) - (total[edge] - total[edge - STEPS]))
        for edge in range(STEPS, len(total))
    ]
    return BurnDown(usage, balances[: STEPS + 1], balances[STEPS:])
