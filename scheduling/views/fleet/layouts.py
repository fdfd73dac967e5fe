"""An admin's pages for MIG layouts: the overview, the editor, and each layout change."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe
from django_htmx.http import replace_url

from scheduling.actions.fleet.layouts import (
    cancel_layout_change,
    reopen_node,
    request_layout,
    require_device_plugin,
    require_nvidia,
    retry_layout_change,
)
from scheduling.forms.layout import Draft, LayoutForm, layout_digests
from scheduling.models import Job, LayoutChange, LayoutStep, Node
from scheduling.queries.fleet.layouts import draw_card, draw_layout, group_nodes_by_layout
from scheduling.queries.fleet.nodes import list_node_statuses
from scheduling.queries.fleet.recommendations import list_all_recommendations
from scheduling.views.fleet.cordons import report_reopening
from scheduling.views.jobs.confirmation import question_listing_jobs
from tenants.actor import Actor
from tenants.errors import Refusal
from tenants.formats.wording import join_truncated
from tenants.hardware.accelerators import GPU_RESOURCE, get_card
from tenants.hardware.mig_layouts import Layout
from tenants.models import Pool
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import form_data, get_admin_actor, prefilled, render_live, takes_form

MAX_ENDED, MAX_ALERTS = 10, 3
SETTINGS = ("kind", "replicas", "preempt", "timeout", "reason")
LONGEST_QUERY = 3900


def layout_errors() -> dict[str, Any]:
    """Returns the failed steps of open layout changes, and the nodes that ended changes have left closed."""
    failed = LayoutStep.objects.open().filter(state=LayoutStep.State.FAILED).select_related("change__cluster")
    in_hand = set(LayoutStep.objects.open().values_list("change__cluster", "node"))
    closed = Node.objects.filter(recut=Node.Reconfiguration.FAILED).select_related("cluster")
    return {
        "failed_steps": failed[:MAX_ALERTS],
        "stranded_nodes": [node for node in closed if (node.cluster_id, node.name) not in in_hand],
    }


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    get_admin_actor(request)
    changes = LayoutChange.objects.select_related("cluster").prefetch_related("steps")
    foreign = list(Pool.objects.exclude(resource=GPU_RESOURCE))
    nodes = Node.objects.exclude(gpus=0, split_cards=0).select_related("cluster")
    context = {
        "groups": group_nodes_by_layout(node for node in nodes if not node.pool_among(foreign)),
        "changes": [*changes.open(), *changes.exclude(state__in=LayoutChange.OPEN)[:MAX_ENDED]],
        "recommendations": [
            (recommendation, layout_digests([recommendation.node]))
            for recommendation in list_all_recommendations(timezone.now())
        ],
        **layout_errors(),
    }
    return render_live(request, "fleet/layouts/overview.html", context)


@takes_form
def editor(request: HttpRequest, pk: int) -> HttpResponse:
    """Edits the layout of a node and others like it. The URL holds the draft, so a reload or a link keeps it."""
    actor, node = get_admin_actor(request), get_object_or_404(Node.objects.exclude(gpus=0, split_cards=0), pk=pk)
    require_device_plugin(node.cluster)
    require_nvidia(node.cluster, [node])
    if texts := (request.POST or request.GET).getlist("card"):
        draft = Draft.read(node, texts)
    else:
        draft = Draft(get_card(node.model), (node.layout or Layout.whole(node.cards)).mixes)
    if edit := re.fullmatch(r"(\w+) ([0-9]{1,4}) ?(.*)", request.POST.get("edit", "")):
        index = min(int(edit[2]), node.cards - 1)
        focus = {"focus_card": index, "focus_profile": edit[3]} if edit[1] == "remove" else {}
        draft = draft.edited(edit[1], index, edit[3])
        return replace_url(
            render(request, "fleet/layouts/cards.html", _drawn(draft) | focus), _address_of(request, draft)
        )
    alike = {row.name: row for row in node.cluster.nodes.filter(model=node.model) if row.cards == node.cards}
    start = None if texts else node.layout
    suggested = prefilled(request, *SETTINGS) | {"node": request.GET.getlist("node") or [node.name]}
    form = LayoutForm(form_data(request), list(alike.values()), start, **suggested)
    if form.is_valid():
        values = form.cleaned_data
        try:
            with transaction.atomic():
                change = request_layout(
                    [alike[name] for name in values["node"]],
                    form.layout(draft),
                    actor=actor,
                    preempt=values["preempt"],
                    timeout_s=values["timeout"],
                    reason=values["reason"],
                )
                chosen = list(node.cluster.nodes.filter(name__in=values["node"]))  # now under the cluster's lock
                form.refuse_if_changed(chosen)
                confirm(request, _preemption_question(change, chosen, actor))
            return redirect("layout-change", change.pk)
        except Refusal as refusal:
            form.add_error(None, refusal.detail)
    context = {"node": node, "form": form, "groups": group_nodes_by_layout(alike.values()), **_drawn(draft)}
    return render(request, "fleet/layouts/editor.html", context)


def _address_of(request: HttpRequest, draft: Draft) -> str:
    """Returns the editor's URL with this draft, and with as many of the posted fields as a web server accepts."""
    query = urlencode({"card": [" ".join(mix) for mix in draft.mixes]}, doseq=True)
    for name in (*SETTINGS, "node"):
        more = urlencode({name: request.POST.getlist(name)}, doseq=True)
        if more and len(query) + len(more) < LONGEST_QUERY:
            query += f"&{more}"
    return f"{request.path}?{query}"


def _preemption_question(change: LayoutChange, nodes: Sequence[Node], actor: Actor) -> Question | None:
    if not change.preempts:
        return None
    names = list(change.steps.values_list("node", flat=True))
    node_statuses = list_node_statuses(
        actor, change.cluster, [node for node in nodes if node.name in names], timezone.now()
    )
    here = {held.job_id for node_status in node_statuses for held in node_status.allocations if not held.is_stopping}
    jobs = Job.objects.filter(pk__in=here, tier__preemptible=True)
    effects = ["Each gets notice and its grace when its node’s turn comes, and goes back to its place in the queue."]
    return (
        question_listing_jobs(f"Preempt the jobs on {join_truncated(names)}?", effects, "Start the change", jobs)
        if jobs.exists()
        else None
    )


def _drawn(draft: Draft) -> dict[str, Any]:
    cards = [
        (" ".join(mix), draw_card(draft.card, mix), list(draft.choices(index))) for index, mix in enumerate(draft.mixes)
    ]
    return {"cards": cards, "geometry": draft.card, "draft": Layout(draft.mixes)}


@require_safe
def change_detail(request: HttpRequest, pk: int) -> HttpResponse:
    get_admin_actor(request)
    change = get_object_or_404(LayoutChange.objects.prefetch_related("steps"), pk=pk)
    node = change.cluster.nodes.filter(name__in=change.steps.values("node")).first()
    context = {"change": change, "drawings": draw_layout(node.model if node else "", change.layout)}
    return render_live(request, "fleet/layouts/change.html", context)


@require_POST
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    actor = get_admin_actor(request)
    retry_layout_change(get_object_or_404(LayoutChange, pk=pk), actor=actor)
    return redirect("layout-change", pk)


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    actor = get_admin_actor(request)
    change, effects = get_object_or_404(LayoutChange, pk=pk), ["Nodes that are done keep the new layout."]
    confirm(request, Question("Cancel this layout change?", effects, "Cancel it", reverse("layout-change", args=[pk])))
    cancel_layout_change(change, actor=actor)
    return redirect("layout-change", pk)


@require_POST
def reopen(request: HttpRequest, pk: int) -> HttpResponse:
    actor, node = get_admin_actor(request), get_object_or_404(Node, pk=pk)
    effects = ["If its MIG manager has not finished, it may cut the cards under running jobs."]
    with confirming(request, Question(f"Reopen {node}?", effects, "Reopen", reverse("layouts"))):
        reopen_node(node, actor=actor)
    done = f"The layout change no longer closes {node}, which offers whatever it advertises."
    report_reopening(request, done, node.cluster, [node.name])
    return redirect("layouts")
