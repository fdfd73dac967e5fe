"""Two simple policies to compare with. They model how other schedulers behave; they are not those programs."""

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Decision, Plan, Start, Stop, Why
from scheduling.engine.holds import settle_holds
from scheduling.engine.placement import place
from scheduling.engine.rehearsal import is_needed, put_back
from scheduling.engine.rights import Rights
from scheduling.engine.snapshot import Snapshot, queue_place
from scheduling.engine.topology import spread
from scheduling.engine.types import Job
from scheduling.simulator.runner import Policy


def static(snapshot: Snapshot, now: float) -> Plan:
    """First come, first served inside each guarantee. A larger job runs when its team has no other."""
    decisions: list[Decision] = []
    blocked: set[str] = set()
    with snapshot.trial():
        while heads := [queue[0] for queue in snapshot.queues.values() if queue[0].tenant not in blocked]:
            job = min(heads, key=queue_place)
            for pool in job.pools:
                allowed = snapshot.ledger.within_guarantee(job, pool) or not snapshot.ledger.account(job, pool).used
                if allowed and not snapshot.ledger.barrier(job, pool) and (nodes := place(snapshot, job, pool, now)):
                    decisions.append(Start(job.id, pool, nodes))
                    snapshot.apply(decisions[-1], now)
                    break
            else:
                blocked.add(job.tenant)
    return Plan(tuple(decisions), swept=True)


def newest(snapshot: Snapshot, now: float) -> Plan:
    """Borrow and reclaim, taking victims by tier and then by newest start. Gangs wait for the fewest racks."""
    with snapshot.trial():
        decisions: list[Decision] = [*settle_holds(snapshot, now)]
        for decision in decisions:
            snapshot.apply(decision, now)
        tried: set[int] = set()
        full: set[tuple[object, ...]] = set()
        while heads := [queue[0] for queue in snapshot.queues.values() if queue[0].id not in tried]:
            job = min(heads, key=lambda job: _turn(snapshot, job))
            tried.add(job.id)
            for pool in job.pools:
                size = pool, job.workers, job.worker_shape, job.level
                found = None if size in full else _in_free_room(snapshot, job, pool, now)
                if found is None and not snapshot.ledger.barrier(job, pool, at_once=True):
                    full.add(size)
                if found := found or _by_reclaim(snapshot, job, pool, now):
                    decisions.append(found)
                    snapshot.apply(found, now)
                    break
    return Plan(tuple(decisions), swept=True)


POLICIES: dict[str, Policy] = {"static": static, "newest": newest, "fairway": plan}


def _turn(snapshot: Snapshot, job: Job) -> tuple[bool, int, float, int]:
    return not snapshot.ledger.within_guarantee(job, job.pools[0]), -job.tier.priority, *queue_place(job)


def _compact(snapshot: Snapshot, job: Job, pool: str, now: float, *, at_once: bool = False) -> tuple[str, ...] | None:
    nodes = (
        None
        if snapshot.ledger.barrier(job, pool, at_once=at_once)
        else place(snapshot, job, pool, now, at_once=at_once)
    )
    return nodes if nodes and not spread(snapshot.fleets[pool], job, nodes) else None


def _in_free_room(snapshot: Snapshot, job: Job, pool: str, now: float) -> Decision | None:
    nodes = _compact(snapshot, job, pool, now, at_once=True)
    return Start(job.id, pool, nodes) if nodes else None


def _by_reclaim(snapshot: Snapshot, job: Job, pool: str, now: float) -> Claim | None:
    if not snapshot.ledger.within_guarantee(job, pool):
        return None
    rights = Rights(snapshot, job, pool, now)
    borrowers = [run for run, why in rights.evictable() if why is Why.RECLAIM]
    borrowers.sort(key=lambda run: (run.job.tier.priority, -run.started_at, -run.job.id))
    victims = []
    with snapshot.trial():
        nodes = _compact(snapshot, job, pool, now)
        for run in borrowers:
            if nodes is None and rights.over(run) is Why.RECLAIM:
                victims.append(run)
                snapshot.occupy(run.job, pool, run.nodes, -1)
                snapshot.charge(run.job, pool, -1)
                nodes = _compact(snapshot, job, pool, now)
        if nodes is None:
            return None
        snapshot.occupy(job, pool, nodes)
        stops = [Stop(run.job.id, Why.RECLAIM) for run in victims]
        for run, stop in reversed(list(zip(victims, stops, strict=True))):
            if not is_needed(rights, run, stop, charged=False):
                put_back(rights, run, stop)
                stops.remove(stop)
    return Claim(job.id, pool, nodes, tuple(stops))
