"""The page of the audit log."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from tenants.access import actor_of
from tenants.forms.filters import AuditFilter
from tenants.models import AuditEntry
from tenants.views.pages import paginate_long, render_live
from tenants.views.paging import search_results


@require_safe
def audit(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    filters = AuditFilter(request.GET, actor)
    entries = filters.filter_queryset(AuditEntry.objects.visible_to(actor).select_related("tenant", "reverted_by"))
    if request.GET.get("q") or request.GET.get("actor"):
        entries = search_results(entries)
    return render_live(request, "accounts/audit.html", {"filters": filters, "page": paginate_long(request, entries)})
