"""The pages that list, save and delete job templates."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.jobs.cancel import may_cancel
from scheduling.actions.jobs.templates import delete_template, save_template
from scheduling.forms.job import JobForm
from scheduling.models import JobTemplate
from scheduling.views.jobs.job_pages import may_submit
from scheduling.views.jobs.submit import build_job_form, render_job_form
from tenants.access import actor_of
from tenants.errors import Forbidden, Invalid
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import paginate, takes_form


@require_safe
def template_list(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    page = paginate(request, JobTemplate.objects.visible_to(actor).select_related("tenant"))
    rows = [(template, may_cancel(template, actor)) for template in page]
    return render(request, "jobs/templates.html", {"page": page, "rows": rows, "may_submit": may_submit(actor)})


@takes_form
def save(request: HttpRequest) -> HttpResponse:
    """Saves the posted job form as a template, without submitting a job."""
    form = build_job_form(request, JobForm)
    if form.is_valid():
        with form.showing_refusals():
            values = {"job": form.values(), "shared": "for_team" in request.POST}
            try:
                template, is_new = save_template(
                    values, actor=actor_of(request), check=lambda old: confirm(request, _question("Replace", old))
                )
            except Forbidden as refusal:  # the name is that of another's template, and a different one would do
                raise Invalid({"name": refusal.detail}) from None
            whose = f"{template.tenant}’s" if template.shared else "your"
            messages.success(request, f"{'Saved' if is_new else 'Replaced'} {whose} {template}. No job was submitted.")
            return redirect(f"{reverse('job-new')}?template={template.pk}")
    return render_job_form(request, form)


@require_POST
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    actor = actor_of(request)
    template = get_object_or_404(JobTemplate.objects.visible_to(actor), pk=pk)
    with confirming(request, _question("Delete", template, reverse("job-templates"))):
        delete_template(template, actor=actor)
    return redirect("job-templates")


def _question(verb: str, template: JobTemplate, back: str = "") -> Question:
    whose = f"{template.tenant}’s" if template.shared else "your"
    saved = f"{template.saved_by} saved it at {timezone.localtime(template.saved_at):%H:%M:%S on %-d %b %Y}"
    return Question(f"{verb} {whose} {template}?", [f"{saved}. What it holds cannot be brought back."], verb, back)
