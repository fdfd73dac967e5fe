"""The rows of the usage and queue-wait tables, and the links from each figure to its jobs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from django.urls import reverse
from django.utils import dateformat, timezone
from django.utils.http import urlencode

from scheduling.reports.gpu_hours import GpuHours
from scheduling.reports.labels import SIZES, describe_label
from scheduling.reports.period import Step
from scheduling.reports.scope import CAUSES, ReportScope
from scheduling.reports.usage import Usage
from scheduling.reports.waits import WaitFigures, Waits
from tenants.formats.time_zones import format_local_minute
from tenants.formats.units import rough_duration
from tenants.models import Tenant


@dataclass(frozen=True)
class Links:
    """Builds the links from a figure to its jobs and its CSV file.

    They name the period's exact start and end, so that what they list adds up to the figure shown.
    """

    subject: str
    params: Mapping[str, str]
    scope: ReportScope
    narrowing: Mapping[str, str] = field(default_factory=dict)
    tab: str = ""  # carried to the list of jobs, for the way back

    def narrowed(self, **filters: str) -> "Links":
        return replace(self, narrowing={**self.narrowing, **filters})

    @property
    def summary(self) -> str:
        return f"{reverse(self.subject)}?{urlencode({**self.params, **self.narrowing})}"

    @property
    def jobs(self) -> str:
        return self._exact("jobs", {"by": self.tab} if self.tab else {})

    @property
    def export(self) -> str:
        return self._exact("export", {})

    def _exact(self, route: str, more: Mapping[str, str]) -> str:
        query = {**self.params, **_between(self.scope.period.start, self.scope.period.end), **self.narrowing, **more}
        return f"{reverse(f'{self.subject}-{route}')}?{urlencode(query)}"


@dataclass(frozen=True)
class TableRow:
    """One row of a usage or wait table."""

    label: str
    links: Links
    team: Tenant | None = None
    hours: GpuHours | None = None
    jobs: int | None = None
    to_start: WaitFigures | None = None
    to_resume: WaitFigures | None = None
    causes: Mapping[str, float] | None = None


def usage_rows(usage: Usage, by: str, links: Links) -> list[TableRow]:
    if by == "time":
        return [replace(row, hours=used) for row, used in zip(_times(links), usage.over_time, strict=True)][::-1]
    return [replace(_row(by, group.names[0], links), hours=group.total, jobs=group.jobs) for group in usage.by(by)]


def wait_rows(waits: Waits, by: str, links: Links) -> list[TableRow]:
    if by == "time":
        buckets = zip(_times(links), waits.over_time, waits.causes_over_time, strict=True)
        return [replace(row, to_start=figures, causes=causes) for row, figures, causes in buckets][::-1]
    return [
        replace(_row(by, group.name, links), to_start=group.to_start, to_resume=group.to_resume, causes=group.causes)
        for group in waits.by(by)
    ]


def draft_request_reason(waits: Waits, usage: Usage) -> str:
    """Returns a team's waits and usage as text, to fill in the reason of a quota request."""
    scope = waits.scope
    filters: dict[str, Any] = {name: scope.parameters.get(name) for name in ("pool", "kind", "state", "cause")}
    only = "".join(f", {name} {value}" for name, value in (filters | dict(scope.filters)).items() if value)
    lines = [f"From {format_local_minute(scope.period.start)} to {format_local_minute(scope.period.end)}{only}:"]
    for group in waits.by("size"):
        figures = group.to_start
        if figures.median_s is not None and figures.p95_s is not None:
            lines.append(
                f"- {SIZES[group.name]}: median wait "
                f"{rough_duration(figures.median_s)}, 95th percentile {rough_duration(figures.p95_s)} "
                f"({figures.count:,} in all, {figures.still_waiting:,} still waiting)"
            )
    if waited := [f"{CAUSES[cause].lower()} {hours:,.1f}" for cause, hours in waits.causes.items() if hours]:
        lines.append(f"- Hours waited, by cause: {', '.join(waited)}")
    used = usage.total
    lines.append(f"- GPU-hours: {used.held:,.0f} held, {used.borrowed:,.0f} borrowed, {used.lost:,.1f} lost to stops")
    return "\n".join(lines)


def _row(dimension: str, name: str, links: Links) -> TableRow:
    teams = links.scope.teams.values() if dimension == "tenant" else ()
    team = next((team for team in teams if team.name == name), None)
    if team and team.pk in links.scope.spans and links.scope.tenant not in (None, team):
        links = links.narrowed(department=str(links.scope.tenant))  # the team has not always been under it
    return TableRow(describe_label(dimension, name), links.narrowed(**{dimension: name}), team)


def _times(links: Links) -> Iterator[TableRow]:
    period = links.scope.period
    written = "D j M Y" if period.step is Step.DAY else "D j M, H:i T"
    for start, end in period.buckets:
        yield TableRow(dateformat.format(timezone.localtime(start), written), links.narrowed(**_between(start, end)))


def _between(start: datetime, end: datetime) -> dict[str, str]:
    return {"start": start.isoformat().replace("+00:00", "Z"), "end": end.isoformat().replace("+00:00", "Z")}
