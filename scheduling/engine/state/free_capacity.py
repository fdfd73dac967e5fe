"""An index of a pool's free capacity, which finds the best hosts for a worker without scanning the others.

A set of hosts is an integer with one bit for each, by `Host.order`, so intersecting sets of thousands is one operation.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from operator import or_
from typing import TYPE_CHECKING

from scheduling.engine.resources import rounded_down
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.shares import stranded_gpus
from scheduling.engine.tuning import IMMOVABLE
from scheduling.engine.types import WorkerShape

if TYPE_CHECKING:
    from scheduling.engine.state.pools import PoolState

HostSet = int
Split = Callable[[HostSet], Iterable[HostSet]]  # into parts, the best first


class _Groups:
    """Sets of hosts, keyed by a small number such as the free GPUs of the host or of its rack."""

    def __init__(self) -> None:
        self.sets: dict[int, HostSet] = {}
        self._values: dict[Hashable, int] = {}

    def put(self, owner: Hashable, hosts: HostSet, value: int) -> None:
        """Records the value of a host or a domain. An owner must always come with the same hosts."""
        before = self._values.get(owner)
        if before == value:
            return
        if before is not None and (rest := self.sets.pop(before) ^ hosts):
            self.sets[before] = rest
        self._values[owner] = value
        self.sets[value] = self.sets.get(value, 0) | hosts

    def at_least(self, least: int, among: HostSet) -> HostSet:
        return among ^ (among & _below(self.sets, least))

    def rising(self, among: HostSet) -> Iterable[HostSet]:
        return (part for value in sorted(self.sets) if (part := self.sets[value] & among))

    def falling(self, among: HostSet) -> Iterable[HostSet]:
        return (part for value in sorted(self.sets, reverse=True) if (part := self.sets[value] & among))


class _Amounts:
    """Sets of hosts, keyed by their free amount of one resource. All amounts may differ, so they are bucketed too."""

    def __init__(self) -> None:
        self._rough: dict[int, HostSet] = {}
        self._exact: dict[int, dict[int, HostSet]] = defaultdict(dict)  # by the rough amount
        self._amounts: dict[Host, int] = {}

    def put(self, host: Host, bit: HostSet, amount: int) -> None:
        before, amount = self._amounts.get(host), amount if amount > 0 else 0
        if before != amount:
            self._amounts[host] = amount
            for each in (amount,) if before is None else (before, amount):
                rough = rounded_down(each)
                _toggle(self._rough, rough, bit)
                _toggle(self._exact[rough], each, bit)

    def at_least(self, least: int, among: HostSet) -> HostSet:
        rough = rounded_down(least)
        return among ^ (among & (_below(self._rough, rough) | _below(self._exact[rough], least)))


class FreeCapacity:
    """The planned free capacity of a pool's schedulable hosts, as of the last `refresh`.

    A busy pool is mostly full, so hosts without a free GPU are left out until a worker that needs no GPU is placed.
    """

    def __init__(self, pool_state: "PoolState") -> None:
        self.pool_state = pool_state
        self.too_scattered: set[Hashable] = set()  # searches that found no domain, cached until capacity changes
        self.domains = {name: _set_of(hosts) for level in pool_state.domains for name, hosts in level.items()}
        self._hosts = list(pool_state.hosts.values())
        self._gpus, self._cpu, self._memory = _Groups(), _Amounts(), _Amounts()
        self._extra: dict[str, _Amounts] = {}  # each from when it is first asked for
        self._is_empty, self._has_migration_cost, self._rack_migration_cost = _Groups(), _Groups(), _Groups()
        self._free_by_level = [_Groups() for _ in pool_state.domains]
        self._alike = [(hosts[0], _set_of(hosts)) for hosts in _accepting_alike(pool_state.schedulable)]
        self._eligible: dict[frozenset[str], HostSet] = {}  # by `Role.nodes`
        self._avoided: tuple[Collection[Host], HostSet] = (), 0
        self._windows: tuple[float, list[float], list[HostSet]] | None = None
        self._packing_orders: dict[int, list[Split]] = {}  # by migration cost
        self._indexed = 0  # the hosts in the index, all of which have a free pod slot
        self._has_full_hosts = False
        self.stranding: HostSet = 0  # the hosts that have free GPUs without their share of CPU or memory
        pool_state.changed.update(host for host in pool_state.schedulable if host.free_gpus > 0)

    def refresh(self) -> None:
        """Brings the index up to date for the hosts that have changed."""
        pool_state = self.pool_state
        if not pool_state.changed:
            return
        for host in pool_state.changed:
            if not host.node.schedulable:
                continue
            bit, gpus = 1 << host.order, host.free_gpus if host.free_gpus > 0 else 0
            self._gpus.put(host, bit, gpus)
            if host.free_pods > 0 and (gpus or self._has_full_hosts):
                self._cpu.put(host, bit, host.free_cpu)
                self._memory.put(host, bit, host.free_memory)
                for name, amounts in self._extra.items():
                    amounts.put(host, bit, host.left(name))
                self._is_empty.put(host, bit, gpus == host.total_gpus)
                self._has_migration_cost.put(host, bit, host.migration_cost > 0)
                self._indexed |= bit
                is_short = host.free_cpu < gpus * host.cpu_per_gpu or host.free_memory < gpus * host.memory_per_gpu
                if is_short and stranded_gpus(host):
                    self.stranding |= bit
                elif self.stranding:
                    self.stranding &= ~bit
            elif self._indexed & bit:
                self._indexed ^= bit
                self.stranding &= ~bit
        for path in {host.path for host in pool_state.changed if host.path and host.nearest in self.domains}:
            self._rack_migration_cost.put(path[-1], self.domains[path[-1]], pool_state.migration_cost_in[path[-1]])
            for groups, domain in zip(self._free_by_level, path, strict=True):
                groups.put(domain, self.domains[domain], pool_state.free_in[domain])
        pool_state.changed.clear()
        self.too_scattered.clear()

    def usable(self, shape: WorkerShape, now: float, until: float, avoid: Collection[Host] = ()) -> HostSet:
        """Returns the hosts that a worker of this shape may use until then, and that have a pod slot and a GPU free.

        A worker without GPUs needs only the pod slot.
        """
        if not (shape.gpus or self._has_full_hosts):
            self._has_full_hosts = True
            self.pool_state.changed.update(self.pool_state.schedulable)
            self.refresh()
        found = 0
        for sample, hosts in self._alike:
            if sample.accepts(shape):
                found |= hosts
        found &= self._indexed
        if shape.gpus and self._has_full_hosts:
            found = self._gpus.at_least(1, found)
        if (names := shape.nodes) is not None:
            if names not in self._eligible:
                self._eligible[names] = _set_of(host for host in self._hosts if host.is_among(names))
            found &= self._eligible[names]
        if avoid:
            if avoid is not self._avoided[0]:
                self._avoided = avoid, _set_of(host for host in avoid if self.pool_state.hosts.get(host.name) is host)
            found ^= found & self._avoided[1]
        return found ^ (found & self._closed_between(now, until)) if self.pool_state.under_maintenance else found

    def with_room(self, among: HostSet, shape: WorkerShape, workers: int = 1) -> HostSet:
        """Returns those of these hosts that have the resources for this many workers of the shape."""
        among = self._gpus.at_least(workers * shape.gpus, among)
        among = among and self._cpu.at_least(workers * shape.cpu, among)
        among = among and self._memory.at_least(workers * shape.memory, among)
        for name, amount in shape.extra:
            among = among and self._amounts_of(name).at_least(workers * amount, among)
        return among & self._is_empty.sets.get(True, 0) if shape.exclusive else among

    def with_gpus(self, among: HostSet, gpus: int) -> HostSet:
        return self._gpus.at_least(gpus, among)

    def in_domains_with_gpus(self, among: HostSet, level: int, gpus: int) -> HostSet:
        return self._free_by_level[level].at_least(gpus, among)

    def count_slots(self, among: HostSet, gpus: int) -> int:
        """Counts the workers of this many GPUs that these hosts could take, ignoring other resources."""
        return sum(
            [free // gpus * (hosts & among).bit_count() for free, hosts in self._gpus.sets.items() if free >= gpus]
        )

    def most_free(self, among: HostSet) -> int:
        return max((free for free, hosts in self._gpus.sets.items() if hosts & among), default=0)

    def hosts(self, among: HostSet) -> Iterator[Host]:
        """Yields these hosts in the order of the topology."""
        while among:
            lowest = among & -among
            yield self._hosts[lowest.bit_length() - 1]
            among ^= lowest

    def with_free_gpus(self) -> Iterator[Host]:
        """Yields the hosts that have a GPU and a pod slot free, the emptiest first."""
        return self.emptiest_first(self._gpus.at_least(1, self._indexed))

    def emptiest_first(self, among: HostSet) -> Iterator[Host]:
        return self._in_order(among, [self._gpus.falling])

    def fullest_first(self, among: HostSet) -> Iterator[Host]:
        return self._in_order(among, [self._gpus.rising])

    def best_first(self, among: HostSet, migration_cost: int) -> Iterator[Host]:
        """Yields hosts in the packing order for a job with this migration cost."""
        if migration_cost not in self._packing_orders:
            self._packing_orders[migration_cost] = self._packing_order(migration_cost)
        return self._in_order(among, self._packing_orders[migration_cost])

    def best_of(self, hosts: Iterable[Host], migration_cost: int) -> Host:
        """Returns the first of these hosts in the packing order."""
        return next(self.best_first(_set_of(set(hosts)), migration_cost))

    def _packing_order(self, migration_cost: int) -> list[Split]:
        """Returns the sort keys for hosts: those in use, then those beside equally movable jobs, then the fullest.

        Keeping immovable jobs together leaves the other racks with only jobs that a gang could move away.
        """
        towards = _Groups.falling if migration_cost else _Groups.rising
        splits: list[Split] = [self._is_empty.rising, partial(towards, self._has_migration_cost)]
        if not self._free_by_level:
            return [*splits, self._gpus.rising]
        if migration_cost == IMMOVABLE:
            splits.insert(0, self._beside_immovable_jobs_first)
        splits += [partial(towards, self._rack_migration_cost), self._gpus.rising]
        return [*splits, self._free_by_level[-1].rising, self._free_by_level[0].rising]

    def _beside_immovable_jobs_first(self, among: HostSet) -> Iterable[HostSet]:
        beside = self._rack_migration_cost.at_least(IMMOVABLE, among)
        return beside, among ^ beside

    def _in_order(self, among: HostSet, splits: Sequence[Split]) -> Iterator[Host]:
        """Yields the hosts sorted by the first split, with ties sorted by the next, and so on."""
        stack = [iter((among,))]
        while stack:
            if (part := next(stack[-1], None)) is None:
                stack.pop()
            elif len(stack) > len(splits) or not part & (part - 1):
                yield from self.hosts(part)
            else:
                stack.append(iter(splits[len(stack) - 1](part)))

    def _amounts_of(self, resource: str) -> _Amounts:
        if resource not in self._extra:
            amounts = self._extra[resource] = _Amounts()
            for host in self.hosts(self._indexed):
                amounts.put(host, 1 << host.order, host.left(resource))
        return self._extra[resource]

    def _closed_between(self, now: float, until: float) -> HostSet:
        """Returns the hosts that have maintenance between these times."""
        if self._windows is None or self._windows[0] != now:
            windows = ((w, host) for host in self.pool_state.under_maintenance for w in host.node.maintenance)
            ahead = sorted((window.start, host.order) for window, host in windows if window.end > now)
            closed_by_then = accumulate((1 << order for _, order in ahead), or_, initial=0)
            self._windows = now, [start for start, _ in ahead], list(closed_by_then)
        _, starts, closed = self._windows
        return closed[bisect_left(starts, until)]


def _below(sets: dict[int, HostSet], least: int) -> HostSet:
    found = 0
    for value, hosts in sets.items():
        if value < least:
            found |= hosts
    return found


def _toggle(sets: dict[int, HostSet], value: int, bit: HostSet) -> None:
    if hosts := sets.pop(value, 0) ^ bit:
        sets[value] = hosts


def _set_of(hosts: Iterable[Host]) -> HostSet:
    orders = [host.order for host in hosts]
    if orders and max(orders) - min(orders) + 1 == len(orders):  # a domain's hosts are contiguous
        return ((1 << len(orders)) - 1) << min(orders)
    return sum(1 << order for order in orders)


def _accepting_alike(hosts: Iterable[Host]) -> Iterable[list[Host]]:
    """Groups the hosts for which `Host.accepts` gives the same answers."""
    alike = defaultdict(list)
    for host in hosts:
        node = host.node
        labels = "" in node.domains and tuple(map(bool, node.domains))
        alike[node.taints, node.features, node.split > 0, labels].append(host)
    return alike.values()
