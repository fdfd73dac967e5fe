"""The list of jobs, a job's page and its logs, and cancelling, spreading or extending a job."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import SimpleLazyObject
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.jobs.cancel import cancel_job, may_cancel
from scheduling.actions.jobs.spread import allow_spread
from scheduling.actions.jobs.time_limits import explain_no_extension, extend_job
from scheduling.credentials.masking import mask_for, masked_job
from scheduling.forms.filters import JobFilter, LogFilter
from scheduling.forms.sweep import ExtensionForm
from scheduling.models import Attempt, Checkpoint, Job
from scheduling.queries.fleet.gpu_use import get_latest_use
from scheduling.queries.fleet.maintenance import WindowExtent, list_window_extents
from scheduling.queries.jobs.filters import filter_jobs
from scheduling.queries.jobs.logs import follow_log
from scheduling.queries.jobs.ports import get_port_access
from scheduling.queries.jobs.preemptions import get_work_at_risk
from scheduling.queries.jobs.results import get_latest_failure
from scheduling.queries.jobs.roles import summarize_roles
from scheduling.queries.queue.publisher import get_waits
from scheduling.queries.queue.reasons import QueueStatus
from scheduling.specs.jobs import JobSpec
from scheduling.views.jobs.attempts import AttemptSummary, latest_interruption, sum_attempts, summarize_attempts
from scheduling.views.jobs.confirmation import question_listing_jobs
from scheduling.views.jobs.placement import draw_placement
from tenants.access import actor_of
from tenants.actor import Actor, Role
from tenants.errors import Forbidden, Invalid
from tenants.formats.units import format_duration
from tenants.views.confirmation import confirm
from tenants.views.pages import form_data, paginate_long, render_form, render_live, takes_form
from tenants.views.paging import search_results

MAX_CHECKPOINTS, MAX_EVENTS = 10, 100


@dataclass(frozen=True)
class JobRow:
    """A job in a table, with its live attempt or its pending reason."""

    job: Job
    attempt: Attempt | None  # the live one
    wait: QueueStatus | None


def job_rows(jobs: Iterable[Job]) -> list[JobRow]:
    """Returns the table rows of these jobs, in a fixed number of queries."""
    jobs = list(jobs)
    live = {attempt.job_id: attempt for attempt in Attempt.objects.live().filter(job__in=jobs).select_related("pool")}
    waits = get_waits(jobs, allow_pending=True)
    return [JobRow(job, live.get(job.pk), waits.get(job.pk)) for job in jobs]


def may_submit(actor: Actor) -> bool:
    """Returns whether the actor may submit jobs to any team."""
    return actor.is_admin or bool(actor.tenant_ids(Role.MEMBER))


@require_safe
def job_list(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    filters = JobFilter(request.GET, actor)
    jobs = Job.objects.visible_to(actor).select_related("tenant", "tier", "cluster")
    jobs = filter_jobs(jobs, filters.values(), actor) if filters.is_valid() else jobs.none()
    page = paginate_long(request, search_results(jobs) if request.GET.get("q") else jobs)
    context = {"filters": filters, "page": page, "rows": job_rows(page), "may_submit": may_submit(actor)}
    return render_live(request, "jobs/list.html", context)


@require_safe
def job_detail(request: HttpRequest, pk: int) -> HttpResponse:
    actor = actor_of(request)
    job = get_object_or_404(Job.objects.whole().visible_to(actor).select_related("tenant", "tier", "cluster"), pk=pk)
    summaries = summarize_attempts(job, actor)
    checkpoints = Checkpoint.objects.filter(attempt__job=job).select_related("attempt").reverse()
    context = {
        "job": job,
        "wait": get_waits([job], allow_pending=True).get(job.pk),
        "window_extent": _next_maintenance(job, summaries[0].attempt)
        if job.state == Job.State.RUNNING and summaries
        else None,
        "is_unschedulable": job.state == Job.State.STARTING and job.attempts.unschedulable(timezone.now()).exists(),
        "excess_note": _excess_note(job, summaries[0].attempt) if summaries else None,
        "connection": get_port_access(job),
        "gpu_use": get_latest_use(job, actor, timezone.now()),
        "summaries": summaries,
        "latest": summaries[0] if summaries else None,
        "checkpoints": checkpoints[:MAX_CHECKPOINTS],
        "resume_from": checkpoints.latest_complete,
        "checkpoint_count": checkpoints.count(),
        "events": job.events.reverse()[:MAX_EVENTS],
        "may_cancel": not job.is_finished and may_cancel(job, actor),
    }
    return render_live(
        request,
        "jobs/detail.html",
        context | _owner_context(job, summaries, actor) | _pod_context(job, summaries, actor),
    )


def _excess_note(job: Job, attempt: Attempt) -> str | None:
    """Returns what was noted as the attempt started, if it is live and takes more of a node than its GPUs' share."""
    notes = job.events.filter(action="oversized", at__gte=attempt.started_at).values_list("text", flat=True)
    return None if attempt.outcome else notes.first()


def _pod_context(job: Job, summaries: Sequence[AttemptSummary], actor: Actor) -> dict[str, object]:
    """Returns the page's context about the job's roles, image and spec."""
    spec = SimpleLazyObject(lambda: masked_job(JobSpec(job).data, mask_for(job, actor)))  # a refresh may not need it
    roles = summarize_roles(job, summaries[0].attempt if summaries else None)
    return {
        "roles": roles,
        "has_default_resources": any(role.shares for role in roles),
        "has_hosts": any(role.hosts for role in roles),
        "node_selector": roles[0].node_selector if len(roles) == 1 else job.node_selector,
        "image": roles[0].image if len(roles) == 1 else job.image,
        "spec": spec,
        "documents": partial(_documents, job, spec),
    }


def _documents(job: Job, spec: Any) -> list[tuple[str, object]]:
    """Returns the parts of the job that are shown as YAML, each with its title."""
    if job.origin != Job.Origin.PORTAL:
        return []
    titles = {"manifest": "Manifest", "roles": "Roles", "pod": "Pod"}
    return [(title, spec[field]) for field, title in titles.items() if spec.get(field)]


def _owner_context(job: Job, summaries: Sequence[AttemptSummary], actor: Actor) -> dict[str, object]:
    """Returns the page's context about the job's progress, and the actions that the reader may take."""
    now, attempt, extension_problem = (
        timezone.now(),
        summaries[0].attempt if summaries else None,
        explain_no_extension(job),
    )
    is_live = attempt is not None and attempt.ended_at is None
    return {
        "at_risk": get_work_at_risk(job, attempt, now),
        "failure": None if job.state == Job.State.SUCCEEDED else get_latest_failure(job, actor),
        "diagram": attempt and draw_placement(job, attempt),
        "chunk": follow_log(job, now, actor) if is_live else None,
        "is_near_limit": attempt and attempt.is_near_time_limit(now),
        "extension_problem": extension_problem,
        "may_extend": not extension_problem and may_cancel(job, actor),
        "may_clone": job.origin == Job.Origin.PORTAL and actor.has_role(Role.MEMBER, job.tenant_id),
        "totals": sum_attempts(job, summaries),
        "interruption": latest_interruption(summaries),
    }


def _next_maintenance(job: Job, attempt: Attempt) -> WindowExtent | None:
    """Returns the first maintenance window on the attempt's nodes, unless its time limit ends before that."""
    now = timezone.now()
    windows = job.cluster.maintenance.enforced().unexpired(now)
    if job.time_limit_s:
        ends_at = (attempt.running_at or now) + timedelta(seconds=job.time_limit_s + job.tier.grace_s)
        windows = windows.filter(starts_at__lt=ends_at)
    return next(
        (
            window_extent
            for window_extent in list_window_extents(windows, now)
            if not window_extent.nodes.isdisjoint(attempt.nodes)
        ),
        None,
    )


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    actor = actor_of(request)
    job = get_object_or_404(Job.objects.visible_to(actor), pk=pk)
    effects, back = ["It will not run again."], reverse("job", args=[pk])
    if may_cancel(job, actor) and not job.is_finished:
        confirm(
            request,
            question_listing_jobs(f"Cancel {job.name}?", effects, "Cancel job", Job.objects.filter(pk=pk), back),
        )
    job = cancel_job(job, actor=actor)
    if job.state in (Job.State.SUCCEEDED, Job.State.FAILED):
        messages.warning(request, f"{job.name} had already {job.state}.")
    return redirect("job", pk)


@require_POST
def spread(request: HttpRequest, pk: int) -> HttpResponse:
    job = allow_spread(_job(request, pk), actor=actor_of(request))
    messages.success(request, f"{job.name} no longer waits for a closer place.")
    return redirect("job", pk)


@require_safe
def logs(request: HttpRequest, pk: int) -> HttpResponse:
    job = _job(request, pk)
    filters = LogFilter(request.GET, job)
    chunk = None
    with suppress(Invalid):  # a filter that makes no sense matches nothing
        chunk = (
            follow_log(job, timezone.now(), actor_of(request), **filters.cleaned_data) if filters.is_valid() else None
        )
    return render_live(request, "jobs/logs.html", {"job": job, "filters": filters, "chunk": chunk})


@takes_form
def extend(request: HttpRequest, pk: int) -> HttpResponse:
    """Shows and handles the form that raises a running job's time limit."""
    job, actor = _job(request, pk), actor_of(request)
    if not may_cancel(job, actor):
        raise Forbidden(f"Only {job.submitted_by} or a lead can give this job more time.")
    limit_s, max_run_s = job.time_limit_s or 0, job.tier.max_run_s
    suggested_s = min(limit_s + max(3600, limit_s // 2), max_run_s or 2 * limit_s + 3600)
    form = ExtensionForm(form_data(request), job, time_limit=format_duration(suggested_s))
    if form.is_valid():
        with form.showing_refusals(), form.unchanged():
            extend_job(job, form.values(), actor=actor)
            return redirect("job", pk)
    tier_rule = f"allows {format_duration(max_run_s)} at most" if max_run_s else "sets no maximum"
    intro = explain_no_extension(job) or f"Its limit is {format_duration(limit_s)}, and tier {job.tier} {tier_rule}."
    back = reverse("job", args=[pk])
    return render_form(
        request, form, title=f"More time for {job.name}", submit="Raise the limit", back=back, intro=intro
    )


def _job(request: HttpRequest, pk: int) -> Job:
    return get_object_or_404(Job.objects.visible_to(actor_of(request)).select_related("tier"), pk=pk)
