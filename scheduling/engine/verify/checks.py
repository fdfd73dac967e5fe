"""Checks a plan's decisions one by one, including that each preemption is allowed and needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from scheduling.engine.decisions import Claim, Decision, Drain, PreemptionReason, Release, Start, Stop
from scheduling.engine.types import Hold, Job, Run
from scheduling.engine.verify.inputs import ClusterState, Placed, Violation, is_stopping, require
from scheduling.engine.verify.nodes import Occupancy, check_placement
from scheduling.engine.verify.quotas import TenantUsage, UsageKey
from scheduling.engine.verify.shares import may_reclaim_excess


def verified(cluster: ClusterState, decisions: Sequence[Decision], now: float) -> Iterator[Decision]:
    """Yields each decision once it has been checked, for the caller to apply. Raises `Violation` at a bad one."""
    if not decisions:
        return
    verifier = _Verifier(cluster, decisions, now)
    for decision in decisions:
        verifier.check(decision)
        with verifier.following(decision):
            yield decision


def _stops(decision: Decision) -> tuple[Stop, ...]:
    return decision.stops if isinstance(decision, Claim) else ()


class _Verifier:
    """Checks decisions against its own count of node occupancy and tenant usage."""

    def __init__(self, cluster: ClusterState, decisions: Sequence[Decision], now: float) -> None:
        self.cluster, self.now = cluster, now
        nodes = [name for decision in decisions if isinstance(decision, Start | Claim) for name in decision.nodes]
        for stop in (stop for decision in decisions for stop in _stops(decision)):
            nodes += [*stop.destination, *(cluster.runs[stop.job].nodes if stop.job in cluster.runs else ())]
        self.occupancy, self.usage = Occupancy(cluster, nodes), TenantUsage(cluster)

    def check(self, decision: Decision) -> None:
        match decision:
            case Start():
                self._check_start(decision)
            case Claim(stops=(Stop(reason=PreemptionReason.RESIZE), *_)):
                self._check_growth(decision)
            case Claim():
                self._check_claim(decision, self._preemptor(decision))
            case Release():
                require(decision.job in self.cluster.holds, decision.job, "has no hold")
            case Drain():
                run = self._running(decision.job)
                nodes = filter(None, (self.cluster.node(run.pool, name) for name in run.nodes))
                windows = (window for node in nodes for window in node.maintenance if window.end > self.now)
                is_due = any(window.start < self.now + run.job.tier.grace + 1 for window in windows)
                require(is_due, decision.job, "is on no node that is due for maintenance")

    @contextmanager
    def following(self, decision: Decision) -> Iterator[None]:
        """Updates the counts with the changes that the caller makes to this decision's jobs inside the block."""
        ids = {decision.job, *(stop.job for stop in _stops(decision))}

        def placed() -> list[Placed]:
            return [
                each
                for job_id in ids
                for each in (self.cluster.runs.get(job_id), self.cluster.holds.get(job_id))
                if each
            ]

        before = placed()
        yield
        self._change(before, placed())

    def _change(self, gone: Sequence[Placed], added: Sequence[Placed]) -> None:
        for placed in gone:
            self.occupancy.remove(placed)
            self.usage.add(placed, -1)
        for placed in added:
            self.occupancy.add(placed)
            self.usage.add(placed)

    def _running(self, job_id: int) -> Run:
        run = self.cluster.runs.get(job_id)
        if run is None or run.stopping:
            raise Violation(f"job {job_id} is not running")
        return run

    def _check_start(self, start: Start) -> None:
        hold = self.cluster.holds.get(start.job)
        job = hold.job if hold else self.cluster.waiting.get(start.job)
        if job is None or job.id in self.cluster.runs:
            raise Violation(f"job {start.job} is not waiting")
        require(not hold or (hold.pool, hold.nodes) == (start.pool, start.nodes), job.id, "holds another place")
        job = _at_size(job, start.nodes)
        require(start.backfill_for is None or job.saves_on_notice, job.id, "could not make way in time")
        new = Run(job, start.pool, start.nodes, self.now, self.now)
        check_placement(self.cluster, new, self.now)
        short = self.occupancy.shortage(new, lambda other: isinstance(other, Run))
        require(not short, job.id, f"does not fit: it is short of {short}")
        # A hold was checked when it was made, so its nodes need only be empty. Any other start must leave room for all
        # holds.
        if not hold and self.cluster.holds:
            short = self.occupancy.shortage(new, _stays)
            require(not short, job.id, f"would take {short} from a job whose place is held")
        self._check_quota(job, start.pool, stopping=True, holds=not hold)

    def _check_quota(self, job: Job, pool: str, *, stopping: bool, holds: bool) -> None:
        for excess, rule in self.usage.excesses(job, pool, stopping=stopping, holds=holds):
            require(excess <= self.usage.slack, job.id, f"is barred by {rule}")

    def _preemptor(self, claim: Claim) -> Job:
        """Returns the job that makes a claim, which is waiting, being moved, or stopping and about to shrink."""
        if victim := {stop.job: self._running(stop.job) for stop in claim.stops}.get(claim.job):
            return victim.job
        run = self.cluster.runs.get(claim.job)
        if run and run.stopping and run.job.min_workers and claim.job not in self.cluster.holds and not claim.stops:
            return _at_size(run.job_on_restart, claim.nodes)
        require(claim.job in self.cluster.waiting, claim.job, "is not waiting")
        return _at_size(self.cluster.waiting[claim.job], claim.nodes)

    def _check_growth(self, claim: Claim) -> None:
        """Checks a job's stop in order to grow, and then the rest of its claim as if the larger job were waiting."""
        own, *others = claim.stops
        run = self._running(claim.job)
        require((own.job, own.destination) == (claim.job, claim.nodes), own.job, "may be resized only for itself")
        require(all(stop.job != own.job for stop in others), own.job, "would be stopped twice")
        require(claim.pool == run.pool and len(claim.nodes) > len(run.nodes), own.job, "would not grow")
        saves = run.job.saves_on_notice or run.job.checkpoint_every is not None
        require(saves and run.job.tier.preemptible, own.job, "cannot be stopped for resize")
        self._change([run], [])
        self._check_claim(replace(claim, stops=tuple(others)), _at_size(run.job_on_restart, claim.nodes))
        self._change([], [run])

    def _check_claim(self, claim: Claim, job: Job) -> None:
        victims = {stop.job: self._running(stop.job) for stop in claim.stops}
        require(len(victims) == len(claim.stops), claim.job, "would stop a job twice")
        consolidating = claim.job in victims
        require(claim.pool in job.roles, job.id, f"does not accept {claim.pool}")
        moves = {
            stop.job: Hold(victims[stop.job].job_on_restart, claim.pool, stop.destination, self.now)
            for stop in claim.stops
            if stop.destination
        }
        own = moves.get(job.id) or Hold(job, claim.pool, claim.nodes, self.now)
        require(own.nodes == claim.nodes, job.id, "would move to two places")
        is_within_guarantee = self._is_entitled(job, claim.pool)
        reclaimed = {stop.job: victims[stop.job] for stop in claim.stops if stop.reason is PreemptionReason.RECLAIM}
        oversized = {
            job_id
            for job_id, run in reclaimed.items()
            if is_within_guarantee and may_reclaim_excess(self.cluster, own, run)
        }
        for stop in claim.stops:
            self._check_rule(
                job,
                claim.pool,
                stop,
                victims[stop.job],
                consolidating=consolidating,
                is_within_guarantee=is_within_guarantee,
                is_oversized=stop.job in oversized,
            )
            self.occupancy.remove(victims[stop.job])
            if not stop.destination:  # a job that is moved keeps its quota
                self.usage.add(victims[stop.job], -1)
        for hold in {**moves, job.id: own}.values():
            check_placement(self.cluster, hold, self.now)
            short = self.occupancy.shortage(hold, _stays)
            require(not short, hold.job.id, f"does not fit: it is short of {short}")
            self.occupancy.add(hold)
        if not consolidating:
            self._check_quota(job, claim.pool, stopping=False, holds=True)
        for_gpus = [run for job_id, run in reclaimed.items() if job_id not in oversized]
        past = max(self._past_guarantees(job, claim.pool, for_gpus), default=0)
        require(past <= self.usage.slack, job.id, "would take its team or department past its guarantee")
        for stop in claim.stops:
            victim = victims[stop.job]
            if stop.reason is PreemptionReason.FAIR_SHARE:
                self._check_fair_share(job, victim)
            others = [run for run in reclaimed.values() if run is not victim]
            require(
                stop.job == job.id or self._is_needed(job, claim.pool, victim, moves.get(stop.job), others),
                stop.job,
                "need not be stopped",
            )
        for hold in (own, *moves.values()):
            self.occupancy.remove(hold)
        for job_id, victim in victims.items():
            self.occupancy.add(victim)
            if job_id not in moves:
                self.usage.add(victim)

    def _check_rule(
        self,
        job: Job,
        pool: str,
        stop: Stop,
        run: Run,
        *,
        consolidating: bool,
        is_within_guarantee: bool,
        is_oversized: bool,
    ) -> None:
        """Checks that the stop's rule allows this victim, with the earlier victims gone."""
        victim, usage = run.job, self.usage
        require(run.pool == pool or is_oversized, victim.id, "runs in another pool")
        require(
            (stop.reason is PreemptionReason.MOVE) == bool(stop.destination),
            victim.id,
            "has a new place only if it is moved",
        )
        require(job.total_gpus, job.id, "has no GPUs, and so stops nobody")
        is_teammate, settings = victim.tenant == job.tenant, usage.pools[pool]
        match stop.reason:
            case PreemptionReason.MOVE:
                saves = victim.saves_on_notice or victim.checkpoint_every is not None
                can_move = settings.moves and victim.movable and victim.tier.preemptible and saves
                is_allowed = can_move and (is_teammate or not job.promoted)
            case PreemptionReason.RESIZE:
                is_allowed = False  # a job's own stop is checked apart
            case PreemptionReason.BACKFILL:
                is_allowed = run.backfill_for == job.id
            case PreemptionReason.BUDGET:
                is_allowed = victim.total_gpus > 0 and usage.is_over_budget(victim.tenant, pool)
            case PreemptionReason.TIER:
                is_allowed = is_teammate and victim.tier.preemptible and victim.tier.priority < job.tier.priority
            case PreemptionReason.FAIR_SHARE:
                is_allowed = victim.tier.preemptible and self._borrows(job, run)
            case PreemptionReason.RECLAIM if not victim.total_gpus:
                is_allowed = is_within_guarantee and not (is_teammate and victim.tier.priority > job.tier.priority)
            case PreemptionReason.RECLAIM:
                non_borrowing = usage.held(
                    victim.tenant, UsageKey(pool=usage.quota_pool(pool), only_non_borrowing=True)
                )
                is_reclaimable = victim.tier.preemptible or non_borrowing + usage.slack > usage.guarantee(
                    victim.tenant, pool
                )
                is_allowed = is_oversized or (is_reclaimable and self._borrows(job, run))
        require(
            is_allowed and (stop.reason is PreemptionReason.MOVE or not consolidating),
            victim.id,
            f"cannot be stopped for {stop.reason}",
        )

    def _is_entitled(self, job: Job, pool: str) -> bool:
        usage = self.usage
        gpus = UsageKey(pool=usage.quota_pool(pool), only_non_borrowing=not job.tier.can_borrow)
        after = usage.held(job.tenant, gpus) + usage.amount(job, pool, gpus)
        return after <= usage.guarantee(job.tenant, pool) + usage.slack

    def _branches(self, job: Job, victim: Job) -> tuple[list[str], list[str]]:
        """Returns the tenants above each job that are not above both, the team first."""
        ours, theirs = ([tenant.name for tenant in self.usage.lineage(each.tenant)] for each in (job, victim))
        return [name for name in ours if name not in theirs], [name for name in theirs if name not in ours]

    def _borrows(self, job: Job, victim: Run) -> bool:
        """Returns whether the victim's team is over its guarantee, as is each department above it but not the job."""
        usage, (_, theirs) = self.usage, self._branches(job, victim.job)
        over = (usage.used(name, victim.pool) - usage.guarantee(name, victim.pool) for name in theirs)
        return bool(theirs) and victim.job.total_gpus > 0 and all(gpus + usage.slack > 0 for gpus in over)

    def _past_guarantees(self, job: Job, pool: str, reclaimed: list[Run]) -> Iterator[float]:
        """Yields by how much the job would pass the guarantee of each tenant on whose behalf it reclaims GPUs."""
        usage = self.usage
        teams = {run.job.tenant: run.job for run in reclaimed if run.job.total_gpus and run.job.tenant != job.tenant}
        for name in {self._branches(job, victim)[0][-1] for victim in teams.values()}:
            yield usage.used(name, pool) + usage.amount(job, pool, UsageKey()) - usage.guarantee(name, pool)

    def _check_fair_share(self, job: Job, victim: Run) -> None:
        """Checks, with all victims gone, that a stop is a pause which loses nothing, or else evens out shares."""
        usage, pool, (_, theirs) = self.usage, victim.pool, self._branches(job, victim.job)
        was_borrowing_all = all(usage.used(name, pool) + usage.slack >= usage.guarantee(name, pool) for name in theirs)
        if not (was_borrowing_all and victim.job.saves_on_notice):
            require(usage.pools[pool].fair_share_preemption, victim.job.id, "cannot be stopped for fair_share")
            require(self._is_fair(job, victim), victim.job.id, "would be left the smaller share")

    def _is_fair(self, job: Job, victim: Run) -> bool:
        """Returns whether the job's branch of the tree would borrow no more, for its weight, than the victim's."""
        usage, pool = self.usage, victim.pool

        def share(name: str, more: float) -> float:
            return max(0, usage.used(name, pool) + more - usage.guarantee(name, pool)) / usage.quota(name, pool).weight

        ours, theirs = self._branches(job, victim.job)
        return share(ours[-1], usage.amount(job, pool, UsageKey())) <= share(theirs[-1], 0) + usage.slack

    def _is_needed(self, job: Job, pool: str, victim: Run, move: Hold | None, reclaimed: list[Run]) -> bool:
        """Returns whether a node or a quota would be exceeded if this victim stayed, and all else went as planned."""
        if self.occupancy.shortage(victim, lambda other: other is not move and _stays(other)):
            return True
        # Only counts are known of a node's zones, so one that has them and gains a worker is taken to need the room.
        zoned = (name for name in victim.nodes if (node := self.cluster.node(victim.pool, name)) and node.zones)
        if any(isinstance(other, Hold) for name in zoned for other, _, _ in self.occupancy.workers[name]):
            return True
        if move:
            return False
        self.usage.add(victim)
        excesses = [excess for excess, _ in self.usage.excesses(job, pool, stopping=False, holds=True)]
        excesses += self._past_guarantees(job, pool, reclaimed)
        self.usage.add(victim, -1)
        return any(excess + self.usage.slack > 0 for excess in excesses)


def _at_size(job: Job, nodes: tuple[str, ...]) -> Job:
    """Returns the job with one worker for each node, which must be a size that it can run on."""
    require((job.min_workers or job.workers) <= len(nodes) <= job.max_workers, job.id, "is not placed whole")
    return job.resized(len(nodes))


def _stays(placed: Placed) -> bool:
    return not is_stopping(placed)
