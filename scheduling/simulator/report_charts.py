"""The charts of the simulator's report. Each policy keeps one colour throughout."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from scheduling.charts import scales
from scheduling.charts.bars import Row, bars
from scheduling.charts.frame import Markup, Series
from scheduling.charts.timeline import Slot, lines
from scheduling.simulator.figures import Figures, Finished, mean, mean_gpus_held, percentile
from scheduling.simulator.trace import Trace, TraceJob

COLOURS = 5  # of series, in charts.css
MAX_TENANTS, MAX_SLOTS = 16, 100
SIZES = {1: "1 GPU", 7: "2–7 GPUs", 8: "8 GPUs", 31: "9–31 GPUs", math.inf: "32+ GPUs"}  # by the largest of each


@dataclass(frozen=True)
class PolicyResult:
    """One policy's finished jobs and figures, and its position in the report."""

    policy: str
    position: int
    jobs: Sequence[Finished]
    figures: Figures

    @property
    def colour(self) -> str:
        return f"series-{self.position % COLOURS}"

    def series(self, values: Sequence[float | None]) -> Series:
        return Series(self.policy, values, self.colour, marked=self.position % 2 == 1)


def by_policy(
    title: str, results: Sequence[PolicyResult], unit: scales.Unit, read: Callable[[Figures], float | None]
) -> Markup:
    rows = [Row(result.policy, result.colour) for result in results]
    return bars(title, rows, [Series(title, [read(result.figures) for result in results])], unit)


def waits_by_size(results: Sequence[PolicyResult]) -> Markup:
    def size(job: TraceJob) -> str:
        return next(name for largest, name in SIZES.items() if job.gpus <= largest)

    waits = [_waits_by(size, result) for result in results]
    names = [name for name in SIZES.values() if any(name in found for found in waits)]
    series = [
        result.series([mean(found[name]) for name in names]) for result, found in zip(results, waits, strict=True)
    ]
    return bars("Waits by job size", [Row(name) for name in names], series, scales.duration("Mean wait"))


def waits_by_tenant(results: Sequence[PolicyResult]) -> Markup:
    tails = [
        {tenant: percentile(waits, 95) for tenant, waits in _waits_by(lambda job: job.tenant, result).items()}
        for result in results
    ]
    names = sorted({name for found in tails for name in found})
    names.sort(key=lambda name: -max(found.get(name) or 0 for found in tails))
    names = names[:MAX_TENANTS]
    series = [result.series([found.get(name) for name in names]) for result, found in zip(results, tails, strict=True)]
    return bars("Waits by tenant", [Row(name) for name in names], series, scales.duration("95th percentile wait"))


def stops_by_reason(results: Sequence[PolicyResult]) -> Markup:
    reasons = sorted({reason for result in results for reason in result.figures.preemptions})
    series = [result.series([result.figures.preemptions.get(reason, 0) for reason in reasons]) for result in results]
    rows = [Row(reason.replace("_", " ").capitalize()) for reason in reasons]
    return bars("Stops by reason", rows, series, scales.whole("Stops"))


def allocation_over_time(trace: Trace, results: Sequence[PolicyResult]) -> Markup:
    """Charts the share of GPUs allocated under each policy, from the first submission to the last."""
    start_s = min(job.submit_s for job in trace.jobs)
    span_s = max(job.submit_s for job in trace.jobs) - start_s
    span_s = span_s or max((one.end_s - start_s for result in results for one in result.jobs), default=0)
    slot_s = next(step for step in scales.clock_steps() if step * MAX_SLOTS >= span_s)
    slots, capacity = max(1, math.ceil(span_s / slot_s)), sum(node.gpus for node in trace.nodes)
    series = [
        result.series([100 * held / capacity for held in mean_gpus_held(result.jobs, start_s, slot_s, slots)])
        for result in results
    ]
    unit = scales.percent(f"Share of {capacity:,} GPUs held, by time since the first job")
    return lines("Allocation over time", list(_slots(slot_s, slots)), series, unit)


def _slots(slot_s: float, count: int) -> Iterator[Slot]:
    elapsed = scales.duration("")
    every = next(step for step in scales.clock_steps() if step % slot_s == 0 and step * 10 >= slot_s * count)
    for start_s in (index * slot_s for index in range(count)):
        name = f"{elapsed.text(start_s)} to {elapsed.text(start_s + slot_s)}"
        yield Slot(name, "" if start_s % every else elapsed.tick_text(start_s))


def _waits_by(group: Callable[[TraceJob], str], result: PolicyResult) -> dict[str, list[float]]:
    waits: dict[str, list[float]] = defaultdict(list)
    for one in result.jobs:
        waits[group(one.job)].append(one.wait_s)
    return waits
