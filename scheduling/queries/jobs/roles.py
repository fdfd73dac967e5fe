"""What each role of a job asks for and was given, as the job's page shows it."""

from collections.abc import Mapping
from dataclasses import dataclass

from scheduling.models import Attempt, Job
from scheduling.pods.requests import main_container, pod_requests
from scheduling.pods.roles import RoleTemplate
from scheduling.pods.sizing import apply_pool_layer, fill_unset_resources, list_unset_resources
from scheduling.snapshot.pod_layers import container_defaults, pool_layer, worker_defaults
from tenants.formats.units import readable_bytes
from tenants.models import Pool

# These have a column of their own, or say nothing of the job.
STANDARD_RESOURCES = ("cpu", "memory", "pods")
IN_BYTES = ("hugepages-", "ephemeral-storage")


@dataclass(frozen=True)
class RoleSummary:
    """One role of a job, with the resources of each worker's whole pod."""

    name: str
    workers: int
    gpus: int
    cpu_millis: int | None  # None: its GPUs' share of a node that has not been chosen yet
    memory_bytes: int | None
    shares: list[str]  # those of `cpu` and `memory` that are its GPUs' share of the node
    others: Mapping[str, str]  # by resource name, with what its pool adds
    image: str
    node_selector: Mapping[str, str]
    hosts: list[str]  # the host names of its first and last worker, or of its only one; empty if Fairway gives none


def summarize_roles(job: Job, attempt: Attempt | None) -> list[RoleSummary]:
    """Returns the job's roles as the attempt ran them or, without one, as they would run in the job's first pool."""
    pool = attempt.pool if attempt else Pool.objects.get(name=job.pools[0])
    layer, defaults = pool_layer(pool, attempt.device if attempt else job.device), container_defaults(job.tenant)
    found = []
    for role in job.pod_sets():
        given = attempt.resources.get(role.name, {}) if attempt else {}
        # A pool adds nothing to pods that others made, and may have changed since an attempt started.
        template = role.template if attempt or job.source else apply_pool_layer(role, layer)
        fixed = defaults if job.source else worker_defaults(job.tenant, role.gpus)
        shares = [name for name in list_unset_resources(template, layer) if name not in fixed]
        amounts = {**pod_requests(fill_unset_resources(template, layer, given, defaults)["spec"], defaults), **given}
        cpu, memory = (None if name in shares and name not in given else amounts[name] for name in ("cpu", "memory"))
        others = format_amounts(
            {name: amounts[name] for name in amounts.keys() - {*STANDARD_RESOURCES, layer.resource}}
        )
        spec = role.template["spec"]
        image, selector = main_container(spec, [layer.resource]).get("image", ""), spec.get("nodeSelector") or {}
        sizes = role.workers, role.gpus, cpu, memory, shares, others
        found.append(RoleSummary(role.name, *sizes, image, selector, _hosts(job, role)))
    return found


def _hosts(job: Job, role: RoleTemplate) -> list[str]:
    """Returns the host names of the role's first and last workers, or none if Fairway does not name them."""
    if job.manifest or job.source or role.template["spec"].get("hostname"):
        return []
    return [f"{role.name}-{index}" for index in sorted({0, role.workers - 1})]


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    """Formats the amounts that are not 0, in order of resource name."""
    return {
        name: readable_bytes(amount) if name.startswith(IN_BYTES) else f"{amount:,}"
        for name, amount in sorted(amounts.items())
        if amount
    }
