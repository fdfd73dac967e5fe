"""Events about dead nodes, unreachable clusters and maintenance."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from django.urls import reverse

from portal.notifications.events import ADMIN, Condition, Event, Kind, Topic
from portal.notifications.times import format_stored_time
from scheduling.models import ClusterStatus, Maintenance, Node
from scheduling.queries.fleet.maintenance import WindowExtent, list_window_extents
from tenants.models import AuditEntry, Cluster, Pool, Tenant
from tenants.queries.effective_quotas import get_effective_quotas

NODE_DOWN = Topic("node.down", Kind.FAILURES, "{count} nodes went down")
UNREACHABLE = Topic("cluster.unreachable", Kind.FAILURES)
MAINTENANCE = Topic("maintenance.planned", Kind.NOTICES, "{count} notices of maintenance")
MAINTENANCE_ENDED = Topic("maintenance.ended", Kind.NOTICES, "{count} maintenance windows were cut short")

OUTAGE_THRESHOLD = timedelta(minutes=2)  # a shorter outage notifies nobody
REMINDED_AHEAD = timedelta(days=1)


def dead_nodes(now: datetime) -> Iterator[Condition]:
    for node in Node.objects.filter(down_since__lte=now - OUTAGE_THRESHOLD).exclude(model="").select_related("cluster"):
        assert node.down_since is not None
        text = (
            f"It has been unready or missing since {format_stored_time(node.down_since)}, with its {node.cards} GPUs."
        )
        title, path = f"Node {node} in {node.cluster} is down", reverse("node", args=[node.cluster.name, node.name])
        event = Event(NODE_DOWN, title, text, path, subject=title, needs=ADMIN, to_admins=True)
        yield Condition(f"node:{node.cluster_id}:{node}", event)


def unreachable_clusters(now: datetime) -> Iterator[Condition]:
    failing = ClusterStatus.objects.exclude(error="").filter(cycled_at__lte=now - OUTAGE_THRESHOLD)
    for cluster_id, name, error in failing.values_list("cluster", "cluster__name", "error"):
        title, path = f"Cluster {name} cannot be synced", reverse("cluster", args=[name])
        yield Condition(f"cluster:{cluster_id}", Event(UNREACHABLE, title, error, path, needs=ADMIN, to_admins=True))


def maintenance(now: datetime) -> Iterator[Condition]:
    """Yields each maintenance window, for the teams with quota in its pools: when it is planned, and a day before."""
    found = list_window_extents(Maintenance.objects.unexpired(now).select_related("cluster"), now)
    teams_in = _teams_by_pool(now) if found else {}
    for covered in found:
        window = covered.window
        effect = "Jobs on those nodes get notice, and keep their places."
        if not window.cluster.is_managed:
            effect = f"Fairway only observes {window.cluster}, and gives no job notice: save your work in time."
        event = Event(
            MAINTENANCE,
            f"Maintenance takes {covered.extent} from {format_stored_time(window.starts_at)}",
            f"Until {format_stored_time(window.ends_at)}: “{window.reason}”. {effect}",
            reverse("maintenance"),
            to_teams=_teams(covered, teams_in),
        )
        yield Condition(f"maintenance:{window.pk}:{window.starts_at - now <= REMINDED_AHEAD}", event)


def maintenance_ended(entry: AuditEntry) -> Iterator[Event]:
    """Yields the event for a window that was cancelled or cut short.

    It reads the audit entry, as no row may be left.
    """
    starts_at, cluster = datetime.fromisoformat(entry.old["starts_at"]), Cluster.objects.get(name=entry.old["cluster"])
    [covered] = list_window_extents(
        [Maintenance(cluster=cluster, nodes=entry.old["nodes"], starts_at=starts_at)], entry.at
    )
    title = f"Maintenance of {covered.extent} {'ended early' if covered.under_way else 'was called off'}"
    text = f"It was planned from {format_stored_time(starts_at)}: “{entry.old['reason']}”."
    yield Event(
        MAINTENANCE_ENDED, title, text, reverse("maintenance"), to_teams=_teams(covered, _teams_by_pool(entry.at))
    )


def _teams(covered: WindowExtent, teams_in: Mapping[str, list[int]]) -> set[int]:
    return {team for pool in covered.gpus for team in teams_in.get(pool, ())}


def _teams_by_pool(now: datetime) -> dict[str, list[int]]:
    names, teams = (
        dict(Pool.objects.values_list("pk", "name")),
        set(Tenant.objects.teams().values_list("pk", flat=True)),
    )
    found = defaultdict(list)
    for tenant_id, pool_id in get_effective_quotas(now):
        if tenant_id in teams:
            found[names[pool_id]].append(tenant_id)
    return found
