"""Packs the workers of unequal roles onto a given set of hosts.

This is bin packing, so a few greedy rules are tried in turn. The first takes the fewest nodes, and usually works.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heapify, heappop, heappush

from scheduling.engine.placement.domains import Assignment
from scheduling.engine.state.hosts import CapacityView, Host
from scheduling.engine.types import PodSet

Slots = dict[Host, int]  # the workers of one role that each host holds, or gets
BestOf = Callable[[Iterable[Host]], Host]  # picks the first in the packing order


def pack_roles(hosts: Mapping[PodSet, list[Host]], view: CapacityView, best_of: BestOf) -> Assignment | None:
    """Assigns all the workers of each role to that role's hosts. The roles come largest first."""
    alone = {pods: {host: fits for host in hosts[pods] if (fits := host.slots(pods, view))} for pods in hosts}
    slot_counts = {pods: sum(slots.values()) for pods, slots in alone.items()}
    if any(slot_counts[pods] < pods.count for pods in slot_counts):
        return None
    for rule in (None, _fullest_first, _evenly):
        for order in role_orders(slot_counts):
            assignment: Assignment = {}
            for pods in order:
                used = {host: host.slots(pods, view, assignment[host]) for host in assignment if host in alone[pods]}
                slots = {host: fits for host, fits in (alone[pods] | used).items() if fits}
                if sum(slots.values()) < pods.count:
                    break
                chosen = rule(slots, pods.count) if rule else _used_first(slots, pods.count, assignment, best_of)
                for host, count in chosen.items():
                    assignment.setdefault(host, []).extend([pods] * count)
            else:
                if all(host.fits(workers, view) for host, workers in assignment.items()):  # zones may say otherwise
                    return assignment
    return None


def role_orders(slot_counts: Mapping[PodSet, int]) -> Iterator[list[PodSet]]:
    """Yields the orders in which to place the roles: as given, then those with the fewest spare slots first."""
    yield list(slot_counts)
    if (scarcest_first := sorted(slot_counts, key=lambda pods: (slot_counts[pods] - pods.count) * pods.gpus)) != list(
        slot_counts
    ):
        yield scarcest_first


def on_fewest_hosts(slots: Slots, workers: int, best_for: Callable[[Iterable[Host], int], Host]) -> Slots:
    """Fills the hosts with the most slots, and gives the remainder to the best host for that many workers."""
    chosen: Slots = {}
    for host in sorted(slots, key=slots.__getitem__, reverse=True):
        if slots[host] >= workers:
            break
        chosen[host] = slots[host]
        workers -= slots[host]
    with_room = (host for host, fits in slots.items() if fits >= workers and host not in chosen)
    return chosen | {best_for(with_room, workers): workers}


def _used_first(slots: Slots, workers: int, used: Assignment, best_of: BestOf) -> Slots:
    chosen = _fullest_first({host: slots[host] for host in used if host in slots}, workers)
    if left := workers - sum(chosen.values()):
        unused = {host: fits for host, fits in slots.items() if host not in used}
        chosen |= on_fewest_hosts(unused, left, lambda hosts, _: best_of(hosts))
    return chosen


def _fullest_first(slots: Slots, workers: int) -> Slots:
    chosen: Slots = {}
    for host in sorted(slots, key=slots.__getitem__):
        if workers:
            chosen[host] = min(workers, slots[host])
            workers -= chosen[host]
    return chosen


def _evenly(slots: Slots, workers: int) -> Slots:
    """Spreads the workers evenly.

    Roles that need different resources, such as CPU and memory, may fit only that way.
    """
    chosen: Counter[Host] = Counter()
    heap = [(-fits, host.order, host) for host, fits in slots.items()]
    heapify(heap)
    for _ in range(workers):
        negated, order, host = heappop(heap)
        chosen[host] += 1
        heappush(heap, (negated + 1, order, host))
    return chosen
