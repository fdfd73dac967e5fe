"""Places workers without GPUs: on a CPU node near their gang if possible, else where they strand the fewest GPUs."""

from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import islice

from scheduling.engine.placement.domains import Assignment
from scheduling.engine.state.hosts import DRAINED, CapacityView, Host, Workers
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.shares import stranded_gpus
from scheduling.engine.tuning import SPARE_HOSTS
from scheduling.engine.types import Job, PodSet

# Returns the prices of a host's first, second … slot for a pod set, beside the given workers. They never fall.
Prices = Callable[[Host, PodSet, Workers], list[float]]


def in_free_room(view: CapacityView) -> Prices:
    """Returns prices under which free slots cost nothing, and occupied ones cannot be had."""
    return lambda host, pods, beside: [0.0] * min(pods.count, host.slots(pods, view, beside))


def add_cpu_workers(
    pool_state: PoolState,
    job: Job,
    gang: Assignment,
    prices: Prices,
    now: float,
    until: float,
    avoid: Collection[Host] = (),
    also: Iterable[Host] = (),
) -> Assignment | None:
    """Returns the assignment of the job's GPU workers with its other workers added, or None if they do not all fit.

    It looks at the gang's own hosts, at some that have room, and at those in `also`.
    """
    if job.gpu_workers == job.workers:
        return gang
    assignment, also = {host: list(workers) for host, workers in gang.items()}, list(also)
    pod_sets = [pods for pods in job.pod_sets(pool_state.name) if not pods.gpus]
    for pods in sorted(pod_sets, key=lambda pods: pods.shape.nodes is None):  # those with fewer choices first
        near = {domain for host in gang or assignment for domain in host.path}
        hosts = [host for host in (*assignment, *also) if host not in avoid and host.is_usable(pods, now, until)]
        for each in pool_state.usable_pools(pods):
            with_room = _with_room(each, pods, near, now, until, avoid)
            hosts += islice(
                (host for host in with_room if prices(host, pods, assignment.get(host, ()))), pods.count + SPARE_HOSTS
            )
        if not _add_role(assignment, pods, dict.fromkeys(hosts), prices, near):
            return None
    return assignment


def hosts_to_clear(
    pool_state: PoolState, job: Job, now: float, until: float, admits: Callable[[Host], bool]
) -> list[Host]:
    """Returns enough hosts that pass `admits` to hold the job's workers without GPUs, if other jobs left."""
    found: list[Host] = []
    for pods in (pods for pods in job.pod_sets(pool_state.name) if not pods.gpus):
        hosts = (host for each in pool_state.usable_pools(pods) for host in each.schedulable)
        usable = (host for host in hosts if host.is_usable(pods, now, until) and host.slots(pods, DRAINED))
        found += islice(filter(admits, usable), pods.count + SPARE_HOSTS)
    return found


def _with_room(
    pool_state: PoolState, pods: PodSet, near: Collection[str], now: float, until: float, avoid: Collection[Host]
) -> Iterator[Host]:
    """Yields the hosts with room for one such worker: those with no free GPU, nearest first, then the fullest."""
    index = pool_state.free_capacity()
    left = index.with_room(index.usable(pods.shape, now, until, avoid), pods.shape)
    full = left ^ index.with_gpus(left, 1)
    nearest_first = sorted(near, key=lambda domain: (-domain.count("\n"), domain))
    for among in (*(full & index.domains.get(domain, 0) for domain in nearest_first), left):
        yield from index.fullest_first(among & left)
        left ^= among & left


def _add_role(assignment: Assignment, pods: PodSet, hosts: Iterable[Host], prices: Prices, near: set[str]) -> bool:
    """Adds one role's workers to the assignment, cheapest slot first, and returns whether all of them fitted."""
    offers = {host: prices(host, pods, assignment.get(host, ())) for host in hosts}

    def next_slot(host: Host, taken: int) -> tuple[tuple[float, ...], str, int, Host]:
        there = assignment.get(host, [])
        strands = stranded_gpus(host, [*there, pods]) - stranded_gpus(host, there)
        breaks_a_whole_node = host.total_gpus > 0 and host.free_gpus == host.total_gpus and not there
        distance = sum(domain not in near for domain in host.path)
        cost = offers[host][taken], host.total_gpus > 0, strands, breaks_a_whole_node
        return (*cost, distance, not there, host.free_gpus, host.free_cpu), host.name, taken, host

    heap = [next_slot(host, 0) for host in offers if offers[host]]
    heapify(heap)
    for _ in range(pods.count):
        if not heap:
            return False
        _, _, taken, host = heappop(heap)
        assignment.setdefault(host, []).append(pods)
        if taken + 1 < len(offers[host]):
            heappush(heap, next_slot(host, taken + 1))
    return True
