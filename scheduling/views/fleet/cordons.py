"""The pages that list cordons, and cordon, drain or uncordon a node or a rack."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.fleet.cordons import cordon_nodes, lift_cordon, resolve_nodes, uncordon_nodes
from scheduling.forms.fleet import CordonForm
from scheduling.models import Cordon
from scheduling.queries.fleet.cordons import (
    describe_closure_causes,
    list_closure_causes,
    list_cordon_groups,
    list_kubectl_cordoned_nodes,
)
from scheduling.queries.fleet.disruption import preview_drain
from scheduling.queries.fleet.fleet_map import MapSpec, build_fleet_map
from scheduling.queries.fleet.nodes import NodeStatus, list_node_statuses
from tenants.models import Cluster
from tenants.specs.base import validated
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import PAGE_SIZE, form_data, get_admin_actor, render_live, takes_form


@dataclass(frozen=True)
class Target:
    """The node or the topology domain that a URL names."""

    cluster: Cluster
    title: str
    names: list[str]
    nodes: Sequence[NodeStatus]
    url: str


def get_target(request: HttpRequest, cluster_name: str) -> Target:
    """Returns the node that `?node=` names, or the topology domain that `?at=` names."""
    actor, now = get_admin_actor(request), timezone.now()
    cluster = get_object_or_404(Cluster, name=cluster_name.replace("\0", ""))
    if at := request.GET.get("at"):
        found = build_fleet_map(actor, cluster, validated(MapSpec(data={"at": at})), now)
        url = f"{reverse('map-cluster', args=[cluster])}?{urlencode({'at': at})}"
        return Target(cluster, found.place.name, found.names, found.place.nodes, url)
    node = get_object_or_404(cluster.nodes, name=request.GET.get("node", "").replace("\0", ""))
    url = reverse("node", args=[cluster, node.name])
    return Target(cluster, node.name, [node.name], list_node_statuses(actor, cluster, [node], now), url)


@takes_form
def cordon(request: HttpRequest, cluster: str) -> HttpResponse:
    actor, target, form = get_admin_actor(request), get_target(request, cluster), CordonForm(form_data(request))
    if form.is_valid():
        with form.showing_refusals():
            drain = "drain" in request.POST
            values = form.values() | {"cluster": cluster, "nodes": target.names, "drain": drain}
            cordon_nodes(values, actor=actor, place=target.title)
            done = "is being drained: its jobs get notice now" if drain else "is cordoned: it takes no new job"
            messages.success(request, f"{target.title} {done}.")
            return redirect(target.url)
    now = timezone.now()
    context = {
        "form": form,
        "target": target,
        "gpus": sum(node_status.node.cards for node_status in target.nodes),
        "disruption": preview_drain(actor, target.cluster, resolve_nodes(target.cluster, target.names), now, now),
    }
    return render(request, "fleet/cordon.html", context)


@require_POST
def uncordon(request: HttpRequest, cluster: str) -> HttpResponse:
    target = get_target(request, cluster)
    own = {each.reason for node in target.nodes for each in node.cordons if each.place == target.title}
    if len(own) > 1:
        effects = [f"It lifts “{reason}”." for reason in sorted(own)]
        confirm(request, Question(f"Lift all {len(own)} cordons of {target.title}?", effects, "Lift them", target.url))
    lifted = uncordon_nodes(
        {"cluster": cluster, "nodes": target.names}, actor=get_admin_actor(request), place=target.title
    )
    done = f"{target.title} is uncordoned." if lifted else f"{target.title} has no cordon of its own."
    report_reopening(request, done, target.cluster, [node_status.node.name for node_status in target.nodes])
    return redirect(target.url)


@require_safe
def cordon_list(request: HttpRequest) -> HttpResponse:
    actor = get_admin_actor(request)
    page = Paginator(list_cordon_groups(actor), PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"page": page, "outside": list_kubectl_cordoned_nodes(actor)}
    return render_live(request, "fleet/cordons.html", context)


@require_POST
def lift(request: HttpRequest, pk: int) -> HttpResponse:
    """Lifts one cordon. With `?here`, it does so only on the node whose page it was sent from."""
    actor, here = get_admin_actor(request), "here" in request.GET
    chosen = Cordon.objects.in_force().filter(pk=pk).first()
    if chosen is None:
        messages.info(request, "That cordon has been lifted already.")
        return redirect("cordons")
    nodes = [cordon.node for cordon in lift_cordon(chosen, actor=actor, only_here=here)]
    report_reopening(
        request, f"Lifted “{chosen.reason}” from {chosen.node if here else chosen.place}.", chosen.cluster, nodes
    )
    return redirect("node", chosen.cluster, chosen.node) if here else redirect("cordons")


def report_reopening(request: HttpRequest, done: str, cluster: Cluster, nodes: Collection[str]) -> None:
    """Adds a message that says what was done, and what still keeps any of these nodes closed."""
    closed = describe_closure_causes(list_closure_causes(get_admin_actor(request), cluster, nodes, timezone.now()))
    messages.add_message(request, messages.WARNING if closed else messages.SUCCESS, f"{done} {closed}".strip())
