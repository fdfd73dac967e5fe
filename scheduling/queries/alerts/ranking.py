"""Gathers every admin alert into one ranked list."""

from collections.abc import Sequence
from datetime import datetime

from scheduling.queries.alerts import fleet, work
from scheduling.queries.alerts.alert import Alert
from scheduling.queries.fleet.pool_load import PoolLoad
from scheduling.queries.quotas.quota_usage import QuotaUsage
from tenants.actor import Actor


def list_admin_alerts(
    actor: Actor, usages: Sequence[QuotaUsage], loads: Sequence[PoolLoad], now: datetime
) -> list[Alert]:
    """Returns every alert, by urgency and then by the GPUs at stake.

    `usages` and `loads` must cover the whole portal. The caller passes them in because its page shows them too.
    """
    actor.require_admin()
    found = [
        *fleet.cluster_alerts(loads, now),
        *fleet.configuration_alerts(),
        *fleet.node_alerts(),
        *fleet.layout_alerts(now),
        *work.quota_alerts(usages, loads, now),
        *work.overdue_job_alerts(actor, now),
        *work.request_alerts(),
        *work.unschedulable_and_stray_alerts(now),
        *work.interruption_alerts(now),
        *work.idle_job_alerts(actor, now),
    ]
    return sorted(found, key=lambda alert: (alert.urgency, -alert.gpus))
