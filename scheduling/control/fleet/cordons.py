"""Enforces cordons: gives notice to the jobs on drained nodes, and sets `spec.unschedulable` on the cluster's Nodes.

The row is what keeps the engine off a node. The mark on the Node only tells kubectl and other people's pods.
"""

from collections.abc import Callable
from datetime import datetime

from scheduling.actions.fleet.cordons import drain_for_cordon
from scheduling.clusters.capabilities import Partitioner, PartitioningError
from scheduling.control.lease import Lease
from scheduling.models import Attempt, Cordon
from tenants.models import Cluster

MAX_WRITES = 25  # in one cycle, so that closing a whole block holds up no job


def drain_nodes(cluster: Cluster, now: datetime, lease: Lease) -> None:
    """Gives notice to each running attempt that has a worker on a node which is being drained."""
    draining = {cordon.node: cordon for cordon in cluster.cordons.in_force().filter(drains=True)}
    for attempt in Attempt.objects.live().filter(pool__cluster=cluster, outcome="") if draining else ():
        if cordon := next(filter(None, map(draining.get, attempt.nodes)), None):
            with lease.writing():
                drain_for_cordon(attempt, cordon, now)


def reconcile_cordons(cluster: Cluster, partitioner: Partitioner | None, lease: Lease) -> None:
    """Marks and unmarks the cluster's Nodes to match the cordons, and deletes lifted cordons once that is done."""
    cordons = list(cluster.cordons.all())
    if not cordons:
        return
    if any(cordon.is_lifted and not cordon.is_written for cordon in cordons):
        with lease.writing():
            cluster.cordons.filter(is_lifted=True, is_written=False).delete()
    if partitioner is None or cluster.is_simulated:
        return
    closed = {cordon.node: cordon for cordon in cordons if not cordon.is_lifted}  # one cordon for each node
    refused = {cordon.node for cordon in cordons if not cordon.is_lifted and cordon.error}
    # A layout change also marks the node unschedulable, so the mark stays until that change is over too.
    recut = set(cluster.nodes.exclude(recut="").values_list("name", flat=True))
    lifted = [cordon for cordon in cordons if cordon.is_lifted and cordon.is_written and not cordon.error]
    if handed_on := [cordon for cordon in lifted if cordon.node in closed]:
        with lease.writing():  # the mark stays, for the node's other cordons
            Cordon.objects.filter(pk__in=[closed[cordon.node].pk for cordon in handed_on]).update(is_written=True)
            Cordon.objects.filter(pk__in=[cordon.pk for cordon in handed_on]).update(is_written=False)
    for cordon in [cordon for cordon in lifted if cordon.node not in closed and cordon.node not in recut][:MAX_WRITES]:
        if _try_write(partitioner.uncordon, cordon, lease):
            _update(cordon, lease, is_written=False)
    # The pods of a job that is starting could not bind to a marked node.
    starting = Attempt.objects.live().filter(pool__cluster=cluster, outcome="", running_at=None)
    unmarked = set(cluster.nodes.filter(cordoned=False, down_since=None).values_list("name", flat=True))
    unmarked.difference_update(*starting.values_list("nodes", flat=True))
    to_mark = [cordon for node, cordon in closed.items() if node in unmarked and node not in refused]
    for cordon in to_mark[:MAX_WRITES]:
        _update(cordon, lease, is_written=True)  # first, so that a crash leaves no mark unaccounted for
        if not _try_write(partitioner.cordon, cordon, lease):
            _update(cordon, lease, is_written=cordon.is_written)


def _try_write(write: Callable[[str], None], cordon: Cordon, lease: Lease) -> bool:
    """Returns whether the cluster accepted the write. A refusal is stored, and retried only on the next cordon."""
    lease.renew()
    try:
        write(cordon.node)
    except PartitioningError as refusal:
        _update(cordon, lease, error=str(refusal))
        return False
    return True


def _update(cordon: Cordon, lease: Lease, **values: object) -> None:
    with lease.writing():
        Cordon.objects.filter(pk=cordon.pk).update(**values)
