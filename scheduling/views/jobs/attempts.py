"""Summarises a job's attempts for its page: waits, placement, logs and lost work."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from django.utils import timezone

from scheduling.actions.attempts.preemption import QuotaEvidence
from scheduling.credentials.masking import mask_for
from scheduling.models import Attempt, Job, LogTail
from scheduling.queries.jobs.preemptions import VisibleJob, get_preemption_evidence, get_preemptor
from scheduling.snapshot.rows import get_last_saves
from scheduling.views.jobs.placement import describe_ranks
from tenants.actor import Actor
from tenants.hardware.locality import MECHANISMS, describe_constraint

ATTEMPTS_WITH_LOGS = 5  # the API has the rest


@dataclass(frozen=True)
class RankRange:
    """Consecutive ranks that are on one node."""

    node: str
    workers: str


@dataclass(frozen=True)
class AttemptSummary:
    """One attempt, with what the job's page shows of it."""

    attempt: Attempt
    waited_s: float
    held_s: float
    lost_s: float
    rank_ranges: Mapping[tuple[str, ...], Sequence[RankRange]]  # by topology domains, widest first
    stopped_for: VisibleJob | None
    logs: Sequence[LogTail] = ()
    evidence: Sequence[QuotaEvidence] = ()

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
        """Each locality constraint that the attempt requested, with the mechanism that guaranteed it, if any."""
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
    """A job's waits, GPU-hours and lost work over all its attempts."""

    waited_s: float
    last_wait_s: float  # the part of `waited_s` since the last attempt, or all of it if there was none
    gpu_hours: float
    lost_gpu_hours: float
    unbilled_gpu_hours: float  # the part of `lost_gpu_hours` that interruptions caused


def summarize_attempts(job: Job, actor: Actor) -> list[AttemptSummary]:
    """Returns a summary of each of the job's attempts, the latest first."""
    attempts = list(job.attempts.select_related("pool", "resumed_from__attempt", "stopped_for__tenant"))
    names = {name for attempt in attempts for name in attempt.nodes}
    domains = dict(job.cluster.nodes.filter(name__in=names).values_list("name", "domains"))
    logs, mask = defaultdict(list), mask_for(job, actor)
    for tail in LogTail.objects.visible_to(actor).filter(attempt__in=attempts[-ATTEMPTS_WITH_LOGS:]):
        tail.text = mask.text(tail.text)
        logs[tail.attempt_id].append(tail)
    now, queued_at, summaries = timezone.now(), job.eligible_at, []
    saves = get_last_saves(job.attempts.all()) if attempts else {}
    for attempt in attempts:
        waited_s = (attempt.started_at - queued_at).total_seconds()
        rank_ranges = _rank_ranges(job, attempt.nodes, domains)
        held_s, preemptor = attempt.held_seconds(now), get_preemptor(attempt, actor)
        evidence, lost_s = get_preemption_evidence(attempt, actor), attempt.work_lost_s(saves.get(attempt.pk))
        summaries.append(
            AttemptSummary(attempt, waited_s, held_s, lost_s, rank_ranges, preemptor, logs[attempt.pk], evidence)
        )
        queued_at = attempt.ended_at or now
    return summaries[::-1]


def sum_attempts(job: Job, summaries: Sequence[AttemptSummary]) -> Totals:
    """Adds up a job's waits, GPU-hours and lost work. `summaries` must have the latest attempt first."""
    queued_at = summaries[0].attempt.ended_at if summaries else None if job.throttled else job.eligible_at
    last_wait_s = max(0, ((job.finished_at or timezone.now()) - queued_at).total_seconds()) if queued_at else 0
    return Totals(
        waited_s=sum(summary.waited_s for summary in summaries) + last_wait_s,
        last_wait_s=last_wait_s,
        gpu_hours=sum(summary.held_s * summary.attempt.charged_gpus for summary in summaries) / 3600,
        lost_gpu_hours=sum(summary.lost_gpu_hours for summary in summaries),
        unbilled_gpu_hours=sum(summary.lost_gpu_hours for summary in summaries if summary.is_interrupted),
    )


def latest_interruption(summaries: Sequence[AttemptSummary]) -> AttemptSummary | None:
    """Returns the interrupted attempt that the job is leaving, waiting after, or has last resumed from."""
    stopped = next((summary for summary in summaries if summary.attempt.outcome), None)
    return stopped if stopped and stopped.is_interrupted else None


def _rank_ranges(
    job: Job, nodes: Sequence[str], domains: Mapping[str, Sequence[str]]
) -> dict[tuple[str, ...], list[RankRange]]:
    rank_ranges = defaultdict(list)
    for node, group in groupby(range(len(nodes)), key=nodes.__getitem__):
        rank_ranges[tuple(filter(None, domains.get(node, ())))].append(
            RankRange(node, describe_ranks(job, list(group)))
        )
    return dict(rank_ranges)
