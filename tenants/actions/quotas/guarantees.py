"""The transaction in which the platform is changed, which checks that guarantees still fit in pools and departments."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from tenants.actions.audit import group_audit_entries
from tenants.errors import Conflict
from tenants.models.locks import lock_platform
from tenants.queries.effective_quotas import GuaranteeSchedule, Overcommitment

_inside = ContextVar("inside_platform_change", default=False)


class Overcommitted(Conflict):
    """The refusal of a change after which guarantees would add up to more than there is."""

    def __init__(self, found: Overcommitment, starting: datetime | None, field: str | None) -> None:
        super().__init__("overcommitted", found.describe(starting), field=field)
        self.found = found


@contextmanager
def platform_change(field: str | None = None) -> Iterator[None]:
    """Runs a block under the platform's lock, and rolls it back if guarantees then exceed capacity.

    Only the outermost block checks, so that one file can move quota between teams in either order. A pool that is
    overcommitted already, having lost nodes, blocks only the changes that make it worse. `field` is blamed in the
    refusal.
    """
    if _inside.get():
        yield
        return
    marker = _inside.set(True)
    try:
        with transaction.atomic(), group_audit_entries():
            lock_platform()
            before = GuaranteeSchedule(timezone.now())
            yield
            _check(before, field)
    finally:
        _inside.reset(marker)


def _check(before: GuaranteeSchedule, field: str | None) -> None:
    now = timezone.now()  # read again, since a grant that was just made begins after the first reading
    after = GuaranteeSchedule(now)
    for moment in after.change_times(now):
        excesses = after.overcommitments(moment)
        earlier = before.overcommitments(moment) if excesses else {}
        for place, found in excesses.items():
            known = earlier.get(place)
            if known is None or found.excess > known.excess:
                raise Overcommitted(found, moment if moment > now else None, field)
