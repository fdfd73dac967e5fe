"""The tenant tree as it was at each moment, so that moving a team leaves past figures with its old department."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from tenants.models import PastParent, Tenant


class Span(NamedTuple):
    since: datetime
    until: datetime  # not included


ALWAYS = Span(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


class TreeHistory:
    """Every tenant, removed ones too, with each department that it has been in."""

    def __init__(self) -> None:
        self.tenants = {tenant.pk: tenant for tenant in Tenant.objects.all()}
        self._parents: dict[int, list[tuple[int | None, Span]]] = defaultdict(list)
        moves = list(PastParent.objects.order_by("pk").values_list("tenant", "parent", "until"))
        self.moved_at = sorted({until for *_, until in moves})
        for pk, parent, until in (*moves, *((pk, row.parent_id, ALWAYS.until) for pk, row in self.tenants.items())):
            earlier = self._parents[pk]
            since = earlier[-1][1].until if earlier else ALWAYS.since
            earlier.append((parent, Span(since, max(since, until))))

    def parents_at(self, moment: datetime) -> dict[int, int | None]:
        return {pk: next(parent for parent, span in self._parents[pk] if moment < span.until) for pk in self.tenants}

    def lineage(self, pk: int, during: Span = ALWAYS) -> Iterator[tuple[int, Span]]:
        """Yields the tenant itself and each department that it has been under, with the time for which it was."""
        yield pk, during
        for parent, span in self._parents[pk]:
            for shared in overlaps([span], [during]):
                if parent is not None:
                    yield from self.lineage(parent, shared)

    def time_under(self, tops: Container[int]) -> dict[int, list[Span]]:
        """Returns the tenants that are among `tops` or have been under one, each with those times in order."""
        found = {pk: _joined(span for above, span in self.lineage(pk) if above in tops) for pk in self.tenants}
        return {pk: spans for pk, spans in found.items() if spans}


def overlaps(some: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    """Returns the times that lie in both."""
    shared = (Span(max(one.since, other.since), min(one.until, other.until)) for one in some for other in others)
    return [span for span in shared if span.since < span.until]


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Returns the spans in order, with those that touch or overlap merged."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.since <= joined[-1].until:
            joined[-1] = Span(joined[-1].since, max(joined[-1].until, span.until))
        else:
            joined.append(span)
    return joined
