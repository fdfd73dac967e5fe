"""Builds the pod of each of a job's roles in one pool, from the rows of the job, its team and the pool."""

from collections.abc import Iterator

from scheduling.manifests.desired import PlacedRole
from scheduling.manifests.names import GRANT
from scheduling.manifests.tenancy.grants import find_grants
from scheduling.models import Attempt
from scheduling.pods.merge import merged
from scheduling.pods.ranks import awaited_roles
from scheduling.pods.sizing import PoolLayer, apply_pool_layer, fill_unset_resources
from tenants.hardware.accelerators import WHOLE, device_units, resource_for_device
from tenants.models import Pool, Tenant

BASELINE = {"cpu": 1000, "memory": 2 * 2**30}  # a team's default until an admin changes it


def pool_layer(pool: Pool, device: str = "") -> PoolLayer:
    """Returns what the pool adds to a worker that has whole GPUs or, with a `device`, slices of that kind."""
    resource = resource_for_device(device) if device else pool.resource
    grant = {"metadata": {"labels": {GRANT: pool.name}}} if find_grants(pool.pod) else {}
    return PoolLayer(resource, device_units(pool.model, device) / WHOLE, pool.per_gpu, merged(pool.pod, grant))


def container_defaults(team: Tenant) -> dict[str, int]:
    """Returns what the team's LimitRange gives a container that names no CPU or memory."""
    return {"cpu": team.default_cpu_millis, "memory": team.default_memory_bytes}


def worker_defaults(team: Tenant, gpus: int) -> dict[str, int]:
    """Returns the team's defaults for a worker that names no CPU or memory. One left out is its GPUs' share."""
    return {name: amount for name, amount in container_defaults(team).items() if not gpus or amount != BASELINE[name]}


def placed_roles(attempt: Attempt) -> Iterator[PlacedRole]:
    """Yields the attempt's roles, each with its nodes and with the CPU and memory that it was given."""
    layer, defaults, first = pool_layer(attempt.pool, attempt.device), container_defaults(attempt.tenant), 0
    awaited = awaited_roles(attempt.job.roles)
    for role in attempt.job.pod_sets():
        template = fill_unset_resources(
            apply_pool_layer(role, layer), layer, attempt.resources.get(role.name, {}), defaults
        )
        nodes = tuple(attempt.nodes[first : first + role.workers])
        first += role.workers
        yield PlacedRole(role.name, nodes, role.gpus, template, layer.resource, role.name in awaited)
