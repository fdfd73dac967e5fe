"""Finds the cheapest assignments of a gang to hosts within a bound on its spread, given a price for each slot.

Preemption prices a slot by the jobs that would have to stop, and a reservation by the time until it is free.
"""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import zip_longest
from math import ceil, inf
from operator import itemgetter

from scheduling.engine.placement.cpu_workers import Prices
from scheduling.engine.placement.domains import Assignment, Spans, by_domain
from scheduling.engine.placement.packing import role_orders
from scheduling.engine.state.hosts import Host
from scheduling.engine.types import PodSet

SlotPrices = Mapping[Host, list[float]]  # the prices of each host's first, second … slot
Priced = tuple[float, Assignment]


def cheapest_assignments(
    pod_sets: Sequence[PodSet], hosts: Sequence[Host], prices: Prices, bounds: Spans
) -> list[Priced]:
    """Returns assignments of these GPU workers, cheapest first, with one for each domain or host that fits."""
    alone = {pods: {host: offer for host in hosts if (offer := prices(host, pods, ()))} for pods in pod_sets}
    first = pod_sets[0]
    if len(pod_sets) == 1 and first.count == 1:
        return sorted(((offer[0], {host: [first]}) for host, offer in alone[first].items()), key=itemgetter(0))
    if len(pod_sets) == 1:
        scopes = _scopes(alone[first], first.count, bounds, 0)
    else:
        scopes = _scopes(_prices_per_gpu(alone, hosts), sum(pods.count * pods.gpus for pods in pod_sets), bounds, 0)
    return sorted(filter(None, (_assign(alone, scope, prices) for scope in scopes)), key=itemgetter(0))


def _prices_per_gpu(alone: Mapping[PodSet, SlotPrices], hosts: Sequence[Host]) -> SlotPrices:
    """Converts unequal roles' slot prices to the lowest price of each GPU, so that domains can be compared."""
    found = {}
    for host in hosts:
        by_role = (
            [price / pods.gpus for price in alone[pods].get(host, ()) for _ in range(pods.gpus)] for pods in alone
        )
        least = [min(prices) for prices in zip_longest(*by_role, fillvalue=inf)]
        if least:  # the roles may share the host, and so take more of it than any one of them
            most = min(host.total_gpus, sum(len(alone[pods].get(host, ())) * pods.gpus for pods in alone))
            found[host] = least + least[-1:] * (most - len(least))
    return found


def _assign(alone: Mapping[PodSet, SlotPrices], scope: SlotPrices, prices: Prices) -> Priced | None:
    """Gives each role in turn its cheapest slots among the hosts of `scope`."""
    offers = {pods: {host: alone[pods][host] for host in scope if host in alone[pods]} for pods in alone}
    for order in role_orders({pods: _count_slots(offers[pods]) for pods in offers}):
        total, assignment = 0.0, Assignment()
        for pods in order:
            shared = {host: prices(host, pods, there) for host, there in assignment.items() if host in offers[pods]}
            cheapest = _cheapest(offers[pods] | shared, pods.count)
            if len(cheapest) < pods.count:
                break
            for price, _, host in cheapest:
                total += price
                assignment.setdefault(host, []).append(pods)
        else:
            return total, assignment
    return None


def _scopes(offers: SlotPrices, wanted: int, bounds: Spans, level: int) -> Iterator[SlotPrices]:
    """Yields sets of hosts that have `wanted` slots and keep within the bounds from this topology level down."""
    if _count_slots(offers) < wanted:
        return
    most = bounds[level] if level < len(bounds) else None
    if most is None:
        yield offers
    elif most == 1:
        for group in by_domain(offers, level):
            yield from _scopes(group, wanted, bounds, level + 1)
    else:
        for groups in _combinations(by_domain(offers, level), wanted, most):
            yield from _scopes({host: group[host] for group in groups for host in group}, wanted, bounds, level + 1)


def _combinations(groups: list[dict[Host, list[float]]], wanted: int, most: int) -> Iterator[Sequence[SlotPrices]]:
    """Yields sets of `most` domains to try: the cheapest, the largest, and cheap ones plus the best for the rest."""

    def price(group: SlotPrices, count: int) -> tuple[int, float]:
        cheapest = _cheapest(group, count)
        return count - len(cheapest), sum(price for price, _, _ in cheapest)

    by_even_share = sorted(groups, key=lambda group: price(group, ceil(wanted / most)))
    yield by_even_share[:most]
    yield sorted(groups, key=_count_slots, reverse=True)[:most]
    if len(groups) > most:
        leaders = by_even_share[: most - 1]
        rest = wanted - sum(map(_count_slots, leaders))
        yield [*leaders, min(by_even_share[most - 1 :], key=lambda group: price(group, max(1, rest)))]


def _cheapest(offers: SlotPrices, count: int) -> list[tuple[float, int, Host]]:
    slots = [(price, host.order, host) for host, offer in offers.items() for price in offer]
    return nsmallest(count, slots, key=itemgetter(0, 1))


def _count_slots(offers: SlotPrices) -> int:
    return sum(map(len, offers.values()))
