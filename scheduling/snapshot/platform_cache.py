"""What submissions look up of the platform, which they share until any of it is written."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar, TypeVarTuple

from django.db.models import Min, Q

from scheduling.models import Node
from scheduling.snapshot.row_cache import version_of_tables
from tenants.models import Cluster, Grant, PersonCap, Pool, Quota, Tenant, Tier

Answer = TypeVar("Answer")
Question = TypeVarTuple("Question")

TABLES = (Cluster, Pool, Node, Tenant, Tier, Quota, Grant, PersonCap)
KEPT_FOR = timedelta(minutes=1)  # which bounds the memory that they take


@dataclass
class PlatformCache:
    version: Hashable
    since: datetime
    until: datetime
    _answers: dict[Hashable, Any] = field(default_factory=dict)

    def get(self, look_up: Callable[[*Question], Answer], *question: *Question) -> Answer:
        """`look_up` reads only TABLES. Threads share its answer, so nobody may change it."""
        if (key := (look_up, *question)) not in self._answers:
            self._answers[key] = look_up(*question)
        answer: Answer = self._answers[key]
        return answer


_latest: list[PlatformCache] = []


def get_platform_cache(now: datetime) -> PlatformCache:
    version = version_of_tables(*TABLES)
    for kept in _latest:
        if kept.version == version and kept.since <= now < kept.until:
            return kept
    # A grant begins and ends by the clock, with no write.
    turns = Grant.objects.aggregate(
        start=Min("starts_at", filter=Q(starts_at__gt=now)), end=Min("ends_at", filter=Q(ends_at__gt=now))
    )
    fresh = PlatformCache(version, now, min([now + KEPT_FOR, *filter(None, turns.values())]))
    _latest[:] = [fresh]
    return fresh
