"""The form that adds a team or a department, the list of removed ones, and restoring one."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.tenants.lifecycle import add_tenant, preview_restore, restore_tenant
from scheduling.control.tenants.preview import preview_tenant
from scheduling.forms.tenants import NewTenantForm
from scheduling.views.fleet.pools import sum_guarantees
from tenants.access import actor_of
from tenants.models import Pool, Tenant
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import form_data, get_admin_actor, get_tenant_or_404, paginate, takes_form


@takes_form
def new_tenant(request: HttpRequest) -> HttpResponse:
    actor, promised = get_admin_actor(request), sum_guarantees(timezone.now())
    pools = Pool.objects.select_related("cluster")
    unpromised = {pool: None if pool.gpus is None else max(0, pool.gpus - promised[pool.pk]) for pool in pools}
    form, previews = NewTenantForm(form_data(request), unpromised), None
    if form.is_valid():
        with form.showing_refusals():
            if "preview" in request.POST:
                previews = preview_tenant(form.values(), actor=actor)
            else:
                tenant = add_tenant(form.values(), actor=actor)
                messages.success(request, f"Saved {tenant.kind} {tenant}.")
                return redirect("tenant", tenant.name)
    return render(request, "tenants/new_tenant.html", {"form": form, "previews": previews})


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
