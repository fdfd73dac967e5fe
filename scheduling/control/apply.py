"""Writes a plan to the database in one transaction, after verifying it again against the present rows.

If the verifier refuses even a fresh plan, which shows a bug in Fairway, the cycle plans again without that job.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.history import AttemptHistory, load_histories
from scheduling.actions.attempts.lifecycle import build_event, lock_jobs
from scheduling.actions.attempts.preemption import collect_evidence, create_hold, preempt, release_hold, stop_to_grow
from scheduling.actions.attempts.transitions import Outcome, begin_stop, start_attempt
from scheduling.control.jobs.default_resources import RoleAmounts, assign_resources
from scheduling.control.lease import Lease
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Decision, Drain, Plan, PreemptionReason, Release, Start
from scheduling.engine.explain.oversized import excess_note
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.verify.checks import verified
from scheduling.engine.verify.inputs import Violation
from scheduling.models import Job
from scheduling.snapshot.flavor_pools import split_flavor
from scheduling.snapshot.incremental import SnapshotCache
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.locality import get_locality_guarantees
from tenants.models import Cluster, Pool

log = logging.getLogger(__name__)
MAX_PLANS = 5  # for each cycle, since replanning takes as long as planning


def apply_plan(cluster: Cluster, plan: Plan, now: datetime, lease: Lease, cache: SnapshotCache | None = None) -> int:
    """Applies the plan, and returns how many decisions that was. A stale one is dropped with all that follow it."""
    if not plan.decisions:
        return 0
    with lease.writing():
        jobs = lock_jobs({job_id for decision in plan.decisions for job_id in _jobs_in(decision)})
        pools = {pool.name: pool for pool in cluster.pools.all()}
        snapshot, histories = load_snapshot(cluster, now, waiting=jobs, cache=cache), load_histories(jobs)
        with snapshot.trial():
            decisions = list(_still_valid(cluster, plan, snapshot, now))
            # Only now is it known what the whole plan leaves on each node.
            given = assign_resources(cluster, snapshot, [(jobs[d.job], d) for d in decisions if isinstance(d, Start)])
        with snapshot.trial(), Changes() as changes:
            for decision in decisions:
                _write(changes, decision, snapshot, jobs, pools, histories, given, now)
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
    changes: Changes,
    decision: Decision,
    snapshot: Snapshot,
    jobs: Mapping[int, Job],
    pools: Mapping[str, Pool],
    histories: dict[int, AttemptHistory],
    given: Mapping[int, RoleAmounts],
    now: datetime,
) -> None:
    """Adds to `changes` the writes for one decision, which has not yet been applied to the snapshot."""
    job = jobs[decision.job]
    pool, device = split_flavor(decision.pool) if isinstance(decision, Start | Claim) else ("", "")
    match decision:
        case Start():
            queued = snapshot.holds[job.pk].job if job.pk in snapshot.holds else snapshot.waiting[job.pk]
            planned = queued.resized(len(decision.nodes))
            gpus = snapshot.pool_states[decision.pool].devices(planned)
            attempt = start_attempt(
                changes,
                job,
                pools[pool],
                decision.nodes,
                gpus,
                now,
                backfill_for=decision.backfill_for,
                device=device,
                locality=get_locality_guarantees(job, planned, snapshot, decision.pool, decision.nodes),
                history=histories[job.pk],
                resources=given[job.pk],
            )
            histories[job.pk] = replace(histories[job.pk], live=attempt)  # a later decision of this plan may stop it
            if note := excess_note(snapshot.pool_states[decision.pool], planned, decision.nodes):
                changes.insert(build_event(job, "oversized", note, attempt.started_at))
        case Claim():
            for stop in decision.stops:
                victim, attempt = jobs[stop.job], histories[stop.job].require_live()
                if stop.reason is PreemptionReason.RESIZE:
                    stop_to_grow(changes, victim, attempt, len(stop.destination), now)
                    continue
                evidence = collect_evidence(snapshot.ledger, decision.pool, victim.tenant.name, job.tenant.name)
                is_oversized, workers = snapshot.runs[stop.job] in snapshot.oversized[pool], len(decision.nodes)
                preempt(changes, victim, attempt, stop.reason, job, now, evidence, workers, is_oversized=is_oversized)
                if stop.destination and stop.job != job.pk:
                    create_hold(changes, jobs[stop.job], pools[pool], stop.destination, now, device)
            create_hold(changes, job, pools[pool], decision.nodes, now, device)
        case Release():
            release_hold(changes, job, now)
        case Drain():
            begin_stop(
                changes,
                job,
                histories[job.pk].require_live(),
                Outcome.DRAINED,
                "Maintenance is due on one of its nodes.",
                now,
            )


@dataclass(frozen=True)
class Replanned:
    """The last plan that was made, and the jobs whose decisions the verifier refused."""

    plan: Plan
    refusals: dict[int, str]  # the verifier's message, by job


def plan_around_refusals(snapshot: Snapshot, now: float) -> Replanned:
    """Plans and verifies repeatedly, leaving out each job whose decision is refused.

    Both use one snapshot, so no refusal is due to changed rows. Waiting jobs of a refused job's team and shape are left
    out with it, as the planner would only choose the next of them.
    """
    refusals: dict[int, str] = {}
    for _ in range(MAX_PLANS):
        decided = plan(snapshot, now)
        if (refusal := _first_refusal(snapshot, decided, now)) is None:
            break
        job_id, refusals[job_id] = refusal
        if job_id not in snapshot.waiting:
            break
        for job in list(snapshot.queue_of(snapshot.waiting[job_id])):
            snapshot.dequeue(job)
    return Replanned(decided, refusals)


def _first_refusal(snapshot: Snapshot, decided: Plan, now: float) -> tuple[int, str] | None:
    """Returns the job of the first decision that the verifier refuses, and the verifier's message."""
    passed = 0
    with snapshot.trial():
        try:
            for decision in verified(snapshot, decided.decisions, now):
                snapshot.apply(decision, now)
                passed += 1
        except Violation as violation:
            return decided.decisions[passed].job, str(violation)
    return None
