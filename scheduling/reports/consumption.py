"""What tenants and people have used lately, for fair share and budgets. Work lost to a stop is not counted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import polars as pl
from polars import col

from scheduling.engine.tuning import HOUR
from scheduling.models import Attempt, ClusterStatus
from scheduling.reports.archive.selection import Selection
from scheduling.reports.archive.tables import NAME, TEAM_ID, USEFUL_UNTIL
from scheduling.reports.intervals import compute_mean_gpus
from tenants.models import Pool, Tenant, User
from tenants.queries.effective_quotas import EffectiveQuota, QuotaKey, get_effective_quotas
from tenants.queries.tree_history import TreeHistory

FORGOTTEN_AFTER_HALF_LIVES = 7  # under 1% of its weight is left

# A row for each tenant that a team's use of a pool counts against, with the ages between which it does.
_ACCOUNTS = pl.Schema(
    {
        "team": TEAM_ID,
        "pool": NAME,
        "tenant": TEAM_ID,
        **dict.fromkeys(("newest_s", "oldest_s", "window_s", "half_life_s"), pl.Float64()),
    }
)


@dataclass(frozen=True)
class Consumption:
    """A tenant's recent use of one pool."""

    past_use: float = 0  # mean GPUs held, recent use counting most
    spent_hours: float = 0  # GPU-hours in its budget's window
    by_person: Mapping[str, float] = field(default_factory=dict)  # a team's past use; "": of jobs with no owner


def measure_consumption(
    pools: Sequence[Pool], now: datetime, quotas: Mapping[QuotaKey, EffectiveQuota] | None = None
) -> dict[QuotaKey, Consumption]:
    """Returns each tenant's past use and spent budget, with the budget windows of `quotas` or else the stored ones.

    A department's figures include each team's, for the time that the team was under it.
    """
    tree, pool_ids = TreeHistory(), {pool.name: pool.pk for pool in pools}
    quotas = get_effective_quotas(now, pools, tenants=tree.tenants) if quotas is None else quotas
    half_lives = {pool.name: pool.half_life_s for pool in pools}
    remembered_s = FORGOTTEN_AFTER_HALF_LIVES * max(half_lives.values(), default=0)
    horizon_s = max([remembered_s, *(quota.budget.window_s for quota in quotas.values())])
    runs = _read_runs(Selection(now - timedelta(seconds=horizon_s), pools=pool_ids))
    began_s, ended_s = ((now - col(edge)).dt.total_seconds(fractional=True).clip(0) for edge in ("since", "until"))
    ages = runs.select(
        "team", "pool", "person", "gpus", began_s=began_s, ended_s=pl.min_horizontal(began_s, ended_s + col("lost_s"))
    ).collect()
    if ages.is_empty():
        return {}

    accounts = [
        (
            *(team, pool, tenant),
            *(max(0, (now - edge).total_seconds()) for edge in (span.until, span.since)),
            quotas.get((tenant, pool_ids[pool]), EffectiveQuota()).budget.window_s,
            half_lives[pool],
        )
        for team, pool in ages.select("team", "pool").unique().iter_rows()
        for tenant, span in tree.lineage(team)
    ]
    began_s, ended_s = (col(age).clip("newest_s", "oldest_s") for age in ("began_s", "ended_s"))
    in_window_s = (pl.min_horizontal(began_s, "window_s") - ended_s).clip(0)
    used = ages.join(pl.DataFrame(accounts, _ACCOUNTS, orient="row"), on=["team", "pool"]).select(
        *("tenant", "team", "pool", "person"),
        past_use=col("gpus") * (0.5 ** (ended_s / col("half_life_s")) - 0.5 ** (began_s / col("half_life_s"))),
        spent_hours=col("gpus") * in_window_s / HOUR,
    )
    totals = used.group_by("tenant", "pool").agg(col("past_use", "spent_hours").sum())
    by_person = _sum_by_person(used.filter(col("tenant") == col("team")))
    return {
        (tenant, pool_ids[pool]): Consumption(past_use, spent_hours, by_person[tenant, pool])
        for tenant, pool, past_use, spent_hours in totals.iter_rows()
    }


def _read_runs(selection: Selection) -> pl.LazyFrame:
    """Returns the attempts, with no credit for work that was lost to a spent budget.

    That credit would bring the budget back, and the job would start and lose the same work again for ever.
    """
    is_credited = col("stop") != Attempt.Reason.BUDGET.value
    return selection.read_runs().with_columns(lost_s=col("lost_s") * is_credited)


def _sum_by_person(used: pl.DataFrame) -> dict[tuple[int, str], dict[str, float]]:
    """Returns each person's past use, by team and pool. Jobs from a team's tokens or kubectl count as one person's."""
    usernames = set(User.objects.values_list("username", flat=True))
    sums: dict[tuple[int, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for team, pool, name, past_use in used.group_by("team", "pool", "person").agg(col("past_use").sum()).iter_rows():
        sums[team, pool][name if name in usernames else ""] += past_use
    return sums


def measure_billed_gpus(tenant: Tenant, pool: Pool, start: datetime, step: timedelta, steps: int) -> list[float]:
    """Returns the mean GPUs that counted against a tenant's budget in each of so many steps."""
    runs = _read_runs(Selection(start, teams=TreeHistory().time_under({tenant.pk}), pools=[pool.name]))
    billed = runs.with_columns(team=tenant.pk, until=pl.max_horizontal("since", USEFUL_UNTIL))
    edges = [index * step / timedelta.resolution for index in range(steps + 1)]
    means = compute_mean_gpus(billed, start, edges)["mean_gpus"].to_list()
    return means[0] if means else [0.0] * steps


def find_over_budget(
    quotas: Mapping[QuotaKey, EffectiveQuota],
    used: Mapping[QuotaKey, Consumption],
    pools: Mapping[int, Pool],
    tenants: Mapping[int, Tenant],
) -> dict[QuotaKey, int]:
    """Returns the quotas that have no guarantee now, each with the id of the tenant whose hard budget is spent.

    That is the quota's own tenant, or a department above it.
    """
    spent = {
        key
        for key, quota in quotas.items()
        if quota.budget.hard and quota.budget.is_spent(pools[key[1]], used.get(key, Consumption()).spent_hours)
    }
    found = {}
    for tenant_id, pool_id in quotas if spent else ():
        above = tenants.get(tenant_id)
        while above and (above.pk, pool_id) not in spent:
            above = tenants.get(above.parent_id) if above.parent_id else None
        if above:
            found[tenant_id, pool_id] = above.pk
    return found


def serialize_consumption(measured: Mapping[QuotaKey, Consumption]) -> list[list[Any]]:
    """Returns the figures as they are stored in a cluster's status."""
    return [
        [
            *(*key, round(used.past_use, 4), round(used.spent_hours, 4)),
            {name: round(past_use, 6) for name, past_use in sorted(used.by_person.items())},
        ]
        for key, used in sorted(measured.items())
    ]


def load_consumption(status: ClusterStatus) -> dict[QuotaKey, Consumption]:
    """Returns the figures that the control cycle last stored in a cluster's status."""
    return {(tenant, pool): Consumption(*figures) for tenant, pool, *figures in status.consumption}
