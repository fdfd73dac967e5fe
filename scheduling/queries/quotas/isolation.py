"""Reports what a tenant has to itself, and what it shares with which teams.

A department is treated as one with its teams.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q

from scheduling.models import Attempt, ClusterReport, Job
from scheduling.queries.quotas.quota_usage import QuotaUsage, list_quota_usage
from scheduling.snapshot.jobs import ROWS_IN_MEMORY
from tenants.actor import Actor, Role
from tenants.hardware.accelerators import SHARED
from tenants.models import Pool, Tenant
from tenants.queries.effective_quotas import get_effective_quotas

MAX_ITEMS = 20
SHARED_KINDS = {
    "nodes": ("Nodes", "Pods on one node share its kernel, disks and network card. A job can ask for whole nodes."),
    "time_slices": ("Time-sliced GPUs", "Nothing keeps the programs on one card out of each other’s GPU memory."),
    "spare_capacity": ("Spare capacity", "An idle guarantee is lent, and taken back after the borrower’s grace."),
    "storage_classes": (
        "Storage classes",
        "Its claims are its own, but those of one class share its disks and bandwidth.",
    ),
    "registries": ("Registries", "Teams that pull from one registry share its rate limits and its outages."),
    "images": ("Images", "A node caches an image for all its pods, and may not check a second team’s credentials."),
}


@dataclass(frozen=True)
class SharedItem:
    """One node, pool, storage class, registry or image that the tenant uses."""

    name: str
    others: Sequence[str] | None  # the teams that have it too; None: the reader may not know
    note: str = ""


@dataclass(frozen=True)
class SharedResource:
    """The tenant's items of one of `SHARED_KINDS`."""

    kind: str
    title: str
    meaning: str
    items: Sequence[SharedItem]  # the most widely shared
    count: int  # of all items, including those left out of `items`
    shared: int | None  # how many of them are shared; None: the reader may not know
    others: Sequence[str]


@dataclass(frozen=True)
class DedicatedResource:
    """Something that the tenant has to itself, and whether a cluster enforces that."""

    title: str
    text: str
    is_enforced: bool = True


@dataclass(frozen=True)
class IsolationReport:
    tenant: Tenant
    own: Sequence[DedicatedResource]
    shared: Sequence[SharedResource]


def build_isolation_report(actor: Actor, tenant: Tenant, now: datetime) -> IsolationReport:
    """Returns the tenant's isolation report.

    It reveals only the names of other teams, and their images only to admins.
    """
    actor.require(Role.VIEWER, tenant.pk)
    tenants = Tenant.objects.in_bulk()
    inside = {each.pk for each in tenant.subtree()}
    outside = {pk: each.name for pk, each in tenants.items() if pk not in inside and each.is_team}
    usages = [usage for usage in list_quota_usage(actor, now) if usage.tenant == tenant]
    clusters = list(dict.fromkeys(usage.pool.cluster for usage in usages))

    def items(uses: Iterable[tuple[str, int]], *, is_secret: bool = False) -> list[SharedItem]:
        users = defaultdict(set)
        for name, team in uses:
            users[name].add(team)
        ours = {name: sorted(outside[pk] for pk in teams - inside) for name, teams in users.items() if teams & inside}
        return [SharedItem(name, None if is_secret else others) for name, others in ours.items()]

    live = Attempt.objects.live().filter(pool__cluster__in=clusters).order_by()
    placements = [
        (f"{node} in {cluster}", team, device)
        for team, cluster, nodes, device in live.values_list("tenant", "pool__cluster__name", "nodes", "device")
        for node in set(nodes)
    ]
    jobs = Job.objects.unfinished().filter(cluster__in=clusters).order_by()
    is_flat = Q(gpus_of_roles=None, pod={})
    images = list(jobs.filter(is_flat).values_list("image", "tenant").distinct())
    with_pods = jobs.whole().exclude(is_flat).iterator(ROWS_IN_MEMORY)
    images += [(image, job.tenant_id) for job in with_pods for image in _list_images(job)]
    cluster_of = dict(Pool.objects.values_list("pk", "cluster"))
    in_pool, in_cluster = defaultdict(set), defaultdict(set)
    for team, pool in (key for key in get_effective_quotas(now) if key[0] in outside):
        in_pool[pool].add(outside[team])
        in_cluster[cluster_of[pool]].add(outside[team])
    reports = ClusterReport.objects.filter(cluster__in=clusters)
    storage = dict(reports.values_list("cluster__name", "survey__storage__classes"))
    found = {
        "nodes": items((node, team) for node, team, _ in placements),
        "time_slices": items((node, team) for node, team, device in placements if device.startswith(SHARED)),
        "spare_capacity": [
            SharedItem(each.pool.name, sorted(in_pool[each.pool.pk]), _describe_lending(each)) for each in usages
        ],
        "storage_classes": [
            *items(_storage_class_uses(storage, tenants.values())),
            *(
                SharedItem(
                    f"Every class in {cluster}", sorted(in_cluster[cluster.pk]), "Its claims have not been read."
                )
                for cluster in clusters
                if storage.get(cluster.name) is None
            ),
        ],
        "registries": items(((parse_registry(image), team) for image, team in images), is_secret=not actor.is_admin),
        "images": items(images, is_secret=not actor.is_admin),
    }
    teams = [tenants[pk] for pk in sorted(inside) if tenants[pk].is_team and not tenants[pk].removed_at]
    return IsolationReport(
        tenant, list(_dedicated_resources(teams, usages)), [_summarize(*entry) for entry in found.items()]
    )


def _list_images(job: Job) -> set[str]:
    specs = (role.template["spec"] for role in job.pod_sets())
    containers = (each for spec in specs for each in (*spec["containers"], *(spec.get("initContainers") or ())))
    return {container["image"] for container in containers if container.get("image")}


def _storage_class_uses(storage: Mapping[str, Any], tenants: Iterable[Tenant]) -> Iterator[tuple[str, int]]:
    """Yields each (storage class, id of a team that uses it).

    `storage` has the classes by cluster and then by namespace.
    """
    teams = {tenant.namespace: tenant.pk for tenant in tenants if tenant.is_team}
    for cluster, classes in storage.items():
        for namespace in teams.keys() & (classes or {}):
            yield from ((f"{name} in {cluster}", teams[namespace]) for name in classes[namespace])


def _summarize(kind: str, items: list[SharedItem]) -> SharedResource:
    items.sort(key=lambda item: (-len(item.others or ()), item.name))
    shared = None if any(item.others is None for item in items) else sum(bool(item.others) for item in items)
    others = sorted({name for item in items for name in item.others or ()})
    return SharedResource(kind, *SHARED_KINDS[kind], items[:MAX_ITEMS], len(items), shared, others)


def parse_registry(image: str) -> str:
    """Returns an image's registry. As in a container runtime, the first part is a host only if it looks like one."""
    first, slash, _ = image.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else "Docker Hub"


def _describe_lending(usage: QuotaUsage) -> str:
    if usage.borrowed:
        return f"It borrows {usage.borrowed:,} now."
    lend_limit = usage.quota.lend_limit
    on_offer = usage.idle_guarantee if lend_limit is None else min(lend_limit, usage.idle_guarantee)
    return f"Others may borrow {on_offer:,} of its GPUs now."


def _dedicated_resources(teams: Sequence[Tenant], usages: Sequence[QuotaUsage]) -> Iterator[DedicatedResource]:
    if guarantees := [f"{each.quota.guaranteed:,} in {each.pool}" for each in usages if each.quota.guaranteed]:
        yield DedicatedResource("Guaranteed GPUs", f"{', '.join(guarantees)}.")
    yield DedicatedResource(
        "Jobs and logs", "Only its members and admins can read them. Others see a team and a number of GPUs."
    )
    if not teams:
        return
    # The rest is enforced by a cluster, and only once the quota has been applied there.
    real = [each for each in usages if not each.pool.cluster.is_simulated]
    applied = bool(real) and all(each.sync == "applied" and each.pool.cluster.is_managed for each in real)
    privileged = [team.name for team in teams if team.pod_security == Tenant.PodSecurity.PRIVILEGED]
    namespaces = ", ".join(team.namespace for team in teams)
    groups = ", ".join(team.kubernetes_group for team in teams)
    yield DedicatedResource("Namespace", f"{namespaces}, with its secrets and volume claims.", applied)
    yield DedicatedResource("kubectl", f"Fairway lets in only {groups}.", applied)
    yield DedicatedResource(
        "Network", "A NetworkPolicy turns away other teams’ pods, if the cluster’s network plugin obeys it.", applied
    )
    if privileged:
        yield DedicatedResource(
            "Hosts", f"The pods of {', '.join(privileged)} may be privileged, and so can reach their hosts.", False
        )
    else:
        yield DedicatedResource("Hosts", "Its pods are held to the baseline Pod Security level.", applied)
