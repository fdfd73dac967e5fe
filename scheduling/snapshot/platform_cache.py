"""Memoizes what submissions look up of the platform, such as teams, pools and tiers, until any of it is written."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar, TypeVarTuple

from django.db.models import Min, Q

from scheduling.models import Catalog, Node
from scheduling.snapshot.change_log import Cursor, read_changes
from tenants.models import Cluster, Grant, PersonCap, Pool, Quota, Tenant, Tier

Result = TypeVar("Result")
Args = TypeVarTuple("Args")

PLATFORM_TABLES = (Cluster, Pool, Node, Catalog, Tenant, Tier, Quota, Grant, PersonCap)
MAX_AGE = timedelta(minutes=1)  # which bounds the memory that the results take


@dataclass(frozen=True)
class PlatformCache:
    """The results of lookups in one state of the platform. Get a new one after writing to PLATFORM_TABLES."""

    since: datetime
    until: datetime
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def get(self, look_up: Callable[[*Args], Result], *args: *Args) -> Result:
        """Returns `look_up(*args)`, which may read only PLATFORM_TABLES. Threads share the result: never change it."""
        if (key := (look_up, *args)) not in self._results:
            self._results[key] = look_up(*args)
        result: Result = self._results[key]
        return result


# One value, so that a thread never pairs a cache with another's cursor.
_latest: tuple[Cursor | None, PlatformCache | None] = None, None


def get_platform_cache(now: datetime) -> PlatformCache:
    """Returns the cache for the platform as it is now. That takes one query, unless the platform has changed."""
    global _latest
    cursor, cache = _latest
    cursor, changes = read_changes(PLATFORM_TABLES, cursor)
    if cache is None or changes != {} or not cache.since <= now < cache.until:
        # A grant begins and ends by the clock, with no write.
        next_times = Grant.objects.aggregate(
            start=Min("starts_at", filter=Q(starts_at__gt=now)), end=Min("ends_at", filter=Q(ends_at__gt=now))
        )
        cache = PlatformCache(now, min([now + MAX_AGE, *filter(None, next_times.values())]))
    _latest = cursor, cache
    return cache
