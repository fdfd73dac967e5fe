"""Books the nodes of a scale-up for the job that requested it."""

from collections.abc import Iterable
from dataclasses import replace

from scheduling.engine.autoscaling.requests import ScaleUpRequest
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job


def book_requested_nodes(snapshot: Snapshot, requests: Iterable[ScaleUpRequest]) -> None:
    """Taints the nodes that each waiting job's request has added or counts on, to keep other jobs off them.

    An autoscaler's own booking holds off only other requests, so without this the first node would be taken before the
    last had arrived. Guaranteed jobs and holds may still use the nodes that were there before. `Snapshot.trial` does
    not undo this.
    """
    waiting = [request for request in requests if request.job in snapshot.waiting]
    for request in waiting:
        hosts = snapshot.pool_states[request.pool].hosts
        for names, taint in (
            (request.arrived, f"brought for {request.job}"),
            (request.counts_on, f"kept for {request.job}"),
        ):
            for host in filter(None, map(hosts.get, set(names))):
                snapshot.pool_states[request.pool].taint(host, taint)
    for pool in sorted({request.pool for request in waiting}):
        kept = frozenset(f"kept for {request.job}" for request in waiting if request.pool == pool and request.counts_on)
        for job in snapshot.heads(pool) if kept else ():
            if snapshot.ledger.within_guarantee(job, pool):
                _tolerate(snapshot, job, kept)
        for hold in [hold for hold in snapshot.holds.values() if hold.pool == pool and kept]:
            snapshot.remove_hold(hold)
            snapshot.add_hold(replace(hold, job=hold.job.tolerating(kept)))
    for request in waiting:
        own = frozenset({f"brought for {request.job}", f"kept for {request.job}"})
        _tolerate(snapshot, snapshot.waiting[request.job], own, has_new_nodes=bool(request.arrived))


def _tolerate(snapshot: Snapshot, job: Job, taints: frozenset[str], *, has_new_nodes: bool = False) -> None:
    snapshot.dequeue(job)
    # New nodes would stand idle, and be paid for, while the job waited for closer ones.
    snapshot.enqueue(replace(job.tolerating(taints), accepts_spread=job.accepts_spread or has_new_nodes))
