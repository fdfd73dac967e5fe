"""A team's jobs in queue order, and the preview of a change to that order."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from django.utils import timezone

from scheduling.actions.jobs.team_queue import draft_reorder
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start, Stop
from scheduling.engine.explain.positions import positions
from scheduling.engine.explain.reasons import explain
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Attempt, Job
from scheduling.queries.jobs.preemptions import VisibleJob, redact_job, seconds_lost_if_stopped
from scheduling.queries.jobs.sweeps import HELD
from scheduling.queries.queue.reasons import get_position_pools
from scheduling.snapshot.jobs import to_engine_job
from scheduling.snapshot.load import load_snapshot
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.models import Cluster, Tenant


@dataclass(frozen=True)
class QueueEntry:
    """One row of a team's queue."""

    job: Job
    turn: int | None  # among the team's waiting jobs whose first pool is the same, from 1
    gpus: float  # those that it is charged for now or, if it waits, the most that it could be

    @property
    def stage(self) -> str:
        """Returns `waiting`, `held` (by its sweep's cap) or `running`, which includes starting and stopping."""
        return "running" if self.job.state != Job.State.WAITING else HELD if self.job.throttled else "waiting"


@dataclass(frozen=True)
class PreemptedJob:
    """A running job that would be preempted after a reorder."""

    job: VisibleJob
    owner: str | None  # None: the job is another team's
    reason: str
    unsaved_s: float | None


@dataclass(frozen=True)
class ReorderPreview:
    """What reordering a job would do: its position in the team before and after, and whether it would start."""

    turn_before: int
    turn: int
    starts: bool
    text: str
    stops: list[PreemptedJob]
    lower_tier_jobs: int  # the team's running jobs that it may stop later, if it does not start now


def list_team_queue(actor: Actor, team: Tenant) -> list[QueueEntry]:
    """Returns the team's unfinished jobs: waiting by pool and position, running by size, and then held ones."""
    unfinished = Job.objects.visible_to(actor).unfinished().filter(tenant=team).select_related("tier", "tenant")
    jobs, now = list(unfinished), timezone.now()
    waiting = [job for job in jobs if job.state == Job.State.WAITING and not job.throttled]
    held = [job for job in reversed(jobs) if job.state == Job.State.WAITING and job.throttled]
    turns: dict[int, int] = {}
    for cluster in Cluster.objects.filter(pk__in={job.cluster_id for job in waiting}):
        snapshot = load_snapshot(cluster, now, queue_of={team.name})  # other teams' jobs have no bearing on its order
        turns |= _team_positions(snapshot, team.name, now.timestamp())
    waiting.sort(key=lambda job: (job.pools[0], turns.get(job.pk, inf), job.pk))
    elastic = Attempt.objects.live().filter(job__in=unfinished.exclude(min_workers=None))
    sizes = {job: len(nodes) for job, nodes in elastic.values_list("job", "nodes")}
    gpus = {job.pk: job.charged_gpus_at(sizes.get(job.pk, job.workers)) for job in jobs}
    others = sorted((job for job in jobs if job.state != Job.State.WAITING), key=lambda job: -gpus[job.pk])
    return [
        *(QueueEntry(job, turns.get(job.pk), gpus[job.pk]) for job in waiting),
        *(QueueEntry(job, None, gpus[job.pk]) for job in (*others, *held)),
    ]


def preview_reorder(job: Job, values: Any, *, actor: Actor) -> ReorderPreview:
    """Returns what the engine's next periodic cycle would do with the job after this change. Nothing is written."""
    draft, moment = copy(job), timezone.now()
    draft_reorder(draft, values, actor=actor)
    snapshot, now = load_snapshot(job.cluster, moment), moment.timestamp()
    if (queued := snapshot.waiting.get(job.pk)) is None:
        raise Conflict("not_waiting", "This job has just left the queue.")
    turn_before = _team_positions(snapshot, queued.tenant, now)[job.pk]
    unchanged = ("roles", "missing_workers", "saves_on_notice", "not_before", "run_time")
    moved = replace(to_engine_job(draft, within=snapshot), **{name: getattr(queued, name) for name in unchanged})
    snapshot.dequeue(queued)
    snapshot.enqueue(moved)
    snapshot.periodic_cycle_at = -inf
    turn = _team_positions(snapshot, moved.tenant, now)[job.pk]
    for decision in plan(snapshot, now).decisions:
        if decision.job == job.pk and isinstance(decision, Start | Claim):
            stops = _describe_victims(snapshot, decision.stops if isinstance(decision, Claim) else (), actor, now)
            when = "once room has been made for it" if isinstance(decision, Claim) else "now"
            text = f"It would start in {snapshot.pool_states[decision.pool].quota_pool} {when}."
            return ReorderPreview(turn_before, turn, True, text, stops, 0)
        snapshot.apply(decision, now)
    lower = sum(
        run.job.tier.preemptible and run.job.tier.priority < moved.tier.priority
        for run in snapshot.runs.values()
        if run.job.tenant == moved.tenant and run.pool in moved.pools and not run.stopping
    )
    return ReorderPreview(turn_before, turn, False, explain(snapshot, moved, now).text, [], lower)


def _team_positions(snapshot: Snapshot, team: str, now: float) -> dict[int, int]:
    """Returns each waiting job's position among the team's jobs that are counted in the same pool, by id."""
    waiting = (*snapshot.waiting.values(), *(hold.job for hold in snapshot.holds.values()))
    pools = get_position_pools(snapshot, (job.id for job in waiting if job.tenant == team))
    turns: dict[int, int] = {}
    for pool in set(pools.values()):
        in_order = (job_id for job_id in positions(snapshot, pool, now) if pools.get(job_id) == pool)
        turns |= {job_id: turn for turn, job_id in enumerate(in_order, start=1)}
    return turns


def _describe_victims(snapshot: Snapshot, stops: Iterable[Stop], actor: Actor, now: float) -> list[PreemptedJob]:
    reasons = {stop.job: stop.reason.value for stop in stops}
    found = []
    for victim in Job.objects.filter(pk__in=reasons).select_related("tenant"):
        seen = redact_job(victim, snapshot.runs[victim.pk].job.workers, actor)
        owner, unsaved_s = (
            (victim.submitted_by, seconds_lost_if_stopped(victim, snapshot.runs[victim.pk], now))
            if seen.id
            else (None, None)
        )
        found.append(PreemptedJob(seen, owner, reasons[victim.pk], unsaved_s))
    return found
