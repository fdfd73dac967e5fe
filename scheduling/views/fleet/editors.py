"""An admin's forms for clusters, pools and tiers. Each creates one if the URL has no name, or can remove one."""

import math
from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from scheduling.actions.fleet.removal import remove_cluster, remove_pool, remove_tier
from scheduling.models import Attempt, Job
from scheduling.views.jobs.confirmation import question_listing_jobs
from tenants.actions.fleet import save_cluster, save_pool, save_tier
from tenants.formats.units import format_duration
from tenants.formats.wording import join_truncated
from tenants.forms.edits import PlatformForm
from tenants.forms.fleet import ClusterForm, PoolForm, TierForm
from tenants.hardware.simulated_fleet import declared_nodes
from tenants.models import Cluster, Pool, Tier
from tenants.models.named import Named
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import form_data, get_admin_actor, prefilled, takes_form

REMOVALS: dict[str, tuple[type[Named], Callable[..., None], str]] = {
    "cluster": (Cluster, remove_cluster, "The portal forgets its nodes and settings. Nothing in the cluster changes."),
    "pool": (Pool, remove_pool, "Its nodes take no jobs until another pool holds them."),
    "tier": (Tier, remove_tier, "A job or template that names it is refused from now on."),
}


@takes_form
def edit_cluster(request: HttpRequest, name: str | None = None) -> HttpResponse:
    return _edit(request, Cluster, name, ClusterForm, save_cluster)


@takes_form
def edit_pool(request: HttpRequest, name: str | None = None) -> HttpResponse:
    return _edit(
        request, Pool, name, PoolForm, save_pool, **prefilled(request, "cluster", "model", "selector", "resource")
    )


@takes_form
def edit_tier(request: HttpRequest, name: str | None = None) -> HttpResponse:
    return _edit(request, Tier, name, TierForm, save_tier)


def _edit(
    request: HttpRequest,
    model: type[Named],
    name: str | None,
    form_class: type[PlatformForm[Any]],
    save: Callable[..., Named],
    /,
    **suggested: Any,
) -> HttpResponse:
    actor, noun = get_admin_actor(request), model._meta.verbose_name
    row = get_object_or_404(model, name=name) if name else None
    form = form_class(form_data(request), row) if row else form_class(form_data(request), model(), **suggested)
    if form.is_valid():
        with form.showing_refusals():
            with form.unchanged():
                saved = save(row, form.values(), actor=actor)
                if row:
                    confirm(request, _question(form.row, saved))
            messages.success(request, f"Saved {noun} {saved}.")
            return redirect(_page_url(saved))
    title, submit = (f"Edit {noun} {row}", "Save") if row else (f"New {noun}", f"Create {noun}")
    removal = {"noun": noun, "remove_url": row and reverse(f"{noun}-remove", args=[name])}
    context = {"form": form, "title": title, "submit": submit, "back": _page_url(row), **removal}
    return render(request, "fleet/editor.html", context)


@require_POST
def remove(request: HttpRequest, noun: str, name: str) -> HttpResponse:
    actor, (model, remove_row, effect) = get_admin_actor(request), REMOVALS[noun]
    row, back = get_object_or_404(model, name=name), reverse(f"{noun}-edit", args=[name])
    with confirming(request, Question(f"Remove {noun} {name}?", [effect], f"Remove {noun}", back=back)):
        remove_row(row, actor=actor)
    messages.success(request, f"Removed {noun} {name}.")
    return redirect("fleet")


def _page_url(row: Named | None) -> str:
    is_real_cluster = isinstance(row, Cluster) and not row.is_simulated
    return reverse("cluster", args=[str(row)]) if is_real_cluster else reverse("fleet")


def _question(old: Named, new: Named) -> Question | None:
    """Returns a question if the change could stop or strand jobs that have started."""
    live = Attempt.objects.live()
    if isinstance(old, Tier) and isinstance(new, Tier):
        effects, live = _tier_effects(old, new), live.filter(job__tier=new)
    elif isinstance(old, Pool) and isinstance(new, Pool):
        effects, live = _pool_effects(old, new), live.filter(pool=new)
    elif isinstance(old, Cluster) and isinstance(new, Cluster):
        effects, live = _cluster_effects(old, new), live.filter(job__cluster=new)
    jobs = Job.objects.filter(pk__in=live.values("job"))
    title = f"Save {new._meta.verbose_name} {new}?"
    return question_listing_jobs(title, effects, "Save", jobs) if effects and jobs.exists() else None


def _tier_effects(old: Tier, new: Tier) -> list[str]:
    effects = []
    if new.preemptible and not old.preemptible:
        effects.append("Its running jobs can be preempted from now on.")
    if new.idle_timeout_s and new.idle_timeout_s < (old.idle_timeout_s or math.inf):
        effects.append(f"A running job whose GPUs are idle for {format_duration(new.idle_timeout_s)} is stopped.")
    return effects


def _pool_effects(old: Pool, new: Pool) -> list[str]:
    effects = []
    if not new.selector.items() <= old.selector.items():
        effects.append(f"Nodes without {new.selector_text} leave the pool, and its jobs can no longer start on them.")
    if new.resource != old.resource:
        effects.append(f"Its nodes’ GPUs count only if they are offered as {new.resource}, not as {old.resource}.")
    return effects


def _cluster_effects(old: Cluster, new: Cluster) -> list[str]:
    effects = []
    if (old.kubeconfig, old.context) != (new.kubeconfig, new.context):
        effects.append(
            "If the new kubeconfig or context leads to another cluster, the running jobs are taken for lost."
        )
    if old.queueing != new.queueing:
        effects.append(f"Jobs that are running were launched for {old.queueing} queueing, not for {new.queueing}.")
    if old.model_label != new.model_label:
        effects.append(f"Nodes without the label {new.model_label} leave their pools.")
    if gone := sorted(name for name, _, _ in _simulated_nodes(old) - _simulated_nodes(new)):
        effects.append(f"These nodes go or change their GPUs, which stops the jobs on them: {join_truncated(gone)}.")
    return effects


def _simulated_nodes(cluster: Cluster) -> set[tuple[str, str, object]]:
    return {(node.name, node.model, node.group.get("gpus")) for node in declared_nodes(cluster.fleet, (), "")}
