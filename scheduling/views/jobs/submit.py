"""The job form, the templates and jobs that can fill it in, and the dry run beside it."""

from typing import Any, TypeVar

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from scheduling.actions.jobs.conflicts import list_replaced_jobs
from scheduling.actions.jobs.drafts import draft_job
from scheduling.actions.jobs.submit import submit_job
from scheduling.credentials.masking import job_of_template
from scheduling.forms.job import JobForm, clone_job, initial_from
from scheduling.forms.sweep import clone_sweep
from scheduling.models import Job, JobTemplate, Sweep
from scheduling.queries.jobs.starter_templates import get_starter_templates
from scheduling.queries.queue.dry_run import dry_run
from scheduling.queries.queue.publisher import explain_submitted
from scheduling.views.jobs.confirmation import question_listing_jobs
from scheduling.views.jobs.job_pages import may_submit
from tenants.access import actor_of
from tenants.actor import Actor, Role
from tenants.errors import Forbidden
from tenants.formats.credentials import HIDDEN
from tenants.formats.wording import join_truncated
from tenants.forms.edits import inputs_of
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import form_data, prefilled, takes_form

Form = TypeVar("Form", bound=JobForm)
MAX_BUTTONS = 8  # for templates; a menu has the rest


@takes_form
def new_job(request: HttpRequest) -> HttpResponse:
    form = build_job_form(request, JobForm)
    if form.is_valid():
        with form.showing_refusals():
            values, actor = form.values(), actor_of(request)
            if values.get("concurrency_group"):
                confirm(request, _replacement_question(draft_job(values, actor=actor), actor))
            job, _ = submit_job(values, actor=actor)
            explain_submitted([job])  # stores its start estimate for the page that follows
            return redirect("job", job.pk)
    return render_job_form(request, form)


def _replacement_question(draft: Job, actor: Actor) -> Question | None:
    """Returns the question to ask if the job would cancel older ones in its concurrency group."""
    if not (older := list_replaced_jobs([draft], actor)):
        return None
    effects = [f"It is in concurrency group {draft.concurrency_group}, so it cancels {join_truncated(older)}."]
    jobs = Job.objects.filter(pk__in=[job.pk for job in older])
    return question_listing_jobs(f"Submit {draft.name}?", effects, "Submit and replace", jobs)


@require_POST
def check_job(request: HttpRequest) -> HttpResponse:
    """Renders the dry run of the posted job form. Nothing is saved."""
    form = build_job_form(request, JobForm)
    context: dict[str, Any] = {"form": form}
    if form.is_valid():
        with form.showing_refusals():
            context["dry_run_result"] = dry_run(form.values_to_check(), actor=actor_of(request))
    return render(request, "jobs/dry_run.html", context)


def build_job_form(request: HttpRequest, kind: type[Form]) -> Form:
    """Returns the form as posted or opened. If a template's button was pressed, that is laid over what was typed."""
    actor = actor_of(request)
    if not may_submit(actor):
        raise Forbidden("Only a member of a team can submit jobs.")
    data = form_data(request)
    if data is None:
        return kind(None, actor, **_initial(request.GET, actor) | prefilled(request, "tenant", "pool"))
    form = kind(data, actor)
    if "start" not in data:
        return form
    try:
        opened_with = _initial(QueryDict(data.get("started_from", "")), actor)
    except Http404:  # the job or template has been deleted since the form was opened
        opened_with = {}
    opened_with.setdefault("tenant", next(iter(form.teams), ""))  # the team that an untouched menu shows
    typed, initial = _differences(form, kind(None, actor, **opened_with)), _initial(_start(request), actor)
    chosen = kind(None, actor, **initial)
    sets = _differences(chosen, kind(None, actor))
    if replaced := [name for name in _differences(form, chosen) if name in typed and name in sets and typed[name]]:
        labels = ", ".join(str(form[name].label) for name in replaced)
        messages.info(request, f"The template has replaced what was in: {labels}. The rest is as you typed it.")
    return kind(None, actor, **initial | {name: value for name, value in typed.items() if name not in sets})


def _differences(form: JobForm, other: JobForm) -> dict[str, Any]:
    """Returns the values that `form` shows, of the fields in which `other` shows something else."""
    return {field.name: field.value() for field in form if inputs_of(field) != inputs_of(other[field.name])}


def render_job_form(request: HttpRequest, form: JobForm, noun: str = "job") -> HttpResponse:
    """Renders the job or sweep form, with the templates that the person may use."""
    visible = JobTemplate.objects.visible_to(actor_of(request), Role.MEMBER).select_related("tenant").defer("spec")
    templates = list(visible.order_by("shared", "-saved_at"))
    context = {
        "form": form,
        "noun": noun,
        "mask": HIDDEN,
        "templates": templates[:MAX_BUTTONS],
        "more_templates": sorted(templates[MAX_BUTTONS:], key=lambda template: template.name.casefold()),
        "started_from": _start(request).urlencode(),
    }
    return render(request, "jobs/form.html", context)


def _start(request: HttpRequest) -> QueryDict:
    """Returns the query that names the form's starting point, from the button pressed, an earlier one or the URL."""
    data = form_data(request)
    if data is None:
        return request.GET
    start = data.get("start", data.get("started_from", ""))
    return QueryDict(data.get("listed_start", "") if start == "listed" else start)


def _initial(query: QueryDict, actor: Actor) -> dict[str, Any]:
    """Returns what the form shows for the job, sweep, template or starter that a query names."""
    if "clone" in query:
        jobs = Job.objects.visible_to(actor).filter(origin=Job.Origin.PORTAL)
        return initial_from(clone_job(get_object_or_404(jobs, pk=_number(query.get("clone", ""))), actor))
    if "sweep" in query:
        sweeps = Sweep.objects.visible_to(actor)
        return clone_sweep(get_object_or_404(sweeps, pk=_number(query.get("sweep", ""))), actor)
    if "template" in query:
        template = get_object_or_404(JobTemplate.objects.visible_to(actor), pk=_number(query.get("template", "")))
        return initial_from(job_of_template(template, actor))
    if "starter" in query:
        if found := get_starter_templates().get(query.get("starter", "")):
            return initial_from(found)
        raise Http404
    return {}


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 18 else 0
