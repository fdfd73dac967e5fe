"""Placing a job in room that is free: in the fewest domains, and then so as to keep whole nodes and racks free."""

from collections.abc import Callable, Container
from dataclasses import replace

from scheduling.engine.fleet import Fleet, Host
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.topology import by_domain, meets_requirement, ranked, spans, spread
from scheduling.engine.types import IMMOVABLE, Job

Slots = dict[Host, int]


def usable(snapshot: Snapshot, host: Host, job: Job, now: float) -> bool:
    """Whether the job may be put on this host now, room aside."""
    node = host.node
    if not node.schedulable or ((node.taints or job.required or node.split or job.needs) and not host.suits(job)):
        return False
    if not node.maintenance:
        return True
    lead = snapshot.tuning.maintenance_lead_if_saves if job.saves_on_notice else snapshot.tuning.maintenance_lead
    return host.is_open(now, now + max(job.time_limit or lead, job.tier.grace + 1))


def place(
    snapshot: Snapshot, job: Job, pool: str, now: float, *, at_once: bool = False, avoid: Container[Host] = ()
) -> tuple[str, ...] | None:
    """The best node for each rank, or None if the whole gang does not fit."""
    fleet = snapshot.fleets[pool]
    if fleet.free_gpus < job.workers * job.gpus:
        return None
    count = fleet.host_type.slots_at_once if at_once else fleet.host_type.slots
    if job.wishes:
        variants = (replace(job, needs=job.needs | job.wishes, wishes=frozenset()), replace(job, wishes=frozenset()))
        places = filter(None, (place(snapshot, each, pool, now, at_once=at_once, avoid=avoid) for each in variants))
        # It is verified and held as a job with no such needs, which can be the harder one to seat beside others.
        valid = (nodes for nodes in places if all(count(fleet.hosts[n], job) >= nodes.count(n) for n in set(nodes)))
        return min(valid, key=lambda nodes: spread(fleet, job, nodes), default=None)
    slots = {
        host: fits
        for host in fleet.with_free(job.gpus)
        if host not in avoid and (fits := count(host, job)) and usable(snapshot, host, job, now)
    }
    if sum(slots.values()) < job.workers:
        return None
    if job.workers == 1:
        return (min(slots, key=_packing(fleet, job)).name,)
    chosen = _fill(fleet, job, dict(sorted(slots.items(), key=lambda entry: entry[0].order)), job.workers, 0)
    return ranked(chosen) if meets_requirement(job, chosen) else None


def _packing(fleet: Fleet, job: Job) -> Callable[[Host], tuple[int, ...]]:
    """Ranks hosts, best first: those in use, then those among jobs that are as hard to move, then the fullest.

    Keeping immovable jobs together leaves the other racks with nothing that a gang could not move away.
    """
    towards, is_fixed = -1 if job.inertia else 1, job.inertia == IMMOVABLE
    inertia_in, free_in = fleet.inertia_in, fleet.free_in

    def rank(host: Host) -> tuple[int, ...]:
        nearest = host.nearest
        return (
            is_fixed and inertia_in[nearest] < IMMOVABLE,
            host.gpus == host.size,
            towards * (host.inertia > 0),
            towards * inertia_in[nearest],
            host.gpus,
            free_in[nearest],
            free_in[host.path[0] if host.path else ""],
            host.order,
        )

    return rank


def _fill(fleet: Fleet, job: Job, slots: Slots, workers: int, level: int) -> Slots:
    """Share `workers` out between the domains of this level, or between the hosts below the last level."""
    is_last = level == len(next(iter(slots)).path)
    groups = [{host: fits} for host, fits in slots.items()] if is_last else by_domain(slots, level)
    groups.sort(key=lambda group: -sum(group.values()))
    largest: Slots = {}  # all but the last of the fewest domains that will do
    rest = workers
    while (places := sum(groups[0].values())) < rest:
        largest |= groups.pop(0)
        rest -= places
    roomy = [group for group in groups if sum(group.values()) >= rest]
    rank = _packing(fleet, job)
    if is_last:
        return largest | {min((host for group in roomy for host in group), key=rank): rest}

    def looseness(option: Slots) -> tuple[list[int], int, tuple[int, ...]]:
        return spans(option), len(option), rank(next(host for host in option if host not in largest))

    return min((_fill(fleet, job, largest | group, workers, level + 1) for group in roomy), key=looseness)
