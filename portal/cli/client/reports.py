"""The commands that show a team's quota and its usage report."""

from typing import Any

import click

from portal.cli.client.base import ClientCommand, connect
from portal.cli.client.output import say, show_json, show_table

GROUPS = {"team": "tenants", "person": "people", "pool": "pools", "tier": "tiers", "size": "sizes"}
HOURS = {
    "gpu-hours": "gpu_hours",
    "guaranteed": "guaranteed_gpu_hours",
    "borrowed": "borrowed_gpu_hours",
    "lost": "lost_gpu_hours",
    "billed": "billed_gpu_hours",
}


@click.command(cls=ClientCommand)
@click.option("--tenant", metavar="NAME")
@click.option("--pool", metavar="NAME")
def quota(as_json: bool, **filters: Any) -> None:
    """Show your teams' quotas and their use, in GPUs."""
    usages = list(connect().each("quotas/", **filters))
    if as_json:
        show_json(usages)
        return
    columns = ("tenant", "pool", "guaranteed", "limit", "used", "borrowed", "waiting")
    rows = [(*(usage[name] for name in columns), _budget(usage), usage["sync"]) for usage in usages]
    show_table((*columns, "budget", "cluster"), rows, empty="No quota matches. A team's lead can ask for some.")
    for usage in usages:
        if spender := usage["over_budget"]:
            say(f"{usage['tenant']} has no guarantee in {usage['pool']} for now: {spender} has spent its hard budget.")


def _budget(usage: dict[str, Any]) -> str | None:
    hours = usage["budget_hours"]
    return None if hours is None else f"{usage['spent_hours']:,.0f} of {hours:,.0f} GPU-hours"


@click.command(cls=ClientCommand)
@click.option("--by", type=click.Choice(list(GROUPS)), default="team", show_default=True)
@click.option("--period", metavar="DURATION", help="How far back from the end, such as 24h or 30d.")
@click.option("--start", metavar="TIME", help="In place of a period, such as 2026-03-01.")
@click.option("--end", metavar="TIME", help="[default: now]")
@click.option("--time-zone", metavar="ZONE", help="Of --start and --end.  [default: UTC]")
@click.option("--tenant", metavar="NAME")
@click.option("--pool", metavar="NAME")
def usage(by: str, as_json: bool, **filters: Any) -> None:
    """Show the GPU-hours that your teams have used."""
    report = connect().get("usage/", **filters)
    if as_json:
        show_json(report)
        return
    start, end = (report[edge][:16].replace("T", " ") for edge in ("start", "end"))
    say(f"From {start} to {end}, {report['time_zone']}.")
    columns = HOURS | ({} if report["cost"] is None else {f"cost ({report['currency']})": "cost"})
    groups = report[GROUPS[by]]
    if len(groups) > 1:
        groups = [*groups, {"name": "Total", "cost": report["cost"], **report["total"]}]
    rows = [(group.get("name") or group["tenant"], *(group[key] for key in columns.values())) for group in groups]
    show_table((by, *columns), rows, empty="No GPUs were used.")
