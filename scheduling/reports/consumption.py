"""What each tenant has used lately, for fair share and budgets. Work that was lost to a stop is not counted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from scheduling.engine.tuning import HOUR, Tuning
from scheduling.models import ClusterStatus
from scheduling.reports.archive.selection import Selection
from scheduling.reports.archive.table import SECOND, instant
from tenants.models import Pool
from tenants.queries.entitlements import Entitlement, Key, entitlements
from tenants.queries.tree_history import TreeHistory

HALF_LIFE_S = Tuning().half_life
FORGOTTEN_AFTER_S = 7 * HALF_LIFE_S  # under 1% of its weight is left


@dataclass(frozen=True)
class Consumption:
    past_use: float = 0  # mean GPUs held, recent use counting most
    spent_hours: float = 0  # GPU-hours in its budget's window


def measure_consumption(
    pools: Sequence[Pool], now: datetime, quotas: Mapping[Key, Entitlement] | None = None
) -> dict[Key, Consumption]:
    """Returns each tenant's past use and spent budget.

    A department's figures include each team's, for the time that the team was under it.

    The budgets' windows are those of `quotas`, or the stored ones.
    """
    tree = TreeHistory()
    quotas = entitlements(now, pools, tenants=tree.tenants) if quotas is None else quotas
    horizon = max([FORGOTTEN_AFTER_S, *(quota.budget.window_s for quota in quotas.values())])
    ids = {pool.name: pool.pk for pool in pools}
    runs = Selection(now - timedelta(seconds=horizon), None, None, ids).runs()
    past_use: dict[Key, float] = defaultdict(float)
    spent: dict[Key, float] = defaultdict(float)
    for team, name, rows in runs.by_team_and_pool():
        own, pool = runs.take(rows), ids[name]
        # Both are ages, in seconds.
        began = np.maximum(0, instant(now) - own["since"]) / SECOND
        ended = np.minimum(began, np.maximum(0, instant(now) - own["until"]) / SECOND + own["lost_s"])
        for tenant, span in tree.lineage(team):
            least, most = (max(0, (now - edge).total_seconds()) for edge in (span.until, span.since))
            first, last = began.clip(least, most), ended.clip(least, most)
            weights = np.exp2(-last / HALF_LIFE_S) - np.exp2(-first / HALF_LIFE_S)
            past_use[tenant, pool] += float((own["gpus"] * weights).sum())
            window = quotas.get((tenant, pool), Entitlement()).budget.window_s
            spent[tenant, pool] += float((own["gpus"] * np.maximum(0, np.minimum(first, window) - last)).sum()) / HOUR
    return {key: Consumption(past_use[key], spent[key]) for key in past_use}


def serialize_consumption(measured: Mapping[Key, Consumption]) -> list[list[float]]:
    return [[*key, round(used.past_use, 4), round(used.spent_hours, 4)] for key, used in sorted(measured.items())]


def load_consumption(status: ClusterStatus) -> dict[Key, Consumption]:
    return {(tenant, pool): Consumption(*figures) for tenant, pool, *figures in status.consumption}
