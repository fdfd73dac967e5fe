"""Checks whether a job takes more of a node than its GPUs' share, which makes it a borrower."""

from collections import defaultdict

from scheduling.engine.resources import STANDARD, on_every_node
from scheduling.engine.types import Job, Role, Run
from scheduling.engine.verify.inputs import ClusterState, Placed, workers

SLACK = 1e-6  # of a GPU, since shares are fractions


def may_reclaim_excess(cluster: ClusterState, preemptor: Placed, victim: Run) -> bool:
    """Returns whether the victim is more oversized than the preemptor, and not its teammate of a higher tier."""
    job, other = preemptor.job, victim.job
    if len({cluster.pools[pool].flavor_of or pool for pool in (preemptor.pool, victim.pool)}) > 1:
        return False
    if other.tenant == job.tenant and other.tier.priority > job.tier.priority:
        return False
    return _oversize(cluster, victim.job_on_restart, victim) > _oversize(cluster, job, preemptor)


def _oversize(cluster: ClusterState, job: Job, placed: Placed) -> int:
    """Returns 2 if the job exceeds its share of a node by a whole GPU's, 1 if by less, and otherwise 0.

    An extended resource never counts as more than 1, since other workers may have no use for it.
    """
    pool, worst = cluster.pools[placed.pool], 0
    by_node: dict[str, list[Role]] = defaultdict(list)
    for name, role in workers(Run(job, placed.pool, placed.nodes, 0, 0)):
        by_node[name].append(role)
    for name, roles in by_node.items():
        node, devices = cluster.node(pool.flavor_of or pool.name, name), sum(role.resources.gpus for role in roles)
        if node is None or not node.capacity.gpus + node.split or (job.exclusive and devices):
            continue
        cards = max(1, node.capacity.gpus + node.split - node.external.gpus)
        for resource in {"pods", *(resource for role in roles for resource in role.resources)} - {"gpus"}:
            per_card = (node.capacity[resource] - node.external[resource]) / cards
            taken = sum(role.resources[resource] for role in roles)
            if resource == "pods":
                taken, per_card = len(roles), max(per_card, 1 / pool.cost)
            if per_card > 0 and not on_every_node(resource):
                beyond = taken / per_card - devices * pool.cost
                worst = max(worst, 2 if beyond + SLACK >= 1 and resource in STANDARD else beyond > SLACK * pool.cost)
    return worst
