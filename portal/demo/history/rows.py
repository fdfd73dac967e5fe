"""Stores the replayed history as the rows that the live portal would have written.

A job that was preempted goes through the real actions. There are too many others for that, so they are written in bulk,
with events copied from one job that did.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import F

from portal.demo.history.replay import END_S, History, PastJob
from portal.demo.job_specs import CHECKPOINTS, SAVE_S, job_values, simulated_submitter
from portal.demo.scenario import OWNERS
from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.checkpoints import actor_for_attempt, record_checkpoint
from scheduling.actions.attempts.history import load_histories
from scheduling.actions.attempts.preemption import create_hold, preempt
from scheduling.actions.attempts.transitions import Outcome, begin_stop, end_attempt, mark_running, start_attempt
from scheduling.actions.jobs.submit import submit_job
from scheduling.clusters.simulated.backend import build_program
from scheduling.control.backends import ProgramStore
from scheduling.control.reconcile import build_workload
from scheduling.engine.decisions import PreemptionReason
from scheduling.models import Attempt, Checkpoint, Job, JobEvent
from scheduling.simulator import model
from scheduling.snapshot.rows import get_last_saves
from scheduling.specs.jobs import JobSpec
from tenants.access import actor_for_user
from tenants.actor import Actor
from tenants.models import Cluster, Pool, Tenant, Tier, User

KEPT_SAVES = 2  # of each attempt's periodic ones
OWNED_ONE_IN = 3  # of the jobs of a team that a visitor can sign in to


def store_history(cluster: Cluster, history: History) -> None:
    _Writer(cluster, history).write()
    _launch_running(cluster)


class _Writer:
    def __init__(self, cluster: Cluster, history: History) -> None:
        self.cluster, self.history, self.at = cluster, history, history.moment
        self.pools = cluster.pools.in_bulk(field_name="name")
        self.teams, self.tiers = Tenant.objects.in_bulk(field_name="name"), Tier.objects.in_bulk(field_name="name")
        self.owners = {team: actor_for_user(User.objects.get(username=name)) for team, name in OWNERS.items()}
        self.spec = JobSpec()
        self.samples: dict[tuple[str, str], dict[str, JobEvent]] = {}  # by submitter and pool, then by action
        self.jobs: list[Job] = []

    def write(self) -> None:
        self.jobs = Job.objects.bulk_create(
            self._job(position, past) for position, past in enumerate(self.history.jobs)
        )
        self.history.causes.store(self.jobs, self.at, END_S)
        pairs = list(zip(self.jobs, self.history.jobs, strict=True))
        unstopped = [(job, past.attempts[0]) for job, past in pairs if past.attempts and not past.was_stopped]
        attempts = Attempt.objects.bulk_create(self._only_attempt(job, run) for job, run in unstopped)
        Checkpoint.objects.bulk_create(
            save for attempt, (_, run) in zip(attempts, unstopped, strict=True) for save in self._saves(attempt, run)
        )
        JobEvent.objects.bulk_create([*self._holds(), *(event for pair in pairs for event in self._events(*pair))])
        for job, past in pairs:
            for run in past.attempts if past.was_stopped else ():
                self._replay_attempt(job, run)

    def _job(self, position: int, past: PastJob) -> Job:
        submission = past.submission
        team, values = self.teams[submission.team], job_values(submission, past.pool)
        actor = (position % OWNED_ONE_IN == 0 and self.owners.get(team.name)) or simulated_submitter(team)
        if (actor.name, past.pool) not in self.samples:
            self.samples[actor.name, past.pool] = self._sample_events(past, actor)
        del values["tenant"], values["tier"]
        job = Job(
            cluster=self.cluster, tenant=team, tier=self.tiers[submission.tier], **self.spec.run_validation(values)
        )
        job.owner_id, job.submitted_by, job.submitted_at = actor.user_id, actor.name, self.at(submission.submit_s)
        if past.attempts and not past.was_stopped:
            job.finished_at = self._ended_at(past.attempts[0])
            job.state = Job.State.SUCCEEDED if job.finished_at else Job.State.RUNNING
        return job

    def _sample_events(self, past: PastJob, actor: Actor) -> dict[str, JobEvent]:
        """Returns the events of a job from submission to success, by running one and rolling it back."""
        pool, now = self.pools[past.pool], self.at(0)
        with transaction.atomic():
            job, _ = submit_job(job_values(past.submission, past.pool), actor=actor)
            with Changes() as changes:
                create_hold(changes, job, pool, [], now)
            _succeed(job, _start(job, pool, [], now, now), now)
            events = {event.action: event for event in job.events.all()}
            transaction.set_rollback(True)
        return events

    def _event(self, job: Job, action: str, at: datetime) -> JobEvent:
        sample = self.samples[job.submitted_by, job.pools[0]][action]
        return JobEvent(job_id=job.pk, at=at, actor=sample.actor, action=action, text=sample.text)

    def _events(self, job: Job, past: PastJob) -> Iterator[JobEvent]:
        yield self._event(job, "submit", job.submitted_at)
        if past.attempts and not past.was_stopped:
            for action in ("start", "running"):
                yield self._event(job, action, self.at(past.attempts[0].start_s))
            if job.finished_at:
                yield self._event(job, "succeeded", job.finished_at)

    def _holds(self) -> Iterator[JobEvent]:
        claims = {
            (int(run.for_job.job), run.notice_s)
            for past in self.history.jobs
            for run in past.attempts
            if run.for_job and run.for_job != run.job and run.notice_s and run.end_s
        }
        return (self._event(self.jobs[position], "hold", self.at(time_s)) for position, time_s in sorted(claims))

    def _only_attempt(self, job: Job, run: model.SimulatedAttempt) -> Attempt:
        started_at, ended_at = self.at(run.start_s), self._ended_at(run)
        return Attempt(
            job_id=job.pk,
            number=1,
            tenant_id=job.tenant_id,
            pool_id=self.pools[run.pool].pk,
            nodes=list(run.nodes),
            gpus=job.total_gpus,
            started_at=started_at,
            seen_at=started_at,
            running_at=started_at,
            notice_at=ended_at,
            signalled_at=ended_at,
            ended_at=ended_at,
            outcome=Outcome.SUCCEEDED if ended_at else "",
        )

    def _replay_attempt(self, job: Job, run: model.SimulatedAttempt) -> None:
        """Stores one attempt of a preempted job through the real actions.

        A preemption that is still under way when the history ends is left for the live engine to decide again.
        """
        running_at = self.at(min(run.working_from_s, END_S))
        attempt = _start(job, self.pools[run.pool], run.nodes, self.at(run.start_s), running_at)
        Checkpoint.objects.bulk_create(self._saves(attempt, run))
        if (ended_at := self._ended_at(run)) is None:
            return
        if run.notice_s is None or run.for_job is None:
            _succeed(job, attempt, ended_at)
            return
        evidence = self.history.evidence.found.get((int(run.job.job), run.notice_s), ())
        preemptor, notice_at = self.jobs[int(run.for_job.job)], self.at(run.notice_s)
        with Changes() as changes:
            preempt(changes, job, attempt, PreemptionReason(run.reason), preemptor, notice_at, evidence)
            if job.saves_on_notice:
                path, step = _saved_after(run, run.kept_s)
                record_checkpoint(changes, job, attempt, path, step, notice_at, ended_at, actor_for_attempt(attempt))
            changes.write()
            end_attempt(changes, job, attempt, ended_at, get_last_saves(job.attempts.all()).get(attempt.pk))

    def _saves(self, attempt: Attempt, run: model.SimulatedAttempt) -> Iterator[Checkpoint]:
        every_s = run.job.checkpoint_every_s
        until_s = (run.end_s or END_S) - SAVE_S
        count = int(run.worked_s(until_s) // every_s) if every_s else 0
        for number in range(1, count + 1)[-KEPT_SAVES:]:
            path, step = _saved_after(run, number * every_s)
            began_s = run.working_from_s + number * every_s * run.slowdown
            began_at, completed_at = self.at(began_s), self.at(began_s + SAVE_S)
            yield Checkpoint(attempt_id=attempt.pk, path=path, step=step, began_at=began_at, completed_at=completed_at)

    def _ended_at(self, run: model.SimulatedAttempt) -> datetime | None:
        return None if run.end_s is None else self.at(run.end_s)


def _saved_after(run: model.SimulatedAttempt, worked_s: float) -> tuple[str, int]:
    """Returns the path and the step of a checkpoint. In the simulated cluster, a step is one second of work."""
    step = int(run.done_before_s + worked_s)
    return f"{CHECKPOINTS}/step-{step}", step


def _start(job: Job, pool: Pool, nodes: Sequence[str], started_at: datetime, running_at: datetime) -> Attempt:
    with Changes() as changes:
        history = load_histories([job.pk])[job.pk]
        attempt = start_attempt(changes, job, pool, nodes, job.total_gpus, started_at, history=history)
        mark_running(changes, job, attempt, running_at)
    return attempt


def _succeed(job: Job, attempt: Attempt, now: datetime) -> None:
    with Changes() as changes:
        begin_stop(changes, job, attempt, Outcome.SUCCEEDED, "", now)
        end_attempt(changes, job, attempt, now, saved_at=None)


def _launch_running(cluster: Cluster) -> None:
    """Adds the running attempts to the simulated cluster with their past start times, so that each carries on."""
    live = Attempt.objects.live().select_related("job__tier", "tenant", "pool", "resumed_from")
    with ProgramStore(cluster).edit() as programs:
        for attempt in live:
            programs[attempt.key] = build_program(build_workload(attempt), attempt.running_at or attempt.started_at)
    Attempt.objects.filter(seen_at=None).update(seen_at=F("running_at"))
