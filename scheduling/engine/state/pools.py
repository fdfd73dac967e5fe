"""The hosts of one pool, with their free capacity summed by topology domain."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, permutations

from scheduling.engine.resources import NOTHING, Resources
from scheduling.engine.state.free_capacity import FreeCapacity
from scheduling.engine.state.hosts import DRAINED, PLANNED, CapacityView, Host, OneTenantHost, Workers, ZonedHost
from scheduling.engine.state.node_classes import NodeClass, node_classes
from scheduling.engine.state.shares import Excess, ShareRange, excess_on
from scheduling.engine.types import NO_POOL, Job, Node, PodSet, Pool, Run, WorkerShape

Capacity = tuple[tuple[NodeClass, int], ...]  # the workers of one shape that each class of host holds when it is empty


class PoolState:
    """The hosts of one pool or flavor, or the cluster's hosts that have no GPUs."""

    def __init__(self, pool: Pool, nodes: Iterable[Node], cpu_nodes: "PoolState | None" = None) -> None:
        """Indexes the nodes. `cpu_nodes` holds the nodes without GPUs, which all pools share."""
        self.pool, self.name, self.cpu_nodes = pool, pool.name, cpu_nodes
        self.others = [cpu_nodes] if cpu_nodes else []  # the other pools in which its jobs' nodes may be found
        ordered = sorted(nodes, key=lambda node: (node.domains, node.name))
        self.host_type: type[Host] = OneTenantHost if pool.flavor_of and pool.one_tenant_per_node else Host
        if any(node.zones for node in ordered):
            self.host_type = ZonedHost
        self.hosts = {node.name: self.host_type(node, order) for order, node in enumerate(ordered)}
        self.quota_pool = pool.flavor_of or pool.name  # the pool whose quotas hold here
        self.schedulable = [host for host in self.hosts.values() if host.node.schedulable]
        self.under_maintenance = [host for host in self.hosts.values() if host.node.maintenance]
        self.max_node_gpus = max((host.total_gpus for host in self.hosts.values()), default=0)
        self.total = Resources(
            gpus=sum(max(0, host.free_gpus) for host in self.schedulable),
            cpu=sum(max(0, host.free_cpu) for host in self.schedulable),
            memory=sum(max(0, host.free_memory) for host in self.schedulable),
        )
        # The size of the whole quota pool, against which shares are measured.
        self.quota_pool_total = self.total | {
            "gpus": self.total.gpus + sum(host.node.split for host in self.schedulable)
        }
        self.cards = sum(host.total_gpus + host.node.split for host in self.hosts.values())
        self.free_gpus = 0
        self.free_in: dict[str, int] = defaultdict(int)  # GPUs by domain
        self.migration_cost_in: dict[str, int] = defaultdict(int)
        self.changed: set[Host] = set()  # since the free-capacity index was last refreshed
        self.spans_when_empty: dict[Hashable, list[int]] = {}  # by gang; `placement.topology` fills it
        self._index: FreeCapacity | None = None
        self._relatives: list[PoolState] = []  # the parent pool and its other flavors, which share its nodes
        self._classes: dict[frozenset[str] | None, list[NodeClass]] = {}  # by `Role.nodes`
        self._capacities: dict[WorkerShape, Capacity] = {}
        self._domain_sizes: dict[Capacity, list[list[int]]] = {}
        for host in self.schedulable:
            self._count_free(host, max(0, host.free_gpus))

    @cached_property
    def domains(self) -> list[dict[str, list[Host]]]:
        """Returns the schedulable hosts of each domain, for each topology level."""
        levels: list[dict[str, list[Host]]] = [{} for _ in self.schedulable[0].path] if self.schedulable else []
        for host in self.schedulable:
            for domains, name in zip(levels, host.path, strict=True):
                domains.setdefault(name, []).append(host)
        return levels

    @cached_property
    def shares(self) -> ShareRange:
        return ShareRange(self.hosts.values())

    @cached_property
    def empty_copy(self) -> "PoolState":
        """A copy of the pool in which nothing runs and every node is in service."""
        nodes = (
            replace(
                node,
                external=NOTHING,
                schedulable=True,
                maintenance=(),
                zones=tuple(replace(zones, free=zones.sizes) for zones in node.zones),
            )
            for node in (host.node for host in self.hosts.values())
        )
        return PoolState(self.pool, nodes, self.cpu_nodes and self.cpu_nodes.empty_copy)

    def free_capacity(self) -> FreeCapacity:
        """Returns the index of free capacity, which is valid until capacity is next taken or freed."""
        self._index = self._index or FreeCapacity(self)
        self._index.refresh()
        return self._index

    def host(self, name: str) -> Host | None:
        """Returns a host that this pool's jobs can be on: its own, one without GPUs, or one that has changed pool."""
        return self.hosts.get(name) or next((each.hosts[name] for each in self.others if name in each.hosts), None)

    def usable_pools(self, pods: PodSet | WorkerShape) -> list["PoolState"]:
        """Returns the groups of hosts that these workers can use, in order of preference."""
        return [self.cpu_nodes, self] if self.cpu_nodes and not pods.gpus else [self]

    def workers_by_host(self, job: Job, nodes: tuple[str, ...]) -> dict[Host, list[PodSet]]:
        """Groups a job's workers by host, given their nodes in rank order.

        A node that has left the pool is left out.
        """
        found: dict[Host, list[PodSet]] = {}
        for name, pods in job.workers_on(self.name, nodes):
            if (host := self.host(name)) and host.node.pool in (self.name, NO_POOL):
                found.setdefault(host, []).append(pods)
        return found

    def fits(self, job: Job, nodes: tuple[str, ...], view: CapacityView = PLANNED) -> bool:
        """Returns whether all these nodes, in rank order, exist, suit their workers and have capacity for them."""
        by_host = self.workers_by_host(job, nodes)
        return sum(map(len, by_host.values())) == len(nodes) and all(
            all(map(host.suits, workers)) and host.fits(workers, view) for host, workers in by_host.items()
        )

    def may_be_oversized(self, job: Job) -> bool:
        """Returns False if the job keeps to its GPUs' share on any of the pool's nodes."""
        return any(map(self.shares.is_exceeded_somewhere, job.pod_sets(self.name)))

    def excess(self, job: Job, nodes: tuple[str, ...]) -> dict[Host, Excess]:
        """Returns the hosts on which the job takes more than its GPUs' share, given its nodes in rank order."""
        by_host = self.workers_by_host(job, nodes) if self.may_be_oversized(job) else {}
        return {host: excess for host, workers in by_host.items() if (excess := excess_on(host, workers))}

    def devices(self, job: Job) -> int:
        """Returns the GPUs or slices that the job takes. An exclusive worker takes the pool's largest node."""
        return job.gpu_workers * self.max_node_gpus if job.exclusive else job.total_gpus

    def charge(self, job: Job) -> float:
        """Returns the GPUs that the job counts as against quota."""
        return (job.gpu_workers * self.max_node_gpus if job.exclusive else job.total_gpus) * self.pool.cost

    def open_gpus(self, now: float) -> int:
        """Counts the GPUs on nodes that are neither out of service nor under maintenance."""
        closed = (host for host in self.under_maintenance if host.node.schedulable and not host.is_open(now, now + 1))
        return self.quota_pool_total.gpus - sum(
            max(0, host.total_gpus - host.node.external.gpus) + host.node.split for host in closed
        )

    def classes(self, among: frozenset[str] | None = None) -> list[NodeClass]:
        """Returns the classes of alike nodes in the pool, or among the nodes that a `Role.nodes` names."""
        if among not in self._classes:
            self._classes[among] = node_classes(host for host in self.hosts.values() if host.is_among(among))
        return self._classes[among]

    def capacity_for(self, pods: PodSet) -> Capacity:
        """Returns each class of node that suits these workers, with how many of them one empty node holds."""
        if (shape := pods.shape) not in self._capacities:
            suitable = (each for each in self.classes(shape.nodes) if each.sample.accepts(shape))
            self._capacities[shape] = tuple(part for each in suitable for part in each.slots_when_empty(pods))
        return self._capacities[shape]

    def slots_when_empty(self, pods: PodSet) -> int:
        """Counts the workers of this pod set that the pool would hold if nothing ran."""
        capacities = (part for pool_state in self.usable_pools(pods) for part in pool_state.capacity_for(pods))
        return sum(len(each.hosts) * slots for each, slots in capacities)

    def domain_sizes(self, capacity: Capacity) -> list[list[int]]:
        """Returns, for each level, the workers that each domain holds, the most first."""
        if capacity not in self._domain_sizes:
            levels: dict[int, Counter[str]] = defaultdict(Counter)
            for each, slots in capacity:
                for level, domains in enumerate(each.by_level):
                    levels[level].update({domain: hosts * slots for domain, hosts in domains.items()})
            self._domain_sizes[capacity] = [sorted(sizes.values(), reverse=True) for sizes in levels.values()]
        return self._domain_sizes[capacity]

    def fits_if_drained(self, job: Job) -> bool:
        """Returns whether each of the job's roles would fit on the nodes in service, if all other jobs had left."""

        def has_room(pods: PodSet) -> bool:
            hosts = (
                host for pool_state in self.usable_pools(pods) for host in pool_state.schedulable if host.suits(pods)
            )
            return any(slots >= pods.count for slots in accumulate(host.slots(pods, DRAINED) for host in hosts))

        return job.total_gpus <= self.total.gpus and all(
            self.slots_when_empty(pods) >= pods.count and has_room(pods) for pods in job.pod_sets(self.name)
        )

    def occupy(self, job: Job, nodes: tuple[str, ...], sign: int) -> None:
        """Takes (+1) or frees (-1) the capacity of a job's workers. A node that is no longer known is skipped."""
        for pods in job.pod_sets(self.name):
            self._occupy(pods, nodes[pods.ranks], sign, sign * job.migration_cost if pods.gpus else 0)

    @contextmanager
    def occupied_by(self, workers: Mapping[Host, Workers]) -> Iterator[None]:
        """Takes the capacity of these workers until the block ends."""
        placed = [(pods, (host.name,)) for host in workers for pods in workers[host]]
        for pods, nodes in placed:
            self._occupy(pods, nodes, 1, 0)
        try:
            yield
        finally:
            for pods, nodes in placed:
                self._occupy(pods, nodes, -1, 0)

    def mark_allocated(self, run: Run) -> None:
        """Records that the kubelet has allocated a run's GPUs, so no later job can take their zones.

        `Snapshot.trial` does not undo this.
        """
        for host in map(self.hosts.get, run.nodes) if self.host_type is ZonedHost else ():
            if isinstance(host, ZonedHost):
                host.allocated.add(run.job.id)

    def taint(self, host: Host, taint: str) -> None:
        """Adds a taint to a node. `Snapshot.trial` does not undo this."""
        host.node = replace(host.node, taints=host.node.taints | {taint})
        vars(self).pop("empty_copy", None)
        self._index, self._classes, self._capacities, self.spans_when_empty = None, {}, {}, {}

    def withhold(self, host: Host, gpus: int) -> None:
        """Takes this many of a node's free GPUs out of use. `Snapshot.trial` does not undo this."""
        host.free_gpus -= gpus
        self._count_free(host, -gpus)
        self.changed.add(host)

    def join(self, quota_pool: "PoolState", relatives: Iterable["PoolState"]) -> None:
        """Makes this a flavor of `quota_pool`. Nothing may run yet on the nodes that it shares with `relatives`."""
        self.quota_pool_total, self.cards = quota_pool.quota_pool_total, quota_pool.cards
        for name in self.hosts.keys() & quota_pool.hosts.keys():
            self.hosts[name].divide_between(quota_pool.hosts[name].cards, self.pool.cost)
        for relative in relatives:
            self._relatives.append(relative)
            relative._relatives.append(self)
            for name in self.hosts.keys() & relative.hosts.keys():
                for host, other in permutations((self.hosts[name], relative.hosts[name])):
                    host.siblings, host.tracks_extras = (*host.siblings, other), True

    def _occupy(self, pods: PodSet, nodes: Iterable[str], sign: int, migration_cost: int) -> None:
        for name in nodes:
            host = self.hosts.get(name)
            if host is None:
                if other := next((each for each in self.others if name in each.hosts), None):
                    other._occupy(pods, (name,), sign, migration_cost)
                continue
            before = host.free_gpus
            host.free_gpus -= sign * (host.total_gpus if pods.exclusive else pods.gpus)
            host.free_cpu -= sign * pods.cpu
            host.free_memory -= sign * pods.memory
            host.free_pods -= sign * host.all_pods if pods.exclusive else sign
            if pods.extra or host.tracks_extras:
                host.occupy_extras(pods, sign)
                for relative in self._relatives:
                    if name in relative.hosts:
                        relative.changed.add(relative.hosts[name])
            if migration_cost:
                host.migration_cost += migration_cost
                for domain in host.path:
                    self.migration_cost_in[domain] += migration_cost
            self._count_free(host, (host.free_gpus if host.free_gpus > 0 else 0) - (before if before > 0 else 0))
            self.changed.add(host)

    def _count_free(self, host: Host, more: int) -> None:
        if host.node.schedulable:
            self.free_gpus += more
            for domain in host.path:
                self.free_in[domain] += more
