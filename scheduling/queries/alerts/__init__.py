"""What needs an admin, as one ranked list."""

from collections.abc import Sequence
from datetime import datetime

from scheduling.queries.alerts import fleet, work
from scheduling.queries.alerts.concern import Concern
from scheduling.queries.quotas.quota_usage import PoolLoad, Standing
from tenants.actor import Actor


def needs_attention(actor: Actor, held: Sequence[Standing], loads: Sequence[PoolLoad], now: datetime) -> list[Concern]:
    """By urgency, and then by the GPUs at stake. `held` and `loads` are those of the whole portal."""
    actor.require_admin()
    found = [
        *fleet.clusters(loads, now),
        *fleet.settings_at_fault(),
        *fleet.nodes(),
        *fleet.layouts(now),
        *work.quotas(held, loads, now),
        *work.requests(),
        *work.stuck_jobs(now),
        *work.restless_jobs(now),
        *work.idle_jobs(actor, now),
    ]
    return sorted(found, key=lambda concern: (concern.urgency, -concern.gpus))
