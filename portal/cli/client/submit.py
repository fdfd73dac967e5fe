"""`fairway submit`, which submits a job, previews it with --dry-run, or follows it with --wait."""

import re
import secrets
import sys
from collections.abc import Callable
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import click

from portal.cli.client.base import ClientCommand, connect, omit_empty
from portal.cli.client.following import Job, LogReader, describe_wait, follow, print_chunk, report_result
from portal.cli.client.job_lifetime import cancel_on_interrupt, on_signal, renewing_lease
from portal.cli.client.output import say, show, show_json
from portal.cli.client.rest import PortalClient

if TYPE_CHECKING:
    from portal.cli.client.job_file import JobInput

DEFAULT_LEASE = "5m"
CHECKPOINT_FIELDS = ("path", "every", "on_notice")

own_code_option = click.option(
    "--exit-code", "own_code", is_flag=True, help="If its program fails, exit with that program's code instead of 1."
)


class SubmitCommand(ClientCommand):
    """Takes all that follows `--` as the job's command, so that it is never taken for FILE."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def _split(option: click.Parameter, text: str, separator: str) -> tuple[str, str]:
    left, found, right = text.partition(separator)
    if not (left and found):
        raise click.BadParameter(f"Write it as {option.metavar}.")
    return left, right


def _pairs(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    return dict(_split(option, text, "=") for text in texts)


def _volumes(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[dict[str, Any]]:
    volumes = []
    for text in texts:
        source, path = _split(option, text, ":")
        claim, _, sub_path = source.partition("/")
        extras = {"sub_path": sub_path or None, "read_only": path.endswith(":ro") or None}
        volumes.append(omit_empty(claim=claim, path=path.removesuffix(":ro"), **extras))
    return volumes


def _key(ctx: click.Context, option: click.Parameter, key: str | None) -> str:
    if key is not None and not re.fullmatch(r"[!-~]([ -~]{0,198}[!-~])?", key):
        raise click.BadParameter("A key is 1 to 200 printable ASCII characters.")
    return key or secrets.token_urlsafe()


@click.command(cls=SubmitCommand)
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--name", help="Without a file, the image's name if absent.")
@click.option("--image")
@click.option("--gpus", metavar="N", help="For each worker. It may be 0.")
@click.option("--mig", metavar="PROFILE", help="A MIG slice, such as 1g.10gb.")
@click.option("--gpu-memory", metavar="SIZE", help="The smallest slice that holds this much.")
@click.option("--shared", is_flag=True, default=None, help="A time slice.")
@click.option("--workers", metavar="N")
@click.option("--min-workers", metavar="N", help="Make it elastic: it may run on as few as this.")
@click.option("--cpu", metavar="N", help="For each worker.")
@click.option("--memory", metavar="SIZE", help="For each worker.")
@click.option("--tenant", metavar="TEAM", help="Needed if you are in several.")
@click.option("--pool", multiple=True, metavar="NAME", help="Repeat it, in order of preference.")
@click.option("--tier", metavar="NAME")
@click.option("--time-limit", metavar="DURATION", help="Of each attempt.")
@click.option("--queue-timeout", metavar="DURATION", help="Give up if it has not started by then.")
@click.option("--lease", metavar="DURATION", help=f"End it unless renewed.  [default: {DEFAULT_LEASE} with --wait]")
@click.option("--concurrency-group", metavar="NAME", help="Replace the team's unfinished job of this group.")
@click.option("--retries", metavar="N", help="After its own failures.")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", callback=_pairs, help="Repeat it for more.")
@click.option("-l", "--label", "labels", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="Likewise.")
@click.option(
    "--resource", "resources", multiple=True, metavar="NAME=QUANTITY", callback=_pairs, help="Likewise. Per worker."
)
@click.option("--node-selector", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="Likewise.")
@click.option(
    "--volume", "volumes", multiple=True, metavar="CLAIM[/SUB_PATH]:PATH[:ro]", callback=_volumes, help="Likewise."
)
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="Likewise. Its keys become variables.")
@click.option("--checkpoint", "checkpoint_path", metavar="PATH", help="The folder, on a volume, in which it saves.")
@click.option("--checkpoint-every", metavar="DURATION", help="How often it saves by itself.")
@click.option("--checkpoint-on-notice", is_flag=True, default=None, help="It saves and reports when given notice.")
@click.option("--idempotency-key", "key", metavar="KEY", callback=_key, help="Run again, it gets the same job.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and submit nothing.")
@click.option("--strict", is_flag=True, help="Refuse a Kubernetes manifest of which anything would be left out.")
@click.option("--wait", is_flag=True, help="Follow it to its end. Interrupting this command cancels it.")
@click.option("--keep", is_flag=True, help="With --wait: let the job outlive this command.")
@own_code_option
def submit(
    file: IO[bytes] | None,
    key: str,
    dry_run: bool,
    strict: bool,
    wait: bool,
    keep: bool,
    own_code: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Submit a job, and print its id.

    FILE is a job or a Kubernetes manifest, in YAML or JSON; - reads standard input. Options override it.
    """
    if (keep or own_code) and not wait:
        raise click.UsageError("--keep and --exit-code go with --wait.")
    job_input = _read_job_input(file, fields, strict)
    if wait and not keep:
        job_input.values.setdefault("lease", DEFAULT_LEASE)
    portal = connect()

    def send(through: PortalClient, **query: Any) -> Any:
        with job_input.locating_errors():
            answer = through.post("jobs/", job_input.values, key=key, **query)
        for line in job_input.format_notes(answer.get("notes", ())):
            say(line)
        return answer

    if dry_run:
        (show_json if as_json else _show_dry_run)(send(portal, dry_run="true"))
    elif wait:
        job = _submit_and_follow(portal, send, keep=keep, logs_to_stderr=as_json)
        if as_json:
            show_json(job)
        sys.exit(report_result(job, own_code=own_code))
    else:
        _announce(portal, job := send(portal))
        show_json(job if as_json else job["id"])


def _read_job_input(file: IO[bytes] | None, fields: dict[str, Any], strict: bool) -> "JobInput":
    from portal.cli.client.job_file import JobInput  # YAML is slow to load, and no other command needs it

    ctx, job_input = click.get_current_context(), JobInput()
    checkpoint = omit_empty(**{name: fields.pop(f"checkpoint_{name}") for name in CHECKPOINT_FIELDS})
    values = omit_empty(**fields, checkpoint=checkpoint, command=ctx.meta["command"])
    if file:
        job_input.read(file)
    elif "image" in values:
        values.setdefault("name", re.split("[:@]", values["image"].rpartition("/")[2])[0])
    else:
        raise click.UsageError("Give a job's file, or at least --image and --gpus.")
    options = {str(option.name): option.opts[-1] for option in ctx.command.params}
    options |= {f"checkpoint.{name}": options[f"checkpoint_{name}"] for name in CHECKPOINT_FIELDS}
    job_input.override(values, options | {"command": "after --", "checkpoint": "--checkpoint"})
    if strict and "manifest" in job_input.values:
        job_input.values["strict"] = True
    return job_input


def _submit_and_follow(
    portal: PortalClient, send: Callable[[PortalClient], Job], *, keep: bool, logs_to_stderr: bool
) -> Job:
    """Submits a job and follows it to its end. Unless `keep` is set, an interrupt cancels it."""
    job: Job | None = None

    def clean_up() -> str:
        if keep:
            return f"Job {job['id']} goes on." if job else "Interrupted. The job may have been submitted."
        # A submission that was cut short may have made a job. Its key finds that job.
        return cancel_on_interrupt(portal, lambda client: (job or send(client))["id"])

    with on_signal(clean_up):
        job = send(portal)
        with renewing_lease(portal, job):
            _announce(portal, job)
            return follow(portal, job["id"], LogReader(job["id"], partial(print_chunk, err=logs_to_stderr)))


def _announce(portal: PortalClient, job: Job) -> None:
    say(f"Job {job['id']} ({job['name']}) is submitted for {job['tenant']}: {portal.url}/jobs/{job['id']}/")
    if (waiting := job.get("waiting")) and "share" in waiting["figures"]:  # it is oversized, and so can be stopped
        say(waiting["text"])


def _show_dry_run(forecast: dict[str, Any]) -> None:
    show(forecast["text"] if forecast["verdict"] == "now" else f"It would wait. {describe_wait(forecast)}")
    for stop in forecast["stops"]:
        other = stop["job"]
        which = f"job {other['id']} ({other['name']})" if other["id"] else "a job"
        show(f"It would stop {which} of {other['team']}, on {other['gpus']} GPUs: {stop['reason'].replace('_', ' ')}.")
    for job in forecast.get("replaces", ()):
        show(
            f"It would cancel job {job['id']} ({job['name']}) of {job['submitted_by']}, which is {job['state']}: "
            f"both are in concurrency group {job['concurrency_group']}."
        )
    say("Nothing was submitted.")
