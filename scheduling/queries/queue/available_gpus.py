"""Finds how many GPUs a person could start now, by asking the engine to admit jobs of different sizes."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from math import inf

from scheduling.actions.jobs.drafts import Drafter
from scheduling.engine import types
from scheduling.engine.explain.closures import Closures
from scheduling.engine.placement.fit import needed_until, place
from scheduling.engine.queue.admission import Admission
from scheduling.engine.state.quota import IN_NAMESPACE, QuotaRule
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.queries.quotas.quota_usage import QuotaUsage
from scheduling.snapshot.jobs import to_engine_job
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.roles import RolePlanner, get_role_planner
from tenants.actor import Actor, Role

CAUSES = {
    QuotaRule.LIMIT: "the limit of {tenant}",
    QuotaRule.NOT_LENT: "what other teams lend",
    QuotaRule.TIER_CANNOT_BORROW: "the guarantee of {tenant}, as its tier cannot borrow",
    QuotaRule.BUDGET: "the spent budget of {tenant}",
    QuotaRule.IDLE_GPUS: "the GPUs that {tenant} leaves idle",
    QuotaRule.CPU_LIMIT: "the CPU cap of {tenant}",
    QuotaRule.MEMORY_LIMIT: "the memory cap of {tenant}",
    QuotaRule.PERSON_LIMIT: "the cap per person in {tenant}",
} | dict.fromkeys((*IN_NAMESPACE.values(), QuotaRule.NAMESPACE_RESOURCE), "a ResourceQuota in its namespace")
STEP_S = 300  # A suggested time limit is a multiple of this, and leaves as long again for filling in the form.


@dataclass(frozen=True)
class AvailableGpus:
    """The size of the largest job that a team could start now in one pool.

    That job has the team's default tier and one GPU for each worker. It sets no CPU, memory or time limit, and does not
    checkpoint.
    """

    usage: QuotaUsage
    guaranteed: int
    borrowable: int
    held_back_by: str  # what limits it, unless that is only other jobs
    node_gpus: int  # of the pool's largest node
    in_whole_nodes: int  # the GPUs of the largest job whose workers each take that many
    in_small_jobs: int  # the GPUs that several jobs could take, as they need not be close together
    time_limit_s: int | None  # a limit that ends before maintenance or a reservation, if that gets more GPUs
    with_time_limit: int
    has_free_slices: bool

    @property
    def gpus(self) -> int:
        return self.guaranteed + self.borrowable

    @property
    def is_scattered(self) -> bool:
        """Returns whether the free GPUs are so fragmented that a job of whole nodes would get at least a node less."""
        return self.in_whole_nodes + self.node_gpus <= self.gpus


def list_available_gpus(actor: Actor, usages: Iterable[QuotaUsage], now: datetime) -> Iterator[AvailableGpus]:
    """Yields the available GPUs for each of these quotas that is the actor's own team's, in a managed cluster."""
    snapshot_of, planner_of, drafter = cache(load_snapshot), cache(get_role_planner), cache(Drafter)
    own_teams = actor.tenant_ids(Role.MEMBER)
    for usage in usages:
        team, cluster = usage.tenant, usage.pool.cluster
        if team.pk in own_teams and cluster.is_managed:
            tier = drafter(actor).get_default_tier(team, actor)
            probe = Job(tenant=team, cluster=cluster, tier=tier, pools=[usage.pool.name], submitted_at=now)
            probe.owner_id, probe.submitted_by, probe.time_limit_s = actor.user_id, actor.name, tier.max_run_s
            yield _Prober(snapshot_of(cluster, now), planner_of(cluster), probe, now.timestamp()).measure(usage)


class _Prober:
    """Asks the engine about jobs that differ from a default one only in their size and time limit."""

    def __init__(self, snapshot: Snapshot, planner: RolePlanner, probe: Job, now: float) -> None:
        self.snapshot, self.planner, self.probe, self.now = snapshot, planner, probe, now
        self.pool: str = probe.pools[0]
        self.state, self.admission = snapshot.pool_states[self.pool], Admission(snapshot, self.pool, now)
        account = snapshot.ledger.accounts[self.pool][probe.tenant.name]
        self.unused_guarantee = max(0, int(account.guaranteed - account.used))

    def measure(self, usage: QuotaUsage) -> AvailableGpus:
        single, widest = self._build_worker(1), max(1, self.state.max_node_gpus)
        in_whole_nodes = self._max_gpus(self._build_worker(widest))
        gpus = max(self._max_gpus(single), in_whole_nodes)
        anywhere = replace(single, accepts_spread=True)
        in_small_jobs = self._max_gpus(anywhere, known=gpus)
        guaranteed, limit_s, with_limit = min(gpus, self.unused_guarantee), self._short_limit_s(single), gpus
        if limit_s:
            with_limit = self._max_gpus(replace(single, time_limit=limit_s + single.tier.grace), known=gpus)
        return AvailableGpus(
            usage,
            guaranteed,
            gpus - guaranteed,
            self._held_back_by(_with_workers(anywhere, in_small_jobs + 1)),
            widest,
            in_whole_nodes,
            in_small_jobs,
            limit_s if with_limit > gpus else None,
            with_limit,
            any(flavor.free_gpus for flavor in self.snapshot.flavors_of(self.pool)),
        )

    def _build_worker(self, gpus: int) -> types.Job:
        self.probe.gpus = gpus
        return to_engine_job(self.probe, within=self.snapshot, planner=self.planner)

    def _max_gpus(self, worker: types.Job, known: int = 0) -> int:
        """Returns the GPUs of the largest gang of such workers that would start, or `known` if that is more."""
        (pods,), until = worker.pod_sets(self.pool), needed_until(worker, self.now, self.snapshot.tuning)
        hosts = [host for host in self.state.schedulable if host.is_usable(pods, self.now, until)]
        free = sum(host.slots(pods) for host in hosts)
        with_reclaim = min(self.unused_guarantee, sum(host.total_gpus for host in hosts)) // pods.gpus

        def is_allowed(count: int) -> bool:
            return not self.snapshot.ledger.violation(_with_workers(worker, count), self.pool)

        def starts(count: int) -> bool:
            return _would_start(self.admission, _with_workers(worker, count))

        allowed = _search_largest(0, min(max(free, with_reclaim), types.MAX_WORKERS), is_allowed)
        # A borrower may have to wait where a smaller job, inside the guarantee, would not.
        least = known // pods.gpus
        least = _search_largest(least, min(allowed, with_reclaim), starts)
        return max(known, pods.gpus * _search_largest(least, min(allowed, free), starts))

    def _short_limit_s(self, job: types.Job) -> int | None:
        """Returns a time limit that ends before the next maintenance and before the reserved nodes are needed."""
        until, tuning = needed_until(job, self.now, self.snapshot.tuning), self.snapshot.tuning
        windows = (window for host in self.state.under_maintenance for window in host.node.maintenance)
        gaps = [window.start - self.now for window in windows if self.now < window.start < until]
        if reserved := self.admission.blocking_node_reservation(job) or self.admission.blocking_quota_reservation(job):
            gaps.append(reserved.backfill_window(self.now, tuning))
        limits = (int(gap - job.tier.grace - STEP_S) // STEP_S * STEP_S for gap in gaps)
        return min((limit for limit in limits if 0 < limit < (self.probe.time_limit_s or inf)), default=None)

    def _held_back_by(self, larger: types.Job) -> str:
        """Describes what keeps the `larger` job from starting.

        The text is empty if that is only a lack of free GPUs.
        """
        closures, is_within_reach = Closures(self.snapshot, self.now), larger.total_gpus <= self._reach()
        violation = self.snapshot.ledger.violation(larger, self.pool)
        if violation and closures.violation(larger, self.pool) and (is_within_reach or larger.total_gpus == 1):
            return CAUSES[violation.rule].format(tenant=violation.tenant)
        if closures.closed_to(larger, self.pool):
            opened = Admission(closures.reopened, self.pool, self.now)
            if _would_start(opened, larger):
                return f"closed nodes: {closures.blockers(larger, self.pool).words}"
        admission = self.admission
        is_reserved = admission.blocking_node_reservation(larger) or admission.blocking_quota_reservation(larger)
        fits = is_reserved and not violation and place(self.snapshot, larger, self.pool, self.now)
        return "a reservation for another job" if fits else ""

    def _reach(self) -> int:
        """Returns the most GPUs that the team could get from free nodes or by reclaim."""
        return max(self.state.free_gpus, self.unused_guarantee)


def _would_start(admission: Admission, job: types.Job) -> bool:
    """Returns whether the job would be admitted, on free GPUs or by preemption."""
    return admission.decide(job, may_preempt=admission.is_within_guarantee(job)) is not None


def _with_workers(worker: types.Job, count: int) -> types.Job:
    return replace(worker, roles={pool: (replace(role, count=count),) for pool, (role,) in worker.roles.items()})


def _search_largest(least: int, most: int, holds: Callable[[int], bool]) -> int:
    """Bisects for the largest number up to `most` for which `holds` is true. Returns `least` if none is above it."""
    if most <= least or holds(most):
        return max(least, most)
    return least + bisect_left(range(least + 1, most), True, key=lambda count: not holds(count))
