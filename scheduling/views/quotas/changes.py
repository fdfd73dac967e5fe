"""The pages that edit, move, remove and revert quotas, each with a preview of the jobs that could then be reclaimed.

A preview is a POST, since it makes the change and rolls it back.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST

from scheduling.control.tenants.quota_moves import move_quota
from scheduling.forms.tenants import QuotaMoveForm
from scheduling.queries.quotas.previews import Preview, preview_change
from tenants.access import actor_of
from tenants.actions.reverts import changes_to_revert, revert
from tenants.actions.tenants import remove_quota, save_tenant, set_quota
from tenants.actor import Actor, Role
from tenants.errors import Conflict
from tenants.formats.wording import join_truncated
from tenants.forms.base import SpecForm
from tenants.forms.edits import PlatformForm
from tenants.forms.tenant import QuotaForm, TenantForm, get_or_build_quota
from tenants.models import AuditEntry, Membership, Pool, Tenant
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import form_data, get_admin_actor, get_tenant_or_404, prefilled, takes_form


@takes_form
def edit_quota(request: HttpRequest, name: str, pool_name: str) -> HttpResponse:
    tenant, actor = get_tenant_or_404(request, name), get_admin_actor(request)
    pool = get_object_or_404(Pool, name=pool_name)
    form, save = (
        QuotaForm(form_data(request), get_or_build_quota(tenant, pool)),
        partial(set_quota, tenant, pool, actor=actor),
    )
    if form.is_valid():
        with form.showing_refusals():
            question = _question(f"Save the quota of {form.row}?", "Save quota", _preview(form, save, actor))
            with form.unchanged(), confirming(request, question):
                save(form.values())
            messages.success(request, f"Saved the quota of {form.row}.")
            return redirect("tenant", name)
    context = {
        "form": form,
        "quota": form.row,
        "title": f"Quota of {form.row}",
        "intro": "This is the standing quota. Grants from approved requests come on top of it.",
        "submit": "Save quota",
        "preview_url": reverse("quota-preview", args=[name, pool_name]),
        "back": reverse("tenant", args=[name]),
    }
    return render(request, "quotas/quota_form.html", context)


@require_POST
def preview_edit(request: HttpRequest, name: str, pool_name: str) -> HttpResponse:
    tenant, actor = get_tenant_or_404(request, name), get_admin_actor(request)
    pool = get_object_or_404(Pool, name=pool_name)
    form = QuotaForm(request.POST, get_or_build_quota(tenant, pool))
    return _panel(request, form, lambda: _preview(form, partial(set_quota, tenant, pool, actor=actor), actor))


@takes_form
def edit_tenant(request: HttpRequest, name: str) -> HttpResponse:
    tenant, actor = get_tenant_or_404(request, name), get_admin_actor(request)
    form, save = TenantForm(form_data(request), tenant), partial(_save_tenant, tenant.pk, actor=actor)
    if form.is_valid():
        with form.showing_refusals():
            tenant.require_not_removed()
            preview = _preview(form, save, actor)
            with form.unchanged():
                before = _roles_in(form.row)
                after = _roles_in(save(form.values()))
                confirm(request, _question(f"Save {tenant}?", "Save", preview, _lost_roles(tenant, before, after)))
            messages.success(request, f"Saved {tenant.kind} {tenant}.")
            return redirect("tenant", name)
    context = {"form": form, "title": f"Edit {tenant}", "submit": "Save", "back": reverse("tenant", args=[name])}
    context["preview_url"] = reverse("tenant-edit-preview", args=[name])
    return render(request, "quotas/previewed_form.html", context)


@require_POST
def preview_tenant_edit(request: HttpRequest, name: str) -> HttpResponse:
    """Previews an edit to a tenant, since changing its department changes who may reclaim from whom."""
    tenant, actor = get_tenant_or_404(request, name), get_admin_actor(request)
    form = TenantForm(request.POST, tenant)
    return _panel(request, form, lambda: _preview(form, partial(_save_tenant, tenant.pk, actor=actor), actor))


def _save_tenant(pk: int, values: Any, *, actor: Actor) -> Tenant:
    """Saves a fresh instance of the tenant, so that a preview does not alter the form's own."""
    return save_tenant(Tenant.objects.get(pk=pk), values, actor=actor)


def _roles_in(tenant: Tenant) -> dict[str, str]:
    """Returns each person's highest role in a tenant, with those that come from its departments."""
    roles: dict[str, str] = {}
    for username, role in Membership.objects.filter(tenant__in=tenant.lineage()).values_list("user__username", "role"):
        roles[username] = Role.highest([role, roles.get(username, "")])
    return roles


def _lost_roles(tenant: Tenant, before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    lost = sorted(name for name, role in before.items() if Role.highest([role, after.get(name, "")]) != after.get(name))
    return [
        f"These people lose their role in {tenant}: {join_truncated([f'{name} ({before[name]})' for name in lost])}."
    ] * bool(lost)


def _preview(form: PlatformForm[Any], save: Callable[[Any], object], actor: Actor) -> Preview:
    form.refuse_if_changed()
    return preview_change(partial(save, form.values()), actor=actor)


def _question(title: str, submit: str, preview: Preview, effects: Sequence[str] = ()) -> Question | None:
    """Returns the question to confirm a change, or None if it affects no job and has no other `effects`."""
    if not (effects or preview.hinders_jobs):
        return None
    return Question(title, effects, submit, template="quotas/preview.html", context={"preview": preview})


@require_POST
def remove(request: HttpRequest, name: str, pool_name: str) -> HttpResponse:
    tenant, actor = get_tenant_or_404(request, name), get_admin_actor(request)
    pool = get_object_or_404(Pool, name=pool_name)
    removal = partial(remove_quota, tenant, pool, actor=actor)
    question = Question(
        f"Remove the quota of {tenant} in {pool}?",
        effects=[],
        submit="Remove quota",
        back=reverse("quota-edit", args=[name, pool_name]),
        template="quotas/preview.html",
        context={"preview": preview_change(removal, actor=actor)},
    )
    confirm(request, question)
    removal()
    messages.success(request, f"Removed the quota of {tenant} in {pool}.")
    return redirect("tenant", name)


@takes_form
def move(request: HttpRequest) -> HttpResponse:
    actor = get_admin_actor(request)
    others = Tenant.objects.not_removed().teams().exclude(name=request.GET.get("giver", "").replace("\0", ""))
    suggested = {"taker": others.values_list("name", flat=True).last()} | prefilled(request, "giver", "taker", "pool")
    form = QuotaMoveForm(form_data(request), **suggested)
    if form.is_valid():
        with form.showing_refusals():
            values = form.values()
            title = f"Move quota from {values.get('giver')} to {values.get('taker')}?"
            preview = move_quota(values, actor=actor, dry_run=True)
            jobs = [each.job for each in preview.exposed if each.job.pk in preview.drained]
            effects = (
                [f"These get notice at once: {join_truncated(sorted(jobs, key=lambda job: job.pk))}."] if jobs else []
            )
            confirm(request, _question(title, "Move quota", preview, effects))
            drained = len(move_quota(values, actor=actor).drained)
            notice = f" {drained} job{pluralize(drained, ' has,s have')} been given notice." if drained else ""
            messages.success(request, f"Moved quota from {values['giver']} to {values['taker']}.{notice}")
            return redirect("teams")
    return render(request, "quotas/move.html", {"form": form})


@require_POST
def preview_move(request: HttpRequest) -> HttpResponse:
    actor = get_admin_actor(request)
    if not request.POST.get("gpus"):
        return render(request, "quotas/preview.html")
    form = QuotaMoveForm(request.POST)
    return _panel(request, form, lambda: move_quota(form.values(), actor=actor, dry_run=True))


def _panel(request: HttpRequest, form: SpecForm, preview_of: Callable[[], Preview]) -> HttpResponse:
    """Renders the preview panel beside a form, or the form's errors."""
    preview = None
    if form.is_valid():
        with form.showing_refusals():
            preview = preview_of()
    return render(request, "quotas/preview.html", {"preview": preview, "form": form})


@require_POST
def revert_entry(request: HttpRequest, pk: int) -> HttpResponse:
    """Reverts an audited change, after showing what that would do."""
    entry = get_object_or_404(AuditEntry.objects.visible_to(actor_of(request)), pk=pk)
    actor = get_admin_actor(request)
    try:
        context: dict[str, Any] = {
            "entry": entry,
            "preview": preview_change(partial(revert, entry, actor=actor), actor=actor),
        }
        changes = changes_to_revert(entry)
        title = "Revert this change?" if changes == [entry] else "Revert everything that was changed with it?"
        context |= {"changes": [] if changes == [entry] else changes[::-1]}
        confirm(request, Question(title, [], "Revert", reverse("audit"), "quotas/revert.html", context))
        revert(entry, actor=actor)
    except Conflict as refusal:
        refused = {"entry": entry, "refusal": refusal}
        return render(request, "quotas/revert_refused.html", refused, status=refusal.status)
    whole = "" if changes == [entry] else ", and all that was changed with it"
    messages.success(request, f"Reverted {entry.action} of {entry.target}{whole}.")
    return redirect("audit")
