"""Prints the table of scheduling quality in docs/benchmarks.md: python -m tests.benchmarks.quality [CASE]...

The traces, and the schedules that Kueue made of them, are read from FAIRWAY_TEST_SHARED_DIR.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from statistics import fmean
from typing import NamedTuple

import click

from scheduling.engine.tuning import DEFAULT_TUNING
from scheduling.simulator.figures import measure
from scheduling.simulator.runner import replay
from scheduling.simulator.trace_files import read_trace
from tests.benchmarks.derived_traces import shifted, with_elastic_gangs, with_slow_restarts, with_smaller_fleet
from tests.benchmarks.recorded_schedules import read_schedule
from tests.support.external import SHARED_DIR

TRACES = SHARED_DIR / "data/traces"
SEEDS = (1, 2, 3, 4)
CONSTANT = click.Choice([field.name for field in fields(DEFAULT_TUNING) if field.type is float])
COLUMNS = {
    "Mean delay": ("mean_delay_s", "{:,.0f} s"),
    "Large gangs' wait": ("large_gang_mean_wait_s", "{:,.0f} s"),
    "Allocated when full": ("allocation_when_full_pct", "{:.1f}%"),
    "Rack-local": ("gang_time_rack_local_pct", "{:.1f}%"),
    "Wasted": ("wasted_by_preemption_pct", "{:.2f}%"),
    "Most stops": ("most_preemptions_of_one_job", "{:.0f}"),
}


class Case(NamedTuple):
    """A production trace, or a variant of one."""

    source: str
    vary: Callable | None = None
    copies: int = 1
    kueue_schedule: str | None = None

    def trace(self, seed=0):
        trace = read_trace(TRACES / self.source)
        if seed or self.vary:
            trace = shifted(trace, seed, self.copies)
        return self.vary(trace) if self.vary else trace


CASES = {
    "venus": Case("venus", kueue_schedule="venus"),
    "venus-tight": Case("venus-tight", kueue_schedule="venus-tight"),
    "slow": Case("venus-tight", with_slow_restarts, kueue_schedule="venus-tight-slow"),
    "elastic": Case("venus-tight", with_elastic_gangs),
    "crowded": Case("venus-tight", lambda trace: with_smaller_fleet(trace, 0.95), copies=4),
    "itp-mixed": Case("itp-mixed", kueue_schedule="itp-mixed"),
}


def measure_kueue(case):
    trace = case.trace()
    return measure(trace, read_schedule(TRACES / f"kueue-schedules/{case.kueue_schedule}.csv.gz", trace))


def measure_fairway(case, tuning, seed=0):
    trace = case.trace(seed)
    figures = measure(trace, replay(trace, tuning=tuning))
    if figures.unfinished_jobs:  # they would be left out of the figures, and so flatter them
        raise click.ClickException(f"{figures.unfinished_jobs} jobs never finished with the seed {seed}.")
    return figures


def cells(*results):
    """Returns the mean of each figure over these results, except that the most stops is the highest."""
    row = []
    for name, pattern in COLUMNS.values():
        values = [value for each in results if (value := getattr(each, name)) is not None]
        combine = max if name == "most_preemptions_of_one_job" else fmean
        row.append(pattern.format(combine(values)) if values else "")
    return row


def print_row(*texts):
    click.echo(f"| {' | '.join(texts)} |")


@click.command()
@click.argument("names", metavar="[CASE]...", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seed", "seeds", type=int, multiple=True, default=SEEDS, help="Of a shifted trace. Repeat it for more.")
@click.option("--set", "constants", type=(CONSTANT, float), multiple=True, metavar="NAME VALUE", help="From `Tuning`.")
def main(names, seeds, constants):
    """Replay each case as it is and shifted, beside Kueue's schedule where there is one."""
    if not TRACES.is_dir():
        raise click.ClickException(f"There is no folder {TRACES}. Set FAIRWAY_TEST_SHARED_DIR.")
    tuning = replace(DEFAULT_TUNING, **dict(constants))
    print_row("Trace", "Scheduler", *COLUMNS)
    print_row("---", "---", *["--:"] * len(COLUMNS))
    for name in names or CASES:
        case = CASES[name]
        print_row(name, "Fairway", *cells(measure_fairway(case, tuning)))
        if case.copies == 1:  # several copies are already shifted against each other
            print_row("", "Fairway, shifted", *cells(*(measure_fairway(case, tuning, seed) for seed in seeds)))
        if case.kueue_schedule:
            print_row("", "Kueue", *cells(measure_kueue(case)))


if __name__ == "__main__":
    main()
