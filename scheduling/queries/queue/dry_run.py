"""Forecasts what would happen to a job that has not been submitted."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import Any, Literal

from django.utils import timezone

from scheduling.actions.jobs.conflicts import check_object_names, list_replaced_jobs
from scheduling.actions.jobs.drafts import draft_job
from scheduling.actions.jobs.preflight import check_in_cluster
from scheduling.actions.jobs.rules import NeverFits, check_feasible
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start
from scheduling.engine.explain.oversized import excess_note
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import FailedSave, Job
from scheduling.models.job import RoleSize
from scheduling.queries.jobs.preemptions import VisibleJob, redact_job
from scheduling.queries.queue.reasons import (
    IMAGE_PULL_FIELDS,
    explain_capacity,
    explain_image_backoff,
    explain_preflight,
    search_estimates,
)
from scheduling.snapshot.image_backoff import find_backed_off_jobs
from scheduling.snapshot.jobs import to_engine_job
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.preflight import PreflightResult
from tenants.actor import Actor
from tenants.hardware.accelerators import round_gpus


@dataclass(frozen=True)
class ForecastStop:
    """A running job that would be preempted for the new one."""

    job: VisibleJob
    reason: str


@dataclass(frozen=True)
class Forecast:
    """The result of a dry run: the job would start `now`, wait until `later`, or `never` fit."""

    verdict: Literal["now", "later", "never"]
    code: str
    text: str
    field: str | None = None
    pool: str | None = None
    nodes: tuple[str, ...] = ()
    borrowed: float = 0
    stops: tuple[ForecastStop, ...] = ()
    at_once: bool = False  # no job has to stop first
    figures: Mapping[str, float] | None = None  # the numbers in `text`
    position: int | None = None
    estimated_start: datetime | None = None
    estimate_is_rough: bool = False
    line: int | None = None  # of `field`, if that is in a manifest
    roles: Sequence[RoleSize] = ()
    charged_gpus: float = 0
    notes: Sequence[Mapping[str, Any]] = ()  # what Fairway takes over from a manifest
    replaces: Sequence[Job] = ()  # the jobs that its concurrency group would cancel


def dry_run(values: Any, *, actor: Actor) -> Forecast:
    """Returns what the next cycle would do if this job were submitted now. Nothing is written."""
    now = timezone.now()
    try:
        draft = draft_job(values, actor=actor)
        check_feasible(draft, now)
        check_object_names([draft], actor)
        preflight = check_in_cluster(draft)
    except NeverFits as cause:
        return Forecast("never", cause.code, cause.detail, cause.field, line=cause.lines.get(cause.field or ""))
    forecast = _forecast(draft, preflight, now, actor)
    forecast = replace(forecast, replaces=list_replaced_jobs([draft], actor))
    workers = len(forecast.nodes) or draft.min_workers or draft.workers  # an elastic job waits for its fewest
    charged_gpus = draft.charged_gpus_at(workers)
    return replace(forecast, roles=draft.role_sizes_at(workers), charged_gpus=charged_gpus, notes=draft.notes)


def _forecast(draft: Job, preflight: PreflightResult, now: datetime, actor: Actor) -> Forecast:
    """Adds the draft to a snapshot of its cluster, and runs one cycle of the engine on that."""
    if blocked := explain_preflight(preflight):
        return Forecast("later", blocked.code, blocked.text)
    has_failed_to_save = FailedSave.objects.filter(tenant=draft.tenant, image=draft.image).exists()
    snapshot = load_snapshot(draft.cluster, now)
    unused_id = max((*snapshot.waiting, *snapshot.runs, *snapshot.holds), default=0) + 1
    numbered = copy(draft)
    numbered.pk = unused_id
    same_image = draft.cluster.jobs.active().filter(image=draft.image).only(*IMAGE_PULL_FIELDS)
    if until := find_backed_off_jobs(draft.cluster, chain([numbered], same_image), now).get(unused_id):
        backoff = explain_image_backoff(until, now)
        return Forecast("later", backoff.code, backoff.text)
    job = replace(to_engine_job(draft, has_failed_to_save, snapshot, findings=preflight), id=unused_id)
    snapshot.enqueue(job)
    for decision in plan(snapshot, now.timestamp()).decisions:
        snapshot.apply(decision, now.timestamp())
        if decision.job == job.id and isinstance(decision, Start | Claim):
            job = job.resized(len(decision.nodes))
            charge = job.total_gpus * snapshot.pool_states[decision.pool].pool.cost
            borrowed = round_gpus(min(charge, snapshot.ledger.account(job, decision.pool).borrowed))
            return _describe_start(snapshot, decision, borrowed, draft, actor)
    estimates = search_estimates(snapshot, [job.id], now)
    wait = explain_capacity(draft.cluster, snapshot, [job.id], estimates, now)[job.id]
    return Forecast(
        "later",
        wait.code,
        f"{wait.text} With `allow_spread: true` it would start now." if wait.code == "locality" else wait.text,
        figures=wait.figures,
        position=wait.position,
        estimated_start=wait.estimated_start,
        estimate_is_rough=wait.estimate_is_rough,
    )


def _describe_start(snapshot: Snapshot, decision: Start | Claim, borrowed: float, draft: Job, actor: Actor) -> Forecast:
    """Returns the forecast of a job that the engine would start, or would preempt others for."""
    stops = decision.stops if isinstance(decision, Claim) else ()
    victims = Job.objects.select_related("tenant").in_bulk([stop.job for stop in stops])
    state = snapshot.pool_states[decision.pool]
    hosts = filter(None, map(state.hosts.get, decision.nodes))  # without the nodes that have no GPUs
    domains = list(dict.fromkeys(host.node.domains[-1] for host in hosts if snapshot.levels))
    text = f"Starts {'now ' * isinstance(decision, Start)}in {state.quota_pool}"
    text += f" with {state.pool.noun}s" if state.pool.flavor_of else ""
    if domains and all(domains):
        text += f" on {domains[0]}" if len(domains) == 1 else f" across {len(domains)} {snapshot.levels[-1]}s"
    if draft.min_workers:
        text += f", with {draft.describe_workers(len(decision.nodes))}"
    if borrowed:
        text += f", borrowing {borrowed} GPU{'s' * (borrowed != 1)}."
    else:
        text += ", inside the guarantee." if draft.gpus else ", with no GPUs."
    if stops:
        text += f" First it stops {len(stops)} job{'s' * (len(stops) != 1)}."
    elif isinstance(decision, Claim):
        text += " First the jobs that are already stopping there must leave."
    admitted = (snapshot.holds.get(decision.job) or snapshot.runs[decision.job]).job
    if note := excess_note(state, admitted, decision.nodes):
        text += f" {note}"
    return Forecast(
        "now",
        "starts_now",
        text,
        pool=state.quota_pool,
        nodes=decision.nodes,
        borrowed=borrowed,
        at_once=isinstance(decision, Start),
        stops=tuple(
            ForecastStop(redact_job(victims[stop.job], snapshot.runs[stop.job].job.workers, actor), stop.reason.value)
            for stop in stops
        ),
    )
