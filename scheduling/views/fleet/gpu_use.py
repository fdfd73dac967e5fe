"""An admin's page of allocated GPUs that are idle, and the forms for idle exemptions and GPU faults."""

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.fleet.node_health import clear_fault
from scheduling.actions.jobs.idle import end_exemption, exempt_job
from scheduling.forms.fleet import ExemptionForm
from scheduling.models import GpuFault, Job, TelemetryStatus
from scheduling.queries.fleet.gpu_use import list_job_uses, list_node_uses, list_team_uses
from scheduling.views.fleet.cordons import report_reopening
from tenants.access import actor_of
from tenants.models import Cluster
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import form_data, get_admin_actor, referring_page, render_form, render_live, takes_form

MAX_TEAMS, MAX_BUSY_JOBS, MAX_IDLE_JOBS, NODES_A_PAGE = 10, 10, 100, 20


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    actor, now = get_admin_actor(request), timezone.now()
    jobs = list_job_uses(actor, now)
    idle = [use for use in jobs if use.state == "idle"]
    teams = [use for use in list_team_uses(actor, now) if use.tenant.is_team and use.held]
    clusters = list(Cluster.objects.all())
    context = {
        "held": sum(use.held for use in jobs),
        "measured": sum(use.measured for use in jobs),
        "unmeasured_gpus": sum(use.held - use.measured for use in jobs),
        "used": sum(use.used or 0 for use in jobs),
        "idle_gpus": sum(use.held for use in idle),
        "idle_count": len(idle),
        "idle_jobs": idle[:MAX_IDLE_JOBS],
        "gpu_uses": sorted(teams, key=lambda use: -(use.unused or 0))[:MAX_TEAMS],
        "other_jobs": [use for use in jobs if use.state != "idle"][:MAX_BUSY_JOBS],
        "page": Paginator(list_node_uses(actor, jobs, now), NODES_A_PAGE).get_page(request.GET.get("page")),
        "faults": GpuFault.objects.open().select_related("node__cluster"),
        "unmeasured": TelemetryStatus.objects.exclude(error="").select_related("cluster").defer("nodes"),
        "unconnected": [cluster for cluster in clusters if not cluster.has_telemetry],
        "simulated": [cluster.name for cluster in clusters if cluster.simulates_telemetry],
    }
    return render_live(request, "fleet/gpu_use/overview.html", context)


@takes_form
def exempt(request: HttpRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(Job.objects.visible_to(actor_of(request)), pk=pk)
    actor, form = get_admin_actor(request), ExemptionForm(form_data(request))
    if form.is_valid():
        with form.showing_refusals():
            exempt_job(job, form.values(), actor=actor)
            return redirect("job", pk)
    intro = "It will not be stopped for leaving its GPUs idle, nor keep its team from borrowing."
    back = reverse("job", args=[pk])
    return render_form(request, form, title=f"Exempt {job.name}", submit="Exempt it", back=back, intro=intro)


@require_POST
def unexempt(request: HttpRequest, pk: int) -> HttpResponse:
    actor = actor_of(request)
    job = get_object_or_404(Job.objects.visible_to(actor), pk=pk)
    effects, back = ["If its GPUs are idle, it is warned and then stopped."], reverse("job", args=[pk])
    with confirming(request, Question(f"End the exemption of {job.name}?", effects, "End it", back)):
        end_exemption(job, actor=actor)
    return redirect("job", pk)


@require_POST
def clear(request: HttpRequest, pk: int) -> HttpResponse:
    actor = get_admin_actor(request)
    fault = get_object_or_404(GpuFault.objects.select_related("node"), pk=pk)
    effects = [f"Clear it only if the GPU has been reset or replaced. Jobs may start on {fault.node} at once."]
    confirm(request, Question(f"Clear XID {fault.xid} on {fault.node}?", effects, "Clear", referring_page(request)))
    clear_fault(fault, actor=actor)
    report_reopening(request, f"Cleared XID {fault.xid} on {fault.node}.", fault.node.cluster, [fault.node.name])
    return redirect("gpu-use")
