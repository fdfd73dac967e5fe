"""Tells the owner of each gang that waits for a closer placement, once in each wait, how to start it now."""

from collections.abc import Sequence
from datetime import datetime

from scheduling.actions.jobs.spread import list_not_offered, offer_spread
from scheduling.control.lease import Lease
from scheduling.engine.decisions import Decision
from scheduling.engine.explain.locality import waiting_for_locality
from scheduling.engine.state.snapshot import Snapshot


def record_spread_offers(snapshot: Snapshot, applied: Sequence[Decision], now: datetime, lease: Lease) -> None:
    """Records an offer for each gang that the applied decisions leave waiting for a closer placement."""
    with snapshot.trial():
        for decision in applied:
            snapshot.apply(decision, now.timestamp())
        reasons = {job.id: reason.text for job, reason in waiting_for_locality(snapshot, now.timestamp())}
    if job_ids := list_not_offered(list(reasons)):
        with lease.writing():
            offer_spread({pk: reasons[pk] for pk in job_ids}, now)
