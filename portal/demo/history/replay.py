"""Generates the demo's past workload, and replays it through the real engine up to now."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from random import Random

from portal.demo.history.recorders import CauseLog, EvidenceLog
from portal.demo.job_specs import RESTORE_S, SAVE_S
from portal.demo.scenario import HELD_BY_ITS_LIMIT, LENDER, MAX_DEMAND, TEAMS
from scheduling.simulator.generate import HOUR, NODE_GPUS, Submission, sweep, workload
from scheduling.simulator.model import SimulatedAttempt
from scheduling.simulator.runner import replay
from scheduling.simulator.trace import Trace, TraceNode, TraceTenant
from tenants.models import Cluster, Tenant
from tenants.queries.effective_quotas import get_effective_quotas

LENGTH = timedelta(days=14)
SEED = 15
# The workload's own clock always stops in an afternoon, so every demo has the same past whenever it is built.
END_S = LENGTH.total_seconds() + 15 * HOUR


@dataclass(frozen=True)
class PastJob:
    submission: Submission
    pool: str
    attempts: list[SimulatedAttempt]  # each names its job, and the job it was stopped for, by position in the history

    @property
    def was_stopped(self) -> bool:
        return any(attempt.notice_s is not None and attempt.end_s is not None for attempt in self.attempts)


@dataclass(frozen=True)
class History:
    """The replayed jobs and their attempts, with what the engine saw while it scheduled them."""

    ends_at: datetime
    jobs: list[PastJob]  # in order of submission
    causes: CauseLog
    evidence: EvidenceLog

    def moment(self, time_s: float) -> datetime:
        """Converts a time on the replay's clock to a date."""
        return self.ends_at - timedelta(seconds=END_S - time_s)


def simulate_history(cluster: Cluster, now: datetime) -> History:
    submitted = [(pool, job) for pool in TEAMS for job in _submissions(pool)]
    submitted.sort(key=lambda entry: entry[1].submit_s)
    jobs = (
        replace(job.traced(str(position)), pools=(pool,), save_s=SAVE_S, restore_s=RESTORE_S)
        for position, (pool, job) in enumerate(submitted)
    )
    attempts, causes = defaultdict(list), CauseLog()
    trace = Trace(tuple(jobs), _quotas(cluster, now), _nodes(cluster))
    evidence = EvidenceLog(causes.plan)
    for attempt in replay(trace, evidence.plan, until=END_S).attempts:
        attempts[int(attempt.job.job)].append(attempt)
    past = [PastJob(job, pool, attempts[position]) for position, (pool, job) in enumerate(submitted)]
    return History(now.replace(microsecond=0), past, causes, evidence)


def _submissions(pool: str) -> list[Submission]:
    """Generates a pool's jobs, so that a visitor finds one team queueing at its limit, another lending, and no long
    queue.
    """
    jobs = workload(TEAMS[pool], END_S - LENGTH.total_seconds(), END_S, f"{SEED} {pool}")
    queued = []
    if HELD_BY_ITS_LIMIT in TEAMS[pool]:
        past_its_limit = replace(HELD_BY_ITS_LIMIT, sweep_gpus=HELD_BY_ITS_LIMIT.sweep_gpus + NODE_GPUS)
        trials = sweep(past_its_limit, END_S - HOUR / 3, Random(SEED))
        queued = [replace(trial, duration_s=trial.duration_s + 2 * HOUR) for trial in trials]
    room, lenders_room, jobs_that_fit = MAX_DEMAND[pool], 2 * LENDER.target_gpus, []
    for job in queued + jobs:
        lasting_gpus = job.total_gpus if job.submit_s + job.duration_s > END_S else 0
        lenders_gpus = lasting_gpus if job.team == LENDER.name else 0
        if lasting_gpus <= room and lenders_gpus <= lenders_room:
            room, lenders_room = room - lasting_gpus, lenders_room - lenders_gpus
            jobs_that_fit.append(job)
    return jobs_that_fit


def _quotas(cluster: Cluster, now: datetime) -> tuple[TraceTenant, ...]:
    teams, pools = Tenant.objects.teams().select_related("parent").in_bulk(), cluster.pools.in_bulk()
    return tuple(
        TraceTenant(team.name, quota.guaranteed, quota.limit, quota.weight, str(team.parent), pools[pool_id].name)
        for (tenant_id, pool_id), quota in get_effective_quotas(now, pools.values()).items()
        if (team := teams.get(tenant_id)) and pools[pool_id].name in TEAMS
    )


def _nodes(cluster: Cluster) -> tuple[TraceNode, ...]:
    pools = list(cluster.pools.all())
    return tuple(
        TraceNode(node.name, node.model, node.gpus, node.domains[0], node.domains[1], pool.name)
        for node in cluster.nodes.all()
        if (pool := node.pool_among(pools)) and pool.name in TEAMS
    )
