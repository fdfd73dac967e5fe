"""Computes each waiting job's position in its pool's queue."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from scheduling.engine.queue.ordering import TeamQueue, in_fair_order
from scheduling.engine.state.snapshot import SENIORITY, Snapshot, fifo_key
from scheduling.engine.types import Job


def positions(snapshot: Snapshot, pool: str, now: float) -> dict[int, int]:
    """Returns the order in which the pool's waiting jobs would start if each found room, counting from 1."""
    holds = sorted((hold for hold in snapshot.holds.values() if hold.pool == pool), key=lambda h: (h.since, h.job.id))
    found = {hold.job.id: position for position, hold in enumerate(holds, start=1)}
    with snapshot.ledger.account_trial(pool):
        for eligible in (partial(snapshot.ledger.within_guarantee, pool=pool), bool):
            for job in in_fair_order(_queues_without(found, snapshot, pool, now, eligible)):
                found[job.id] = len(found) + 1
                snapshot.ledger.charge_accounts(job, pool, 1)
    backing_off = [job for job in snapshot.waiting.values() if job.id not in found and pool in job.roles]
    return found | {job.id: at for at, job in enumerate(sorted(backing_off, key=fifo_key), start=len(found) + 1)}


def _queues_without(
    placed: dict[int, int], snapshot: Snapshot, pool: str, now: float, eligible: Callable[[Job], bool]
) -> list[TeamQueue]:
    """Returns the teams' queues, less the jobs that have a position or are backing off."""
    heads: defaultdict[str, list[Job]] = defaultdict(list)
    following: dict[int, Job] = {}
    for queue in snapshot.queues.values():
        if pool in queue[0].roles and (
            left := [job for job in queue if job.id not in placed and (job.not_before or now) <= now]
        ):
            heads[left[0].tenant].append(left[0])
            if len(left) > 1:
                following |= {job.id: after for job, after in pairwise(left)}
    return [
        _AdmitAllQueue(snapshot, pool, now, sorted(jobs, key=SENIORITY), eligible, following) for jobs in heads.values()
    ]


class _AdmitAllQueue(TeamQueue):
    """A team's queue that treats every job as admitted, although the snapshot still has it waiting."""

    def __init__(
        self,
        snapshot: Snapshot,
        pool: str,
        now: float,
        heads: list[Job],
        eligible: Callable[[Job], bool],
        following: dict[int, Job],
    ) -> None:
        """Sets up the queue. `following` maps each job to the next of its shape."""
        super().__init__(snapshot, pool, now, heads, eligible)
        self.following = following

    def was_admitted(self, job: Job) -> bool:
        return True

    def next_of_shape(self, job: Job) -> Job | None:
        return self.following.get(job.id)
