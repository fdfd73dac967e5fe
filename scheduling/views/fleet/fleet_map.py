"""The fleet map, and each node's page."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from scheduling.forms.fleet import MapFilter
from scheduling.models import Attempt, Job
from scheduling.queries.fleet.fleet_map import NODE_STATE_FILTERS, Domain, FleetMap, MapSpec, build_fleet_map
from scheduling.queries.fleet.nodes import list_node_statuses
from scheduling.queries.jobs.roles import format_amounts
from scheduling.queries.queue.reservations import MAX_GANGS, list_reservations, list_unreserved_gangs
from scheduling.views.jobs.placement import describe_ranks
from tenants.errors import Invalid
from tenants.models import Cluster
from tenants.specs.base import validated
from tenants.views.pages import get_admin_actor, render_live

MAX_NODES = 160  # drawn GPU by GPU on one page; more are summed up by the next level down
MAX_TILES = 96
MAX_KEYS = 12


@require_safe
def page(request: HttpRequest, cluster: str | None = None) -> HttpResponse:
    actor, clusters = get_admin_actor(request), list(Cluster.objects.all())
    chosen = get_object_or_404(Cluster, name=cluster) if cluster else next(iter(clusters), None)
    if chosen is None:
        return render(request, "fleet/map/empty.html")
    filters = MapFilter(request.GET, chosen, NODE_STATE_FILTERS)
    context: dict[str, Any] = {"cluster": chosen, "clusters": clusters, "filters": filters}
    params = {name: request.GET[name] for name in MapSpec().get_fields() if request.GET.get(name, "").strip()}
    try:
        found = build_fleet_map(actor, chosen, validated(MapSpec(data=params)), timezone.now())
    except Invalid as fault:
        return render(request, "fleet/map/map.html", context | {"problems": fault.problems}, status=fault.status)
    path = found.place.path
    context |= {
        "map": found,
        "by_use": request.GET.get("colour") == "use",
        "above": [(name, "/".join(path[: depth + 1])) for depth, name in enumerate(path[:-1])],
        "keys": found.shown.by_tenant[:MAX_KEYS],
        "closed_nodes": sum(found.shown.closed.values()),
        "is_cordoned": any(each.place == found.place.name for node in found.place.nodes for each in node.cordons),
        "emptiest_rack": max(found.shown.parts(len(chosen.levels)), key=lambda rack: rack.free_nodes, default=None),
        "reservations": _progress(found),
        "gangs": list_unreserved_gangs(chosen, found.reservations),
        "every": "30s" if len(found.all_nodes) > 1_000 else "5s",
        **_drawing(found, request.GET.get("page")),
    }
    return render_live(request, "fleet/map/map.html", context)


def _drawing(found: FleetMap, number: str | None) -> dict[str, Any]:
    """Returns one page of the map: nodes drawn GPU by GPU, or tiles for the next level if there are too many."""
    if len(found.shown.nodes) > MAX_NODES and found.next_level:
        tiles = Paginator(found.parts, MAX_TILES).get_page(number)
        return {"page": tiles, "tiles": tiles}
    nodes = Paginator(found.shown.nodes, MAX_NODES).get_page(number)
    depth = len(found.cluster.levels)
    blocks = Domain((), nodes.object_list, found.shown.reservations).parts(max(0, depth - 1))  # type: ignore[arg-type]
    return {"page": nodes, "blocks": [(block, block.parts(depth)) for block in blocks]}


def _progress(found: FleetMap) -> list[dict[str, Any]]:
    """Returns the largest node reservations, each with how many of its nodes have emptied."""
    by_name = {node_status.node.name: node_status for node_status in found.all_nodes}
    rows = []
    for place in sorted(found.reservations, key=lambda place: -len(place.nodes))[:MAX_GANGS]:
        nodes = [by_name[name] for name in place.nodes if name in by_name]
        racks = {node_status.path for node_status in nodes}
        rows.append(
            {"place": place, "empty": sum(not node_status.allocations for node_status in nodes), "racks": len(racks)}
        )
    return rows


@require_safe
def node_page(request: HttpRequest, cluster: str, name: str) -> HttpResponse:
    actor, now = get_admin_actor(request), timezone.now()
    chosen = get_object_or_404(Cluster, name=cluster)
    node = get_object_or_404(chosen.nodes, name=name)
    [node_status] = list_node_statuses(actor, chosen, [node], now)
    jobs = (
        Job.objects.visible_to(actor).select_related("tier").in_bulk([held.job_id for held in node_status.allocations])
    )
    of_roles = [job for job in jobs.values() if len(job.role_counts) > 1 and job.origin == Job.Origin.PORTAL]
    workers = {
        pk: describe_ranks(jobs[pk], [rank for rank, host in enumerate(nodes) if host == name])
        for pk, nodes in Attempt.objects.live().filter(job__in=of_roles).values_list("job", "nodes")
    }
    context = {
        "cluster": chosen,
        "node": node,
        "node_status": node_status,
        "above": [(domain, "/".join(node_status.path[: depth + 1])) for depth, domain in enumerate(node_status.path)],
        "jobs": [(held, jobs[held.job_id], workers.get(held.job_id)) for held in node_status.allocations],
        "resources": format_amounts(node.resources),
        "faults": node.faults.open(),
        "reservations": [place for place in list_reservations(chosen, now) if name in place.nodes],
        "is_cordoned": any(cordon.place == name for cordon in node_status.cordons),
        "lifting": chosen.cordons.filter(node=name, is_lifted=True, is_written=True).first(),
    }
    return render_live(request, "fleet/map/node.html", context)
