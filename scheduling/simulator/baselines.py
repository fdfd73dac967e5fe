"""Two simple scheduling policies to compare the engine with. They stand for no real scheduler.

Both run an elastic job only at its full size.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import partial

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Decision, Plan, PreemptionReason, Start, Stop
from scheduling.engine.placement.fit import place
from scheduling.engine.placement.topology import fewest_domains, spread
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.simulation import is_needed, restore_victim
from scheduling.engine.queue.holds import resolve_holds
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.snapshot import Snapshot, fifo_key
from scheduling.engine.types import Job, Run
from scheduling.simulator.runner import Policy


def static(snapshot: Snapshot, now: float) -> Plan:
    """Plans by static partitions: FIFO inside each team's guarantee. A larger job runs when its team has no other."""
    decisions: list[Decision] = []
    blocked: set[str] = set()
    with snapshot.trial():
        while heads := [queue[0] for queue in snapshot.queues.values() if queue[0].tenant not in blocked]:
            job = _at_full_size(min(heads, key=fifo_key))
            for pool in job.pools:
                allowed = snapshot.ledger.within_guarantee(job, pool) or not snapshot.ledger.account(job, pool).used
                if allowed and not snapshot.ledger.violation(job, pool) and (nodes := place(snapshot, job, pool, now)):
                    decisions.append(Start(job.id, pool, nodes))
                    snapshot.apply(decisions[-1], now)
                    break
            else:
                blocked.add(job.tenant)
    return Plan(tuple(decisions), was_periodic=True)


def newest(snapshot: Snapshot, now: float) -> Plan:
    """Plans with borrowing and reclaim, taking victims by tier and then newest first. Gangs wait for a rack."""
    with snapshot.trial():
        decisions: list[Decision] = [*resolve_holds(snapshot, now)]
        for decision in decisions:
            snapshot.apply(decision, now)
        tried: set[int] = set()
        while found := _next_admission(snapshot, now, tried):
            decisions.append(found)
            snapshot.apply(found, now)
    return Plan(tuple(decisions), was_periodic=True)


POLICIES: dict[str, Policy] = {"static": static, "newest": newest, "fairway": plan}


def _next_admission(snapshot: Snapshot, now: float, tried: set[int]) -> Decision | None:
    """Returns the first start or reclaim among the untried jobs, and adds each job that it tries to `tried`."""
    # Jobs that differ only in ways that this policy ignores get the same answer.
    no_room: set[Hashable] = set()
    no_victims: set[Hashable] = set()
    heads = (_at_full_size(queue[0]) for queue in snapshot.queues.values() if queue[0].id not in tried)
    for job in sorted(heads, key=partial(_turn, snapshot)):
        tried.add(job.id)
        for pool in job.pools:
            size = pool, job.level, *((pods.count, pods.shape) for pods in job.pod_sets(pool))
            if size not in no_room and not snapshot.ledger.violation(job, pool, at_once=True):
                if nodes := _in_a_rack(snapshot, job, pool, now, at_once=True):
                    return Start(job.id, pool, nodes)
                no_room.add(size)
            if (preemptor := (size, job.tenant, job.tier.can_borrow, job.owner)) not in no_victims:
                if claim := _by_reclaim(snapshot, job, pool, now):
                    return claim
                no_victims.add(preemptor)
    return None


def _at_full_size(job: Job) -> Job:
    return job.resized(job.max_workers)


def _turn(snapshot: Snapshot, job: Job) -> tuple[bool, int, float, int]:
    return not snapshot.ledger.within_guarantee(job, job.pools[0]), -job.tier.priority, *fifo_key(job)


def _in_a_rack(snapshot: Snapshot, job: Job, pool: str, now: float, *, at_once: bool = False) -> tuple[str, ...] | None:
    """Returns a placement inside one rack, or anywhere if the gang is larger than a rack."""
    pool_state = snapshot.pool_states[pool]
    if snapshot.ledger.violation(job, pool, at_once=at_once) or not _could_open_a_rack(pool_state, job, ()):
        return None
    nodes = place(snapshot, job, pool, now, at_once=at_once)
    return None if nodes and spread(pool_state, job, nodes) and fewest_domains(pool_state, job)[-1] == 1 else nodes


def _could_open_a_rack(pool_state: PoolState, job: Job, leaving: Iterable[Run]) -> bool:
    """Returns False if no rack would have enough GPUs once these runs left.

    It saves a search for each waiting gang in every cycle.
    """
    if job.gpu_workers <= 1 or fewest_domains(pool_state, job)[-1] > 1:
        return True
    room = Counter({rack: pool_state.free_in[rack] for rack in pool_state.domains[-1]})
    for run in leaving:
        for name, pods in run.job.workers_on(run.pool, run.nodes):
            if host := pool_state.hosts.get(name):
                room[host.nearest] += host.gpus_of([pods])
    return max(room.values(), default=0) >= job.total_gpus


def _by_reclaim(snapshot: Snapshot, job: Job, pool: str, now: float) -> Claim | None:
    """Returns a claim that evicts the fewest borrowers, newest first, that makes room for a guaranteed job."""
    if not snapshot.ledger.within_guarantee(job, pool):
        return None
    policy = PreemptionPolicy(snapshot, job, pool, now)
    borrowers = [run for run, why in policy.evictable() if why is PreemptionReason.RECLAIM]
    borrowers.sort(key=lambda run: (run.job.tier.priority, -run.started_at, -run.job.id))

    def suffice(count: int) -> bool:
        with snapshot.trial():
            _evict(policy, borrowers[:count])
            return _in_a_rack(snapshot, job, pool, now) is not None

    if not _could_open_a_rack(snapshot.pool_states[pool], job, borrowers) or not suffice(len(borrowers)):
        return None
    with snapshot.trial():
        victims = _evict(policy, borrowers[: bisect_left(range(len(borrowers)), True, key=suffice)])
        nodes = _in_a_rack(snapshot, job, pool, now)
        assert nodes is not None
        snapshot.occupy(job, pool, nodes)
        stops = [Stop(run.job.id, PreemptionReason.RECLAIM) for run in victims]
        for run, stop in reversed(list(zip(victims, stops, strict=True))):
            if not is_needed(policy, stop, stops, consolidating=False):
                restore_victim(policy, run, stop)
                stops.remove(stop)
    return Claim(job.id, pool, nodes, tuple(stops))


def _evict(policy: PreemptionPolicy, borrowers: list[Run]) -> list[Run]:
    """Evicts each borrower in turn unless its team is back inside its guarantee, and returns those evicted."""
    victims = []
    for run in borrowers:
        if policy.eviction_reason(run) is PreemptionReason.RECLAIM:
            victims.append(run)
            policy.snapshot.occupy(run.job, run.pool, run.nodes, -1)
            policy.snapshot.charge(run.job, run.pool, -1)
    return victims
