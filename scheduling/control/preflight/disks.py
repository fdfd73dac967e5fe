"""Keeps a gang on one node when its workers share a disk that only one node can attach."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from django.db.models import Max
from django.utils import timezone

from scheduling.engine import types
from scheduling.models import Attempt, Hold, Job, Node
from scheduling.pods import Manifest
from scheduling.pods.references import CLAIM
from scheduling.pods.roles import Role
from scheduling.snapshot.roles import get_demand, get_role_planner
from tenants.models import Pool

Terms = Mapping[str, list[list[Manifest]]]  # by role, the node selector terms of each of its volumes


def list_unshareable_disks(job: Job, roles_by_claim: Mapping[str, list[Role]]) -> list[str]:
    """Returns a sentence on each such disk that more workers mount than one node holds."""
    most = job.cluster.nodes.aggregate(most=Max("gpus"))["most"]
    return [
        f"The {CLAIM} {name} can be mounted on only one node, but workers with {gpus} GPUs use it. Use ReadWriteMany."
        for name, roles in roles_by_claim.items()
        if most and (gpus := sum(role.workers * role.gpus for role in roles)) > most
    ]


def choose_node_for_disk(job: Job, sharing: Collection[str], terms: Terms) -> str | None:
    """Returns the node to which the roles `sharing` a disk are kept, or None if no node would hold them.

    It is the one that the job, or one like it, has been given already; else the fullest with room, or the emptiest.
    """
    cluster, taken = job.cluster, Counter[str]()
    live = Attempt.objects.live().filter(pool__cluster=cluster)
    for attempt in live.select_related("job").only("nodes", "gpus", "job__role_counts"):
        taken.update(attempt.devices_by_node)
    given = {
        name
        for rows in (live, Hold.objects.filter(pool__cluster=cluster))
        for names in rows.filter(job__preflight=job.preflight).values_list("nodes", flat=True)
        for name in names
    }
    cordoned = set(cluster.cordons.in_force().values_list("node", flat=True))
    windows, ranked = list(cluster.maintenance.unexpired(timezone.now())), []
    for pool, node, gpus in _list_large_nodes(job, sharing, terms):
        spare = node.gpus - node.external_gpus - taken[node.name] - gpus
        is_closed = node.name in cordoned or not node.is_schedulable
        will_close = any(window.covers(node, pool.name) for window in windows)
        ranked.append((is_closed, node.name not in given, will_close, spare < 0, abs(spare), node.name))
    return min(ranked)[-1] if ranked else None


def _list_large_nodes(job: Job, sharing: Collection[str], terms: Terms) -> Iterator[tuple[Pool, Node, int]]:
    """Yields each node that would hold these roles if it were empty, with its pool and the GPUs that they take."""
    planner = get_role_planner(job.cluster)
    for pool in job.cluster.pools.filter(name__in=job.pools):
        sizings = planner.sizings(get_demand(job), pool.name, planner.team_sizing(job.tenant), json.dumps(terms))
        roles = [sizing.role for sizing in sizings if sizing.role.name in sharing]
        gpus, cpu, memory = (sum(r.count * r.resources[name] for r in roles) for name in ("gpus", "cpu", "memory"))
        large = job.cluster.nodes.filter(gpus__gte=gpus, cpu_millis__gte=cpu, memory_bytes__gte=memory)
        for node in large.in_pool(pool):
            if all(_accepts(role, node) for role in roles):
                yield pool, node, gpus


def _accepts(role: types.Role, node: Node) -> bool:
    return (role.nodes is None or node.name in role.nodes) and role.tolerations.issuperset(node.taints)
