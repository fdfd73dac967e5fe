"""Each host bids as if it were the only one, but a team gives up no more than it borrows on all of them together."""

from collections.abc import Mapping, Sequence

from scheduling.engine.auction import Prices
from scheduling.engine.fleet import Host
from scheduling.engine.rights import Rights
from scheduling.engine.topology import Spans, by_domain
from scheduling.engine.types import Job
from scheduling.engine.victims import Victim

Bid = tuple[float, list[Victim]]  # for one more worker's place: its price, and all who must leave the host by then


def within_rights(bids: Mapping[Host, Sequence[Bid]], rights: Rights, bounds: Spans) -> Prices:
    """In each domain that could hold the gang, the cheapest places whose victims may all be evicted together."""
    level = bounds.count(1) - 1
    prices: dict[Host, list[float]] = {}
    for domain in by_domain(bids, level) if level >= 0 else [bids]:
        places = [(price, host.order, rank, host) for host in domain for rank, (price, _) in enumerate(domain[host])]
        gone: set[Victim] = set()
        with rights.snapshot.trial():
            for price, _, rank, host in sorted(places, key=lambda place: place[:3]):
                victims = [victim for victim in domain[host][rank][1] if victim.why and victim not in gone]
                if len(prices.get(host, ())) == rank and _evict_all(victims, rights):
                    gone.update(victims)
                    prices.setdefault(host, []).append(price)
    return prices


def _evict_all(victims: list[Victim], rights: Rights) -> bool:
    """Refund their quota, for all of them or none."""
    refunded: list[Job] = []
    for victim in sorted(victims, key=lambda victim: victim.size):
        if rights.over(victim.run) is not victim.why:
            for job in refunded:
                rights.snapshot.charge(job, rights.pool)
            return False
        rights.snapshot.charge(victim.run.job, rights.pool, -1)
        refunded.append(victim.run.job)
    return True
