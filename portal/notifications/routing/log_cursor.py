"""A cursor that reads each row of an append-only table once, even if rows commit out of the order of their ids."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from django.db.models import QuerySet

BATCH = 2000
# An id that was skipped belongs to a transaction that is still open, or to one that was rolled back.
GAPS_WATCHED_FOR_S, MAX_GAPS = 3600, 5000


@dataclass(frozen=True)
class LogCursor:
    """The highest id that has been read, and the lower ones that were missing then."""

    last: int
    gaps: dict[str, float]  # when each skipped id was first missed; the keys are text, as in JSON

    @classmethod
    def first(cls, rows: QuerySet[Any], since: datetime) -> Self:
        """Returns a cursor just before the latest rows that are newer than `since`."""
        latest = list(rows.order_by("-pk").values_list("pk", "at")[:BATCH])
        return cls(min((pk - 1 for pk, at in latest if at >= since), default=latest[0][0] if latest else 0), {})

    def advance(self, rows: QuerySet[Any], now: datetime) -> tuple[list[int], "LogCursor"]:
        """Returns the ids of the rows that have not been read yet, and the cursor after them."""
        ids = rows.order_by("pk").values_list("pk", flat=True)
        late = list(ids.filter(pk__in=[int(gap) for gap in self.gaps]))
        fresh = list(ids.filter(pk__gt=self.last)[:BATCH])
        last, found = max(fresh, default=self.last), {*late, *fresh}
        missed = {int(gap): since for gap, since in self.gaps.items() if now.timestamp() - since < GAPS_WATCHED_FOR_S}
        missed |= dict.fromkeys(range(max(self.last, last - BATCH - MAX_GAPS) + 1, last), now.timestamp())
        watched = sorted(missed.keys() - found)[-MAX_GAPS:]
        return late + fresh, LogCursor(last, {str(gap): missed[gap] for gap in watched})
