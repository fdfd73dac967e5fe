"""Checks that a gang is placed whole, on nodes that are open to it and have the capacity."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from scheduling.engine.resources import offered
from scheduling.engine.types import NO_POOL, Node, Role
from scheduling.engine.verify.inputs import ClusterState, Placed, require, runs_and_holds, workers

Worker = tuple[Placed, Role, str]  # with the pool or flavor whose GPUs it takes


def check_placement(cluster: ClusterState, placed: Placed, now: float) -> None:
    """Checks that every worker has a node that it may use now. Capacity is checked by `Occupancy`."""
    job = placed.job
    require(placed.pool in job.roles, job.id, f"does not accept {placed.pool}")
    require(len(placed.nodes) == sum(role.count for role in job.roles[placed.pool]), job.id, "is not placed whole")
    domains = set()
    for (name, role), count in Counter(workers(placed)).items():
        node = cluster.node(placed.pool, name)
        require(
            node and node.pool in (placed.pool, NO_POOL), job.id, f"may not use {name}, which is not in {placed.pool}"
        )
        assert node is not None
        require(node.schedulable, job.id, f"may not use {name}, which is closed")
        is_due = any(window.start <= now + job.tier.grace and now < window.end for window in node.maintenance)
        require(not is_due, job.id, f"may not use {name}, which is due for maintenance")
        require(node.taints <= role.tolerations, job.id, f"may not use {name}, whose taints it does not tolerate")
        require(role.nodes is None or name in role.nodes, job.id, f"may not use {name}, which its selectors rule out")
        require(count <= (role.max_per_node or count), job.id, f"has too many workers of one role on {name}")
        if role.resources.gpus:
            require(job.needs <= node.features, job.id, f"may not use {name}, which cannot promise its locality")
            require(not (job.exclusive and node.split), job.id, f"cannot have {name} to itself")
            domains.add(node.domains[: (job.level or 0) + 1])
    if job.required and job.level is not None and domains:
        require(len(domains) == 1 and domains.pop()[-1], job.id, "is outside its required domain")


class Occupancy:
    """The running, terminating and held workers on a set of nodes."""

    def __init__(self, cluster: ClusterState, names: Collection[str]) -> None:
        """Keeps track of the workers on the named nodes, and on no others."""
        self.cluster, self.pools, self.names = cluster, cluster.pools, set(names)
        self.workers: dict[str, list[Worker]] = defaultdict(list)
        for placed in runs_and_holds(cluster):
            if not self.names.isdisjoint(placed.nodes):
                self.add(placed)

    def add(self, placed: Placed) -> None:
        for name, role in workers(placed):
            if name in self.names and (node := self.cluster.node(placed.pool, name)):
                self.workers[name].append((placed, role, node.pool))

    def remove(self, placed: Placed) -> None:
        for name in self.names.intersection(placed.nodes):
            self.workers[name] = [worker for worker in self.workers[name] if worker[0] is not placed]

    def shortage(self, placed: Placed, counts: Callable[[Placed], bool]) -> str:
        """Returns the resource and node that would be over capacity with these workers added, or an empty string.

        Only the runs and holds for which `counts` is true are counted.
        """
        by_node = defaultdict(list)
        for name, role in workers(placed):
            by_node[name].append(role)
        for name, roles in by_node.items():
            others = [worker for worker in self.workers[name] if counts(worker[0])]
            if (node := self.cluster.node(placed.pool, name)) and (what := self._short_on(node, placed, roles, others)):
                return f"{what} on {name}"
        return ""

    def _short_on(self, node: Node, placed: Placed, roles: list[Role], others: list[Worker]) -> str:
        everyone = [*others, *((placed, role, node.pool) for role in roles)]
        if len(everyone) + node.external.pods > node.capacity.pods:
            return "pod slots"
        taken = node.external.gpus + self.cluster.withheld.get((node.pool, node.name), 0)
        is_exclusive = any(each.job.exclusive and role.resources.gpus for each, role, _ in everyone)
        if is_exclusive and (len(everyone) > 1 or taken):
            return "exclusive use"
        if any(role.resources.gpus for role in roles):
            with_gpus = [(each, role) for each, role, pool in everyone if pool == node.pool and role.resources.gpus]
            if taken + sum(role.resources.gpus for _, role in with_gpus) > node.capacity.gpus:
                return "GPUs"
            pool = self.pools[placed.pool]
            if pool.flavor_of and pool.one_tenant_per_node and len({each.job.tenant for each, _ in with_gpus}) > 1:
                return "time slices that no other team shares"
        for resource in dict.fromkeys(resource for role in roles for resource in role.resources if resource != "gpus"):
            used = node.external[resource] + sum(role.resources[resource] for _, role, _ in everyone)
            if used > offered(node.capacity, resource):
                return resource
        return ""
