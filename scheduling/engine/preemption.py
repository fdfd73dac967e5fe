"""Making room for a job by evicting and moving others, at the least cost that works."""

from collections import Counter
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass
from math import fsum, inf

from scheduling.engine.auction import Prices, seatings
from scheduling.engine.costs import is_movable, spread_cost, stop_cost
from scheduling.engine.decisions import Claim, Why
from scheduling.engine.fleet import Host
from scheduling.engine.overage import Bid, within_rights
from scheduling.engine.placement import place, usable
from scheduling.engine.rehearsal import Exit, Rehearsal, Stuck
from scheduling.engine.rights import Rights
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.topology import Spans, loosenings, ranked, spread
from scheduling.engine.types import Job, Run
from scheduling.engine.victims import Victim, clearance, for_eviction, price_for_lone_worker

REHEARSALS = 6  # for each round of bids
ROUNDS = 4  # each leaves out the victims that spoilt the one before
UNBUDGETED = (Why.RECLAIM, Why.BACKFILL)


@dataclass(frozen=True, slots=True)
class Room:
    claim: Claim
    price: float


class RoomSearch:
    """One claimant in one pool.

    Each host bids a price for each worker's place; the cheapest seatings are then rehearsed. What the claimant has a
    right to (reclaim, backfill) is taken at any cost. All else, its own spreading included, must fit in `budget`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        job: Job,
        pool: str,
        now: float,
        *,
        budget: float,
        entitled: bool = False,
        avoid: Collection[Host] = (),
        relocating: bool = False,
        after_siblings: bool = False,
    ) -> None:
        """`entitled`: inside its guarantee. `relocating`: it is running already, and may only move others."""
        self.snapshot, self.job, self.pool, self.now = snapshot, job, pool, now
        self.fleet, self.tuning = snapshot.fleets[pool], snapshot.tuning
        self.budget, self.entitled, self.avoid, self.relocating = budget, entitled, avoid, relocating
        self.rights = Rights(snapshot, job, pool, now)
        self.evictable = [] if relocating else self._evictable(after_siblings)
        self.free = self.fleet.free_gpus - sum(max(0, host.gpus) for host in avoid)
        self._evictions = {victim.run.job.id: victim for victim in self.evictable}
        self._candidates: dict[int, Victim | None] = {}
        self._largest_mover, self._homeless, self._rate = 0, 0.0, 0.0
        self._has_free_place: dict[Hashable, bool] = {}
        self._bids: dict[Host, list[Bid]] = {}

    def cheapest(self, below: float = inf) -> Room | None:
        """The best way that is priced under `below`."""
        job, best = self.job, None
        # In a full pool someone must go, so if the cheapest victim's place will do, nothing can beat it.
        is_full = job.workers == 1 and self.free < job.gpus
        if is_full and self.evictable and (room := self._in_place_of(self.evictable[0])):
            return room if room.price < below else None
        if not self._collect_bids():
            return None
        for looseness, bounds in enumerate(loosenings(self.fleet, job)[: 1 if self.relocating else None]):
            toll = spread_cost(job, self.fleet.pool, looseness, self.tuning)
            if toll >= below or (toll > self.budget and not self.entitled):
                break
            if room := self._search(bounds, toll, below):
                best, below = room, room.price
        # Bids are by the place, and so overprice one victim that frees several.
        if job.workers > 1:
            enough = max(2 * job.gpus, job.total_gpus - self.free)
            for victim in [victim for victim in self.evictable if victim.run.job.total_gpus >= enough][:REHEARSALS]:
                if (victim.eviction_price or 0) < below and (room := self._in_place_of(victim)) and room.price < below:
                    best, below = room, room.price
        return best

    def _in_place_of(self, victim: Victim) -> Room | None:
        """With no other job stopped."""
        with self.snapshot.trial():
            self.snapshot.occupy(victim.run.job, self.pool, victim.run.nodes, -1)
            nodes = place(self.snapshot, self.job, self.pool, self.now, avoid=self.avoid)
        with suppress(Stuck):
            if nodes and (room := self._rehearse(nodes, [victim])) and len(room.claim.stops) == 1:
                return room
        return None

    def _evictable(self, after_siblings: bool) -> list[Victim]:
        found = self.rights.evictable(after_siblings=after_siblings)
        lowest = min((run.job.tier.priority for run, _ in found), default=0)
        victims = (for_eviction(run, why, self.now, lowest, self.tuning) for run, why in found)
        affordable = [victim for victim in victims if self._charge(victim, victim.why) <= self.budget]
        if affordable and self.job.workers == 1:
            price_for_lone_worker(affordable, self.snapshot, self.job, self.pool)
        return sorted(affordable, key=lambda victim: (victim.price, -victim.run.started_at, -victim.run.job.id))

    def _charge(self, victim: Victim, why: Why | None) -> float:
        """What this stop takes from the budget."""
        is_right = why in UNBUDGETED or (why is Why.TIER and self.entitled)
        if is_right or (why is Why.MOVE and victim.why in UNBUDGETED):
            return 0
        # A victim that never saves has more to lose with each minute waited, and would keep a higher tier out for ever.
        if why is Why.TIER and self.now - self.job.queued_at >= self.tuning.patience:
            return stop_cost(victim.run, self.job.queued_at, self.tuning)
        return victim.cost

    def _collect_bids(self) -> bool:
        job, short = self.job, max(0, self.job.total_gpus - self.free)
        going_rate = self._going_rate(short)
        if going_rate is None:
            return False
        self._homeless, self._rate = short / job.total_gpus, going_rate
        openings = self._openings()
        if self.fleet.pool.moves:
            self._largest_mover = max(openings.values(), default=0)
            if job.workers == 1 and short:  # one that needs as much as the claimant would only take its place
                self._largest_mover = min(self._largest_mover, job.gpus - 1)
        # Whole places come from eviction, or from packing smaller jobs into the odd GPUs that are left.
        for host in self.fleet.schedulable if self._largest_mover else sorted(openings, key=lambda host: host.order):
            if host not in self.avoid and usable(self.snapshot, host, job, self.now):
                self._bid(host)
        return True

    def _going_rate(self, short: int) -> float | None:
        """The price of a GPU, if the shortfall were met by the cheapest evictions; None if it cannot be met at all."""
        if not short:
            return 0
        sized = [(victim, self.fleet.charge(victim.run.job)) for victim in self.evictable]
        spent = 0.0
        for charge, price, gpus in sorted((self._charge(v, v.why) / gpus, v.price / gpus, gpus) for v, gpus in sized):
            spent += charge * min(gpus, short)
            if (short := short - gpus) <= 0:
                return price if spent <= self.budget else None
        return None

    def _openings(self) -> Counter[Host]:
        """The GPUs that each host would have free if all that may be evicted were."""
        openings = Counter({host: host.gpus for host in self.fleet.with_free(1)})
        for victim in self.evictable:
            for host in filter(None, map(self.fleet.hosts.get, victim.run.nodes)):
                openings[host] += host.footprint(victim.run.job)
        return Counter({host: gpus for host, gpus in openings.items() if host not in self.avoid})

    def _candidate(self, run: Run) -> Victim | None:
        job = run.job
        if job.id not in self._candidates:
            victim = self._evictions.get(job.id)
            if self._could_move(run):
                victim = victim or Victim(run, stop_cost(run, self.now, self.tuning))
                victim.movable = True
                # Those cleared away for whom there is no free place must be evicted, or have others evicted.
                if victim.eviction_price is not None:
                    victim.price = victim.cost + self._homeless * (victim.eviction_price - victim.cost)
                elif victim.cost <= self.budget:
                    victim.price = victim.cost + self._homeless * self._rate * job.total_gpus
                else:
                    victim = None
            self._candidates[job.id] = victim
        return self._candidates[job.id]

    def _could_move(self, run: Run) -> bool:
        job = run.job
        if job.gpus > self._largest_mover or not is_movable(job, self.fleet.pool):
            return False
        if self.now - run.started_at < max(job.tier.min_run, 1):
            return False
        if job.workers == 1:
            return True
        key = job.workers, job.worker_shape, job.level
        if key not in self._has_free_place:
            nodes = place(self.snapshot, job, self.pool, self.now, avoid=self.avoid)
            self._has_free_place[key] = nodes is not None and not spread(self.fleet, job, nodes)
        return self._has_free_place[key]

    def _bid(self, host: Host) -> None:
        job = self.job
        self._bids.pop(host, None)
        most = min(job.workers, host.size // host.footprint(job))
        candidates = []
        for run in host.runs.values():
            if victim := self._candidate(run):
                candidates.append(victim)
            elif host.size - run.job.gpus < host.footprint(job):
                return
        bids: list[Bid] = [(0, [])] * min(host.slots(job), most)
        paid = 0.0
        while candidates and len(bids) < most and (victims := clearance(host, job, len(bids) + 1, candidates)):
            # A gang's price is shared between those of its nodes that the claimant could use.
            total = fsum(victim.price / min(victim.hosts, job.workers) for victim in victims)
            bids.append((max(total - paid, bids[-1][0] if bids else 0), victims))
            paid = total
        if bids:
            self._bids[host] = bids

    def _search(self, bounds: Spans, toll: float, below: float) -> Room | None:
        for _ in range(ROUNDS):
            prices = {host: [price for price, _ in bids] for host, bids in self._bids.items()}
            best, spoilers = self._try_seatings(prices, bounds, toll, below)
            if any(victim.why for victim in spoilers):
                prices_allowed = within_rights(self._bids, self.rights, bounds)
                best = self._try_seatings(prices_allowed, bounds, toll, best.price if best else below)[0] or best
            if best or not spoilers:
                return best
            for victim in spoilers:
                self._leave_out(victim)
        return None

    def _try_seatings(
        self, prices: Prices, bounds: Spans, toll: float, below: float
    ) -> tuple[Room | None, list[Victim]]:
        """The best that works, and the victims that spoilt others."""
        best, spoilers = None, []
        for estimate, counts in seatings(prices, self.job.workers, bounds)[:REHEARSALS]:
            if estimate + toll >= below:
                break
            try:
                room = self._rehearse(ranked(counts), self._in_the_way(counts))
            except Stuck as stuck:
                spoilers += [stuck.victim] if stuck.victim else []
                continue
            if room and room.price < below:
                best, below = room, room.price
        return best, spoilers

    def _in_the_way(self, counts: dict[Host, int]) -> list[Victim]:
        return list(dict.fromkeys(victim for host in counts for victim in self._bids[host][counts[host] - 1][1]))

    def _rehearse(self, nodes: tuple[str, ...], victims: list[Victim]) -> Room | None:
        with self.snapshot.trial():
            exits = Rehearsal(self.rights, self.evictable, self.avoid, self.relocating).perform(nodes, victims)
        toll = spread_cost(self.job, self.fleet.pool, spread(self.fleet, self.job, nodes), self.tuning)
        if not self._affordable(exits, toll):
            return None
        claim = Claim(self.job.id, self.pool, nodes, tuple(exit.stop for exit in exits))
        return Room(claim, toll + sum(exit.price for exit in exits))

    def _affordable(self, exits: list[Exit], toll: float) -> bool:
        spent = sum(self._charge(exit.victim, exit.stop.why) for exit in exits)
        return spent + (0 if self.entitled else toll) <= self.budget

    def _leave_out(self, victim: Victim) -> None:
        self._candidates[victim.run.job.id] = None
        self.evictable = [other for other in self.evictable if other is not victim]
        for host in filter(None, map(self.fleet.hosts.get, victim.run.nodes)):
            if host in self._bids:
                self._bid(host)
