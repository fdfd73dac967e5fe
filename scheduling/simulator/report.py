"""Writes one self-contained HTML page that compares how policies did on a trace."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from scheduling.charts import scales
from scheduling.charts.frame import Markup, element, joined
from scheduling.simulator import report_charts as charts
from scheduling.simulator.figures import LARGE_GANG_GPUS, Figures, finished_jobs, measure
from scheduling.simulator.report_charts import PolicyResult
from scheduling.simulator.runner import Replay
from scheduling.simulator.trace import Trace
from tenants.formats.units import rough_duration

MAX_CAUSES = 3


@dataclass(frozen=True)
class Metric:
    """One figure of the report: its label, its unit and how it is read."""

    name: str
    meaning: str
    unit: scales.Unit
    read: Callable[[Figures], float | None]
    best: Callable[[list[float]], float] = min

    def text(self, figures: Figures) -> str:
        value = self.read(figures)
        return "–" if value is None else self.unit.text(value)


DELAY = Metric(
    "Mean delay",
    "Finish less submission less the job’s own duration: waiting, lost work and slowdown.",
    scales.duration("Mean delay per job"),
    lambda figures: figures.mean_delay_s,
)
GANG_WAIT = Metric(
    "Large gangs’ mean wait",
    f"Of jobs of {LARGE_GANG_GPUS} GPUs or more.",
    scales.duration("Mean wait"),
    lambda figures: figures.large_gang_mean_wait_s,
)
LOCALITY = Metric(
    "Rack-local",
    "Gangs’ GPU time that was spent on no more racks than their size needs.",
    scales.percent("Share of gangs’ GPU time"),
    lambda figures: figures.gang_time_rack_local_pct,
    max,
)
WASTE = Metric(
    "Wasted by stops",
    "GPU time spent saving, restoring and redoing work, against all useful work.",
    scales.percent("Share of useful GPU time"),
    lambda figures: figures.wasted_by_preemption_pct,
)
METRICS = (
    DELAY,
    GANG_WAIT,
    Metric(
        "Wait inside the guarantee",
        "The 99th percentile, of jobs that fitted their tenant’s guarantee when submitted.",
        scales.duration("Wait"),
        lambda figures: figures.in_guarantee_p99_wait_s,
    ),
    Metric(
        "Allocated when full",
        "GPUs held while unfinished jobs asked for all of them.",
        scales.percent("Share of GPUs"),
        lambda figures: figures.allocation_when_full_pct,
        max,
    ),
    LOCALITY,
    WASTE,
    Metric("Stops", "For any reason.", scales.whole("Stops"), lambda figures: sum(figures.preemptions.values())),
    Metric("Most stops of one job", "", scales.whole("Stops"), lambda figures: figures.most_preemptions_of_one_job),
    Metric(
        "Jobs not finished",
        "They count in no other figure.",
        scales.whole("Jobs"),
        lambda figures: figures.unfinished_jobs,
    ),
)


def write_report(path: Path, trace: Trace, replays: Mapping[str, Replay], title: str) -> None:
    """Writes the page for one or more replays, which are keyed by the name of their policy."""
    measured = [(policy, replay, measure(trace, replay)) for policy, replay in replays.items()]
    # A policy does not come first by leaving the hard jobs out.
    measured.sort(key=lambda entry: (entry[2].unfinished_jobs, entry[2].mean_delay_s or 0))
    results = [
        PolicyResult(policy, position, finished_jobs(replay), figures)
        for position, (policy, replay, figures) in enumerate(measured)
    ]
    warnings = [_warning(result, replays[result.policy]) for result in results if result.figures.unfinished_jobs]
    parts = [element("p", _answer(results), class_="answer"), *warnings]
    if results[0].jobs:
        parts += [_headline(results), element("div", *_charts(trace, results), class_="cards"), _table(results)]
    package = files("scheduling")
    page = Template((package / "simulator" / "report.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        summary=_summary(trace),
        chart_styles=(package / "static" / "charts.css").read_text(encoding="utf-8"),
        content=joined(parts),
    )
    path.write_text(page, encoding="utf-8")


def _summary(trace: Trace) -> str:
    submitted = [job.submit_s for job in trace.jobs] or [0]
    return (
        f"{_counted(len(trace.jobs), 'job')} from {_counted(len({job.tenant for job in trace.jobs}), 'tenant')}, "
        f"submitted over {rough_duration(max(submitted) - min(submitted))}, "
        f"on {_counted(sum(node.gpus for node in trace.nodes), 'GPU')} in {_counted(len(trace.nodes), 'node')}."
    )


def _answer(results: Sequence[PolicyResult]) -> Markup:
    first, *others = results
    if not first.jobs:
        return joined(["No job finished, so there is nothing to measure."])
    against = " and ".join(f"{DELAY.text(other.figures)} under {other.policy}" for other in others if other.jobs)
    delay = element("strong", DELAY.text(first.figures))
    ending = f", against {against}." if against else "."
    return joined(["Under ", element("strong", first.policy), ", the average job finishes ", delay, " late", ending])


def _warning(result: PolicyResult, replay: Replay) -> Markup:
    causes = Counter(reason.text for reason in replay.refused.values()).most_common(MAX_CAUSES)
    jobs = _counted(result.figures.unfinished_jobs, "job")
    text = f"Under {result.policy}, {jobs} did not finish. Its figures cover only the rest."
    items = (element("li", f"{_counted(count, 'job')}: {cause}") for cause, count in causes)
    return element("div", element("strong", text), element("ul", *items), class_="card warning")


def _headline(results: Sequence[PolicyResult]) -> Markup:
    first, *others = results
    stats = (
        element(
            "div",
            element("dt", one.name),
            element("dd", one.text(first.figures)),
            *(element("dd", element("small", f"{other.policy}: {one.text(other.figures)}")) for other in others),
            class_="card",
        )
        for one in (DELAY, GANG_WAIT, LOCALITY, WASTE)
    )
    return element("dl", *stats, class_="stats")


def _charts(trace: Trace, results: Sequence[PolicyResult]) -> Iterator[Markup]:
    for one in (DELAY, LOCALITY, WASTE) if len(results) > 1 else ():
        yield _card(one.name, charts.by_policy(one.name, results, one.unit, one.read), "third")
    yield _card("Allocation over time", charts.allocation_over_time(trace, results), "whole")
    stopped = any(result.figures.preemptions for result in results)
    stops = charts.stops_by_reason(results) if stopped else element("p", "No job was stopped.")
    yield element(
        "div", _card("Waits by job size", charts.waits_by_size(results)), _card("Stops by reason", stops), class_="half"
    )
    yield element("div", _card("Tenants that wait longest", charts.waits_by_tenant(results)), class_="half")


def _table(results: Sequence[PolicyResult]) -> Markup:
    head = element("tr", *(element("th", name, scope="col") for name in ("Figure", *(one.policy for one in results))))
    rows = []
    for one in METRICS:
        values = [value for result in results if (value := one.read(result.figures)) is not None]
        texts = [one.text(result.figures) for result in results]
        best = one.unit.text(one.best(values)) if values and len(set(texts)) > 1 else None
        cells = (element("td", element("strong", text) if text == best else text) for text in texts)
        rows.append(element("tr", element("th", one.name, element("small", one.meaning), scope="row"), *cells))
    table = element("table", element("thead", head), element("tbody", *rows))
    return _card("All figures" + (", the best of each in bold" if len(results) > 1 else ""), table)


def _card(heading: str, body: Markup, width: str = "") -> Markup:
    return element("section", element("h2", heading), body, class_=f"card {width}".strip())


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
