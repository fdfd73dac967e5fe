"""Keeps the promise that guarantees always fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import transaction
from django.utils import timezone

from tenants.entitlements import overcommitments
from tenants.errors import Conflict
from tenants.models import Tier

_inside = ContextVar("inside_platform_change", default=False)


@contextmanager
def platform_change(field: str | None = None) -> Iterator[None]:
    """A transaction that runs alone among its kind, and is undone if it promises GPUs that are not there.

    Only the outermost one checks, so that one file can move quota between teams in either order. A pool that is short
    already, having lost nodes, blocks only the changes that would make it shorter.
    """
    if _inside.get():
        yield
        return
    marker = _inside.set(True)
    try:
        with transaction.atomic():
            # The one row that every portal has serves as the lock.
            Tier.objects.select_for_update(no_key=True).get(name=Tier.DEFAULT)
            now = timezone.now()
            before = overcommitments(now)
            yield
            # Grants made inside the block start a moment after `now`.
            for (parent, pool, moment), after in overcommitments(later := timezone.now()).items():
                known = before.get((parent, pool, now if moment == later else moment))
                if known is None or after.excess > known.excess:
                    raise Conflict("overcommitted", str(after), field=field)
    finally:
        _inside.reset(marker)
