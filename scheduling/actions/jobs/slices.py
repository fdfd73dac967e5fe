"""Checks that a job may have the MIG or time slice that it asks for, and finds which of its pools can give it."""

from collections.abc import Sequence
from datetime import datetime

from django.db.models import Max

from scheduling.actions.attempts.lifecycle import State, lock_job
from scheduling.actions.jobs.cancel import refuse_waiting_job
from scheduling.models import Job
from scheduling.snapshot.flavors import USUAL_REPLICAS, list_fitting_profiles
from tenants.errors import Invalid
from tenants.formats.units import readable_bytes
from tenants.hardware import accelerators
from tenants.models import Cluster, Pool


def restrict_to_slice_pools(job: Job, pools: Sequence[Pool]) -> None:
    """Keeps only those of the job's pools that offer its slice, and sets what a slice costs in the first.

    Raises Invalid if none does, or if the job may not have such a slice.
    """
    if cause := _forbidden_profile_message(job):
        raise Invalid({"mig": cause})
    if job.shared and job.gpus > 1:
        raise Invalid({"gpus": "A second time slice buys no more of the GPU, so ask for 1."})
    if job.shared and job.cluster.dra:
        raise Invalid({"shared": f"{job.cluster} gives out GPUs through DRA, where Fairway offers no time slices."})
    if job.wants_slices:
        costs = {pool.name: units for pool in pools if (units := _slice_units(job, pool))}
        if not costs:
            raise Invalid(_no_pool_problem(job, pools))
        job.pools, job.device_units = list(costs), next(iter(costs.values()))


def list_jobs_with_forbidden_profile(cluster: Cluster) -> list[int]:
    """Returns the ids of the waiting jobs whose teams may no longer use their MIG profile."""
    asking = cluster.jobs.filter(state=State.WAITING).exclude(mig="").exclude(tenant__mig_profiles=[]).order_by()
    return [pk for pk, mig, allowed in asking.values_list("pk", "mig", "tenant__mig_profiles") if mig not in allowed]


def fail_if_profile_forbidden(job_id: int, now: datetime) -> None:
    """Fails a waiting job whose team may no longer use its MIG profile.

    Otherwise other jobs could be preempted for one whose pods the team's ResourceQuota refuses.
    """
    job = lock_job(job_id)
    if job.state == State.WAITING and (cause := _forbidden_profile_message(job)):
        refuse_waiting_job(job, cause, now)


def _forbidden_profile_message(job: Job) -> str:
    """Returns the message for a job whose team may not use its MIG profile, or "" if it may."""
    if not job.mig or job.tenant.may_use_profile(job.mig):
        return ""
    return f"{job.tenant} may use only these MIG profiles: {', '.join(job.tenant.mig_profiles)}."


def _slice_units(job: Job, pool: Pool) -> int | None:
    """Returns what one of the job's slices would cost in this pool, or None if the pool has no such slice."""
    card = accelerators.get_card(pool.model)
    if job.shared:
        return accelerators.WHOLE // USUAL_REPLICAS
    if job.mig:
        return card.units(profile) if card and (profile := card.profile(job.mig)) else None
    if card and (fitting := list_fitting_profiles(job, card)):
        return card.units(fitting[0])
    return accelerators.WHOLE if _card_memory(pool) >= (job.gpu_memory_bytes or 0) else None


def _card_memory(pool: Pool) -> int:
    """Returns the memory of one of the pool's GPUs, as its nodes report it or its model implies, or else 0."""
    reported = pool.cluster.nodes.in_pool(pool).aggregate(most=Max("card_memory_bytes"))["most"]
    card = accelerators.get_card(pool.model)
    return int(reported or (card.memory_bytes(card.profiles[-1]) if card else 0))


def _no_pool_problem(job: Job, pools: Sequence[Pool]) -> dict[str, str]:
    """Returns the error, by field, for a job whose slice none of its pools offers."""
    if job.mig:
        cards = {pool: accelerators.get_card(pool.model) for pool in pools}
        offers = (f"{pool} has {', '.join(p.name for p in c.profiles) if c else 'no MIG'}" for pool, c in cards.items())
        return {"mig": f"None of its pools has the profile {job.mig}: {'; '.join(offers)}."}
    sizes = (
        f"{readable_bytes(size) if (size := _card_memory(pool) >> 20 << 20) else 'unknown'} in {pool}" for pool in pools
    )
    return {"gpu_memory": f"No GPU of its pools is known to have that much: {'; '.join(sizes)}."}
