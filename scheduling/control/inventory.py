"""The cluster's nodes -> rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import fields
from datetime import datetime

from scheduling.clusters.base import ObservedNode
from scheduling.control.lease import Lease
from scheduling.live_rows import nodes_of
from scheduling.models import Attempt, Node
from tenants.models import Cluster

OBSERVED = [field.name for field in fields(ObservedNode) if field.name != "ready"] + ["down_since"]


def record_nodes(cluster: Cluster, observed: Sequence[ObservedNode], now: datetime, lease: Lease) -> None:
    """Writes only what differs.

    A node that has vanished is kept, as down, while an attempt still names it or its layout is in doubt: with NVIDIA's
    daemons paused, it may have neither devices nor labels.
    """
    rows = nodes_of(cluster)
    changed = []
    for node in observed:
        row = rows.pop(node.name, None) or Node(cluster=cluster)
        values = vars(node) | {"domains": list(node.domains), "taints": list(node.taints)}
        values["down_since"] = None if values.pop("ready") else row.down_since or now
        if not values.items() <= vars(row).items():
            changed.append(_with(row, values))
    live = Attempt.objects.live().filter(pool__cluster=cluster)
    in_use = {name for nodes in live.values_list("nodes", flat=True) for name in nodes} if rows else set()
    in_use |= {row.name for row in rows.values() if row.recut in Node.IN_DOUBT}
    gone = [row.pk for row in rows.values() if row.name not in in_use]
    for row in rows.values():
        if row.name in in_use and row.down_since is None:
            changed.append(_with(row, {"down_since": now}))
    found: Counter[str] = Counter()
    for node in observed:
        found[node.model] += node.gpus + node.split_cards
    resized = [pool for pool in cluster.pools.all() if pool.found_gpus != found[pool.model]]
    if changed or gone or resized:
        with lease.writing():
            Node.objects.filter(pk__in=gone).delete()
            Node.objects.bulk_update([row for row in changed if row.pk is not None], OBSERVED, batch_size=200)
            Node.objects.bulk_create([row for row in changed if row.pk is None])
            for pool in resized:
                pool.found_gpus = found[pool.model]
                pool.save(update_fields=["found_gpus"])


def _with(row: Node, values: Mapping[str, object]) -> Node:
    changed = copy(row)
    vars(changed).update(values)
    return changed
