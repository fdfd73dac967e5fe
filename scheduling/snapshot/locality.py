"""Converts nodes' NUMA, PCIe and NVLink topology to the engine's types, and works out what an attempt is guaranteed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

from scheduling.engine import types
from scheduling.engine.state.hosts import AT_ONCE
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Attempt, Job
from tenants.hardware.locality import BY_DRA, BY_RESTRICTED, BY_SINGLE_NUMA, LocalityGuarantee, requested_constraints


class Guarantee(TypedDict):
    """One kind of locality that a job asked for, and how its attempt's nodes enforce it."""

    asked: str
    by: list[str]  # the means, on its nodes; empty: it was only preferred, and could not be promised


def to_engine_zones(promises: Mapping[str, LocalityGuarantee]) -> tuple[types.Zones, ...]:
    return tuple(
        types.Zones(name, tuple(promise["sizes"]), tuple(promise["free"]), _enforced_up_to(promise))
        for name, promise in sorted(promises.items())
        if "sizes" in promise
    )


def _enforced_up_to(promise: LocalityGuarantee) -> int:
    """Returns the most GPUs that the kubelet keeps within one zone. `restricted` lets a larger pod span several."""
    return {BY_SINGLE_NUMA: sum(promise["sizes"]), BY_RESTRICTED: max(promise["sizes"])}.get(promise["by"], 0)


def get_locality_traits(job: Job, *, required: bool) -> frozenset[str]:
    """Returns the kinds of locality that the job requires, or else those that it only prefers."""
    return frozenset(
        requested_constraints(job.locality) if job.locality and job.locality["required"] == required else ()
    )


def get_locality_guarantees(
    job: Job, planned: types.Job, snapshot: Snapshot, pool: str, nodes: Sequence[str]
) -> list[Guarantee]:
    """Returns what a start guarantees the job. The start has been verified, and not yet applied to the snapshot."""
    if not job.locality:
        return []
    promises = list(job.cluster.nodes.filter(name__in=set(nodes)).values_list("promises", flat=True))
    found = []
    with snapshot.trial():
        if hold := snapshot.holds.get(planned.id):
            snapshot.remove_hold(hold)
        for name in requested_constraints(job.locality):
            strict = replace(planned, needs=frozenset([name]))
            is_kept = name in planned.needs or snapshot.pool_states[pool].fits(strict, tuple(nodes), AT_ONCE)
            means = {there[name]["by"] for there in promises if is_kept and name in there}
            found.append(Guarantee(asked=name, by=sorted(means)))
    return found


def with_guaranteed_locality(job: types.Job, attempt: Attempt) -> types.Job:
    """Returns the job as requiring each kind of locality that it preferred and that its attempt got."""
    return replace(job, needs=frozenset(each["asked"] for each in attempt.locality if each["by"]))


def get_dra_constraints(attempt: Attempt) -> tuple[str, ...]:
    """Returns the kinds of locality that the attempt's ResourceClaims must ask for."""
    return tuple(each["asked"] for each in attempt.locality if BY_DRA in each["by"])
