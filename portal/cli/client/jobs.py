"""The commands that list, show, wait for, spread and cancel jobs, and print their logs."""

import sys
import time
from functools import partial
from itertools import islice
from typing import Any

import click

from portal.cli.client.base import ID, ClientCommand, connect
from portal.cli.client.exits import Exit, Problem
from portal.cli.client.following import (
    Chunk,
    Job,
    LogReader,
    describe_outcome,
    describe_wait,
    follow,
    print_chunk,
    report_result,
)
from portal.cli.client.job_lifetime import cancel_on_interrupt, on_signal, renewing_lease
from portal.cli.client.output import ago, say, show, show_json, show_table
from portal.cli.client.rest import PortalClient
from portal.cli.client.submit import own_code_option
from tenants.formats.units import parse_duration

UNFINISHED = ("waiting", "starting", "running", "stopping")
STATES = (*UNFINISHED, "succeeded", "failed", "cancelled")  # these repeat the model, whose import would load Django
PAUSES_FOR_A_LOG_S = (0, 1, 1, 1)  # the portal reads most workers' logs only once it is asked for them
MAX_PAGE_SIZE = 1000

job_argument = click.argument("job_id", metavar="ID", type=ID)
label_option = click.option("-l", "--label", multiple=True, metavar="KEY=VALUE", help="Only jobs with this label.")


@click.command(cls=ClientCommand)
@click.option("--state", multiple=True, type=click.Choice(STATES), help="Repeat it to match several.")
@click.option("--active", is_flag=True, help="Only jobs that have not ended.")
@click.option("--mine", is_flag=True, help="Only jobs that you submitted.")
@click.option("--tenant", metavar="TEAM")
@click.option("--name")
@label_option
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), metavar="N", default=30, help="[default: 30]")
def jobs(state: tuple[str, ...], active: bool, mine: bool, limit: int, as_json: bool, **filters: Any) -> None:
    """List your teams' jobs, newest first."""
    if state and active:
        raise click.UsageError("Give either --state or --active.")
    portal = connect()
    filters |= {"state": UNFINISHED if active else state, "submitted_by": portal.get("me/")["name"] if mine else None}
    found = list(islice(portal.each("jobs/", page_size=min(limit + 1, MAX_PAGE_SIZE), **filters), limit + 1))
    if as_json:
        show_json(found[:limit])
    else:
        headings = ("id", "name", "team", "state", "gpus", "by", "submitted", "why")
        show_table(headings, map(_row, found[:limit]), empty="No jobs match. `fairway submit` starts one.")
    if len(found) > limit:
        say(f"These are the newest {limit:,}. --limit shows more.")


def _row(job: Job) -> tuple[Any, ...]:
    why = job["waiting"]["text"] if job["waiting"] else job["message"]
    when = ago(job["submitted_at"])
    return job["id"], job["name"], job["tenant"], job["state"], _gpus(job), job["submitted_by"], when, why


def _gpus(job: Job) -> Any:
    return f"up to {job['charged_gpus']}" if job["spec"]["min_workers"] else job["charged_gpus"]


@click.command("show", cls=ClientCommand)
@job_argument
def show_job(job_id: int, as_json: bool) -> None:
    """Show a job, why it waits, and its attempts."""
    job = connect().get(f"jobs/{job_id}/")
    if as_json:
        show_json(job)
        return
    spec = job["spec"]
    show(f"Job {job_id} ({job['name']}) of {job['tenant']}: {job['state']}. {job['message']}".rstrip())
    show(f"Submitted {ago(job['submitted_at'])} by {job['submitted_by']}, in tier {spec['tier']}.")
    workers = f"{spec['min_workers']} to {spec['workers']}" if spec["min_workers"] else spec["workers"]
    show(f"Image: {spec['image']}. Workers: {workers}. GPUs in all: {_gpus(job)}.")
    show(f"Cluster: {job['cluster']}. Pools: {', '.join(spec['pool'])}.")
    if len(job["roles"]) > 1:
        show_table(("role", "workers", "gpus each", "nodes"), _role_rows(job), empty="")
    if job["waiting"]:
        show(describe_wait(job["waiting"]))
    headings = ("attempt", "started", "workers", "nodes", "outcome")
    show_table(headings, map(_attempt_row, job["attempts"]), empty="It has had no attempt.")


def _attempt_row(attempt: dict[str, Any]) -> tuple[Any, ...]:
    outcome = attempt["outcome"] and describe_outcome(attempt)
    return attempt["number"], ago(attempt["started_at"]), attempt["workers"], " ".join(attempt["nodes"]), outcome


def _role_rows(job: Job) -> list[tuple[Any, ...]]:
    """Returns each role's size, and its nodes in the latest attempt."""
    placed = job["attempts"][-1]["roles"] if job["attempts"] else ()
    nodes = {role["name"]: " ".join(dict.fromkeys(role["nodes"])) for role in placed}
    return [(role["name"], role["workers"], role["gpus"], nodes.get(role["name"])) for role in job["roles"]]


@click.command(cls=ClientCommand)
@job_argument
@click.option("-f", "--follow", "is_following", is_flag=True, help="Keep printing, through preemptions, until it ends.")
@click.option("--worker", metavar="NAME", help="A rank, or with roles ROLE-INDEX.  [default: the first]")
@click.option("--attempt", type=click.IntRange(1, 10**8), metavar="N", help="[default: all, in order]")
def logs(job_id: int, is_following: bool, worker: str | None, attempt: int | None, as_json: bool) -> None:
    """Print one worker's log."""
    portal = connect()
    if is_following:
        log = LogReader(job_id, partial(show_json, indent=None) if as_json else print_chunk, worker, attempt)
        with on_signal(lambda: f"Job {job_id} is left as it is."):
            job = follow(portal, job_id, log)
        if attempt and attempt > len(job["attempts"]):
            raise Problem(Exit.REFUSED, "not_found", f"Job {job_id} ended before an attempt {attempt}.")
        return
    chunks: list[Chunk] = []
    log = LogReader(job_id, chunks.append, worker)
    numbers = [attempt] if attempt else [each["number"] for each in portal.get(f"jobs/{job_id}/")["attempts"]]
    for pause_s in PAUSES_FOR_A_LOG_S:
        time.sleep(pause_s)
        are_over = [log.read(portal, number) for number in numbers]
        if chunks or all(are_over):
            break
    if as_json:
        show_json(chunks)
        return
    for chunk in chunks:
        say(f"Attempt {chunk['attempt']}, worker {chunk['worker']}:")
        print_chunk(chunk)
    if not chunks:
        is_over = bool(numbers) and all(are_over)
        awaited = "Nothing has been read from this worker yet. Add -f to wait for it."
        say("This worker has ended, and no log was read from it." if is_over else awaited)


@click.command(cls=ClientCommand)
@job_argument
@click.option("--logs", "with_logs", is_flag=True, help="Print its log meanwhile.")
@click.option("--timeout", type=parse_duration, metavar="DURATION", help="Stop waiting, and leave the job as it is.")
@click.option("--cancel-on-interrupt", "cancels", is_flag=True, help="Cancel it if this command is interrupted.")
@own_code_option
def wait(job_id: int, with_logs: bool, timeout: int | None, cancels: bool, own_code: bool, as_json: bool) -> None:
    """Wait for a job to end, and exit with how it did.

    If it has a lease, that is renewed meanwhile.
    """
    portal = connect()
    log = LogReader(job_id, partial(print_chunk, err=as_json)) if with_logs else None

    def clean_up() -> str:
        return cancel_on_interrupt(portal, lambda _: job_id) if cancels else f"Job {job_id} is left as it is."

    with on_signal(clean_up), renewing_lease(portal, portal.get(f"jobs/{job_id}/")):
        job = follow(portal, job_id, log, timeout_s=timeout)
    if as_json:
        show_json(job)
    sys.exit(report_result(job, own_code=own_code))


@click.command(cls=ClientCommand)
@job_argument
def spread(job_id: int, as_json: bool) -> None:
    """Let a waiting gang start now across more racks, and run slower. It keeps its place in the queue."""
    job = connect().post(f"jobs/{job_id}/spread/")
    if as_json:
        show_json(job)
        return
    show(f"Job {job_id} ({job['name']}) no longer waits for a closer place.")
    if job["waiting"]:
        show(job["waiting"]["text"])


@click.command(cls=ClientCommand)
@click.argument("job_ids", metavar="[ID]...", type=ID, nargs=-1)
@label_option
def cancel(job_ids: tuple[int, ...], label: tuple[str, ...], as_json: bool) -> None:
    """Cancel jobs, by id or by label. One that has ended is no error."""
    if bool(job_ids) == bool(label):
        raise click.UsageError("Give either ids or --label.")
    portal = connect()
    chosen = job_ids or [job["id"] for job in portal.each("jobs/", label=label, state=UNFINISHED)]
    answers = [_cancel(portal, job_id, quietly=as_json) for job_id in chosen]
    if as_json:
        show_json(answers)
    if not chosen:
        say("No unfinished job has that label.")
    if any("code" in answer for answer in answers):
        sys.exit(Exit.REFUSED)


def _cancel(portal: PortalClient, job_id: int, *, quietly: bool) -> dict[str, Any]:
    """Cancels a job and returns it.

    A refusal is returned and not raised, so that the other jobs are still cancelled.
    """
    try:
        job: Job = portal.post(f"jobs/{job_id}/cancel/")
    except Problem as problem:
        if problem.status != Exit.REFUSED:
            raise
        say(f"Job {job_id}: {problem.detail}")
        return {"id": job_id, **problem.document}
    if not quietly:
        has_ended = job["state"] in ("succeeded", "failed")
        show(f"Job {job_id} ({job['name']}) {'had already' if has_ended else 'is'} {job['state']}.")
    return job
