"""Plan -> rows, checked again against fresh state, in one transaction."""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime

from scheduling.actions.attempts.batches import batched
from scheduling.actions.attempts.history import AttemptHistory, load_histories
from scheduling.actions.attempts.lifecycle import lock_jobs
from scheduling.actions.attempts.preemption import create_hold, preempt, release_hold
from scheduling.actions.attempts.preemption_evidence import collect_evidence
from scheduling.actions.attempts.transitions import Outcome, begin_stop, start_attempt
from scheduling.control.jobs.default_resources import RoleAmounts, assign_resources
from scheduling.control.lease import Lease
from scheduling.engine.decisions import Claim, Decision, Drain, Plan, Release, Start
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.verify.checks import verified
from scheduling.engine.verify.inputs import Violation
from scheduling.models import Job
from scheduling.snapshot.cache import Standing
from scheduling.snapshot.flavor_pools import split_flavor
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.locality import get_locality_guarantees
from tenants.models import Cluster, Pool

log = logging.getLogger(__name__)


def apply_plan(cluster: Cluster, plan: Plan, now: datetime, lease: Lease, standing: Standing | None = None) -> int:
    """Returns how many decisions were applied. One that has gone stale is dropped with all that follow it."""
    if not plan.decisions:
        return 0
    with lease.writing():
        jobs = lock_jobs({job_id for decision in plan.decisions for job_id in _jobs_in(decision)})
        pools = {pool.name: pool for pool in cluster.pools.all()}
        snapshot, pasts = load_snapshot(cluster, now, waiting=jobs, standing=standing), load_histories(jobs)
        with snapshot.trial():
            decisions = list(_still_valid(cluster, plan, snapshot, now))
            # Only now is it known what the whole plan leaves on each node.
            given = assign_resources(cluster, snapshot, [(jobs[d.job], d) for d in decisions if isinstance(d, Start)])
        with snapshot.trial(), batched([*jobs.values(), *(past.live for past in pasts.values() if past.live)]):
            for decision in decisions:
                _write(decision, snapshot, jobs, pools, pasts, given, now)
                snapshot.apply(decision, now.timestamp())
    return len(decisions)


def _still_valid(cluster: Cluster, plan: Plan, snapshot: Snapshot, now: datetime) -> Iterator[Decision]:
    """Applies the plan's decisions to the snapshot, and yields each, until one no longer holds."""
    try:
        for decision in verified(snapshot, plan.decisions, now.timestamp()):
            snapshot.apply(decision, now.timestamp())
            yield decision
    except Violation as violation:
        log.info("The plan for %s went stale: %s", cluster, violation)


def _jobs_in(decision: Decision) -> list[int]:
    return [decision.job, *(stop.job for stop in decision.stops)] if isinstance(decision, Claim) else [decision.job]


def _write(
    decision: Decision,
    snapshot: Snapshot,
    jobs: Mapping[int, Job],
    pools: Mapping[str, Pool],
    pasts: Mapping[int, AttemptHistory],
    given: Mapping[int, RoleAmounts],
    now: datetime,
) -> None:
    job = jobs[decision.job]
    pool, device = split_flavor(decision.pool) if isinstance(decision, Start | Claim) else ("", "")
    match decision:
        case Start():
            planned = snapshot.holds[job.pk].job if job.pk in snapshot.holds else snapshot.waiting[job.pk]
            gpus = snapshot.pool_states[decision.pool].devices(planned)
            start_attempt(
                job,
                pools[pool],
                decision.nodes,
                gpus,
                now,
                backfill_for=decision.backfill_for,
                device=device,
                locality=get_locality_guarantees(job, planned, snapshot, decision.pool, decision.nodes),
                past=pasts[job.pk],
                resources=given[job.pk],
            )
        case Claim():
            for stop in decision.stops:
                victim = jobs[stop.job]
                grounds = collect_evidence(snapshot.ledger, decision.pool, victim.tenant.name, job.tenant.name)
                preempt(victim, stop.reason, job, now, grounds, pasts[stop.job].live)
                if stop.destination and stop.job != job.pk:
                    create_hold(jobs[stop.job], pools[pool], stop.destination, now, device)
            create_hold(job, pools[pool], decision.nodes, now, device)
        case Release():
            release_hold(job, now)
        case Drain():
            begin_stop(job, job.attempts.live().get(), Outcome.DRAINED, "Maintenance is due on one of its nodes.", now)
