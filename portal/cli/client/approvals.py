"""The commands that list, approve and refuse requests for quota or for a new team."""

from typing import Any

import click

from portal.cli.client.base import ID, ClientCommand, connect, omit_empty
from portal.cli.client.output import ago, show, show_json, show_table

request_argument = click.argument("request_id", metavar="ID", type=ID)
new_team_option = click.option("--new-team", is_flag=True, help="Requests for a new team, instead of for quota.")


@click.command(cls=ClientCommand)
@new_team_option
@click.option("--all", "everything", is_flag=True, help="Also those that are decided.")
def requests(new_team: bool, everything: bool, as_json: bool) -> None:
    """List the requests that wait for an admin."""
    found = list(connect().each(_route(new_team), state=None if everything else "pending"))
    if as_json:
        show_json(found)
        return
    rows = [
        (each["id"], each["state"], _subject(each), each["requested_by"], ago(each["requested_at"]), each["reason"])
        for each in found
    ]
    show_table(("id", "state", "for", "by", "asked", "reason"), rows, empty="There are no such requests.")


@click.command(cls=ClientCommand)
@request_argument
@new_team_option
@click.option("--guaranteed", metavar="N", help="Grant less than was asked for. It needs a note.")
@click.option("--limit", metavar="N", help="Likewise, for the limit.")
@click.option("--parent", metavar="NAME", help="With --new-team: its department.")
@click.option("--note", help="The asker reads it.")
def approve(request_id: int, new_team: bool, as_json: bool, **values: Any) -> None:
    """Approve a request, as an admin."""
    _decide("approve", request_id, new_team, omit_empty(**values), as_json)


@click.command(cls=ClientCommand)
@request_argument
@new_team_option
@click.option("--note", required=True, help="Why. The asker reads it.")
def refuse(request_id: int, new_team: bool, note: str, as_json: bool) -> None:
    """Refuse a request, as an admin."""
    _decide("refuse", request_id, new_team, {"note": note}, as_json)


def _decide(verb: str, request_id: int, new_team: bool, values: dict[str, Any], as_json: bool) -> None:
    decided = connect().post(f"{_route(new_team)}{request_id}/{verb}/", values, repeatable=False)
    if as_json:
        show_json(decided)
    else:
        show(f"Request {request_id} is {decided['state']}: {_subject(decided | (decided.get('grant') or {}))}.")


def _route(new_team: bool) -> str:
    return "team-requests/" if new_team else "quota-requests/"


def _subject(request: dict[str, Any]) -> str:
    """Describes what a request asks for."""
    if "pool" not in request:
        return f"a team named {request['name']}"
    amounts = [f"{name} +{request[name]}" for name in ("guaranteed", "limit") if request[name]]
    dates = [f"{word} {request[key][:10]}" for word, key in (("from", "starts_at"), ("to", "ends_at")) if request[key]]
    return ", ".join([f"{request['tenant']} in {request['pool']}", *amounts, *dates])
