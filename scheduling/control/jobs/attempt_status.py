"""Decides an attempt's next transition, from what the cluster reports of it and from its own timers."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.checkpoints import IncompleteCheckpoints, actor_for_attempt, record_checkpoint
from scheduling.actions.attempts.image_backoff import mark_pull_failed, stop_for_failed_pull
from scheduling.actions.attempts.transitions import (
    Outcome,
    begin_stop,
    end_attempt,
    mark_bound,
    mark_first_pod_bound,
    mark_never_bound,
    mark_running,
    mark_seen,
    mark_unschedulable,
    mark_vacant,
    signal_at_deadline,
)
from scheduling.actions.fleet.node_health import quarantine_node
from scheduling.actions.jobs.time_limits import warn_of_time_limit
from scheduling.clusters.base import Observation, ObservedRun, Phase, SavedCheckpoint
from scheduling.models import Attempt, Job, Node
from scheduling.models.attempt import RELEASED_AFTER
from tenants.formats.units import rough_duration

NODE_RECOVERY = timedelta(minutes=1)  # how long a node may be down before its gangs are restarted
START_TIMEOUT = timedelta(minutes=20)  # generous, as an image can take long to pull
PULL_TIMEOUT = timedelta(minutes=2)  # long enough for the kubelet to retry a few times
NO_PODS_TIMEOUT = timedelta(minutes=10)  # longer than a Job's longest pause between retries
STUCK_TIMEOUT = timedelta(minutes=5)  # how long a pod may outlive its kill before its node is quarantined
ENDED_PHASES = (Phase.SUCCEEDED, Phase.FAILED, Phase.EVICTED, Phase.REJECTED)

Step = Callable[[Changes, Job, Attempt], object]


@dataclass(frozen=True, slots=True)
class AttemptObserver:
    """Compares an attempt with its observed run."""

    run: ObservedRun | None  # it may be newer than the observation
    observation: Observation
    nodes: Mapping[str, Node]
    saves: dict[int, datetime]  # by attempt, its last complete checkpoint
    now: datetime
    passive: bool = False
    incomplete: IncompleteCheckpoints | None = None

    def needs_recheck(self, attempt: Attempt) -> bool:
        """Returns whether the API server must confirm the run before the next step is taken.

        Progress can be taken from an informer. But one that lags can also show a healthy run as gone or incomplete.
        """
        is_starting = not (attempt.outcome or attempt.running_at or attempt.pull_failed_at or attempt.release_at)
        is_alive = self.run is not None and self.run.phase in (Phase.PENDING, Phase.RUNNING)
        return not (is_starting and is_alive) and self.next_step(attempt) is not None

    def next_step(self, attempt: Attempt) -> Step | None:
        """Returns the transition that the attempt is due, or None. Call it again after each, until there is none."""
        run, saved_at = self.run, self.saves.get(attempt.pk)
        if run and attempt.seen_at is None:
            return partial(mark_seen, now=self.now)
        if run and (save := run.checkpoint) and (saved_at is None or saved_at < save.completed_at):
            return partial(self._record_checkpoint, save=save)
        if run and len(run.bound) == len(attempt.nodes) and (any if attempt.running_at else all)(run.bound):
            nodes = [seen or planned for seen, planned in zip(run.bound, attempt.nodes, strict=True)]
            if not attempt.bound_at or nodes != attempt.nodes:
                return partial(mark_bound, nodes=nodes, now=self.now)
        if not attempt.bound_at and (bound_at := self.observation.bound_at.get(attempt.key)):
            return partial(mark_first_pod_bound, at=min(bound_at, self.now))
        is_over = run is not None and run.phase in ENDED_PHASES and not attempt.job.is_adopted
        if self.passive and run and (run.occupied or run.phase is Phase.PENDING) and not is_over:
            has_started = run.phase is Phase.RUNNING and not (attempt.running_at or attempt.outcome)
            return partial(mark_running, now=self.now) if has_started else None
        return self._while_stopping(attempt) if attempt.outcome else self._while_running(attempt)

    def _record_checkpoint(self, changes: Changes, job: Job, attempt: Attempt, save: SavedCheckpoint) -> None:
        actor = actor_for_attempt(attempt)
        record_checkpoint(
            changes, job, attempt, save.path, save.step, save.began_at, save.completed_at, actor, self.incomplete
        )
        self.saves[attempt.pk] = save.completed_at

    def _while_running(self, attempt: Attempt) -> Step | None:
        run, job, now = self.run, attempt.job, self.now
        down = self._find_down_node(attempt)
        if run and run.phase is Phase.SUCCEEDED:
            return self._stop(Outcome.SUCCEEDED, "")
        failed = run is not None and run.phase is Phase.FAILED
        gone = run.phase is Phase.DELETED if run else bool(attempt.seen_at or attempt.bound_at)
        lost_worker = run is not None and self._has_lost_worker(run, attempt)
        if down and (failed or gone or lost_worker or now - down[1] >= NODE_RECOVERY):
            return self._stop(Outcome.NODE_FAILED, f"Node {down[0]} went down.", worked_until=down[1])
        if gone:
            return self._stop(Outcome.DELETED, f"It was deleted{' or changed' * job.is_adopted} outside the portal.")
        if lost_worker:  # a lone replacement would start from an older checkpoint than the rest of its gang
            cause = run.message if run and run.phase is Phase.EVICTED else ""
            return self._stop(Outcome.EVICTED, cause or "The cluster evicted one of its workers.", worked_until=now)
        if run and run.phase in (Phase.FAILED, Phase.REJECTED):
            outcome = Outcome.FAILED if failed else Outcome.REJECTED
            return self._stop(outcome, run.message or "A worker failed.")
        if attempt.running_at is None:
            return self._while_starting(attempt)
        if run and (job.is_adopted or run.replaces_pods) and (step := self._while_lacking_pods(run, attempt)):
            return step
        if job.time_limit_s and now - attempt.running_at >= timedelta(seconds=job.time_limit_s):
            return self._stop(Outcome.TIMED_OUT, f"It reached its time limit of {rough_duration(job.time_limit_s)}.")
        if attempt.warned_at is None and attempt.is_near_time_limit(now):
            return partial(warn_of_time_limit, now=now)
        return None

    def _while_lacking_pods(self, run: ObservedRun, attempt: Attempt) -> Step | None:
        """Times how long a job that makes its own pods has been without them, and stops it if that is too long."""
        if run.replaces_pods:  # a role that starts late may have an image to pull
            is_lacking, timeout, lack = run.phase is Phase.PENDING, START_TIMEOUT, "lacked a worker"
        else:
            is_lacking, timeout, lack = not run.occupied, NO_PODS_TIMEOUT, "had no pod on its GPUs"
        if is_lacking != bool(attempt.vacant_since):
            return partial(mark_vacant, since=self.now if is_lacking else None)
        if attempt.vacant_since and self.now - attempt.vacant_since >= timeout:
            cause = run.message if run.replaces_pods else ""
            text = f"It has {lack} for {rough_duration(timeout.total_seconds())}. {cause}"
            return self._stop(Outcome.STALLED, text.strip())
        return None

    def _has_lost_worker(self, run: ObservedRun, attempt: Attempt) -> bool:
        """Returns whether the gang has lost a worker that will not be replaced in place."""
        has_run = attempt.bound_at or attempt.running_at or attempt.pk in self.saves
        if run.can_relaunch and not (has_run or self.passive):
            return False
        if run.phase is not Phase.PENDING or attempt.running_at is None:
            return run.phase is Phase.EVICTED
        if not attempt.job.is_adopted:
            return run.unschedulable or not run.replaces_pods  # a replacement can only go to its planned node
        # Such a job makes and replaces pods as it sees fit, unless a node that it is pinned to takes none.
        vacated = (self.nodes[name] for name in set(attempt.nodes) - run.occupied if name in self.nodes)
        return any(node.cordoned or not set(node.taints) <= set(attempt.job.tolerations) for node in vacated)

    def _while_starting(self, attempt: Attempt) -> Step | None:
        run, now = self.run, self.now
        if run and run.phase is Phase.RUNNING:
            return partial(mark_running, now=now)
        if run and run.cannot_pull:
            if attempt.pull_failed_at is None:
                return partial(mark_pull_failed, now=now)
            if now - attempt.pull_failed_at >= PULL_TIMEOUT:
                return partial(stop_for_failed_pull, message=run.message, now=now)
        if run and run.unschedulable != bool(attempt.unschedulable_since):
            return partial(mark_unschedulable, since=now if run.unschedulable else None)
        if run and attempt.release_at and now >= attempt.release_at:
            waited = rough_duration(RELEASED_AFTER.total_seconds())
            text = f"Its pods stayed unschedulable for {waited}, so its quota was released. {run.message}"
            return self._stop(Outcome.UNSCHEDULABLE, text.strip())
        if attempt.is_launched and now - (attempt.launched_at or attempt.started_at) >= START_TIMEOUT:
            cause = (run and run.message) or attempt.message
            text = f"It did not start within {rough_duration(START_TIMEOUT.total_seconds())}. {cause}"
            return self._stop(Outcome.STALLED, text.strip())
        return None

    def _while_stopping(self, attempt: Attempt) -> Step | None:
        assert attempt.deadline is not None
        run, now = self.run, self.now
        occupied = run.occupied if run else frozenset()
        # A node that is down never confirms that its pod is gone, so it is quarantined instead of waited for.
        stranded = sorted(name for name in occupied if name not in self.nodes or self.nodes[name].down_since)
        # While the informer still shows pods, wait for it to report the time at which they ended.
        if not any(_holds_gpus(seen, attempt) for seen in (run, self.observation.runs.get(attempt.key))):
            return self._end if run else self._end_vanished
        if attempt.signalled_at is None:
            return partial(signal_at_deadline, now=now) if now >= attempt.deadline else None
        killed_at = attempt.signalled_at + timedelta(seconds=attempt.exit_grace_s(attempt.signalled_at))
        if occupied and (len(stranded) == len(occupied) or now >= killed_at + STUCK_TIMEOUT):
            return partial(self._quarantine_and_end, names=sorted(occupied))
        return None

    def _end(self, changes: Changes, job: Job, attempt: Attempt) -> None:
        """Ends the attempt at its pods' own times, so a team pays neither for an outage nor for pods it never had."""
        finished_at = self.run.finished_at if self.run else None
        ended_at = self._clamp(attempt, self.observation.released_at.get(attempt.key) or finished_at)
        if self.observation.tracks_pod_times and not (attempt.bound_at or attempt.running_at or job.is_adopted):
            mark_never_bound(changes, attempt, ended_at)
        end_attempt(changes, job, attempt, ended_at, self.saves.get(attempt.pk), self.now)

    def _end_vanished(self, changes: Changes, job: Job, attempt: Attempt) -> None:
        """Ends an attempt whose run is gone, and marks its logs as read so that no follower waits for more."""
        self._end(changes, job, attempt)
        changes.update(attempt, logs_at=self.now)

    def _quarantine_and_end(self, changes: Changes, job: Job, attempt: Attempt, names: list[str]) -> None:
        """Ends an attempt whose pods will not go, and closes their nodes until they have."""
        for name in names:
            if name in self.nodes:
                quarantine_node(copy(self.nodes[name]), attempt)
        ended_at = self._clamp(attempt, self.observation.released_at.get(attempt.key))
        end_attempt(changes, job, attempt, ended_at, self.saves.get(attempt.pk), self.now)

    def _clamp(self, attempt: Attempt, at: datetime | None) -> datetime:
        """Returns the time, or now if there is none, kept between the attempt's start and now."""
        return min(self.now, max(at or self.now, attempt.started_at))

    def _find_down_node(self, attempt: Attempt) -> tuple[str, datetime] | None:
        """Returns the attempt's node that has been down longest, and since when."""
        down = [
            (name, since) for name in attempt.nodes if name in self.nodes and (since := self.nodes[name].down_since)
        ]
        return min(down, key=lambda entry: entry[1], default=None)

    def _stop(self, outcome: Outcome, message: str, worked_until: datetime | None = None) -> Step:
        return partial(begin_stop, outcome=outcome, message=message, now=self.now, worked_until=worked_until)


def _holds_gpus(run: ObservedRun | None, attempt: Attempt) -> bool:
    """Returns whether the run has pods on GPUs, or could bind some at any moment."""
    return bool(run and (run.occupied or run.may_bind or (run.phase is Phase.PENDING and attempt.signalled_at)))
