"""A job's attempts, as its page tells them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from django.utils import timezone

from scheduling.actions.attempts.preemption_evidence import QuotaEvidence
from scheduling.credentials.masking import mask_for
from scheduling.models import Attempt, Job, LogTail
from scheduling.queries.jobs.preemptions import VisibleJob, get_preemption_evidence, get_preemptor
from scheduling.snapshot.rows import get_last_saves
from scheduling.views.jobs.placement import describe_ranks
from tenants.actor import Actor
from tenants.hardware.locality import MECHANISMS, describe_constraint

ATTEMPTS_WITH_LOGS = 5  # the API has the rest


@dataclass(frozen=True)
class Seat:
    """Consecutive ranks on one node."""

    node: str
    workers: str


@dataclass(frozen=True)
class AttemptStory:
    attempt: Attempt
    waited_s: float
    held_s: float
    lost_s: float
    seats: Mapping[tuple[str, ...], Sequence[Seat]]  # by topology domains, widest first
    stopped_for: VisibleJob | None
    logs: Sequence[LogTail] = ()
    grounds: Sequence[QuotaEvidence] = ()

    @property
    def state(self) -> str:
        if self.attempt.ended_at:
            return self.attempt.outcome
        return "stopping" if self.attempt.outcome else "running" if self.attempt.running_at else "starting"

    @property
    def label(self) -> str:
        return self.attempt.get_outcome_display() if self.attempt.ended_at else self.state.capitalize()

    @property
    def guarantees(self) -> list[tuple[str, str]]:
        """What it asked of the inside of its nodes, and by what that was promised, if it was."""
        return [
            (describe_constraint(each["asked"]), " or ".join(MECHANISMS[means] for means in each["by"]))
            for each in self.attempt.locality
        ]

    @property
    def lost_gpu_hours(self) -> float:
        return self.lost_s * self.attempt.charged_gpus / 3600

    @property
    def is_interrupted(self) -> bool:
        return self.attempt.outcome in Attempt.INTERRUPTIONS

    @property
    def ran_s(self) -> float:
        """The time since all its workers were up, which its time limit counts."""
        attempt = self.attempt
        return self.held_s - (attempt.running_at - attempt.started_at).total_seconds() if attempt.running_at else 0


@dataclass(frozen=True)
class Totals:
    waited_s: float
    last_wait_s: float  # the part of that which no attempt has followed
    gpu_hours: float
    lost_gpu_hours: float
    unbilled_gpu_hours: float  # the part of those that interruptions threw away


def attempt_stories(job: Job, actor: Actor) -> list[AttemptStory]:
    """The latest first."""
    attempts = list(job.attempts.select_related("pool", "resumed_from__attempt", "stopped_for__tenant"))
    names = {name for attempt in attempts for name in attempt.nodes}
    domains = dict(job.cluster.nodes.filter(name__in=names).values_list("name", "domains"))
    logs, mask = defaultdict(list), mask_for(job, actor)
    for tail in LogTail.objects.visible_to(actor).filter(attempt__in=attempts[-ATTEMPTS_WITH_LOGS:]):
        tail.text = mask.text(tail.text)
        logs[tail.attempt_id].append(tail)
    now, queued_at, stories = timezone.now(), job.eligible_at, []
    saves = get_last_saves(job.attempts.all()) if attempts else {}
    for attempt in attempts:
        waited_s = (attempt.started_at - queued_at).total_seconds()
        seats = _seats(job, attempt.nodes, domains)
        held_s, claimant = attempt.held_seconds(now), get_preemptor(attempt, actor)
        grounds, lost_s = get_preemption_evidence(attempt, actor), attempt.work_lost_s(saves.get(attempt.pk))
        stories.append(AttemptStory(attempt, waited_s, held_s, lost_s, seats, claimant, logs[attempt.pk], grounds))
        queued_at = attempt.ended_at or now
    return stories[::-1]


def totals_of(job: Job, stories: Sequence[AttemptStory]) -> Totals:
    """Adds up a job's waits, time held and work lost. `stories` are the latest first."""
    queued_at = stories[0].attempt.ended_at if stories else None if job.throttled else job.eligible_at
    last_wait_s = max(0, ((job.finished_at or timezone.now()) - queued_at).total_seconds()) if queued_at else 0
    return Totals(
        waited_s=sum(story.waited_s for story in stories) + last_wait_s,
        last_wait_s=last_wait_s,
        gpu_hours=sum(story.held_s * story.attempt.charged_gpus for story in stories) / 3600,
        lost_gpu_hours=sum(story.lost_gpu_hours for story in stories),
        unbilled_gpu_hours=sum(story.lost_gpu_hours for story in stories if story.is_interrupted),
    )


def latest_interruption(stories: Sequence[AttemptStory]) -> AttemptStory | None:
    """Returns the interrupted attempt that the job is leaving, waiting after, or has last resumed from."""
    stopped = next((story for story in stories if story.attempt.outcome), None)
    return stopped if stopped and stopped.is_interrupted else None


def _seats(job: Job, nodes: Sequence[str], domains: Mapping[str, Sequence[str]]) -> dict[tuple[str, ...], list[Seat]]:
    seats = defaultdict(list)
    for node, group in groupby(range(len(nodes)), key=nodes.__getitem__):
        seats[tuple(filter(None, domains.get(node, ())))].append(Seat(node, describe_ranks(job, list(group))))
    return dict(seats)
