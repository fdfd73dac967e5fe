"""Lays the causes that the cycle recorded for each shape of job over one wait. Reports use `archive.causes`."""

from collections import defaultdict
from datetime import datetime

from scheduling.models import CauseSpan
from scheduling.models.wait_cause import TRUSTED_FOR
from scheduling.reports.ledger import Curve, lasting_into
from scheduling.reports.period import HOUR_S
from scheduling.reports.scope import UNRECORDED, Scope

PLACES = 8


class RecordedCauses:
    def __init__(self, scope: Scope) -> None:
        period = scope.period
        spans = CauseSpan.objects.visible_to(scope.actor).filter(
            pk__in=lasting_into(period, CauseSpan.objects.all(), "until"),
            tenant__in=list(scope.teams),
            since__lt=period.end,
        )
        steps: dict[str, dict[str, list[tuple[datetime, float]]]] = defaultdict(lambda: defaultdict(list))
        for shape, cause, since, until, seen_at in spans.order_by("since", "pk").values_list(
            "shape", "cause", "since", "until", "cluster__status__causes_at"
        ):
            still_holds = seen_at and scope.now - seen_at <= TRUSTED_FOR
            end = until or (period.end if still_holds else seen_at or since)
            steps[shape][cause] += [(since, 1), (max(since, end), 0)]
        self._curves = {shape: {cause: Curve(on) for cause, on in found.items()} for shape, found in steps.items()}

    def split(self, shape: str, start: datetime, end: datetime) -> dict[str, float]:
        """The hours of this stretch by cause, leaving out those that have none."""
        hours = {cause: curve.hours(start, end) for cause, curve in self._curves.get(shape, {}).items()}
        hours[UNRECORDED] = (end - start).total_seconds() / HOUR_S - sum(hours.values())
        return {cause: some for cause, some in hours.items() if round(some, PLACES) > 0}
