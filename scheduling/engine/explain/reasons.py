"""Explains why a job is waiting. The planner records no reasons, so they are computed from a snapshot."""

from collections.abc import Hashable
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from scheduling.engine.explain.closures import Closures
from scheduling.engine.explain.feasibility import infeasibility_in_pool
from scheduling.engine.explain.shortage import layout_shortage, shortage_reason
from scheduling.engine.explain.wording import Reason, format_duration, has_roles, pluralize, unit_of
from scheduling.engine.placement.fit import place
from scheduling.engine.placement.topology import spread
from scheduling.engine.preemption.cost import locality_wait, starvation_threshold
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.budget import Budget
from scheduling.engine.queue.ordering import head
from scheduling.engine.state.quota import IN_NAMESPACE, QuotaRule, QuotaViolation
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import BUDGETS_IN_ALL
from scheduling.engine.types import Hold, Job

NO_ROOM = (
    "A ResourceQuota leaves {tenant} room for {allowed:g} {unit}. Its jobs hold {held:g}, and this needs {wanted:g}."
)
CAP = "{tenant} holds {held:g} {unit}, and {wanted:g} more would pass its cap of {allowed:g}."
QUOTA_TEXTS = dict.fromkeys((*IN_NAMESPACE.values(), QuotaRule.NAMESPACE_RESOURCE), NO_ROOM) | {
    QuotaRule.LIMIT: "{tenant} holds {held:g} GPUs in {pool}, and {wanted:g} more would pass its limit of {allowed:g}.",
    QuotaRule.NOT_LENT: "It needs {wanted:g} GPUs, but the idle ones in {pool} belong to teams that do not lend them.",
    QuotaRule.TIER_CANNOT_BORROW: (
        "Its tier cannot borrow: {tenant} has {held:g} such GPUs in {pool}, and {wanted:g} more would pass its "
        "guarantee of {allowed:g}."
    ),
    QuotaRule.BUDGET: (
        "{tenant} has spent its GPU-hour budget in {pool}, so it cannot go past its guarantee of {allowed:g}."
    ),
    QuotaRule.IDLE_GPUS: (
        "{tenant} leaves GPUs idle in {pool}, so it cannot go past its guarantee of {allowed:g} until they are used "
        "or freed."
    ),
    QuotaRule.CPU_LIMIT: CAP,
    QuotaRule.MEMORY_LIMIT: CAP,
    QuotaRule.PERSON_LIMIT: (
        "Its owner has {held:g} GPUs in {tenant}; {wanted:g} more would pass the cap of {allowed:g}."
    ),
}
HARD_BUDGET = (
    "{tenant} has spent its hard GPU-hour budget in {pool}, so nothing starts until older use leaves the window."
)
TOO_SMALL = ("node_too_small", "pool_too_small", "domain_too_small")


class Obstacle(IntEnum):
    """What keeps a job out of one pool, ordered from the nearest to starting to the furthest."""

    NONE = 0
    TURN = 1  # it fits, and waits for a closer place or behind a reservation
    CLOSED_ROOM = 2  # it would start if every node were open
    ROOM = 3
    QUOTA = 4
    CLOSED_POOL = 5  # closed nodes keep it out, whatever else runs
    NO_NODES = 6
    NEVER = 7


class PoolReason(NamedTuple):
    """A job's obstacle in one pool, and the reason that describes it."""

    obstacle: Obstacle
    reason: Reason


def explain(snapshot: Snapshot, job: Job, now: float) -> Reason:
    """Returns why one job is waiting or held. For several jobs, one `Explainer` is quicker."""
    return Explainer(snapshot, now).explain(job)


class Explainer:
    """Computes pending reasons, once for all jobs that are alike. The snapshot must not change meanwhile."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.snapshot, self.now, self.closures = snapshot, now, Closures(snapshot, now)
        self._admissions: dict[str, Admission] = {}
        # For searches that fail, and for packing unequal roles. A long list could otherwise take one for each job.
        self._budget = Budget(BUDGETS_IN_ALL * snapshot.tuning.search_work, len(snapshot.tenants))
        self._findings: dict[tuple[str, Hashable], PoolReason] = {}

    def explain(self, job: Job) -> Reason:
        """Returns why the job waits in each of its pools, beginning with the one in which it is nearest to starting."""
        if hold := self.snapshot.holds.get(job.id):
            return _hold_reason(self.snapshot, hold)
        job = job.smallest()
        if job.not_before is not None and job.not_before > self.now and not self._never_fits(job):
            seconds = round(job.not_before - self.now)
            text = f"Its last attempt failed, and it is tried again in {format_duration(seconds)}."
            return Reason("backing_off", text, {"seconds": seconds})
        found = {pool: self._in_pool(job, pool) for pool in job.pools}
        by_quota_pool: dict[str, PoolReason] = {}
        for pool in sorted(found, key=lambda pool: found[pool].obstacle):
            by_quota_pool.setdefault(self.snapshot.pool_states[pool].quota_pool, found[pool])
        obstacle, lead = next(iter(by_quota_pool.values()))
        if obstacle is Obstacle.NONE or len(by_quota_pool) == 1:
            return lead
        return replace(lead, text=" ".join(f"In {pool}: {each.reason.text}" for pool, each in by_quota_pool.items()))

    def _is_new(self, job: Job) -> bool:
        """Returns whether the job was queued since the last periodic cycle, and so is due a search for victims."""
        return job.queued_at >= self.snapshot.periodic_cycle_at

    def _never_fits(self, job: Job) -> bool:
        return all(infeasibility_in_pool(self.snapshot, job, pool) for pool in job.pools)

    def _in_pool(self, job: Job, pool: str) -> PoolReason:
        # The reason of a gang, or of a job that has run before, can depend on how long it has waited.
        alike = (
            job.id
            if job.not_before or job.workers > 1 or job.run_time
            else (job.tenant, job.shape, job.interruptions, self._is_new(job))
        )
        if (found := self._findings.get((pool, alike))) is None:
            work, searches = self.snapshot.work, self.snapshot.searches
            found = self._findings[pool, alike] = self._own_reason(job, pool)
            if has_roles(job) or (self.snapshot.searches > searches and found.obstacle is not Obstacle.NONE):
                self._budget.spend(job.tenant, self.snapshot.work - work)
        if found.obstacle is Obstacle.CLOSED_POOL and self.closures.would_start(job, pool):
            return found._replace(obstacle=Obstacle.CLOSED_ROOM)
        is_short = found.obstacle is Obstacle.ROOM or found.reason.code == QuotaRule.NOT_LENT
        if is_short and self.closures.would_start(job, pool):
            opening = f"It would start but for closed nodes in {self.snapshot.pool_states[pool].quota_pool}:"
            return PoolReason(Obstacle.CLOSED_ROOM, self.closures.reason(job, pool, opening))
        return found

    def _own_reason(self, job: Job, pool: str) -> PoolReason:
        """Returns what keeps the job out of the pool, ignoring which job would get the closed nodes if they opened."""
        snapshot, closures, pool_state = self.snapshot, self.closures, self.snapshot.pool_states[pool]
        violation, is_blocked = snapshot.ledger.violation(job, pool), closures.blocks_pool(job, pool)
        may_pack = not has_roles(job) or self._budget.allows(job.tenant)
        if may_pack and (never := infeasibility_in_pool(closures.reopened if is_blocked else snapshot, job, pool)):
            layout = layout_shortage(snapshot, pool_state, job) if never.code in TOO_SMALL else None
            return (
                PoolReason(Obstacle.NO_NODES, replace(never, text=layout))
                if layout
                else PoolReason(Obstacle.NEVER, never)
            )
        if violation and (lasting := closures.violation(job, pool)):
            reason = quota_reason(violation if violation.rule is lasting.rule else lasting, pool_state.quota_pool)
            if is_blocked:
                return PoolReason(Obstacle.CLOSED_POOL, self._with_closed_nodes(reason, job, pool))
            return PoolReason(Obstacle.QUOTA, reason)
        if is_blocked:
            opening = f"Too few of the nodes that it can use in {pool_state.quota_pool} are open:"
            return PoolReason(Obstacle.CLOSED_POOL, closures.reason(job, pool, opening))
        if violation:
            return self._under_cut_quota(job, pool, violation)
        if not may_pack and job.total_gpus <= pool_state.free_gpus:
            text = "Its team has too many large jobs of several roles waiting for each to be explained in one list."
            return PoolReason(Obstacle.ROOM, Reason("not_examined", text))
        return self._for_room(job, pool)

    def _under_cut_quota(self, job: Job, pool: str, violation: QuotaViolation) -> PoolReason:
        """Returns the reason of a job that quota blocks only because closed nodes have shrunk the guarantees."""
        quota_pool = self.snapshot.pool_states[pool].quota_pool
        barred = quota_reason(violation, quota_pool)
        if violation.rule is QuotaRule.NOT_LENT:  # this depends on capacity, and so on the other waiting jobs too
            return PoolReason(Obstacle.QUOTA, self._with_closed_nodes(barred, job, pool))
        opening = f"Closed nodes have cut the guarantees in {quota_pool}:"
        cut = self.closures.reason(job, pool, opening, cuts_quota=True)
        return PoolReason(Obstacle.CLOSED_ROOM, replace(cut, text=f"{cut.text} {barred.text}"))

    def _for_room(self, job: Job, pool: str) -> PoolReason:
        """Returns the reason of a job that quota allows."""
        snapshot, now, pool_state = self.snapshot, self.now, self.snapshot.pool_states[pool]
        if (admission := self._admissions.get(pool)) is None:
            admission = self._admissions[pool] = Admission(snapshot, pool, now)
        if nodes := place(snapshot, job, pool, now):
            if not admission.decide(job, may_preempt=False):
                return PoolReason(Obstacle.TURN, deferral_reason(admission, job, nodes))
            # Of a team's jobs of one shape, only the oldest gets a turn.
            if (oldest := head(snapshot.queue_of(job), now)) and admission.lacks_headroom(oldest):
                return PoolReason(Obstacle.TURN, deferral_reason(admission, oldest, nodes))
            text = f"There is room for it in {pool_state.quota_pool}, and the scheduler has yet to reach it."
            return PoolReason(Obstacle.NONE, Reason("next", text))
        may_preempt = admission.is_within_guarantee(job) or (self._is_new(job) and admission.may_preempt_to_borrow(job))
        if may_preempt and self._budget.allows(job.tenant) and admission.decide(job):
            text = f"Room can be made for it in {pool_state.quota_pool}, and the scheduler has yet to reach it."
            return PoolReason(Obstacle.NONE, Reason("next", text))
        reason = shortage_reason(snapshot, pool_state, job, now)
        if reason.code in ("no_layout", "no_nodes"):
            return PoolReason(Obstacle.NO_NODES, reason)
        return PoolReason(Obstacle.ROOM, self._with_closed_nodes(reason, job, pool))

    def _with_closed_nodes(self, reason: Reason, job: Job, pool: str) -> Reason:
        """Adds to a reason the closed nodes that the job could otherwise use."""
        closed = self.closures.blockers(job, pool)
        return replace(reason, text=f"{reason.text} Besides, {closed.words}.") if closed.could_hold_a_worker else reason


def quota_reason(violation: QuotaViolation, pool: str) -> Reason:
    """Returns the reason that describes a quota violation."""
    unit, scale = unit_of(violation.resource)
    figures = {
        "held": round(violation.held / scale, 3),
        "wanted": round(violation.wanted / scale, 3),
        "allowed": max(0, violation.allowed) / scale,
    }
    is_hard_budget = violation.rule is QuotaRule.BUDGET and violation.allowed < 0
    text = HARD_BUDGET if is_hard_budget else QUOTA_TEXTS[violation.rule]
    return Reason(violation.rule.value, text.format(tenant=violation.tenant, pool=pool, unit=unit, **figures), figures)


def deferral_reason(admission: Admission, job: Job, nodes: tuple[str, ...]) -> Reason:
    """Returns why a job that fits on these nodes still waits: for a reservation, headroom or a closer placement."""
    snapshot, pool_state, now = admission.snapshot, admission.pool_state, admission.now
    reservation = admission.blocking_quota_reservation(job)
    if reservation is None and (reserved := admission.blocking_node_reservation(job)):
        unreserved = place(snapshot, job, pool_state.name, now, avoid=reserved.hosts)
        reservation, nodes = (None, unreserved) if unreserved else (reserved, nodes)
    if reservation:
        first = reservation.job
        text = (
            f"The room that it would take is reserved for a job of {pluralize(first.total_gpus, 'GPU')} in "
            f"{first.tenant}. A job that saves on notice, or has a short enough time limit, may fill in."
        )
        return Reason("reserved", text, {"reserved_gpus": first.total_gpus})
    if admission.lacks_headroom(job):
        minutes = max(1, round((job.queued_at + starvation_threshold(job, pool_state.pool) - now) / 60))
        text = (
            f"It would borrow the last free GPUs in {pool_state.quota_pool}, which are kept for new jobs, and so "
            f"would soon be stopped again. It leaves them free for up to {format_duration(60 * minutes)} more."
        )
        return Reason("headroom", text, {"minutes": minutes})
    pool, levels = pool_state.pool, spread(pool_state, job, nodes)
    minutes = max(1, round((job.queued_at + locality_wait(job, pool, levels, snapshot.tuning) - now) / 60))
    percent = round(100 * pool.slowdown(levels))
    text = (
        f"It would fit now, but spread out and about {percent}% slower. "
        f"It waits up to {format_duration(60 * minutes)} more for a closer place."
    )
    return Reason("locality", text, {"minutes": minutes, "slowdown_percent": percent})


def _hold_reason(snapshot: Snapshot, hold: Hold) -> Reason:
    hosts = filter(None, map(snapshot.pool_states[hold.pool].host, set(hold.nodes)))
    stopping = {pods.job_id for host in hosts for each in (host, *host.siblings) for pods in each.terminating}
    terminating = len(stopping - {hold.job.id})
    when = f"starts when {pluralize(terminating, 'job')} there {'has' if terminating == 1 else 'have'} stopped"
    pool = snapshot.pool_states[hold.pool].quota_pool
    text = f"Its place in {pool} is held, and it {when if terminating else 'is about to start'}."
    return Reason("held", text, {"leaving": terminating})
