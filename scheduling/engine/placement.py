"""Placing a job in room that is free: in the fewest domains, and then so as to keep whole nodes and racks free."""

from collections.abc import Container

from scheduling.engine.fleet import Fleet, Host
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.topology import by_domain, meets_requirement, ranked, spans
from scheduling.engine.types import Job

Slots = dict[Host, int]


def usable(snapshot: Snapshot, host: Host, job: Job, now: float) -> bool:
    """Whether the job may be put on this host now, room aside."""
    node = host.node
    if not node.schedulable or ((node.taints or job.required) and not host.suits(job)):
        return False
    return not node.maintenance or host.is_open(
        now, now + max(job.time_limit or snapshot.tuning.assumed_run_before_maintenance, job.tier.grace + 1)
    )


def place(
    snapshot: Snapshot, job: Job, pool: str, now: float, *, at_once: bool = False, avoid: Container[Host] = ()
) -> tuple[str, ...] | None:
    """The best node for each rank, or None if the whole gang does not fit."""
    fleet = snapshot.fleets[pool]
    if fleet.free_gpus < job.workers * job.gpus:
        return None
    count = Host.slots_at_once if at_once else Host.slots
    slots = {
        host: fits
        for host in fleet.with_free(job.gpus)
        if host not in avoid and (fits := count(host, job)) and usable(snapshot, host, job, now)
    }
    if sum(slots.values()) < job.workers:
        return None
    if job.workers == 1:
        return (min(slots, key=lambda host: _packing(fleet, host, job)).name,)
    chosen = _fill(fleet, job, dict(sorted(slots.items(), key=lambda entry: entry[0].order)), job.workers, 0)
    return ranked(chosen) if meets_requirement(job, chosen) else None


def _packing(fleet: Fleet, host: Host, job: Job) -> tuple[int, ...]:
    """Lowest for the tightest fit, in the fullest rack."""
    return host.gpus, *(fleet.free_in[domain] for domain in reversed(host.path)), host.order


def _fill(fleet: Fleet, job: Job, slots: Slots, workers: int, level: int) -> Slots:
    """Share `workers` out between the domains of this level, or between the hosts below the last level."""
    is_last = level == len(next(iter(slots)).path)
    groups = [{host: fits} for host, fits in slots.items()] if is_last else by_domain(slots, level)
    groups.sort(key=lambda group: -sum(group.values()))
    chosen: Slots = {}
    while (largest := sum(groups[0].values())) < workers:
        chosen |= groups.pop(0)
        workers -= largest
    roomy = [group for group in groups if sum(group.values()) >= workers]
    if is_last:
        return chosen | {
            min((host for group in roomy for host in group), key=lambda h: _packing(fleet, h, job)): workers
        }
    options = [_fill(fleet, job, group, workers, level + 1) for group in roomy]
    return chosen | min(
        options, key=lambda option: (spans(option), len(option), _packing(fleet, next(iter(option)), job))
    )
