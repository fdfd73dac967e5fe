"""What a change to quotas, or to the tree of tenants, would do, found by making it and taking it back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from django.db import transaction
from django.utils import timezone

from scheduling.answers.exposure import Exposure, Exposures
from scheduling.answers.standing import standings
from scheduling.loading import load_tenants
from tenants.actor import Actor
from tenants.entitlements import Entitlement, entitlements
from tenants.models import Pool, Tenant


@dataclass(frozen=True)
class QuotaChange:
    """With the grants in force."""

    tenant: Tenant
    pool: Pool
    old: Entitlement
    new: Entitlement
    used: float

    @property
    def is_past_limit(self) -> bool:
        return self.new.limit is not None and self.used > self.new.limit


@dataclass(frozen=True)
class Preview:
    quotas: Sequence[QuotaChange]
    exposed: Sequence[Exposure]  # jobs that become exposed, and those of a team that loses more of its guarantee
    drained: Sequence[int] = field(default_factory=list)  # the ids of those among them that get notice at once

    @property
    def newly_exposed(self) -> int:
        return sum(exposure.is_new for exposure in self.exposed)


def preview_change(change: Callable[[], object], *, actor: Actor) -> Preview:
    """`change` calls the real actions, so this raises whatever they would."""
    actor.require_admin()
    pools, parents = list(Pool.objects.all()), dict(Tenant.objects.values_list("pk", "parent"))
    with transaction.atomic():  # kept short: the clusters are read afterwards
        old = entitlements(timezone.now())
        change()
        new = entitlements(now := timezone.now())
        tenants, all_pools, tree = Tenant.objects.in_bulk(), Pool.objects.in_bulk(), load_tenants(pools, now)
        transaction.set_rollback(True)
    used = {(held.tenant.pk, held.pool.pk): held.used for held in standings(actor, now)}
    quotas = []
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, Entitlement()), new.get(key, Entitlement())
        if (before.guaranteed, before.limit) != (after.guaranteed, after.limit):
            quotas.append(QuotaChange(tenants[key[0]], all_pools[key[1]], before, after, used.get(key, 0)))
    if all(tenants[pk].parent_id == parent for pk, parent in parents.items()):
        pools = [pool for pool in pools if any(each.pool == pool for each in quotas)]
    losing = {(each.tenant.pk, each.pool.name) for each in quotas if each.new.guaranteed < each.old.guaranteed}
    exposed = Exposures(actor, now, pools).among(tree) if pools else []
    return Preview(quotas, [each for each in exposed if each.is_new or (each.job.tenant_id, each.pool) in losing])
