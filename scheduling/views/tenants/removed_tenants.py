"""The list of removed teams and departments, and restoring one."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.tenants.restore import preview_restore, restore_tenant
from tenants.access import actor_of
from tenants.models import Tenant
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import get_admin_actor, get_tenant_or_404, paginate


@require_safe
def removed(request: HttpRequest) -> HttpResponse:
    tenants = Tenant.objects.visible_to(get_admin_actor(request)).removed().select_related("parent")
    return render(request, "tenants/removed_tenants.html", {"page": paginate(request, tenants)})


@require_POST
def restore(request: HttpRequest, name: str) -> HttpResponse:
    actor, tenant = actor_of(request), get_tenant_or_404(request, name)
    effects = preview_restore(tenant, actor=actor)
    confirm(request, Question(f"Restore {tenant}?", effects, f"Restore {tenant}", back=reverse("removed-tenants")))
    restore_tenant(tenant, actor=actor)
    messages.success(request, f"Restored {tenant}. Give it a quota and members.")
    return redirect("tenant", name)
