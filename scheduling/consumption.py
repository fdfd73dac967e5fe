"""What each tenant has used lately, for fair share and budgets. Work that was lost to a stop is not counted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Q

from scheduling.engine.tuning import HOUR, Tuning
from scheduling.models import Attempt, ClusterStatus
from scheduling.models.attempt import CHARGED_GPUS
from tenants.entitlements import Entitlement, Key, entitlements
from tenants.models import Pool, Tenant

HALF_LIFE_S = Tuning().half_life
FORGOTTEN_AFTER_S = 7 * HALF_LIFE_S  # under 1% of its weight is left


@dataclass(frozen=True)
class Consumption:
    past_use: float = 0  # mean GPUs held, recent use counting most
    spent_hours: float = 0  # GPU-hours in its budget's window


def measure(pools: Sequence[Pool], now: datetime) -> dict[Key, Consumption]:
    """A department's figures include its teams'."""
    quotas, parents = entitlements(now, pools), dict(Tenant.objects.values_list("pk", "parent"))
    horizon = max([FORGOTTEN_AFTER_S, *(quota.budget.window_s for quota in quotas.values())])
    recent = Attempt.objects.filter(Q(ended_at=None) | Q(ended_at__gt=now - timedelta(seconds=horizon)), pool__in=pools)
    past_use: dict[Key, float] = defaultdict(float)
    spent: dict[Key, float] = defaultdict(float)
    no_quota = Entitlement()
    for team, pool, gpus, start, end, lost_s in recent.values_list(
        "tenant", "pool", CHARGED_GPUS, "started_at", "ended_at", "lost_s"
    ):
        # Both are ages, in seconds.
        began = max(0, (now - start).total_seconds())
        ended = min(began, max(0, (now - end).total_seconds()) + lost_s if end else 0)
        tenant: int | None = team
        while tenant is not None:
            window = quotas.get((tenant, pool), no_quota).budget.window_s
            past_use[tenant, pool] += gpus * (0.5 ** (ended / HALF_LIFE_S) - 0.5 ** (began / HALF_LIFE_S))
            spent[tenant, pool] += gpus * max(0, min(began, window) - ended) / HOUR
            tenant = parents[tenant]
    return {key: Consumption(past_use[key], spent[key]) for key in past_use}


def to_stored(measured: Mapping[Key, Consumption]) -> list[list[float]]:
    return [[*key, round(used.past_use, 4), round(used.spent_hours, 4)] for key, used in sorted(measured.items())]


def stored(status: ClusterStatus) -> dict[Key, Consumption]:
    return {(tenant, pool): Consumption(*figures) for tenant, pool, *figures in status.consumption}
