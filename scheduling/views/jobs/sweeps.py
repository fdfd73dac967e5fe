"""The pages that list, submit, show, cancel and rerun sweeps."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.jobs.cancel import may_cancel
from scheduling.actions.jobs.sweeps import cancel_sweep, draft_sweep, rerun_sweep, set_sweep_cap, submit_sweep
from scheduling.credentials.masking import mask_for
from scheduling.forms.sweep import SweepCapForm, SweepForm
from scheduling.models import Sweep
from scheduling.queries.jobs.sweeps import (
    filter_by_stage,
    get_latest_jobs,
    list_sweep_progress,
    list_varying_names,
    shorten_values,
)
from scheduling.queries.queue.dry_run import dry_run
from scheduling.views.jobs.confirmation import question_listing_jobs
from scheduling.views.jobs.job_pages import job_rows, may_submit
from scheduling.views.jobs.submit import build_job_form, render_job_form
from tenants.access import actor_of
from tenants.actor import Role
from tenants.errors import Forbidden, NotFound, Refusal
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import form_data, paginate, render_form, render_live, takes_form


@require_safe
def sweep_list(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    page = paginate(request, Sweep.objects.visible_to(actor).select_related("tenant").defer("spec", "variants"))
    context = {"page": page, "sweeps": list_sweep_progress(page), "may_submit": may_submit(actor)}
    return render_live(request, "jobs/sweeps/list.html", context)


@takes_form
def new_sweep(request: HttpRequest) -> HttpResponse:
    form = build_job_form(request, SweepForm)
    if form.is_valid():
        with form.showing_refusals():
            return redirect("sweep", submit_sweep(form.sweep_values(), actor=actor_of(request))[0].pk)
    return render_job_form(request, form, noun="sweep")


@require_POST
def check_sweep(request: HttpRequest) -> HttpResponse:
    """Renders the dry run of the posted sweep form. Nothing is saved."""
    form, actor = build_job_form(request, SweepForm), actor_of(request)
    context: dict[str, Any] = {"form": form}
    if form.is_valid():
        with form.showing_refusals():
            job = form.values_to_check()
            sweep, _ = draft_sweep(form.sweep_values() | {"job": job}, actor=actor)
            context |= {"sweep": sweep, "dry_run_result": dry_run(job, actor=actor)}
    return render(request, "jobs/sweeps/dry_run.html", context)


@require_safe
def sweep_detail(request: HttpRequest, pk: int) -> HttpResponse:
    sweep, stage = _sweep(request, pk), request.GET.get("stage", "")
    jobs = get_latest_jobs([sweep]).select_related("tenant", "tier", "cluster").order_by("variant")
    page = paginate(request, filter_by_stage(jobs, stage) if stage else jobs)
    names = list_varying_names(sweep)
    mask = mask_for(sweep, actor_of(request))
    shared = {name: value for name, value in sweep.spec.get("env", {}).items() if name in names}
    variants = mask.document([shared | sweep.variants[job.variant] for job in page])
    columns = [shorten_values([variant.get(name, "") for variant in variants]) for name in names]
    rows = [(row, [column[index] for column in columns]) for index, row in enumerate(job_rows(page))]
    context = {"sweep": sweep, "progress": list_sweep_progress([sweep])[0], "page": page, "names": names, "rows": rows}
    context |= {"stage": stage, "may_change": may_cancel(sweep, actor_of(request)), "may_rerun": not mask.names}
    context["may_clone"] = actor_of(request).has_role(Role.MEMBER, sweep.tenant_id)
    return render_live(request, "jobs/sweeps/detail.html", context)


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    sweep, actor, back = _sweep(request, pk), actor_of(request), reverse("sweep", args=[pk])
    if may_cancel(sweep, actor) and (jobs := sweep.jobs.unfinished()).exists():
        effects = ["Every job of it that is not over is cancelled."]
        confirm(request, question_listing_jobs(f"Cancel {sweep.name}?", effects, "Cancel sweep", jobs, back))
    cancel_sweep(sweep, actor=actor)
    return redirect("sweep", pk)


@require_POST
def rerun(request: HttpRequest, pk: int) -> HttpResponse:
    values = {"which": request.POST.get("which", "unsuccessful")}
    sweep, actor = _sweep(request, pk), actor_of(request)
    if values["which"] == "all" and may_cancel(sweep, actor):
        effects, back = ["Those that succeeded run again too."], reverse("sweep", args=[pk])
        confirm(
            request, Question(f"Run all {len(sweep.variants):,} jobs of {sweep.name} again?", effects, "Run all", back)
        )
    try:
        count = rerun_sweep(sweep, values, actor=actor)
    except (Forbidden, NotFound):
        raise
    except Refusal as refusal:
        messages.error(request, f"Nothing was submitted. {refusal.detail}")
    else:
        messages.success(request, f"Submitted {count:,} job{'s' * (count != 1)} again.")
    return redirect("sweep", pk)


@takes_form
def change_cap(request: HttpRequest, pk: int) -> HttpResponse:
    sweep, actor = _sweep(request, pk), actor_of(request)
    if not may_cancel(sweep, actor):
        raise Forbidden(f"Only {sweep.submitted_by} or a lead can change this sweep.")
    form = SweepCapForm(form_data(request), sweep)
    if form.is_valid():
        with form.showing_refusals(), form.unchanged():
            set_sweep_cap(sweep, form.values(), actor=actor)
            return redirect("sweep", pk)
    return render_form(request, form, title=f"The cap of {sweep.name}", submit="Save", back=reverse("sweep", args=[pk]))


def _sweep(request: HttpRequest, pk: int) -> Sweep:
    return get_object_or_404(Sweep.objects.visible_to(actor_of(request)).select_related("tenant"), pk=pk)
