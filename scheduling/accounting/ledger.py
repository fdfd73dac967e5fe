"""Who held how many GPUs when, and how many they were guaranteed, as changes over time."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q

from scheduling.accounting.scope import Scope
from scheduling.models import Attempt
from scheduling.models.attempt import CHARGED_GPUS
from tenants.entitlements import Key
from tenants.models import Grant, GuaranteeChange


class Change(NamedTuple):
    """In GPUs, up or down."""

    at: datetime
    held: float = 0
    guarantee: int = 0
    lost: float = 0  # of those held, the ones doing work that a stop later threw away


def ledger(scope: Scope) -> dict[Key, list[Change]]:
    """For each team and pool in use during the period, its changes in order. Some lie outside the period."""
    changes: dict[Key, list[Change]] = defaultdict(list)
    for key, change in _holdings(scope):
        changes[key].append(change)
    for key, change in (*_standing_guarantees(scope), *_grants(scope)):
        if key in changes:
            changes[key].append(change)
    return {key: sorted(found) for key, found in changes.items()}


def _within(scope: Scope) -> Q:
    return Q(tenant__in=list(scope.teams)) & (Q(pool=scope.pool) if scope.pool else Q())


def _holdings(scope: Scope) -> Iterator[tuple[Key, Change]]:
    attempts = Attempt.objects.visible_to(scope.actor).filter(
        _within(scope), Q(ended_at=None) | Q(ended_at__gt=scope.period.start), started_at__lt=scope.period.end
    )
    for tenant, pool, gpus, start, end, outcome, lost_s in attempts.order_by().values_list(
        "tenant", "pool", CHARGED_GPUS, "started_at", "ended_at", "outcome", "lost_s"
    ):
        yield (tenant, pool), Change(start, held=gpus)
        if end is None:
            continue
        yield (tenant, pool), Change(end, held=-gpus)
        if lost_s and outcome in Attempt.INTERRUPTIONS:
            yield (tenant, pool), Change(max(start, end - timedelta(seconds=lost_s)), lost=gpus)
            yield (tenant, pool), Change(end, lost=-gpus)


def _standing_guarantees(scope: Scope) -> Iterator[tuple[Key, Change]]:
    before: dict[Key, int] = defaultdict(int)
    history = GuaranteeChange.objects.filter(_within(scope), at__lt=scope.period.end).order_by("at", "pk")
    for tenant, pool, at, guaranteed in history.values_list("tenant", "pool", "at", "guaranteed"):
        yield (tenant, pool), Change(at, guarantee=guaranteed - before[tenant, pool])
        before[tenant, pool] = guaranteed


def _grants(scope: Scope) -> Iterator[tuple[Key, Change]]:
    for grant in Grant.objects.visible_to(scope.actor).unexpired(scope.period.start).filter(_within(scope)):
        yield (grant.tenant_id, grant.pool_id), Change(grant.starts_at, guarantee=grant.guaranteed)
        if grant.ends_at:
            yield (grant.tenant_id, grant.pool_id), Change(grant.ends_at, guarantee=-grant.guaranteed)
