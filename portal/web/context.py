"""The context processor for the navigation of every page. Its values are lazy, so an htmx fragment costs no query."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.functional import SimpleLazyObject

from portal.notifications.models import Notification
from tenants.access import actor_of
from tenants.models import Cluster, QuotaRequest, TeamRequest

# By heading: each link's label, route and icon, and the other paths that count as being in it.
LINKS: dict[str, list[tuple[str, str, str, tuple[str, ...]]]] = {
    "": [
        ("Overview", "home", "home", ()),
        ("Jobs", "jobs", "jobs", ()),
        ("Sweeps", "sweeps", "sweep", ()),
        ("Teams", "teams", "teams", ("/admin/tenants/",)),
        ("Requests", "requests", "requests", ()),
        ("Notifications", "notifications", "bell", ()),
    ],
    "Reports": [
        ("Usage", "usage", "usage", ()),
        ("Queue waits", "waits", "clock", ()),
        ("Maintenance", "maintenance", "wrench", ()),
        ("Audit log", "audit", "audit", ()),
    ],
    "Admin": [
        ("Fleet", "fleet", "fleet", ("/admin/clusters/", "/admin/pools/", "/admin/tiers/")),
        ("Map", "map", "map", ("/admin/cordons/",)),
        ("Fairness", "fairness", "scales", ()),
        ("Layouts", "layouts", "slices", ()),
        ("GPU use", "gpu-use", "usage", ()),
        ("People", "people", "person", ()),
        ("Deliveries", "notification-admin", "mail", ()),
    ],
}


@dataclass(frozen=True)
class Link:
    label: str
    url: str
    icon: str
    is_current: bool
    count: int


def page_frame(request: HttpRequest) -> dict[str, Any]:
    simulated = Cluster.objects.filter(backend=Cluster.Backend.SIMULATED).values_list("name", flat=True)
    return {
        "actor": SimpleLazyObject(lambda: actor_of(request)),
        "navigation": SimpleLazyObject(lambda: _navigation(request)),
        "simulated_clusters": simulated,
    }


def _navigation(request: HttpRequest) -> list[tuple[str, list[Link]]]:
    # A request that is refused early, as for its Host header, has not met the authentication middleware.
    if not (hasattr(request, "user") and request.user.is_authenticated):
        return []
    is_admin = actor_of(request).is_admin
    counts = {"requests": QuotaRequest.objects.filter(state=QuotaRequest.State.PENDING).count()} if is_admin else {}
    if is_admin:
        counts["requests"] += TeamRequest.objects.pending().count()
    counts["notifications"] = Notification.objects.visible_to(actor_of(request)).unread().count()

    def link(label: str, route: str, icon: str, also: tuple[str, ...]) -> Link:
        url = reverse(route)
        is_current = request.path == url if url == "/" else request.path.startswith((url, *also))
        return Link(label, url, icon, is_current, counts.get(route, 0))

    shown = [heading for heading in LINKS if is_admin or heading != "Admin"]
    return [(heading, [link(*entry) for entry in LINKS[heading]]) for heading in shown]
