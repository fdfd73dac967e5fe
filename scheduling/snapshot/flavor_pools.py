"""Names and opens flavors. It imports no Django, so that the recommender and replays can use it too."""

from collections.abc import Iterable
from dataclasses import replace

from scheduling.engine import types
from scheduling.engine.state.snapshot import Snapshot
from tenants.hardware import accelerators
from tenants.hardware.accelerators import WHOLE


def flavor_name(pool: str, device: str) -> str:
    return f"{pool}/{device}" if device else pool


def split_flavor(flavor: str) -> tuple[str, str]:
    """Returns a flavor's pool and its device, which is "" for whole GPUs."""
    pool, _, device = flavor.partition("/")
    return pool, device


def with_flavors(job: types.Job, flavors: Iterable[str]) -> types.Job:
    """Returns the job queued for these flavors instead, each with the roles that the job has in that flavor's pool."""
    by_pool = {split_flavor(flavor)[0]: roles for flavor, roles in job.roles.items()}
    first = job.roles[job.pools[0]]  # for a job that runs in a pool that it no longer lists
    return replace(job, roles={flavor: by_pool.get(split_flavor(flavor)[0], first) for flavor in flavors})


def build_flavor(pool: types.Pool, device: str) -> types.Pool:
    """Returns the engine's pool for one kind of slice of this pool's GPUs."""
    cost = accelerators.device_units(pool.model, device) / WHOLE
    return replace(
        pool,
        name=flavor_name(pool.name, device),
        flavor_of=pool.name,
        cost=cost,
        noun=accelerators.device_noun(device),
        one_tenant_per_node=pool.one_tenant_per_node and accelerators.time_slice_replicas(device) is not None,
    )


def open_flavor(snapshot: Snapshot, pool: str, device: str, nodes: Iterable[types.Node] = ()) -> str:
    """Adds the flavor to the snapshot if it is not there yet, and returns its name."""
    if (name := flavor_name(pool, device)) not in snapshot.pool_states:
        snapshot.open_flavor(build_flavor(snapshot.pool_states[pool].pool, device), nodes)
    return name
