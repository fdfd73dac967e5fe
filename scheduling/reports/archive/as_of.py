"""Restates the archive's rows as things stood at the time: cut at a team's moves, and with a job's earlier labels."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np

from scheduling.models import JobRevision
from scheduling.reports.archive.table import SECOND, Table, instant, names
from tenants.queries.tree_history import ALWAYS, Span

Spans = Mapping[int, Sequence[Span]]  # by team; all the time of one that is left out counts


def runs_within(runs: Table, spans: Spans) -> Table:
    """Keeps the parts of attempts that lie in their team's spans, each with its own part of the work lost."""
    if (found := _cut(runs, spans)) is None:
        return runs
    parts, whole = found
    cut_off = np.subtract(whole["until"], parts["until"], out=np.zeros(len(parts)), where=whole["lost_s"] > 0)
    return parts.having(lost_s=np.maximum(whole["lost_s"] - cut_off / SECOND, 0))


def waits_within(waits: Table, causes: Table, spans: Spans) -> tuple[Table, Table]:
    """Keeps the parts of waits, and of their causes, that lie in their team's spans. `goes_on` marks one cut short."""
    if (found := _cut(waits, spans)) is None:
        return waits.having(goes_on=np.zeros(len(waits), bool)), causes
    parts, whole = found
    counts = np.bincount(parts["source"], minlength=len(waits))
    copies = counts.take(causes["wait"])
    causes = causes.take(np.repeat(np.arange(len(causes)), copies))
    nth = np.arange(len(causes)) - np.repeat(np.cumsum(copies) - copies, copies)
    own = (np.cumsum(counts) - counts).take(causes["wait"]) + nth
    since, until = (
        np.maximum(causes["since"], parts["since"].take(own)),
        np.minimum(causes["until"], parts["until"].take(own)),
    )
    causes = causes.having(wait=own, since=since, until=until).where(since < until)
    return parts.having(goes_on=parts["until"] < whole["until"]), causes


def _cut(table: Table, spans: Spans) -> tuple[Table, Table] | None:
    """Returns the parts in their rows' order, and beside each its whole row. None if there is nothing to cut."""
    limited = {team: own for team, own in spans.items() if list(own) != [ALWAYS]}
    if not limited or not (is_limited := np.isin(table["team"], list(limited))).any():
        return None
    since, until, candidates = table["since"], table["until"], np.flatnonzero(is_limited)
    others, teams = np.flatnonzero(~is_limited), table["team"].take(candidates)
    pieces = [(others, since.take(others), until.take(others))]
    for team, own in limited.items():
        rows = candidates[teams == team]
        starts, ends = since.take(rows), until.take(rows)
        for span in own:
            first, last = instant(span.since), instant(None if span.until == ALWAYS.until else span.until)
            is_inside = (starts < last) & ((ends > first) | (starts >= first))
            pieces.append((rows[is_inside], np.maximum(starts[is_inside], first), np.minimum(ends[is_inside], last)))
    rows, starts, ends = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(rows, kind="stable")
    whole = table.take(rows[order])
    return whole.having(source=rows[order], since=starts[order], until=ends[order]), whole


def with_earlier_labels(table: Table, start: datetime, end: datetime) -> Table:
    """Gives each row the tier and size that its job had when the row or the period ended, whichever came first."""
    revisions = JobRevision.objects.filter(until__gte=start).order_by("job_id", "until", "pk")
    found = list(revisions.values_list("job_id", "until", "tier", "units"))
    if not found:
        return table
    jobs, times = np.array([row[0] for row in found]), np.array([instant(row[1]) for row in found])
    rows = np.flatnonzero(np.isin(table["job"], jobs))
    own, ends = table["job"].take(rows), np.minimum(table["until"].take(rows), instant(end))
    places, limits = np.searchsorted(jobs, own), np.searchsorted(jobs, own, "right")
    # Step to each job's first revision that had not been replaced by then.
    while (is_behind := (places < limits) & (times.take(places, mode="clip") < ends)).any():
        places += is_behind
    rows, places = rows[places < limits], places[places < limits]
    if not len(rows):
        return table
    tiers, units = table["tier"].copy(), table["units"].copy()
    tiers[rows] = np.take([names.code(row[2]) for row in found], places)
    units[rows] = np.take([row[3] for row in found], places)
    return table.having(tier=tiers, units=units)
