"""The commands that take nodes out of service: cordons, drains and maintenance windows."""

from collections import defaultdict
from typing import Any

import click

from portal.cli.client.base import ID, ClientCommand, connect, omit_empty
from portal.cli.client.output import ago, say, show, show_json, show_table

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show the jobs that would be stopped, and change nothing."
)


@click.command(cls=ClientCommand)
@click.option("--cluster", metavar="NAME")
def cordons(as_json: bool, **filters: Any) -> None:
    """List the cordons, as an admin."""
    found = list(connect().each("cordons/", **filters))
    if as_json:
        show_json(found)
        return
    groups = defaultdict(list)
    for each in found:
        groups[each["cluster"], each["place"], each["by"], each["since"], each["reason"]].append(each["id"])
    rows = [
        (min(ids), cluster, place, len(ids), by, ago(since), reason)
        for (cluster, place, by, since, reason), ids in groups.items()
    ]
    show_table(("id", "cluster", "place", "nodes", "by", "made", "reason"), rows, empty="Nothing is cordoned.")


@click.command(cls=ClientCommand)
@click.argument("cluster")
@click.argument("nodes", metavar="NAME...", nargs=-1, required=True)
@click.option("--reason", required=True, help="The teams whose jobs are drained read it.")
@click.option("--drain", is_flag=True, help="Also give notice to the jobs that are there.")
@dry_run_option
def cordon(dry_run: bool, as_json: bool, **values: Any) -> None:
    """Close nodes, racks, blocks or pools to new jobs, as an admin."""
    made = connect().post("cordons/", values, dry_run=dry_run or None)
    if as_json:
        show_json(made)
        return
    show(f"{'Would cordon' if dry_run else 'Cordoned'} {_describe_nodes(made['nodes'])}.")
    _show_stops(made["stops"])


@click.command(cls=ClientCommand)
@click.argument("cluster", required=False)
@click.argument("nodes", metavar="[NAME]...", nargs=-1)
@click.option("--id", "cordon_id", type=ID, metavar="ID", help="In place of names: one that `fairway cordons` lists.")
def uncordon(cordon_id: int | None, as_json: bool, **values: Any) -> None:
    """Lift the cordons that were made for these names, as an admin."""
    if (cordon_id and values["cluster"]) or not (cordon_id or values["nodes"]):
        raise click.UsageError("Give a cluster and some names, or else --id.")
    path = f"cordons/{cordon_id}/lift/" if cordon_id else "cordons/lift/"
    lifted = connect().post(path, omit_empty(**values), repeatable=False)
    if as_json:
        show_json(lifted)
        return
    show(f"Lifted from {_describe_nodes(lifted['nodes'])}." if lifted["nodes"] else "No cordon was made for that name.")
    for obstacle in lifted["still_closed"]:
        show(f"{obstacle['node']} is still closed by {obstacle['text']}.")


@click.command(cls=ClientCommand)
@click.option("--cluster", metavar="NAME")
def maintenance(as_json: bool, **filters: Any) -> None:
    """List the maintenance windows that are in force or to come."""
    found = list(connect().each("maintenance/", **filters))
    if as_json:
        show_json(found)
        return
    rows = [
        (
            *(each["id"], each["cluster"], each["state"], " ".join(each["nodes"]) or "all"),
            *(_minute(each["starts_at"]), _minute(each["ends_at"]), each["reason"]),
        )
        for each in sorted(found, key=lambda each: each["starts_at"])
    ]
    show_table(("id", "cluster", "state", "nodes", "from", "until", "reason"), rows, empty="None is planned.")


@click.command(cls=ClientCommand)
@click.argument("cluster")
@click.argument("nodes", metavar="[NAME]...", nargs=-1)
@click.option("--from", "starts_at", metavar="TIME", help="In UTC, unless it has an offset.  [default: now]")
@click.option("--until", "ends_at", metavar="TIME", required=True)
@click.option("--reason", required=True, help="Everyone can read it.")
@dry_run_option
def plan_maintenance(dry_run: bool, as_json: bool, **values: Any) -> None:
    """Plan for nodes, or the whole cluster, to be empty, as an admin."""
    window = connect().post("maintenance/", omit_empty(**values), repeatable=dry_run, dry_run=dry_run or None)
    if as_json:
        show_json(window)
        return
    subject = "It would last" if dry_run else f"Window {window['id']} lasts"
    show(f"{subject} from {_minute(window['starts_at'])} until {_minute(window['ends_at'])}.")
    if window["state"] == "notice_only":
        say(f"Fairway only observes {window['cluster']}: it tells the teams, but stops no job and closes no node.")
    else:
        _show_stops(window["stops"])


def _show_stops(stops: list[dict[str, Any]]) -> None:
    rows = [
        (
            *(each["job"], each["name"], each["tenant"], each["gpus"]),
            *("at once" if each["at_once"] else _minute(each["notice_at"]), float(each["lost_gpu_hours"])),
        )
        for each in stops
    ]
    show_table(("stops", "name", "team", "gpus", "notice", "gpu-hours lost"), rows, empty="It stops no running job.")


def _describe_nodes(nodes: list[str]) -> str:
    return nodes[0] if len(nodes) == 1 else f"{len(nodes):,} nodes"


def _minute(moment: str) -> str:
    return f"{moment[:16].replace('T', ' ')} UTC"
