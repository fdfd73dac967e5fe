"""The guarantees and the rates that were in force during a period, as tables."""

from collections import defaultdict
from datetime import datetime
from typing import Any

import polars as pl

from scheduling.reports.archive.tables import NAME, TEAM_ID, TIME, build_intervals
from scheduling.reports.period import Period
from tenants.models import Grant, GuaranteeChange, RateChange

GUARANTEES = pl.Schema({"team": TEAM_ID, "pool": NAME, "gpus": pl.Float64(), "since": TIME, "until": TIME})
RATES = pl.Schema({"pool": NAME, "since": TIME, "rate": pl.Float64()})


def load_guarantees(period: Period) -> pl.DataFrame:
    """Returns intervals whose `gpus` add up, at each instant, to a tenant's guarantee in a pool.

    There is one for each grant, and an endless one for each change of a quota, which is negative for a cut.
    """
    rows: list[tuple[Any, ...]] = []
    previous: dict[tuple[int, str], int] = defaultdict(int)
    changes = GuaranteeChange.objects.filter(at__lt=period.end).order_by("at", "pk")
    for tenant, pool, at, guaranteed in changes.values_list("tenant", "pool__name", "at", "guaranteed"):
        rows.append((tenant, pool, guaranteed - previous[tenant, pool], at, None))
        previous[tenant, pool] = guaranteed
    grants = Grant.objects.unexpired(period.start)
    rows += grants.values_list("tenant", "pool__name", "guaranteed", "starts_at", "ends_at")
    return build_intervals(GUARANTEES, rows)


def load_rates(period: Period) -> pl.DataFrame:
    """Returns each `rate` that a pool had in the period, in order of `since`. A null rate means that it had none."""
    rates: dict[tuple[str, datetime], float | None] = {}
    changes = RateChange.objects.filter(at__lt=period.end).order_by("at", "pk")
    for pool, at, rate in changes.values_list("pool__name", "at", "rate"):
        rates[pool, max(at, period.start)] = rate
    return pl.DataFrame([(*key, rate) for key, rate in rates.items()], RATES, orient="row")
