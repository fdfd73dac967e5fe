"""The full lists behind the overview's "Needs you" and "Needs attention" cards."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.jobs.dismissals import dismiss_failures
from scheduling.queries.alerts.ranking import list_admin_alerts
from scheduling.queries.fleet.pool_load import list_pool_loads
from scheduling.queries.jobs.alerts import list_job_alerts
from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.access import actor_of
from tenants.views.pages import PAGE_SIZE, get_admin_actor, render_live


@require_safe
def needs_you(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    page = Paginator(list_job_alerts(actor_of(request), now), PAGE_SIZE).get_page(request.GET.get("page"))
    return render_live(request, "home/needs_you.html", {"alerts": page, "page": page, "shown_at": now.isoformat()})


@require_POST
def dismiss(request: HttpRequest) -> HttpResponse:
    values = {name: request.POST[name] for name in ("job", "sweep", "until") if name in request.POST}
    count = dismiss_failures(values, actor=actor_of(request))
    messages.success(request, f"Dismissed {count:,} failure{pluralize(count)}.")
    return redirect("needs-you" if "page" in request.POST else "home")


@require_safe
def attention_group(request: HttpRequest, key: str) -> HttpResponse:
    """Lists the alerts that one line of "Needs attention" groups. It is empty once they are too few to be grouped."""
    actor, now = get_admin_actor(request), timezone.now()
    found = list_admin_alerts(actor, list_quota_usage(actor, now), list_pool_loads(), now)
    group = next((alert for alert in found if alert.key == key), None)
    page = Paginator(group.members if group else (), PAGE_SIZE).get_page(request.GET.get("page"))
    return render_live(request, "home/admin_alert_group.html", {"group": group, "attention": page, "page": page})
