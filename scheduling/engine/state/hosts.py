"""A node with its free capacity, and the count of workers that fit on it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from enum import Enum
from itertools import groupby

from scheduling.engine.resources import offered, on_every_node
from scheduling.engine.types import TEMPLATE_NODE_PREFIX, Node, PodSet, Run, WorkerShape, Zones

Workers = Sequence[PodSet]  # one entry for each


class CapacityView(Enum):
    """The ways to count a node's free capacity."""

    PLANNED = "free once terminating jobs have left and holds have started; planning uses this"
    AT_ONCE = "the same, less what terminating jobs still occupy; a job can start only in this"
    DRAINED = "free if all of Fairway's jobs were gone, but not other pods"
    EMPTY = "the whole capacity"


PLANNED, AT_ONCE, DRAINED, EMPTY = CapacityView


class Host:
    """A node, with counters of its free capacity in the `PLANNED` view."""

    tracks_extras = False  # whether `occupy_extras` must be called for every worker

    def __init__(self, node: Node, order: int) -> None:
        has, external = node.capacity, node.external
        self.node, self.name, self.total_gpus = node, node.name, has.gpus
        self.order = order  # neighbours in the topology are neighbours in this order
        # A rack is known by its block too, as two blocks may each have a "rack-1".
        self.path = tuple("\n".join(node.domains[: level + 1]) for level in range(len(node.domains)))
        self.nearest = self.path[-1] if self.path else ""  # its narrowest domain, which is usually its rack
        self.free_gpus = has.gpus - external.gpus
        self.free_cpu = has.cpu - external.cpu
        self.free_memory = has.memory - external.memory
        self.free_pods = has.pods - external.pods
        self.free_extra = {name: amount - external[name] for name, amount in has.extra} if has.extra else {}
        self.all_pods = max(
            1, self.free_pods
        )  # an exclusive worker takes them all, which keeps off workers without GPUs
        self.migration_cost = 0  # of all its workers
        self.divide_between(max(1, has.gpus + node.split - external.gpus))
        self.runs: dict[int, Run] = {}  # by job, without those that are stopping
        self.terminating: list[PodSet] = []  # the workers that are stopping
        self.siblings: tuple[Host, ...] = ()  # the same node in other flavors, which share all but its GPUs

    def divide_between(self, cards: int, device_cost: float = 1) -> None:
        """Sets each device's share of the node, given the GPUs that it has for jobs and what a device counts as."""
        self.cards, self.device_cost = cards, device_cost
        has, external, part = self.node.capacity, self.node.external, device_cost / cards
        self.cpu_per_gpu, self.memory_per_gpu = (has.cpu - external.cpu) * part, (has.memory - external.memory) * part

    def share_per_gpu(self, resource: str) -> float:
        """Returns one GPU's or slice's share of what the node leaves for jobs of a resource."""
        return (self.node.capacity[resource] - self.node.external[resource]) * self.device_cost / self.cards

    def left(self, resource: str) -> int:
        """Returns the planned free amount of one resource."""
        standard = {"gpus": self.free_gpus, "cpu": self.free_cpu, "memory": self.free_memory, "pods": self.free_pods}
        return standard[resource] if resource in standard else self.free_extra.get(resource, on_every_node(resource))

    def gpus_of(self, workers: Iterable[PodSet]) -> int:
        """Returns the GPUs that these workers take on this host. An exclusive worker takes all."""
        gpus = 0
        for pods in workers:
            gpus += self.total_gpus if pods.exclusive else pods.gpus
        return gpus

    def workers_of(self, run: Run) -> list[PodSet]:
        """Returns the run's workers that are on this node."""
        name, nodes = self.name, run.nodes
        workers = [pods for pods in run.job.pod_sets(run.pool) for _ in range(nodes[pods.ranks].count(name))]
        return [self.as_counted(pods, run.pool) for pods in workers] if self.siblings else workers

    def as_counted(self, pods: PodSet, pool: str) -> PodSet:
        """Returns a worker of this pool or flavor as the host counts it. One of another flavor has none of its GPUs."""
        if self.siblings and pool != self.node.pool:
            pods = copy(pods)
            pods.gpus = 0
        return pods

    def runs_of_other_flavors(self) -> list[Run]:
        return [run for sibling in self.siblings for run in sibling.runs.values()]

    def accepts(self, shape: WorkerShape) -> bool:
        """Returns whether the node's taints, features and labels allow a worker of this shape."""
        node = self.node
        if shape.needs and not shape.needs <= node.features:
            return False
        is_labelled = shape.required_level is None or node.domains[shape.required_level] != ""
        return is_labelled and node.taints <= shape.tolerations and not (shape.exclusive and node.split)

    def is_among(self, names: frozenset[str] | None) -> bool:
        """Returns whether a `Role.nodes` includes this node. One name stands for all of a pool's template nodes."""
        name = self.name
        return (
            names is None
            or name in names
            or (name.startswith(TEMPLATE_NODE_PREFIX) and name.partition("#")[0] in names)
        )

    def suits(self, pods: PodSet) -> bool:
        """Returns whether these workers may run on this node, whatever its free capacity."""
        return self.accepts(pods.shape) and (pods.shape.nodes is None or self.is_among(pods.shape.nodes))

    def is_open(self, now: float, until: float) -> bool:
        """Returns whether the node has no maintenance between these times."""
        return not any(window.start < until and now < window.end for window in self.node.maintenance)

    def is_usable(self, pods: PodSet, now: float, until: float) -> bool:
        """Returns whether these workers may start here now and run until then, whatever the free capacity."""
        return self.node.schedulable and self.suits(pods) and (not self.node.maintenance or self.is_open(now, until))

    def slots(self, pods: PodSet, view: CapacityView = PLANNED, beside: Workers = (), gone: Workers = ()) -> int:
        """Counts how many of these workers fit, with the workers in `beside` added and those in `gone` removed."""
        if view is PLANNED or view is AT_ONCE:
            gpus, cpu, memory, slots = self.free_gpus, self.free_cpu, self.free_memory, self.free_pods
        else:
            has, external = self.node.capacity, self.node.external
            gpus, cpu, memory, slots = has.gpus, has.cpu, has.memory, has.pods
            if view is DRAINED:
                gpus, cpu = gpus - external.gpus, cpu - external.cpu
                memory, slots = memory - external.memory, slots - external.pods
        taken = beside
        if view is AT_ONCE and (self.terminating or self.siblings):
            elsewhere = [other for sibling in self.siblings for other in sibling.terminating]
            taken = [*beside, *self.terminating, *elsewhere]
            gpus += self.gpus_of(elsewhere)  # theirs are of another flavor
        for other in taken:
            gpus -= self.total_gpus if other.exclusive else other.gpus
            cpu, memory, slots = (
                cpu - other.cpu,
                memory - other.memory,
                slots - (self.all_pods if other.exclusive else 1),
            )
        for other in gone:
            gpus += self.total_gpus if other.exclusive else other.gpus
            cpu, memory, slots = (
                cpu + other.cpu,
                memory + other.memory,
                slots + (self.all_pods if other.exclusive else 1),
            )

        count = gpus // pods.gpus if pods.gpus else slots
        if pods.exclusive:
            count = min(count, int(gpus == self.total_gpus and slots >= self.all_pods))
        if pods.cpu and cpu < count * pods.cpu:
            count = cpu // pods.cpu
        if pods.memory and memory < count * pods.memory:
            count = memory // pods.memory
        if slots < count:
            count = slots
        for name, amount in pods.extra:
            count = min(count, (self._extra_in(view, name) - _total(taken, name) + _total(gone, name)) // amount)
        if pods.max_per_node is not None:
            count = min(count, pods.max_per_node - beside.count(pods))
        return count if count > 0 else 0

    def fits(self, workers: Workers, view: CapacityView = PLANNED, gone: Workers = ()) -> bool:
        """Returns whether all these workers of one job fit together."""
        if workers[0] is workers[-1] and workers.count(workers[0]) == len(workers):
            return self.slots(workers[0], view, (), gone) >= len(workers)
        placed: list[PodSet] = []
        for pods, group in groupby(sorted(workers, key=lambda pods: (-pods.gpus, pods.name))):
            alike = list(group)
            if self.slots(pods, view, placed, gone) < len(alike):
                return False
            placed += alike
        return True

    def is_overbooked(self, pods: PodSet) -> bool:
        """Returns whether the node is over capacity in a resource that these workers use."""
        if (
            self.free_pods < 0
            or pods.gpus > 0 > self.free_gpus
            or pods.cpu > 0 > self.free_cpu
            or pods.memory > 0 > self.free_memory
        ):
            return True
        return any(self.free_extra.get(name, 0) < 0 for name, _ in pods.extra)

    def occupy_extras(self, pods: PodSet, sign: int) -> None:
        """Takes (+1) or frees (-1) a worker's extended resources, and its CPU and memory in other flavors."""
        for host in (self, *self.siblings):
            for name, amount in pods.extra:
                host.free_extra[name] = host.free_extra.get(name, on_every_node(name)) - sign * amount
        for sibling in self.siblings:
            sibling.free_cpu -= sign * pods.cpu
            sibling.free_memory -= sign * pods.memory
            sibling.free_pods -= sign * (self.all_pods if pods.exclusive else 1)

    def _extra_in(self, view: CapacityView, name: str) -> int:
        if view is PLANNED or view is AT_ONCE:
            return self.free_extra.get(name, on_every_node(name))
        return offered(self.node.capacity, name) - (self.node.external[name] if view is DRAINED else 0)


def _total(workers: Workers, resource: str) -> int:
    return sum(amount for pods in workers for name, amount in pods.extra if name == resource)


class OneTenantHost(Host):
    """A time-sliced node. Time slices do not isolate GPU memory, so only one team at a time may use them."""

    tracks_extras = True

    def __init__(self, node: Node, order: int) -> None:
        super().__init__(node, order)
        self.tenants: Counter[str] = Counter()  # workers that have GPUs

    def slots(self, pods: PodSet, view: CapacityView = PLANNED, beside: Workers = (), gone: Workers = ()) -> int:
        def of_others(workers: Workers) -> int:
            return sum(other.tenant != pods.tenant for other in workers if other.gpus)

        if pods.gpus and view in (PLANNED, AT_ONCE):
            others = self.tenants.total() - self.tenants[pods.tenant] - of_others(gone)
            if others or (view is AT_ONCE and of_others(self.terminating)):
                return 0
        return super().slots(pods, view, beside, gone)

    def is_overbooked(self, pods: PodSet) -> bool:
        return super().is_overbooked(pods) or (pods.gpus > 0 and len(+self.tenants) > 1)

    def occupy_extras(self, pods: PodSet, sign: int) -> None:
        super().occupy_extras(pods, sign)
        if pods.gpus:
            self.tenants[pods.tenant] += sign


class ZonedHost(Host):
    """A node with NUMA or PCIe zones.

    A worker fits only if every zone-bound worker that has no GPUs yet would still find a zone.
    """

    tracks_extras = True

    def __init__(self, node: Node, order: int) -> None:
        super().__init__(node, order)
        self.bound: list[PodSet] = []  # the workers that must lie within a zone
        self.allocated: set[int] = set()  # the jobs whose workers have got their GPUs here

    @property
    def zones_fit(self) -> bool:
        return all(fit_in_worst_case(zones, self._pending_sizes(zones), self.free_gpus) for zones in self.node.zones)

    def slots(self, pods: PodSet, view: CapacityView = PLANNED, beside: Workers = (), gone: Workers = ()) -> int:
        count = super().slots(pods, view, beside, gone)
        if not (count and pods.gpus):
            return count
        if view in (DRAINED, EMPTY):
            for zones in (zones for zones in self.node.zones if is_zone_bound(zones, pods)):
                bound = [other.gpus for other in beside if is_zone_bound(zones, other)]
                count = min(count, sum(size // max([pods.gpus, *bound]) for size in zones.sizes) - len(bound))
            return max(0, count)
        free = self.free_gpus + self.gpus_of(gone) - self.gpus_of(beside)
        count = self._within_zones(pods, count, free, beside, gone)
        if view is AT_ONCE and self.terminating:
            count = self._within_zones(pods, count, free - self.gpus_of(self.terminating), beside, gone)
        return count

    def is_overbooked(self, pods: PodSet) -> bool:
        return super().is_overbooked(pods) or (pods.gpus > 0 and not self.zones_fit)

    def occupy_extras(self, pods: PodSet, sign: int) -> None:
        super().occupy_extras(pods, sign)
        if sign > 0 and any(is_zone_bound(zones, pods) for zones in self.node.zones):
            self.bound.append(pods)
        elif sign < 0 and pods in self.bound:
            self.bound.remove(pods)

    def _within_zones(self, pods: PodSet, count: int, free: int, beside: Workers, gone: Workers) -> int:
        for zones in self.node.zones if self.bound or beside or pods.gpus > 1 else ():
            awaited = self._pending_sizes(zones, gone) + [other.gpus for other in beside if is_zone_bound(zones, other)]
            own = [pods.gpus] * is_zone_bound(zones, pods)
            if own and pods.job_id in self.allocated:  # a move within this node would be mistaken for no move
                return 0
            # A worker that needs no zone is not refused for zones that are overcommitted already.
            if own or fit_in_worst_case(zones, awaited, free):
                while count and not fit_in_worst_case(zones, awaited + own * count, free - count * pods.gpus):
                    count -= 1
        return count

    def _pending_sizes(self, zones: Zones, gone: Workers = ()) -> list[int]:
        """Returns the GPU counts of the workers that still have to be allocated in one of these zones."""
        waiting = (pods for pods in self.bound if pods.job_id not in self.allocated and pods not in gone)
        return [pods.gpus for pods in waiting if is_zone_bound(zones, pods)]


def is_zone_bound(zones: Zones, pods: PodSet) -> bool:
    """Returns whether each of these workers must lie within one of the zones."""
    return pods.gpus > 1 and (zones.name in pods.shape.needs or pods.gpus <= zones.enforced_up_to)


def fit_in_worst_case(zones: Zones, workers: Sequence[int], spare: int) -> bool:
    """Returns whether workers of these sizes each find a zone, on a node with `spare` more GPUs free.

    Only the number of free GPUs in each zone is known, so other jobs' GPUs are assumed to lie wherever is worst.
    """
    if not workers:
        return True
    free, widest = spare + sum(workers), max(workers)
    return len(workers) <= max(_count_slots(counts, sum(counts) - free, widest) for counts in (zones.free, zones.sizes))


def _count_slots(counts: Iterable[int], taken: int, width: int) -> int:
    """Counts the slots left for workers of this width once `taken` GPUs have gone, in the worst case."""
    # Each cost is the GPUs that others must take to remove one slot. A zone's first slot takes the fewest.
    costs = sorted(width if place else count % width + 1 for count in counts for place in range(count // width))
    left = len(costs)
    for cost in costs:
        taken -= cost
        left -= taken >= 0
    return left
