"""The form that adds a team or a department with its quotas, and previews its Kubernetes objects."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from scheduling.actions.tenants.create import add_tenant
from scheduling.control.tenants.preview import preview_tenant
from scheduling.forms.tenants import NewTenantForm
from scheduling.views.fleet.pools import sum_guarantees
from tenants.models import Pool
from tenants.views.pages import form_data, get_admin_actor, takes_form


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
