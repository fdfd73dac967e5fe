"""Records the cluster's observed nodes in the database."""

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import datetime

from scheduling.clusters.base import ObservedNode
from scheduling.control.lease import Lease
from scheduling.models import Attempt, Node
from scheduling.snapshot.rows import get_nodes
from tenants.models import Cluster


def record_nodes(cluster: Cluster, observed: Sequence[ObservedNode], now: datetime, lease: Lease) -> None:
    """Creates, updates and deletes the Node rows that differ from the observed nodes.

    While an attempt names a node, or its MIG layout is unverified, it is kept as down if it vanishes, and keeps its
    model if it loses that: with NVIDIA's daemons paused or restarting, it may have neither devices nor labels.
    """
    rows = get_nodes(cluster)
    models = {node.name: node.model for node in observed}
    # Those that have vanished, or have lost or gained a model.
    lost = [row for row in rows.values() if row.name not in models or bool(row.model) != bool(models[row.name])]
    live = Attempt.objects.live().filter(pool__cluster=cluster)
    in_use = {name for nodes in live.values_list("nodes", flat=True) for name in nodes} if lost else set()
    in_use |= {row.name for row in lost if row.recut in Node.UNVERIFIED}
    changed, differing = [], {"down_since"}
    for node in observed:
        row = rows.get(node.name)
        # A node joins before its GPUs are labelled. It then gets a new row, as scale-ups know new nodes by their ids.
        is_new = row is None or (node.model and not (row.model or row.cards or row.stuck_run or row.name in in_use))
        row = Node(cluster=cluster) if is_new else rows.pop(node.name)
        values = vars(node) | {"domains": list(node.domains), "taints": list(node.taints)}
        values["down_since"] = None if values.pop("ready") else row.down_since or now
        if not node.model and node.name in in_use:
            values |= {"model": row.model, "labels": row.labels | values["labels"]}
        if not values.items() <= vars(row).items():
            changed.append(_copy_with(row, values))
            differing.update(name for name, value in values.items() if row.pk and value != getattr(row, name))
    gone = [row.pk for row in rows.values() if row.name not in in_use]
    for row in rows.values():
        if row.name in in_use and row.down_since is None:
            changed.append(_copy_with(row, {"down_since": now}))
    found = {
        pool: sum(node.gpus + node.split_cards for node in observed if pool.holds(node.model, node.labels))
        for pool in cluster.pools.all()
    }
    resized = [pool for pool, gpus in found.items() if pool.found_gpus != gpus]
    if changed or gone or resized:
        with lease.writing():
            Node.objects.filter(pk__in=gone).delete()
            if updated := [row for row in changed if row.pk is not None]:
                Node.objects.bulk_update(updated, sorted(differing), batch_size=200)
            Node.objects.bulk_create([row for row in changed if row.pk is None])
            for pool in resized:
                pool.found_gpus = found[pool]
                pool.save(update_fields=["found_gpus"])


def _copy_with(row: Node, values: Mapping[str, object]) -> Node:
    changed = copy(row)
    vars(changed).update(values)
    return changed
