"""Decides one job's turn in one pool: start it, hold nodes for it, or leave it waiting."""

from functools import cached_property, partial
from math import inf

from scheduling.engine.decisions import Claim, Start
from scheduling.engine.elastic.starts import ElasticStarts
from scheduling.engine.placement.fit import place
from scheduling.engine.placement.topology import spread
from scheduling.engine.preemption.candidates import CandidateFinder
from scheduling.engine.preemption.cost import allowance, spread_cost
from scheduling.engine.preemption.long_jobs import has_new_jobs, would_take_headroom
from scheduling.engine.preemption.oversized import oversized_victims
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.search import Preemption, PreemptionSearch
from scheduling.engine.queue.ordering import has_earlier_turn, team_shares
from scheduling.engine.queue.reservations import Reservation, Reservations, can_backfill, counts_against
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.snapshot import Snapshot, fifo_key
from scheduling.engine.types import Job

NO_HOSTS: frozenset[Host] = frozenset()


class Admission:
    """Decides the turns of one pass over a pool's queue, and caches the reservations and candidates that they share."""

    def __init__(self, snapshot: Snapshot, pool: str, now: float) -> None:
        self.snapshot, self.pool, self.now = snapshot, pool, now
        self.pool_state, self.tuning = snapshot.pool_states[pool], snapshot.tuning
        # A borrower may search for victims only if it was queued since this time. Searches are slow, so it gets one on
        # arrival, one in each periodic cycle while it is new, and after that one in each full cycle.
        self.searches_if_queued_since = snapshot.periodic_cycle_at
        if snapshot.is_full_cycle_due(now):
            self.searches_if_queued_since = -inf
        elif snapshot.is_periodic_cycle_due(now):
            self.searches_if_queued_since = min(snapshot.periodic_cycle_at, now - self.tuning.full_cycle_every)
        self.reservations, self.candidates = Reservations(snapshot, pool, now), CandidateFinder(snapshot, pool, now)
        self.elastic_starts = ElasticStarts(snapshot, pool)

    def blocking_node_reservation(self, job: Job) -> Reservation | None:
        """Returns the pool's node reservation if it is for another job that is still waiting."""
        reserved = self.reservations.node_reservation
        return reserved if reserved and reserved.job.id != job.id and reserved.job.id in self.snapshot.waiting else None

    def blocking_quota_reservation(self, job: Job) -> Reservation | None:
        """Returns the reservation of an earlier job that is waiting for quota which this job would use."""
        for reservation in self.reservations.for_team(job.tenant):
            holder = reservation.job
            if (
                reservation.violation
                and holder.id in self.snapshot.waiting
                and (
                    (-holder.tier.priority, fifo_key(holder)) < (-job.tier.priority, fifo_key(job))
                    or has_earlier_turn(self.snapshot, holder, job, self.pool)
                )
                and not self.may_bypass(job, reservation)
                and team_shares(self.snapshot, holder, self.pool) <= team_shares(self.snapshot, job, self.pool)
                and counts_against(self.snapshot, job, holder, reservation.violation)
                and not reservation.can_finish_before(job, self.now, self.tuning)
            ):
                return reservation
        return None

    def may_bypass(self, job: Job, reservation: Reservation) -> bool:
        """Returns whether the job may ignore a reservation: a teammate's whose turn is later, or by its guarantee.

        The guarantee does not count against an earlier job of its own team that the guarantee could cover as well.
        """
        holder, ledger = reservation.job, self.snapshot.ledger
        if has_earlier_turn(self.snapshot, job, holder, self.pool):
            return True
        if ledger.account(holder, self.pool).path[0] is not ledger.account(job, self.pool).path[0]:
            return self.is_within_guarantee(job) or ledger.within_department_guarantee(job, self.pool)
        comes_after = holder.tenant == job.tenant and holder.tier.priority >= job.tier.priority
        guarantee_could_cover = any(
            self.pool_state.charge(holder) <= ledger.account(holder, pool).guaranteed for pool in holder.pools
        )
        return self.is_within_guarantee(job) and not (comes_after and guarantee_could_cover)

    def lacks_headroom(self, job: Job) -> bool:
        """Returns whether the job is a long borrower that would take the GPUs which are kept free for new jobs."""
        would_take = would_take_headroom(job, self.pool_state, self.now, self.tuning)
        return would_take and self._has_new_jobs and not self._is_owed_gpus(job)

    def _is_owed_gpus(self, job: Job) -> bool:
        """Returns whether a guarantee covers the job, or jobs that must give way to it hold as many GPUs."""
        ledger = self.snapshot.ledger
        if self.is_within_guarantee(job) or ledger.within_department_guarantee(job, self.pool):
            return True
        over_budget = sum(team.used for team in ledger.over_budget[self.pool] if team.runs)
        policy = PreemptionPolicy(self.snapshot, job, self.pool, self.now)
        return over_budget + policy.lower_tier_gpus >= policy.wanted

    @cached_property
    def _has_new_jobs(self) -> bool:
        return has_new_jobs(self.snapshot, self.pool, self.now)

    def is_within_guarantee(self, job: Job) -> bool:
        """Returns whether the team's guaranteed quota in this pool covers the job."""
        return self.snapshot.ledger.within_guarantee(job, self.pool)

    def may_preempt_to_borrow(self, job: Job) -> bool:
        """Returns whether the job is a borrower that is due a search for victims, and might find enough."""
        if not job.total_gpus or job.queued_at < self.searches_if_queued_since or self.is_within_guarantee(job):
            return False
        if self.lacks_headroom(job):
            return False
        short = job.total_gpus - self.pool_state.free_gpus
        return short <= 0 or PreemptionPolicy(self.snapshot, job, self.pool, self.now).could_free(short)

    def decide(self, job: Job, *, may_preempt: bool = True, breadth: int = 1) -> Start | Claim | None:
        """Returns a `Start` or a `Claim` for the job, or None if it must wait.

        `breadth` multiplies the number of nodes searched for victims.
        """
        if not job.min_workers:
            return self._decide_at_its_size(job, may_preempt, breadth)
        in_free_room = partial(self._decide_at_its_size, may_preempt=False, breadth=breadth)
        return self.elastic_starts.decide(
            job, in_free_room, partial(in_free_room, may_preempt=True) if may_preempt else None
        )

    def _decide_at_its_size(self, job: Job, may_preempt: bool, breadth: int) -> Start | Claim | None:
        """Returns the decision for a job with exactly the workers that it has.

        Free nodes that are close together win at once. Otherwise the cost of starting spread out is compared with the
        cheapest preemption.
        """
        is_guaranteed = self.is_within_guarantee(job)
        reserved_quota, reserved = self.blocking_quota_reservation(job), self.blocking_node_reservation(job)
        if (reserved_quota and not can_backfill(job, self.tuning)) or self.lacks_headroom(job):
            return None
        max_cost = allowance(job, self.now, self.tuning)
        if is_guaranteed:
            max_cost = max(max_cost, job.total_gpus * self.tuning.guaranteed_allowance)
        cost, free = self._in_free_room(job, reserved_quota, reserved, inf if is_guaranteed else max_cost)
        if cost == 0:
            return free
        if cost > max_cost and not is_guaranteed:
            cost, free = inf, None
        if reserved_quota or not (
            may_preempt and job.total_gpus and (is_guaranteed or job.queued_at >= self.searches_if_queued_since)
        ):
            return free
        avoid = reserved.hosts if reserved and not self.may_bypass(job, reserved) else NO_HOSTS
        policy = PreemptionPolicy(self.snapshot, job, self.pool, self.now)

        def search(below: float, *, after_own_victims: bool = False) -> Preemption | None:
            candidates = self.candidates.find(policy, avoid, breadth, after_own_victims=after_own_victims)
            return PreemptionSearch(policy, candidates, max_cost, avoid).cheapest(below)

        found = search(cost)
        if not (found or free) and policy.could_reclaim_after_own_victims():
            found = search(inf, after_own_victims=True)
        if not (found or free) and is_guaranteed and (oversized := oversized_victims(policy)):
            policy.oversized = oversized
            found = search(inf, after_own_victims=policy.could_reclaim_after_own_victims())
        return found.claim if found else free

    def _in_free_room(
        self, job: Job, reserved_quota: Reservation | None, reserved: Reservation | None, max_cost: float
    ) -> tuple[float, Start | Claim | None]:
        """Returns the closest placement that preempts nobody, with the cost of its spread.

        Of equally close placements, one that can start now wins, and then one that avoids reserved nodes. A placement
        whose spread costs more than `max_cost` may be missed.
        """
        snapshot, pool = self.snapshot, self.pool
        best: tuple[float, Start | Claim | None] = inf, None
        if self.pool_state.free_gpus < job.total_gpus or snapshot.ledger.violation(job, pool):
            return best
        # Each option is the hosts to avoid, and the job whose reservation this one would be backfilling.
        options = [(reserved.hosts if reserved else NO_HOSTS, reserved_quota.job.id if reserved_quota else None)]
        if reserved and (self.may_bypass(job, reserved) or reserved.can_finish_before(job, self.now, self.tuning)):
            options.append((NO_HOSTS, options[0][1]))
        elif reserved and not reserved_quota and can_backfill(job, self.tuning):
            options.append((NO_HOSTS, reserved.job.id))
        max_spread = self._max_spread(job, max_cost) if job.gpu_workers > 1 else 0
        for at_once in (True, False):
            if at_once and snapshot.ledger.violation(job, pool, at_once=True):
                continue
            for avoid, backfill_for in options:
                if not at_once and backfill_for is not None:
                    continue
                nodes = place(snapshot, job, pool, self.now, at_once=at_once, avoid=avoid, max_spread=max_spread)
                if nodes is None:
                    continue
                cost = spread_cost(job, self.pool_state.pool, spread(self.pool_state, job, nodes), self.tuning)
                if cost < best[0]:
                    best = cost, Start(job.id, pool, nodes, backfill_for) if at_once else Claim(job.id, pool, nodes)
                if cost == 0:
                    return best
        return best

    def _max_spread(self, job: Job, most_cost: float) -> int:
        """Returns the largest spread whose cost is within this bound."""
        spreads = range(len(self.snapshot.levels) + 1)
        return max(each for each in spreads if spread_cost(job, self.pool_state.pool, each, self.tuning) <= most_cost)
