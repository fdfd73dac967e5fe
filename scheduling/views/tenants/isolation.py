"""The page that shows what a tenant has to itself, and what it shares with others."""

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from scheduling.queries.quotas.isolation import build_isolation_report
from scheduling.views.tenants.tenant_pages import tenant_tabs_context
from tenants.access import actor_of
from tenants.views.pages import get_tenant_or_404, render_live


@require_safe
def page(request: HttpRequest, name: str) -> HttpResponse:
    tenant = get_tenant_or_404(request, name)
    frame, found = (
        tenant_tabs_context(request, tenant),
        build_isolation_report(actor_of(request), tenant, timezone.now()),
    )
    sharing = {each.kind: each for each in found.shared}
    return render_live(request, "tenants/isolation.html", {"isolation": found, **frame, **sharing})
