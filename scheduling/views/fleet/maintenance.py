"""The pages that list, plan and end maintenance windows."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.fleet.maintenance import draft_maintenance, end_maintenance, plan_maintenance
from scheduling.forms.fleet import MaintenanceForm
from scheduling.models import Maintenance
from scheduling.queries.fleet.disruption import preview_maintenance
from scheduling.queries.fleet.maintenance import list_window_extents
from scheduling.views.fleet.cordons import get_target, report_reopening
from tenants.actor import Actor
from tenants.formats.time_zones import format_local_minute
from tenants.models import Cluster
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import form_data, get_admin_actor, paginate, referring_page, render_form, takes_form

INTRO = (
    "No job is placed on these nodes unless it should be done in time. Those still there get notice one grace period "
    "before the start, and go back to their place in the queue. If any are running, you see them first."
)
ONLY_A_NOTICE = "Fairway only observes {}: it tells the teams, but stops no job and closes no node. Use kubectl drain."


@require_safe
def windows(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    page = paginate(request, Maintenance.objects.unexpired(now).select_related("cluster"))
    return render(request, "fleet/maintenance.html", {"page": page, "window_extents": list_window_extents(page, now)})


@takes_form
def plan(request: HttpRequest) -> HttpResponse:
    actor = get_admin_actor(request)
    target = get_target(request, request.GET["cluster"]) if "cluster" in request.GET else None
    form = MaintenanceForm(form_data(request), **({"cluster": target.cluster, "nodes": target.names} if target else {}))
    back = target.url if target else reverse("fleet")
    if form.is_valid():
        with form.showing_refusals():
            confirm(request, _question(draft_maintenance(form.values(), actor=actor), actor))
            [window_extent] = list_window_extents([plan_maintenance(form.values(), actor=actor)], timezone.now())
            if (cluster := window_extent.window.cluster).is_managed:
                begun = "has begun" if window_extent.under_way else "is planned"
                messages.success(request, f"Maintenance {begun} for {window_extent.extent}.")
            else:
                messages.warning(
                    request, f"Maintenance is announced for {window_extent.extent}. {ONLY_A_NOTICE.format(cluster)}"
                )
            return redirect(back)
    clusters = [target.cluster] if target else Cluster.objects.all()
    notes = [ONLY_A_NOTICE.format(cluster) for cluster in clusters if not cluster.is_managed]
    intro = " ".join([INTRO, *notes] if len(notes) < len(clusters) else notes)
    return render_form(request, form, title="Plan maintenance", submit="Plan it", back=back, intro=intro)


def _question(window: Maintenance, actor: Actor) -> Question | None:
    """Returns the question to ask before a window that stops jobs.

    The counts are in the table and not among the effects, or a busy cluster would never stop asking again.
    """
    stopped = preview_maintenance(actor, window, timezone.now())
    if not stopped.jobs:
        return None
    if stopped.at_once:
        effect, submit = "Running jobs get notice as soon as you agree.", "Stop them and plan it"
    else:
        effect, submit = (
            f"Jobs still there at {format_local_minute(window.starts_at)} are stopped, with notice.",
            "Plan it",
        )
    title = f"Plan maintenance in {window.cluster}, which stops jobs?"
    closed = (
        f"It closes {', '.join(window.nodes)[:200] or 'the whole cluster'} until {format_local_minute(window.ends_at)}."
    )
    return Question(title, [closed, effect], submit, template="fleet/disruption.html", context={"disruption": stopped})


@require_POST
def end(request: HttpRequest, pk: int) -> HttpResponse:
    actor = get_admin_actor(request)
    [window_extent] = list_window_extents([get_object_or_404(Maintenance, pk=pk)], timezone.now())
    effects = [f"It is for: {window_extent.window.reason}"]
    if window_extent.window.cluster.is_managed:
        effects.insert(0, "Its nodes are open to jobs again, unless they are closed for another reason.")
    confirm(request, Question("End this maintenance?", effects, "End it", referring_page(request)))
    end_maintenance(window_extent.window, actor=actor)
    if window_extent.under_way:
        report_reopening(request, "The maintenance is over.", window_extent.window.cluster, window_extent.nodes)
    else:
        messages.success(request, "The maintenance is called off.")
    return redirect("fleet")
