"""Why the jobs that someone is looking at wait. In a long queue that takes seconds, so a task works it out."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from django.core.cache import cache
from redis import RedisError

from scheduling.models import Job
from scheduling.queries.queue import outlook
from scheduling.queries.queue.reasons import Wait, explain_in, explain_waiting
from scheduling.snapshot.load import load_snapshot
from tenants.models import Cluster

MOST_WATCHED, WATCHED_FOR_S = 200, 60
PENDING = Wait(
    "pending", "The queue is long, so its place and reason take a moment to work out.", {}, 0, None, False, True
)


def waits_to_show(jobs: Iterable[Job], *, may_defer: bool) -> dict[int, Wait]:
    """As `explain_waiting`. In a long queue, a reader that `may_defer` gets PENDING until the task has answered."""
    jobs, waits = list(jobs), dict[int, Wait]()
    queued = [job for job in jobs if job.state == Job.State.WAITING and not job.throttled]
    for cluster in Cluster.objects.filter(pk__in={job.cluster_id for job in queued}):
        ids = [job.pk for job in queued if job.cluster_id == cluster.pk]
        with suppress(RedisError):
            if cluster.jobs.queued().order_by()[outlook.LONG_QUEUE :].exists():
                _watch(cluster, ids)
                known = cache.get(f"watched-waits:{cluster.uid}", {})
                waits |= {pk: known.get(pk, PENDING) for pk in ids if pk in known or may_defer}
            elif cluster.jobs.in_play().order_by()[outlook.FEW_JOBS :].exists():
                _watch(cluster, ids if len(jobs) == 1 else [])  # for estimates; a list has those of the whole queue
    return explain_waiting((job for job in jobs if job.pk not in waits), in_haste=True) | waits


def is_watched(cluster: Cluster) -> bool:
    return cache.has_key(f"watched:{cluster.uid}")


def work_out_watched(cluster: Cluster, now: datetime) -> None:
    snapshot = load_snapshot(cluster, now)
    watched = cache.get(f"watched:{cluster.uid}", [])
    kept = outlook.keep_outlook(cluster, snapshot, watched, now)
    if watched and len(snapshot.waiting) + len(snapshot.holds) > outlook.LONG_QUEUE:
        waits = explain_in(cluster, snapshot, watched, kept, now)
        cache.set(f"watched-waits:{cluster.uid}", waits, outlook.GOOD_FOR.total_seconds())


def _watch(cluster: Cluster, job_ids: list[int]) -> None:
    """If two readers write at once, the loser's next look puts that right."""
    watched = dict.fromkeys([*job_ids, *cache.get(f"watched:{cluster.uid}", ())])
    cache.set(f"watched:{cluster.uid}", list(watched)[:MOST_WATCHED], WATCHED_FOR_S)
