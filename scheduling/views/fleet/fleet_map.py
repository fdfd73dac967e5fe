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

MOST_NODES = 160  # drawn GPU by GPU on one page; more are summed up by the next level down
MOST_TILES = 96
MOST_KEYS = 12


@require_safe
def page(request: HttpRequest, cluster: str | None = None) -> HttpResponse:
    actor, clusters = get_admin_actor(request), list(Cluster.objects.all())
    chosen = get_object_or_404(Cluster, name=cluster) if cluster else next(iter(clusters), None)
    if chosen is None:
        return render(request, "fleet/map/empty.html")
    filters = MapFilter(request.GET, chosen, NODE_STATE_FILTERS)
    context: dict[str, Any] = {"cluster": chosen, "clusters": clusters, "filters": filters}
    asked = {name: request.GET[name] for name in MapSpec().get_fields() if request.GET.get(name, "").strip()}
    try:
        found = build_fleet_map(actor, chosen, validated(MapSpec(data=asked)), timezone.now())
    except Invalid as fault:
        return render(request, "fleet/map/map.html", context | {"problems": fault.problems}, status=fault.status)
    path = found.place.path
    context |= {
        "map": found,
        "by_use": request.GET.get("colour") == "use",
        "above": [(name, "/".join(path[: depth + 1])) for depth, name in enumerate(path[:-1])],
        "keys": found.shown.by_tenant[:MOST_KEYS],
        "closed_nodes": sum(found.shown.closed.values()),
        "is_cordoned": any(each.place == found.place.name for node in found.place.nodes for each in node.cordons),
        "roomiest": max(found.shown.parts(len(chosen.levels)), key=lambda rack: rack.free_nodes, default=None),
        "kept": _progress(found),
        "gangs": list_unreserved_gangs(chosen, found.reservations),
        "every": "30s" if len(found.everything) > 1_000 else "5s",
        **_drawing(found, request.GET.get("page")),
    }
    return render_live(request, "fleet/map/map.html", context)


def _drawing(found: FleetMap, number: str | None) -> dict[str, Any]:
    if len(found.shown.nodes) > MOST_NODES and found.next_level:
        tiles = Paginator(found.parts, MOST_TILES).get_page(number)
        return {"page": tiles, "tiles": tiles}
    nodes = Paginator(found.shown.nodes, MOST_NODES).get_page(number)
    depth = len(found.cluster.levels)
    blocks = Domain((), nodes.object_list, found.shown.reservations).parts(max(0, depth - 1))  # type: ignore[arg-type]
    return {"page": nodes, "blocks": [(block, block.parts(depth)) for block in blocks]}


def _progress(found: FleetMap) -> list[dict[str, Any]]:
    """The largest places that are being kept, each with how far it has emptied."""
    by_name = {standing.node.name: standing for standing in found.everything}
    rows = []
    for place in sorted(found.reservations, key=lambda place: -len(place.nodes))[:MAX_GANGS]:
        nodes = [by_name[name] for name in place.nodes if name in by_name]
        racks = {standing.path for standing in nodes}
        rows.append({"place": place, "empty": sum(not standing.allocations for standing in nodes), "racks": len(racks)})
    return rows


@require_safe
def node_page(request: HttpRequest, cluster: str, name: str) -> HttpResponse:
    actor, now = get_admin_actor(request), timezone.now()
    chosen = get_object_or_404(Cluster, name=cluster)
    node = get_object_or_404(chosen.nodes, name=name)
    [standing] = list_node_statuses(actor, chosen, [node], now)
    jobs = Job.objects.visible_to(actor).select_related("tier").in_bulk([held.job_id for held in standing.allocations])
    of_roles = [job for job in jobs.values() if len(job.role_counts) > 1 and job.origin == Job.Origin.PORTAL]
    workers = {
        pk: describe_ranks(jobs[pk], [rank for rank, host in enumerate(nodes) if host == name])
        for pk, nodes in Attempt.objects.live().filter(job__in=of_roles).values_list("job", "nodes")
    }
    context = {
        "cluster": chosen,
        "node": node,
        "standing": standing,
        "above": [(domain, "/".join(standing.path[: depth + 1])) for depth, domain in enumerate(standing.path)],
        "jobs": [(held, jobs[held.job_id], workers.get(held.job_id)) for held in standing.allocations],
        "resources": format_amounts(node.resources),
        "faults": node.faults.open(),
        "kept": [place for place in list_reservations(chosen, now) if name in place.nodes],
        "is_cordoned": any(cordon.place == name for cordon in standing.cordons),
        "lifting": chosen.cordons.filter(node=name, is_lifted=True, is_written=True).first(),
    }
    return render_live(request, "fleet/map/node.html", context)
