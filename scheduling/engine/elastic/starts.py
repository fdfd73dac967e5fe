"""Chooses the size at which a waiting elastic job starts."""

from collections.abc import Callable
from functools import cached_property, partial

from scheduling.engine.decisions import Claim, Start
from scheduling.engine.elastic.sizes import at_largest_size, is_contended, limited_to_guarantee
from scheduling.engine.placement.topology import spread
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job

Decide = Callable[[Job], Start | Claim | None]  # for a job at one size


class ElasticStarts:
    """Decides the turns of elastic jobs in one pass over a pool's queue, by trying them at several sizes."""

    def __init__(self, snapshot: Snapshot, pool: str) -> None:
        self.snapshot, self.pool = snapshot, pool

    def decide(self, job: Job, in_free_room: Decide, by_preempting: Decide | None) -> Start | Claim | None:
        """Returns the decision that gives the job the most workers, or None if it must wait.

        A search for victims is slow, so only three sizes get one: the full size, the largest that the team's guarantee
        covers, and the smallest. The sizes in between are tried in free capacity alone.
        """
        smallest = job.smallest()
        covered = limited_to_guarantee(self.snapshot, smallest, self.pool)
        # Its turn came early because of its guarantee, which must not let it borrow ahead of another guaranteed job.
        job = covered if covered.max_workers < job.max_workers and self._has_other_guaranteed_job(job) else smallest
        if is_contended(self.snapshot, job, self.pool):
            in_free_room = partial(self._if_compact, in_free_room)
        free = at_largest_size(job, job.workers, in_free_room)
        if by_preempting is None:
            return free
        for workers in dict.fromkeys((job.max_workers, covered.max_workers, job.workers)):
            # With as many workers as are free, a search may still find a closer placement.
            if workers >= (len(free.nodes) if free else 0) and (decision := by_preempting(job.resized(workers))):
                return decision
        return free

    def _if_compact(self, decide: Decide, job: Job) -> Start | Claim | None:
        """Returns the decision for the job at this size, unless it is spread out and could be smaller."""
        if (decision := decide(job)) is None or job.workers == job.min_workers:
            return decision
        return None if spread(self.snapshot.pool_states[self.pool], job, decision.nodes) else decision

    def _has_other_guaranteed_job(self, job: Job) -> bool:
        """Returns whether another job that its team's guarantee covers is waiting for the pool."""
        heads, snapshot = self._guaranteed_heads, self.snapshot
        while heads and not (snapshot.queue_of(heads[-1]) and snapshot.ledger.within_guarantee(heads[-1], self.pool)):
            heads.pop()
        covered = (head for head in reversed(heads) if snapshot.ledger.within_guarantee(head, self.pool))
        return any(other.id != job.id for head in covered for other in snapshot.queue_of(head))

    @cached_property
    def _guaranteed_heads(self) -> list[Job]:
        return [job for job in self.snapshot.heads(self.pool) if self.snapshot.ledger.within_guarantee(job, self.pool)]
