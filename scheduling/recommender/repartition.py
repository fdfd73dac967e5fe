"""Builds the snapshot that a pool would have with other MIG layouts on some of its nodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job, Node, Role
from scheduling.recommender.demand import WHOLE_GPU, WHOLE_NODE, AcceptedDevices
from scheduling.recommender.scoring import Mix, supply_of
from scheduling.snapshot.flavor_pools import build_flavor, flavor_name, open_flavor, split_flavor, with_flavors

# By job and flavor, for the jobs that may take several: their share of CPU and memory depends on the slice.
RolesByFlavor = Mapping[int, Mapping[str, tuple[Role, ...]]]


def repartitioned(
    snapshot: Snapshot,
    pool: str,
    layouts: Mapping[str, Sequence[Mix]],
    accepted_devices: AcceptedDevices,
    now: float,
    emptied: Collection[str] = (),
    roles: RolesByFlavor | None = None,
) -> Snapshot:
    """Returns a snapshot with these layouts, and without the jobs that are on those nodes or on the `emptied` ones."""
    nodes = [
        host.node
        for pool_state in (*snapshot.pool_states.values(), snapshot.cpu_nodes)
        for host in pool_state.hosts.values()
    ]
    nodes = [node for node in nodes if node.name not in layouts]
    whole = snapshot.pool_states[pool]
    for name, cards in layouts.items():
        nodes += _in_flavors(whole.hosts[name].node, cards)
    offered = {device for family, device in (split_flavor(node.pool) for node in nodes) if family == pool}
    pools = {flavor_name(pool, device): build_flavor(whole.pool, device) for device in offered if device}
    pools |= {name: pool_state.pool for name, pool_state in snapshot.pool_states.items()}
    changed = Snapshot(snapshot.levels, pools.values(), nodes, snapshot.ledger.tenants.values(), snapshot.tuning, now)
    changed.periodic_cycle_at, changed.reserved_for = snapshot.periodic_cycle_at, snapshot.reserved_for
    gone = {*layouts, *emptied}
    for run in snapshot.runs.values():
        if gone.isdisjoint(run.nodes):
            changed.add_run(run)
            changed.pool_states[run.pool].mark_allocated(run)
    for hold in snapshot.holds.values():
        if gone.isdisjoint(hold.nodes):
            changed.add_hold(hold)
        elif hold.job.id not in snapshot.runs:
            changed.enqueue(hold.job)
    for job in snapshot.waiting.values():
        queued = requeued(changed, job, pool, accepted_devices)
        if resized := roles and roles.get(job.id):
            queued = replace(queued, roles={flavor: resized.get(flavor, own) for flavor, own in queued.roles.items()})
        changed.enqueue(queued)
    return changed


def requeued(snapshot: Snapshot, job: Job, pool: str, accepted_devices: AcceptedDevices) -> Job:
    """Returns the job in the flavor of the smallest offered device that it accepts, as the live cycle does."""
    if job.id not in accepted_devices:
        return job
    offered = {split_flavor(flavor.name)[1] for flavor in snapshot.flavors_of(pool) if flavor.hosts}
    flavor = open_flavor(
        snapshot, pool, next((one for one in accepted_devices[job.id] if one in offered), accepted_devices[job.id][-1])
    )
    return with_flavors(job, (flavor if split_flavor(old)[0] == pool else old for old in job.pools))


def _in_flavors(node: Node, cards: Sequence[Mix]) -> list[Node]:
    """Returns the node in each of its flavors, open again as it will be once the change is done."""
    supply = supply_of(cards)
    del supply[WHOLE_NODE]
    return [
        replace(
            node,
            pool=flavor_name(node.pool, device),
            capacity=node.capacity | {"gpus": count},
            external=node.external | {"gpus": 0},
            schedulable=True,
            zones=() if any(cards) else node.zones,
            split=len(cards) - count if device == WHOLE_GPU else 0,
        )
        for device, count in supply.items()
    ]
