"""`fairway simulate`, which replays a trace. It needs no database and loads no Django."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from scheduling.simulator.runner import Replay
    from scheduling.simulator.trace import Trace

POLICY_NAMES = ("static", "newest", "fairway")
MAX_REFUSALS_SHOWN = 5


@click.command()
@click.argument("trace_dir", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder for the results."
)
@click.option(
    "--policy",
    "policies",
    multiple=True,
    type=click.Choice([*POLICY_NAMES, "all"]),
    help="Repeat it, or give `all`, to compare.  [default: fairway; all for the example]",
)
@click.option("--example", is_flag=True, help="Replay a generated trace, which is also written to OUT/trace.")
@click.option(
    "--max-rows",
    type=click.IntRange(min=1),
    envvar="FAIRWAY_MAX_TRACE_ROWS",
    help="The most rows in one file.  [default: 5000000]",
)
def simulate(trace_dir: Path | None, out: Path, policies: tuple[str, ...], example: bool, max_rows: int | None) -> None:
    """Replay a trace through the engine, and write attempts.csv and report.html.

    When policies are compared, attempts.csv is fairway's, or else the first one's; each other has attempts-POLICY.csv.
    """
    from scheduling.simulator.csv_files import TraceError
    from scheduling.simulator.generate import example_trace
    from scheduling.simulator.report import write_report
    from scheduling.simulator.trace_files import MAX_ROWS, read_trace, write_attempts, write_trace

    if example == (trace_dir is not None):
        raise click.UsageError("Give either a trace's folder or --example.")
    everything = "all" in policies or (example and not policies)
    chosen = POLICY_NAMES if everything else tuple(dict.fromkeys(policies or ["fairway"]))
    leading = "fairway" if "fairway" in chosen else chosen[0]
    try:
        trace = read_trace(trace_dir, max_rows or MAX_ROWS) if trace_dir else example_trace()
        out.mkdir(parents=True, exist_ok=True)
        if example:
            write_trace(out / "trace", trace)
        replays = {}
        for name in chosen:
            replays[name] = _replay_with_progress(trace, name)
            write_attempts(out / ("attempts.csv" if name == leading else f"attempts-{name}.csv"), replays[name])
        write_report(
            out / "report.html", trace, replays, trace_dir.resolve().name if trace_dir else "generated example"
        )
    except TraceError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"{error.filename or out}: {error.strerror}.") from None
    for name, result in replays.items():
        _summarise(trace, name, result)
    click.echo(f"Wrote {out / 'attempts.csv'} and {out / 'report.html'}.")


def _replay_with_progress(trace: "Trace", policy: str) -> "Replay":
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from scheduling.simulator.baselines import POLICIES
    from scheduling.simulator.runner import replay

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        task = progress.add_task(f"Replaying with {policy}", total=len(trace.jobs))
        return replay(trace, POLICIES[policy], on_finish=lambda: progress.advance(task))


def _summarise(trace: "Trace", policy: str, result: "Replay") -> None:
    stops = sum(attempt.notice_s is not None for attempt in result.attempts)
    ran = len(trace.jobs) - len(result.refused)
    click.echo(f"Simulated with {policy}: {ran:,} of {len(trace.jobs):,} jobs ran, with {stops:,} stops.")
    for job, cause in list(result.refused.items())[:MAX_REFUSALS_SHOWN]:
        click.echo(f"  {job} could not run. {cause.text}", err=True)
    if len(result.refused) > MAX_REFUSALS_SHOWN:
        click.echo(f"  … and {len(result.refused) - MAX_REFUSALS_SHOWN:,} more.", err=True)
