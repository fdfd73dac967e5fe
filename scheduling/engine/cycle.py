"""The engine's one entry point: (snapshot, now) -> plan."""

from math import inf
from operator import attrgetter

from scheduling.engine.decisions import Claim, Decision, Drain, Plan, Start
from scheduling.engine.preemption.consolidation import consolidate
from scheduling.engine.queue.admission import NO_HOSTS, Admission
from scheduling.engine.queue.budget import can_afford_a_restart, sample, search_work_left
from scheduling.engine.queue.holds import resolve_holds
from scheduling.engine.queue.ordering import head
from scheduling.engine.queue.queue_pass import QueuePass
from scheduling.engine.state.snapshot import Snapshot, fifo_key
from scheduling.engine.types import Job


def plan(snapshot: Snapshot, now: float) -> Plan:
    """Returns everything that should be done now. The snapshot is left as it was."""
    cycle = _Cycle(snapshot, now)
    with snapshot.trial():
        cycle.run()
        return Plan(tuple(cycle.decisions), cycle.is_periodic, cycle.reserved_for())


class _Cycle:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.snapshot, self.now = snapshot, now
        self.is_periodic = snapshot.is_periodic_pass_due(now)
        self.decisions: list[Decision] = []
        self.admissions: dict[str, Admission] = {}  # by pool, for this pass
        self.owed: dict[str, Job | None] = {}  # by pool, a job last seen in this pass waiting inside its guarantee
        self.may_search_widely = self.is_periodic
        self.consolidations_left = snapshot.tuning.consolidations if snapshot.is_full_pass_due(now) else 0

    def run(self) -> None:
        """Makes passes until one decides nothing, since one decision can open the way to another.

        So a second cycle finds nothing to do, unless the budget has run out.
        """
        self.drain_for_maintenance()
        made = -1
        while made < len(self.decisions):
            is_first_pass = made < 0
            has_new_holds = any(isinstance(decision, Claim) for decision in self.decisions[made:])
            made = len(self.decisions)
            self.admissions = {pool: Admission(self.snapshot, pool, self.now) for pool in self.snapshot.pool_states}
            self.owed = {}
            if is_first_pass or has_new_holds:
                self.start_held_jobs(is_first_pass=is_first_pass)
            if self.snapshot.waiting:
                self.admit_waiting_jobs()
            if made == len(self.decisions):
                self.consolidate_gangs()

    def drain_for_maintenance(self) -> None:
        """Gives notice to the jobs on nodes whose maintenance begins within their grace."""
        for host in self.snapshot.hosts_under_maintenance():
            for job_id, run in sorted(host.runs.items()):
                if not host.is_open(self.now, self.now + run.job.tier.grace + 1):
                    self.decide(Drain(job_id))

    def start_held_jobs(self, *, is_first_pass: bool) -> None:
        """Starts the jobs whose held places have emptied, and releases the places that cannot be had any more."""
        # Only where GPUs are not lent can a start or a claim change anything for an older hold.
        are_coupled = any(root.unlendable_below for root in self.snapshot.ledger.roots.values())
        since = -inf if is_first_pass or are_coupled else self.now
        while self.snapshot.holds and (decisions := resolve_holds(self.snapshot, self.now, since)):
            for decision in decisions:
                self.decide(decision)
            if not are_coupled:
                break

    def admit_waiting_jobs(self) -> None:
        """Gives a turn to the jobs inside their guarantee in every pool, and then to the borrowers."""
        pools, work = self.pools_by_oldest_job(), search_work_left(self.snapshot, self.now)
        passes = [QueuePass(self.admissions[pool], self.take_turn, work, pools=len(pools)) for pool in pools]
        steps = [QueuePass.admit_guaranteed, QueuePass.admit_borrowers]
        if self.may_search_widely:
            steps.append(QueuePass.wide_search)
        for step in steps:
            self.may_search_widely &= step is not QueuePass.wide_search
            for decision in (decision for each in passes for decision in step(each)):
                self.decide(decision)
                # A stop changes who is owed what. If the budget allows no new pass yet, that waits for the next.
                if isinstance(decision, Claim) and decision.stops and can_afford_a_restart(self.snapshot, self.now):
                    return

    def consolidate_gangs(self) -> None:
        """Moves gangs that run spread out closer together, where that is worth the stops."""
        spread_out = self.snapshot.spread_out
        chosen = sample((run.job for run in spread_out.values()), self.consolidations_left, self.now)
        self.consolidations_left -= len(chosen)
        for job in sorted(chosen, key=attrgetter("id")):
            if run := spread_out.get(job.id):
                reserved = self.admissions[run.pool].blocking_node_reservation(job)
                if claim := consolidate(self.snapshot, run, self.now, reserved.hosts if reserved else NO_HOSTS):
                    self.decide(claim)

    def decide(self, decision: Decision) -> None:
        self.decisions.append(decision)
        self.snapshot.apply(decision, self.now)

    def take_turn(self, job: Job, pool: str, breadth: int) -> Start | Claim | None:
        """Returns what the job's turn in this pool comes to. With a `breadth` of 0 it does not search for victims.

        Free room in a pool that it prefers comes first, and nobody is stopped if it has free room anywhere.
        """
        index = job.pools.index(pool)
        for preferred in job.pools[:index]:
            there = self.admissions[preferred]
            has_guaranteed_rival = not there.is_within_guarantee(job) and self.is_owed(there)
            if not (has_guaranteed_rival and job.total_gpus) and (decision := there.decide(job, may_stop=False)):
                return decision
        may_stop = breadth > 0 and not any(
            self.admissions[other].decide(job, may_stop=False) for other in job.pools[index + 1 :]
        )
        return self.admissions[pool].decide(job, may_stop=may_stop, breadth=breadth)

    def is_owed(self, there: Admission) -> bool:
        """Returns whether a job is waiting for that pool inside its guarantee."""
        job = self.owed.get(there.pool)
        if there.pool not in self.owed or (
            job and not (job.id in self.snapshot.waiting and there.is_within_guarantee(job))
        ):
            is_guaranteed = filter(there.is_within_guarantee, self.snapshot.heads(there.pool))
            ready = (head(self.snapshot.queue_of(job), self.now) for job in is_guaranteed)
            self.owed[there.pool] = next(filter(None, ready), None)
        return self.owed[there.pool] is not None

    def pools_by_oldest_job(self) -> list[str]:
        """Returns the pools that jobs wait for, by their oldest job. Caps span pools, so none may always go first."""
        if len(self.admissions) == 1:
            return list(self.admissions)
        oldest = (_oldest(heads) for pool in self.admissions if (heads := self.snapshot.heads(pool)))
        in_order = sorted(oldest, key=fifo_key)
        return list(dict.fromkeys(pool for job in in_order for pool in job.pools if pool in self.admissions))

    def reserved_for(self) -> dict[str, int]:
        """Returns, by pool, the job that has its reservation of nodes."""
        if not self.is_periodic:  # only a periodic pass records a new one, which spares most cycles the search
            return {pool: job for pool, job in self.snapshot.reserved_for.items() if job in self.snapshot.waiting}
        return {
            pool: reservation.job.id
            for pool, admission in self.admissions.items()
            if (reservation := admission.reservations.node_reservation)
        }


def _oldest(jobs: list[Job]) -> Job:
    earliest = min(map(attrgetter("submitted_at"), jobs))
    return min((job for job in jobs if job.submitted_at == earliest), key=fifo_key)
