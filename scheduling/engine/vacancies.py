"""An index of a pool's free room, which finds the best hosts for a worker without a look at the others.

A set of hosts is an integer with one bit for each, by `Host.order`, so that two sets of thousands meet in one step.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from scheduling.engine.fleet import Fleet, Host
from scheduling.engine.types import IMMOVABLE, Job

HostSet = int
Split = Callable[[HostSet], Iterable[HostSet]]  # into parts, the best first
STEPS = 32  # in which free CPU and memory are indexed


class Groups:
    """Hosts by the value of one figure, such as their own free GPUs or their rack's."""

    def __init__(self) -> None:
        self.sets: dict[int, HostSet] = {}
        self._values: dict[Hashable, int] = {}

    def file(self, owner: Hashable, hosts: HostSet, value: int) -> None:
        """The owner is the host or the domain that has this value, and always comes with the same hosts."""
        before = self._values.get(owner)
        if before == value:
            return
        if before is not None and (rest := self.sets.pop(before) ^ hosts):
            self.sets[before] = rest
        self._values[owner] = value
        self.sets[value] = self.sets.get(value, 0) | hosts

    def at_least(self, least: int, among: HostSet) -> HostSet:
        below = 0
        for value, hosts in self.sets.items():
            if value < least:
                below |= hosts
        return among ^ (among & below)

    def rising(self, among: HostSet) -> Iterator[HostSet]:
        return (part for value in sorted(self.sets) if (part := self.sets[value] & among))

    def falling(self, among: HostSet) -> Iterator[HostSet]:
        return (part for value in sorted(self.sets, reverse=True) if (part := self.sets[value] & among))


class Vacancies:
    """Of the schedulable hosts. It is as of the last `refresh`."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.cpu_step = max((host.node.capacity.cpu for host in fleet.schedulable), default=0) // STEPS + 1
        self.memory_step = max((host.node.capacity.memory for host in fleet.schedulable), default=0) // STEPS + 1
        self.too_scattered: set[Hashable] = set()  # notes of failed placements, which last until the room changes
        self._hosts = list(fleet.hosts.values())
        self._gpus, self._cpu, self._memory = Groups(), Groups(), Groups()
        self._is_empty, self._has_inertia, self._rack_inertia = Groups(), Groups(), Groups()
        self._free_by_level = [Groups() for _ in fleet.domains]
        self.domains = {name: _set_of(hosts) for level in fleet.domains for name, hosts in level.items()}
        self._doors = [(hosts[0], _set_of(hosts)) for hosts in _by_door(fleet.schedulable)]
        self._sets: dict[frozenset[Host], HostSet] = {}
        self._filed = 0  # a host is filed when it is first seen with a GPU free
        fleet.changed.update(host for host in fleet.schedulable if host.gpus > 0)

    def refresh(self) -> None:
        fleet = self.fleet
        if not fleet.changed:
            return
        for host in fleet.changed:
            if not host.node.schedulable:
                continue
            bit = 1 << host.order
            self._gpus.file(host, bit, max(0, host.gpus))
            if host.gpus > 0:
                # Its CPU and memory may be taken in another lane, of which this fleet hears nothing.
                self._cpu.file(host, bit, STEPS if host.siblings else max(0, host.cpu) // self.cpu_step)
                self._memory.file(host, bit, STEPS if host.siblings else max(0, host.memory) // self.memory_step)
                self._is_empty.file(host, bit, host.gpus == host.size)
                self._has_inertia.file(host, bit, host.inertia > 0)
                self._filed |= bit
        for path in {host.path for host in fleet.changed if host.path and host.nearest in self.domains}:
            self._rack_inertia.file(path[-1], self.domains[path[-1]], fleet.inertia_in[path[-1]])
            for groups, domain in zip(self._free_by_level, path, strict=True):
                groups.file(domain, self.domains[domain], fleet.free_in[domain])
        fleet.changed.clear()
        self.too_scattered.clear()

    def open_to(self, admits: Callable[[Host], bool], avoid: Iterable[Host] = ()) -> HostSet:
        """`admits` is asked of one host for all that have its taints, traits and maintenance."""
        found = 0
        for sample, hosts in self._doors:
            if admits(sample):
                found |= hosts
        if avoid:
            if (avoid := frozenset(avoid)) not in self._sets:
                self._sets = {avoid: _set_of(avoid)}
            found ^= found & self._sets[avoid]
        return found & self._filed

    def with_room(self, among: HostSet, gpus: int, cpu: int, memory: int) -> HostSet:
        """All that have this much free, and a few that are just short of the CPU or memory."""
        among = self._gpus.at_least(gpus, among)
        if among and cpu >= self.cpu_step:
            among = self._cpu.at_least(cpu // self.cpu_step, among)
        if among and memory >= self.memory_step:
            among = self._memory.at_least(memory // self.memory_step, among)
        return among

    def in_roomy_domains(self, among: HostSet, level: int, gpus: int) -> HostSet:
        return self._free_by_level[level].at_least(gpus, among)

    def places(self, among: HostSet, gpus: int) -> int:
        """For workers of this many GPUs, if nothing else were short."""
        return sum(
            free // gpus * (hosts & among).bit_count() for free, hosts in self._gpus.sets.items() if free >= gpus
        )

    def most_free(self, among: HostSet) -> int:
        return max((free for free, hosts in self._gpus.sets.items() if hosts & among), default=0)

    def hosts(self, among: HostSet) -> Iterator[Host]:
        """In the order of the topology."""
        while among:
            lowest = among & -among
            yield self._hosts[lowest.bit_length() - 1]
            among ^= lowest

    def emptiest_first(self, among: HostSet) -> Iterator[Host]:
        return self._in_order(among, [self._gpus.falling])

    def best_first(self, among: HostSet, job: Job) -> Iterator[Host]:
        """In the order of `placement._packing`."""
        towards = Groups.falling if job.inertia else Groups.rising
        splits: list[Split] = [self._is_empty.rising, lambda hosts: towards(self._has_inertia, hosts)]
        if not self._free_by_level:
            return self._in_order(among, [*splits, self._gpus.rising])
        if job.inertia == IMMOVABLE:
            splits.insert(0, self._fouled_first)
        splits += [lambda hosts: towards(self._rack_inertia, hosts), self._gpus.rising]
        return self._in_order(among, [*splits, self._free_by_level[-1].rising, self._free_by_level[0].rising])

    def _fouled_first(self, among: HostSet) -> Iterable[HostSet]:
        fouled = self._rack_inertia.at_least(IMMOVABLE, among)
        return fouled, among ^ fouled

    def _in_order(self, among: HostSet, splits: Sequence[Split]) -> Iterator[Host]:
        if not splits or among.bit_count() <= 1:
            yield from self.hosts(among)
        else:
            for part in splits[0](among):
                yield from self._in_order(part, splits[1:])


def _set_of(hosts: Iterable[Host]) -> HostSet:
    return sum(1 << host.order for host in hosts)


def _by_door(hosts: Iterable[Host]) -> Iterable[list[Host]]:
    """Those that admit the same jobs, room aside."""
    alike = defaultdict(list)
    for host in hosts:
        node = host.node
        labels = "" in node.domains and tuple(map(bool, node.domains))
        alike[node.taints, node.traits, node.split > 0, node.maintenance, labels].append(host)
    return alike.values()
