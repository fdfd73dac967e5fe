"""Finds the admin alerts about clusters and nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from django.conf import settings
from django.db.models import Q
from django.urls import reverse

from scheduling.models import ClusterStatus, Cordon, GpuFault, LayoutStep, Node, TelemetryStatus
from scheduling.queries.alerts.alert import MAX_PER_KIND, Alert, Urgency, collapse_alerts, format_count, group_alerts
from scheduling.queries.fleet.cluster_health import list_cluster_health, list_clusters_needing_setup
from scheduling.queries.fleet.pool_load import PoolLoad
from scheduling.queries.fleet.recommendations import list_all_recommendations
from tenants.formats.units import rough_duration
from tenants.models import Cluster


def cluster_alerts(loads: Sequence[PoolLoad], now: datetime) -> Iterator[Alert]:
    """Yields alerts for failed or overdue cycles, leftover objects, and plans that the verifier refused."""
    for health in list_cluster_health(now):
        name, url = health.cluster.name, reverse("cluster", args=[health.cluster.name])
        gpus = sum(load.gpus for load in loads if load.pool.cluster == health.cluster)
        if health.state == "unreachable":
            title = f"Nothing can start in {name}: its last cycle failed. Running jobs carry on."
            yield Alert(f"trouble-{name}", Urgency.BROKEN, title, health.error, url, gpus, health.cycled_at)
        elif health.state == "overdue" and health.cycled_at:
            title = f"The scheduler last ran for {name} {rough_duration((now - health.cycled_at).total_seconds())} ago."
            advice = "Check that the Celery worker and beat are running."
            yield Alert(f"trouble-{name}", Urgency.BROKEN, title, advice, url, gpus)
    for name, leftovers in ClusterStatus.objects.exclude(leftovers=[]).values_list("cluster__name", "leftovers"):
        title = f"Jobs that have ended left objects in {name} that Fairway cannot remove."
        url = reverse("cluster", args=[name]) + "#leftovers"
        yield Alert(f"leftovers-{name}", Urgency.WASTEFUL, title, leftovers[0], url)
    for refusals in ClusterStatus.objects.filter(cluster__mode=Cluster.Mode.MANAGE).values_list("refusals", flat=True):
        for job_id, text in refusals.items():
            title = f"Job {job_id} is held up by a bug in Fairway. Please report it."
            detail = f"The verifier refuses the planner's decision: {text}."
            yield Alert(f"refused-{job_id}", Urgency.BROKEN, title, detail, reverse("job", args=[job_id]))


def configuration_alerts() -> Iterator[Alert]:
    """Yields alerts for settings that need attention: a cluster's mode, the doctor's findings, telemetry, the URL."""
    for name, mode, problems in list_clusters_needing_setup():
        key, url = f"unsettled-{name}", reverse("cluster", args=[name])
        if mode == Cluster.Mode.OBSERVE:
            title = f"{name} is only observed, so no job starts there."
            yield Alert(key, Urgency.ADVICE, title, "See what it takes to manage it.", url)
        else:
            title = f"The doctor finds {format_count(len(problems), 'problem')} in {name}."
            yield Alert(key, Urgency.BROKEN, title, problems[0], url)
    if not settings.FAIRWAY_PUBLIC_URL and Cluster.objects.exclude(backend=Cluster.Backend.SIMULATED).exists():
        title = "Jobs cannot report their checkpoints, so a stop loses their work."
        advice = "Set FAIRWAY_PUBLIC_URL to an address of this portal that their pods can reach."
        yield Alert("no-public-url", Urgency.WASTEFUL, title, advice, reverse("fleet"))
    for name, error in TelemetryStatus.objects.exclude(error="").values_list("cluster__name", "error"):
        title = f"GPU use in {name} is unknown, so no idle job or faulty GPU is noticed there."
        yield Alert(f"unmeasured-{name}", Urgency.WASTEFUL, title, error, reverse("cluster-edit", args=[name]))


def node_alerts() -> Iterator[Alert]:
    """Yields alerts for nodes that are down or quarantined, and for GPU faults.

    A node that is down and cordoned gets none, since an admin already knows of it.
    """
    cordoned = set(Cordon.objects.in_force().values_list("cluster", "node"))
    down, stuck = defaultdict(list), []
    # Nodes without GPUs come and go with a cluster's other work.
    unhealthy = Node.objects.filter(Q(down_since__isnull=False, model__gt="") | ~Q(stuck_run=""))
    for node in unhealthy.select_related("cluster"):
        if not node.down_since:
            title = f"{node} in {node.cluster} is quarantined: a pod there outlived its kill."
            advice = "It takes no job until that pod is gone. Check its kubelet, or reboot it."
            stuck.append(Alert(f"stuck-{node.pk}", Urgency.BROKEN, title, advice, _node_url(node), node.cards))
        elif (node.cluster_id, node.name) not in cordoned:
            down[node.cluster.name].append(node)
    for name, dead in down.items():
        each = [
            Alert(
                f"down-{name}-{node}",
                Urgency.BROKEN,
                f"{node} in {name} is down.",
                "",
                _node_url(node),
                node.cards,
                node.down_since,
            )
            for node in dead
        ]
        listed = ", ".join(map(str, dead[:MAX_PER_KIND])) + " and others" * (len(dead) > MAX_PER_KIND)
        group = group_alerts(each, f"down-{name}", f"{len(dead):,} nodes of {name} are down.", listed)
        yield group if len(dead) > 1 else replace(each[0], key=group.key)
    yield from collapse_alerts(stuck, "stuck", "nodes are quarantined")
    faults = [
        Alert(
            f"fault-{fault.pk}",
            Urgency.BROKEN,
            f"{fault.node} in {fault.node.cluster} is out of service: XID {fault.xid}, {fault.meaning}.",
            f"Reset or replace {fault.gpu}, and then clear the fault.",
            _node_url(fault.node),
            fault.node.cards,
            fault.seen_at,
        )
        for fault in GpuFault.objects.open().select_related("node__cluster")
    ]
    yield from collapse_alerts(faults, "faults", "GPUs have faults")


def layout_alerts(now: datetime) -> Iterator[Alert]:
    """Yields alerts for failed MIG reconfigurations, and for recommended layouts that would start waiting jobs.

    A failure is reported against its layout change while that is open, and against its node afterwards.
    """
    steps = list(LayoutStep.objects.open().select_related("change__cluster"))
    for step in (step for step in steps if step.state == LayoutStep.State.FAILED):
        title = f"The layout change of {step} in {step.change.cluster} failed, and its rollout has stopped."
        url = reverse("layout-change", args=[step.change_id])
        yield Alert(f"layout-failed-{step.change_id}", Urgency.BROKEN, title, step.message, url)
    in_open_change = {(step.change.cluster_id, step.node) for step in steps}
    for node in Node.objects.filter(recut=Node.Reconfiguration.FAILED).select_related("cluster"):
        if (node.cluster_id, node.name) not in in_open_change:
            title = f"{node} in {node.cluster} is closed, since its layout change failed."
            advice = "Give it a layout, or reopen it as it is."
            yield Alert(f"stranded-{node.pk}", Urgency.BROKEN, title, advice, reverse("layouts"), node.cards)
    if starts := sum(len(advice.starts) for advice in list_all_recommendations(now)):
        title = f"Other MIG layouts would start {format_count(starts, 'waiting job')}."
        yield Alert("layouts-would-start", Urgency.ADVICE, title, "", reverse("layouts") + "#recommendations")


def _node_url(node: Node) -> str:
    return reverse("node", args=[node.cluster.name, node.name])
