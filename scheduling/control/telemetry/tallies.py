"""Updates the running totals behind /metrics, counting each start and each end of an attempt once."""

from collections.abc import Callable
from functools import cache

from scheduling.models import Attempt, Tally, TelemetryStatus

MAX_PER_ROUND = 5000  # a long history is caught up with over several


def update_tallies(status: TelemetryStatus) -> None:
    """Counts the attempts that have started or ended since the last round. The caller locks and saves `status`.

    A cluster's attempts are made under its lease, so their ids commit in order. Ends do not, and can be dated back.
    """
    attempts = Attempt.objects.filter(pool__cluster=status.pk).select_related("job")
    touched: list[Tally] = []

    @cache
    def tally_of(tenant_id: int, pool_id: int) -> Tally:
        touched.append(Tally.objects.get_or_create(tenant_id=tenant_id, pool_id=pool_id)[0])
        return touched[-1]

    still_live = set(attempts.live().values_list("pk", flat=True))
    followed = set(status.tallied_live)
    ended = list(attempts.in_bulk(followed - still_live).values())
    followed &= still_live
    for attempt in attempts.filter(pk__gt=status.tallied_to).order_by("pk")[:MAX_PER_ROUND]:
        status.tallied_to = attempt.pk
        _count_start(attempt, tally_of)
        if attempt.ended_at:
            ended.append(attempt)
        else:
            followed.add(attempt.pk)
    for attempt in ended:
        _count_end(attempt, tally_of(attempt.tenant_id, attempt.pool_id))
    status.tallied_live = sorted(followed)
    for tally in touched:
        tally.save()


def _count_start(attempt: Attempt, tally_of: Callable[[int, int], Tally]) -> None:
    if attempt.number == 1:
        tally = tally_of(attempt.tenant_id, attempt.pool_id)
        waited_s = max(0, (attempt.started_at - attempt.job.eligible_at).total_seconds())
        _add_one(tally.waits, next(bound for bound in Tally.WAIT_BOUNDS if waited_s <= float(bound)))
        tally.waited_s += waited_s


def _count_end(attempt: Attempt, tally: Tally) -> None:
    _add_one(tally.outcomes, attempt.outcome)
    if attempt.outcome == Attempt.Outcome.PREEMPTED:
        _add_one(tally.preemptions, attempt.reason)
    if attempt.outcome in Attempt.INTERRUPTIONS:
        tally.lost_gpu_s += attempt.lost_s * attempt.charged_gpus


def _add_one(counts: dict[str, int], name: str) -> None:
    counts[name] = counts.get(name, 0) + 1
