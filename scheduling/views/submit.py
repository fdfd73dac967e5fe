"""The job form, and the dry run beside it."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from scheduling.actions.submit import submit_job
from scheduling.answers.queue import dry_run
from scheduling.forms.job import JobForm
from scheduling.views.jobs import may_submit
from tenants.access import actor_of
from tenants.errors import Forbidden
from tenants.views.pages import posted, prefilled, takes_form

# Neither decides whether a job fits, so the dry run need not wait for them to be typed.
UNNAMED = {"name": "unnamed", "image": "unnamed"}


@takes_form
def new_job(request: HttpRequest) -> HttpResponse:
    form = _form(request)
    if form.is_valid():
        with form.showing_refusals():
            job, _ = submit_job(form.values(), actor=actor_of(request))
            return redirect("job", job.pk)
    return render(request, "scheduling/job_form.html", {"form": form})


@require_POST
def check_job(request: HttpRequest) -> HttpResponse:
    form = _form(request)
    context: dict[str, Any] = {"form": form}
    if form.is_valid():
        with form.showing_refusals():
            context["forecast"] = dry_run(UNNAMED | form.values(), actor=actor_of(request))
    return render(request, "scheduling/forecast.html", context)


def _form(request: HttpRequest) -> JobForm:
    actor = actor_of(request)
    if not may_submit(actor):
        raise Forbidden("Only a member of a team can submit jobs.")
    return JobForm(posted(request), actor, **prefilled(request, "tenant", "pool"))
