"""A team's queue, in which its lead reorders and cancels jobs."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize

from scheduling.actions.jobs.team_queue import cancel_all_team_jobs, cancel_team_jobs, draft_cancel_all, reorder_job
from scheduling.forms.tenants import ReorderForm
from scheduling.models import Job
from scheduling.queries.jobs.sweeps import HELD
from scheduling.queries.queue.publisher import get_waits
from scheduling.queries.queue.team_queue import list_team_queue, preview_reorder
from scheduling.specs.job_changes import CancellationSpec
from scheduling.views.jobs.confirmation import question_listing_jobs
from scheduling.views.tenants.tenant_pages import tenant_tabs_context
from tenants.access import actor_of
from tenants.actor import Role
from tenants.errors import Conflict, Invalid
from tenants.forms.base import GO_BACK
from tenants.hardware.accelerators import round_gpus
from tenants.models import Tenant
from tenants.specs.base import validated
from tenants.views.confirmation import confirm, confirming
from tenants.views.pages import PAGE_SIZE, form_data, get_tenant_or_404, takes_form

STAGES = {"waiting": "Waiting", "running": "Running", HELD: "Held by a sweep"}
FINAL = "Those that run are stopped, and none of them starts again. This cannot be undone."


@takes_form
def queue(request: HttpRequest, name: str) -> HttpResponse:
    actor, team = actor_of(request), get_tenant_or_404(request, name)
    person, stage = request.GET.get("person", ""), request.GET.get("stage", "")
    typed = form_data(request) or QueryDict()
    chosen, note, problem = typed.getlist("jobs"), typed.get("note", ""), ""
    if request.method == "POST" and GO_BACK not in request.POST:
        actor.require(Role.LEAD, team.pk)
        try:
            if "everything" in typed:
                _cancel_all(request, team, {"note": note} | ({"submitted_by": person} if person else {}))
            else:
                _cancel_chosen(request, team, {"jobs": chosen, "note": note})
        except (Invalid, Conflict) as refusal:
            problem = refusal.detail
        else:
            return redirect(request.get_full_path())
    places = list_team_queue(actor, team)
    theirs = [place for place in places if person in ("", place.job.submitted_by)]
    shown = [place for place in theirs if stage not in STAGES or place.stage == stage]
    page = Paginator(shown, PAGE_SIZE).get_page(request.GET.get("page"))
    waits = get_waits((place.job for place in page), allow_pending=True)
    context = {
        "page": page,
        "rows": [(place, waits.get(place.job.pk), str(place.job.pk) in chosen) for place in page],
        "gpus": round_gpus(sum(place.gpus for place in shown)),
        "unfinished": len(theirs),
        "people": sorted({place.job.submitted_by for place in places} | {person} - {""}),
        "person": person,
        "stages": STAGES,
        "stage": stage if stage in STAGES else "",
        "note": note,
        "problem": problem,
    }
    return render(request, "tenants/queue.html", tenant_tabs_context(request, team) | context)


def _cancel_chosen(request: HttpRequest, team: Tenant, values: dict[str, object]) -> None:
    chosen, unfinished = validated(CancellationSpec(data=values))["jobs"], team.jobs.unfinished()
    others, effects = unfinished.exclude(pk__in=chosen), [FINAL]
    if others.exists():
        effects.append("The team has other unfinished jobs, which carry on. To end those too, choose Cancel all.")
    if others.throttled().exists():
        effects.append("Some of those are held by a sweep, and start as its other jobs end.")
    title = f"Cancel the {len(chosen):,} chosen job{pluralize(len(chosen))}?"
    with confirming(request, question_listing_jobs(title, effects, "Cancel them", unfinished.filter(pk__in=chosen))):
        cancelled = cancel_team_jobs(team, values, actor=actor_of(request))
    messages.success(request, f"Cancelled {len(cancelled):,} job{pluralize(len(cancelled))}.")


def _cancel_all(request: HttpRequest, team: Tenant, values: dict[str, str]) -> None:
    actor = actor_of(request)
    jobs, _ = draft_cancel_all(team, values, actor=actor)
    whose = f"{values['submitted_by']} in {team}" if "submitted_by" in values else team
    effects = ["That is all of them, on every page, with those that their sweeps hold.", FINAL]
    confirm(
        request, question_listing_jobs(f"Cancel every unfinished job of {whose}?", effects, "Cancel them all", jobs)
    )
    done = cancel_all_team_jobs(team, values, actor=actor)
    messages.success(request, f"Cancelled {done['cancelled']:,} job{pluralize(done['cancelled'])}.")
    if left := done["left_running"]:
        messages.warning(request, f"{left:,} still run in a cluster that is only observed. Delete them with kubectl.")


@takes_form
def reorder(request: HttpRequest, pk: int) -> HttpResponse:
    """Previews a change to a job's tier or position on GET, and makes it on POST.

    The choice is in the URL, so that what is confirmed is what was previewed.
    """
    actor = actor_of(request)
    job = get_object_or_404(Job.objects.visible_to(actor).select_related("tenant", "tier", "cluster"), pk=pk)
    actor.require(Role.LEAD, job.tenant_id)
    choice = form_data(request) or request.GET.copy()
    if "tier" not in choice:
        choice = choice.copy()
        choice.update({"tier": job.tier.name, "front": "on"})
    form, preview = ReorderForm(choice, job), None
    if form.is_valid():
        with form.showing_refusals():
            if request.method == "POST":
                with form.unchanged():
                    reorder_job(job, form.values(), actor=actor)
                messages.success(request, f"Reordered {job}.")
                return redirect("team-queue", job.tenant.name)
            form.refuse_if_changed()
            preview = preview_reorder(job, form.values(), actor=actor)
    return render(request, "tenants/reorder.html", {"job": job, "form": form, "preview": preview})
