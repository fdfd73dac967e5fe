"""Which of a job's pools can give it the kind of slice that it asks for."""

from collections.abc import Sequence

from django.db.models import Max

from scheduling.lanes import USUAL_REPLICAS, profiles_that_hold
from scheduling.models import Job
from tenants import devices
from tenants.errors import Invalid
from tenants.models import Pool
from tenants.units import readable_bytes


def narrow_to_slices(job: Job, pools: Sequence[Pool]) -> None:
    """Keeps those of its pools that could, and notes what a slice would cost in the first. Raises if none could."""
    if job.mig and not job.tenant.may_have(job.mig):
        raise Invalid({"mig": f"{job.tenant} may use only these MIG profiles: {', '.join(job.tenant.mig_profiles)}."})
    if job.shared and job.cluster.dra:
        raise Invalid({"shared": f"{job.cluster} gives out GPUs through DRA, where Fairway offers no time slices."})
    if job.wants_slices:
        costs = {pool.name: units for pool in pools if (units := _units(job, pool))}
        if not costs:
            raise Invalid(_why_none(job, pools))
        job.pools, job.device_units = list(costs), next(iter(costs.values()))


def _units(job: Job, pool: Pool) -> int | None:
    card = devices.card_of(pool.model)
    if job.shared:
        return devices.WHOLE // USUAL_REPLICAS
    if job.mig:
        return card.units(profile) if card and (profile := card.profile(job.mig)) else None
    if card and (holding := profiles_that_hold(job, card)):
        return card.units(holding[0])
    return devices.WHOLE if _card_memory(pool) >= (job.gpu_memory_bytes or 0) else None


def _card_memory(pool: Pool) -> int:
    """As the pool's nodes report it, or else as its model implies; 0 if neither does."""
    reported = pool.cluster.nodes.filter(model=pool.model).aggregate(most=Max("card_memory_bytes"))["most"]
    card = devices.card_of(pool.model)
    return int(reported or (card.memory_bytes(card.profiles[-1]) if card else 0))


def _why_none(job: Job, pools: Sequence[Pool]) -> dict[str, str]:
    if job.mig:
        cards = {pool: devices.card_of(pool.model) for pool in pools}
        offers = (f"{pool} has {', '.join(p.name for p in c.profiles) if c else 'no MIG'}" for pool, c in cards.items())
        return {"mig": f"None of its pools has the profile {job.mig}: {'; '.join(offers)}."}
    sizes = (
        f"{readable_bytes(size) if (size := _card_memory(pool) >> 20 << 20) else 'unknown'} in {pool}" for pool in pools
    )
    return {"gpu_memory": f"No GPU of its pools is known to have that much: {'; '.join(sizes)}."}
