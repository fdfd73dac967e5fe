"""Assigns a job's GPU workers to free capacity.

It takes the fewest domains and nodes, then strands the fewest GPUs, and then follows the packing order.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import accumulate, chain, islice, starmap
from math import ceil
from operator import attrgetter, or_

from scheduling.engine.placement.domains import Assignment, by_domain, spans, with_gpus
from scheduling.engine.placement.packing import Slots, on_fewest_hosts, pack_roles
from scheduling.engine.state.free_capacity import HostSet
from scheduling.engine.state.hosts import CapacityView, Host, Workers
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.shares import newly_stranded_gpus
from scheduling.engine.tuning import HOSTS_PER_WORKER, SHORTLIST
from scheduling.engine.types import Job, PodSet


class GpuPlacement:
    """One search for a job's GPU workers. It tries single hosts, then racks, then blocks, until it finds the best."""

    def __init__(
        self, pool_state: PoolState, job: Job, view: CapacityView, now: float, until: float, avoid: Collection[Host]
    ) -> None:
        """Finds the hosts with room for each role. Those with maintenance between `now` and `until` are left out."""
        self.pool_state, self.job, self.view = pool_state, job, view
        self.index = index = pool_state.free_capacity()
        self.pod_sets = with_gpus(job.pod_sets(pool_state.name))
        self.hosts_for: dict[PodSet, HostSet] = {}  # those with room for one worker
        self.candidates = 0
        self.work = len(self.pod_sets)  # so far, for the cycle's budget
        for pods in self.pod_sets:
            self.hosts_for[pods] = index.with_room(index.usable(pods.shape, now, until, avoid), pods.shape)
            self.candidates |= self.hosts_for[pods]
        self.may_strand = any(map(pool_state.shares.is_exceeded_somewhere, self.pod_sets))
        # A job that keeps to its share strands nothing, but may be able to use GPUs that others have stranded.
        self.weighs_stranding = self.may_strand or bool(self.candidates & index.stranding)

    def may_fit(self) -> bool:
        """Returns False if the workers certainly do not fit. It is much quicker than a search."""
        return bool(self.candidates) and (self.job.gpu_workers == 1 or self._has_enough_gpus(self.candidates))

    def on_one_host(self) -> Assignment | None:
        """Returns the best assignment that puts all the workers on one host, if there is one."""
        job, among = self.job, self.candidates
        if job.gpu_workers > 1:
            among = self.index.with_gpus(among, job.total_gpus)
            for pods in self.pod_sets:
                among = among and self.index.with_room(among & self.hosts_for[pods], pods.shape, pods.count)
        workers = [pods for pods in self.pod_sets for _ in range(pods.count)] if among else []
        for host in self.index.best_first(among, job.migration_cost) if among else ():
            if host.fits(workers, self.view):
                return {self._least_stranding(host, among, workers) if self.weighs_stranding else host: workers}
        return None

    def on_several_hosts(self, fewest: list[int], confined_to: int) -> Assignment | None:
        """Returns the closest assignment within one domain of the level `confined_to`, or anywhere if that is -1.

        `fewest` is a lower bound on the number of domains at each level.
        """
        for level in reversed(range(max(0, confined_to), len(fewest))):
            if fewest[level] == 1 and (found := self._in_one_domain(level, fewest)):
                return found
        return self._among(self.candidates, 0) if confined_to < 0 else None

    def _least_stranding(self, best_packed: Host, among: HostSet, workers: Workers) -> Host:
        """Returns the likely host on which these workers strand the fewest GPUs. Ties go by the packing order.

        The likely ones are those that strand GPUs already and, for oversized workers, the best packed and the fullest.
        """
        index, cost = self.index, self.job.migration_cost
        orders = [index.best_first(among & index.stranding, cost)]
        if self.may_strand and newly_stranded_gpus(best_packed, workers) > 0:
            orders += [index.best_first(among, cost), index.fullest_first(among)]
        likely = {best_packed, *chain.from_iterable(islice(order, HOSTS_PER_WORKER) for order in orders)}
        return self._thriftiest({host: workers for host in likely if host.fits(workers, self.view)})

    def _thriftiest(self, options: Mapping[Host, Workers]) -> Host:
        """Returns the first host in the packing order of those on which their workers strand the fewest GPUs."""
        stranded = {host: newly_stranded_gpus(host, workers) for host, workers in options.items()}
        fewest = min(stranded.values())
        return self._best_of(host for host in stranded if stranded[host] == fewest)

    def _has_enough_gpus(self, among: HostSet) -> bool:
        count_slots = self.index.count_slots
        for pods, hosts in self.hosts_for.items():
            if count_slots(among & hosts, pods.gpus) < pods.count:
                return False
        return len(self.pod_sets) == 1 or count_slots(among, 1) >= self.job.total_gpus

    def _in_one_domain(self, level: int, fewest: list[int]) -> Assignment | None:
        """Returns the assignment in one domain of this level that takes the fewest subdomains and nodes.

        Ties go to the one whose first host is earliest in the packing order.
        """
        index = self.index
        among = index.in_domains_with_gpus(self.candidates, level, self.job.total_gpus)
        cache_key = among, level, *((hosts, pods.count, pods.gpus) for pods, hosts in self.hosts_for.items())
        if not among or cache_key in index.too_scattered:
            return None
        ideal = fewest, self._fewest_hosts(among), 0
        options: list[Assignment] = []  # the closest so far
        compared, has_enough_gpus = 0, False
        for best_host, domain in self._domains(among, level):
            has_enough_gpus = True
            is_ideal = options and self._extent(options[0]) <= ideal
            if is_ideal and self._best_of([best_host, *map(_first_host, options)]) is not best_host:
                break  # the domains that follow have only worse hosts
            if option := self._among(domain, level + 1):
                extent = self._extent(option)
                if extent <= ideal and _first_host(option) is best_host:
                    return option
                if not options or extent <= self._extent(options[0]):
                    options = [option, *(other for other in options if self._extent(other) == extent)]
                if (compared := compared + (extent[0] <= fewest)) == SHORTLIST:
                    break
        if not has_enough_gpus:
            index.too_scattered.add(cache_key)
        by_first_host = {_first_host(option): option for option in options}
        return by_first_host[self._best_of(by_first_host)] if options else None

    def _fewest_hosts(self, among: HostSet) -> int:
        """Returns a lower bound on the hosts that an assignment takes, given that one host is not enough."""
        most_free = self.index.most_free(among)
        fewest = max(2, ceil(self.job.total_gpus / most_free))
        for pods in self.pod_sets:
            when_empty = max(slots for _, slots in self.pool_state.capacity_for(pods))
            fewest = max(fewest, ceil(pods.count / max(1, min(when_empty, most_free // pods.gpus))))
        return fewest

    def _domains(self, among: HostSet, level: int) -> Iterator[tuple[Host, HostSet]]:
        """Yields the best host and all hosts of each domain that has enough GPUs, in the packing order."""
        while among:
            best = next(self.index.best_first(among, self.job.migration_cost))
            domain = among & self.index.domains[best.path[level]]
            among ^= domain
            if self._has_enough_gpus(domain):
                yield best, domain

    def _among(self, among: HostSet, level: int) -> Assignment | None:
        """Assigns the workers to these hosts, in the fewest domains of this level and of each below it.

        For equal workers the result is optimal. Unequal roles are packed greedily.
        """
        if len(self.pod_sets) > 1:
            return self._pack_closely(among, level)
        (pods,) = self.pod_sets
        hosts = self._shortlist(pods, among) if level == len(self.pool_state.domains) else self.index.hosts(among)
        slots = {host: fits for host in hosts if (fits := host.slots(pods, self.view))}
        self.work += len(slots)
        if sum(slots.values()) < pods.count:
            return None
        return {host: [pods] * count for host, count in self._fill(slots, pods.count, level).items()}

    def _fill(self, slots: Slots, workers: int, level: int) -> Slots:
        """Shares equal workers out between the domains of this level, or between the hosts below the last level."""
        if level == len(self.pool_state.domains):
            return self._fill_hosts(slots, workers)
        groups = sorted(by_domain(slots, level), key=lambda group: -sum(group.values()))
        largest: Slots = {}  # all but the last of the fewest domains that will do
        rest = workers
        while (available := sum(groups[0].values())) < rest:
            largest |= groups.pop(0)
            rest -= available
        options = [self._fill(largest | group, workers, level + 1) for group in groups if sum(group.values()) >= rest]
        extents = [(spans(option), len(option)) for option in options]
        least = min(extents)
        by_last_host = {
            next(host for host in option if host not in largest): option
            for option, extent in zip(options, extents, strict=True)
            if extent == least
        }
        return by_last_host[self._best_of(by_last_host)]

    def _fill_hosts(self, slots: Slots, workers: int) -> Slots:
        """Shares equal workers out between the fewest of these hosts."""
        if not self.weighs_stranding:
            return on_fewest_hosts(slots, workers, lambda hosts, _: self._best_of(hosts))
        one = list(self.pod_sets)
        in_order = sorted(slots, key=lambda host: newly_stranded_gpus(host, one * slots[host]))
        return on_fewest_hosts(
            {host: slots[host] for host in in_order},
            workers,
            lambda hosts, rest: self._thriftiest(dict.fromkeys(hosts, one * rest)),
        )

    def _pack_closely(self, among: HostSet, first_level: int) -> Assignment | None:
        """Packs unequal roles, narrowing the hosts at each level to the fewest domains in which they still fit."""

        @cache
        def pack(hosts: HostSet) -> Assignment | None:
            by_role = {pods: self._shortlist(pods, hosts & self.hosts_for[pods]) for pods in self.pod_sets}
            self.work += len(self.pod_sets) * sum(map(len, by_role.values()))
            return pack_roles(by_role, self.view, self._best_of)

        for level in range(first_level, len(self.pool_state.domains)):
            domains = filter(None, (among & self.index.domains[name] for name in self.pool_state.domains[level]))
            unions = list(accumulate(sorted(domains, key=self._usefulness, reverse=True), or_))
            least = bisect_left(unions, True, key=self._has_enough_gpus)
            if least < len(unions) and not pack(unions[least]):
                least = bisect_left(unions, True, least + 1, key=lambda hosts: bool(pack(hosts)))
            if least == len(unions):
                return None
            among = unions[least]
        return pack(among)

    def _usefulness(self, domain: HostSet) -> tuple[int, int]:
        """Returns about how many of the job's GPUs the domain could take, and how many of its largest workers."""
        slot_counts = [
            min(pods.count, self.index.count_slots(domain & self.hosts_for[pods], pods.gpus)) for pods in self.pod_sets
        ]
        gpus = sum(count * pods.gpus for count, pods in zip(slot_counts, self.pod_sets, strict=True))
        return min(gpus, self.index.count_slots(domain, 1)), slot_counts[0]

    def _shortlist(self, pods: PodSet, among: HostSet) -> list[Host]:
        """Returns these hosts or, if there are very many, enough of the emptiest and of the best to pack."""
        index, workers = self.index, self.job.gpu_workers
        if among.bit_count() <= HOSTS_PER_WORKER * workers:
            return list(index.hosts(among))
        found: set[Host] = set()
        for hosts in (index.emptiest_first(among), index.best_first(among, self.job.migration_cost)):
            found.update(islice((host for host in hosts if host.slots(pods, self.view)), workers))
        return sorted(found, key=attrgetter("order"))

    def _best_of(self, hosts: Iterable[Host]) -> Host:
        return self.index.best_of(hosts, self.job.migration_cost)

    def _extent(self, option: Assignment) -> tuple[list[int], int, int]:
        """Returns the number of domains at each level and of hosts that an assignment takes, and the GPUs stranded."""
        stranded = sum(starmap(newly_stranded_gpus, option.items())) if self.may_strand else 0
        return spans(option), len(option), max(0, stranded)


def _first_host(option: Assignment) -> Host:
    return next(iter(option))
