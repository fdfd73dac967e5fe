"""What nodes promise of their insides -> the engine's types, and what an attempt has been promised."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

from scheduling.engine import types
from scheduling.engine.state.hosts import AT_ONCE
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Attempt, Job
from tenants.hardware.locality import BY_DRA, BY_RESTRICTED, BY_SINGLE_NUMA, LocalityGuarantee, requested_constraints


class Guarantee(TypedDict):
    asked: str
    by: list[str]  # the means, on its nodes; empty: it was only preferred, and could not be promised


def to_engine_zones(promises: Mapping[str, LocalityGuarantee]) -> tuple[types.Zones, ...]:
    return tuple(
        types.Zones(name, tuple(promise["sizes"]), tuple(promise["free"]), _enforced_up_to(promise))
        for name, promise in sorted(promises.items())
        if "sizes" in promise
    )


def _enforced_up_to(promise: LocalityGuarantee) -> int:
    """A kubelet's policy holds for every pod. `restricted` lets one that no zone could hold have several."""
    return {BY_SINGLE_NUMA: sum(promise["sizes"]), BY_RESTRICTED: max(promise["sizes"])}.get(promise["by"], 0)


def get_locality_traits(job: Job, *, required: bool) -> frozenset[str]:
    return frozenset(
        requested_constraints(job.locality) if job.locality and job.locality["required"] == required else ()
    )


def get_locality_guarantees(
    job: Job, planned: types.Job, snapshot: Snapshot, pool: str, nodes: Sequence[str]
) -> list[Guarantee]:
    """For a start that has been verified, and not yet applied to the snapshot."""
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
    """What it preferred and got, it now needs."""
    return replace(job, needs=frozenset(each["asked"] for each in attempt.locality if each["by"]))


def get_dra_constraints(attempt: Attempt) -> tuple[str, ...]:
    """What its claims must ask for."""
    return tuple(each["asked"] for each in attempt.locality if BY_DRA in each["by"])
