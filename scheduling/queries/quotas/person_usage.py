"""A tenant's GPU usage by person, and its usage against its caps."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from scheduling.engine import types
from scheduling.models import Attempt, Job
from scheduling.models.attempt import WORKERS
from scheduling.models.job import TOTAL_UNITS
from scheduling.pods.ranks import roles_at, total_given
from scheduling.queries.quotas.quota_usage import QuotaUsage
from tenants.actions.quotas.caps import get_admin_cap
from tenants.actor import Actor
from tenants.hardware.accelerators import WHOLE, round_gpus
from tenants.models import PersonCap, Pool, Tenant


@dataclass(frozen=True)
class PersonUsage:
    """One person's GPUs in one pool. The guarantee is the team's, so the jobs that started last count as borrowing."""

    person: str
    pool: str
    cluster: str
    used: float
    borrowed: float
    waiting: float
    is_person: bool  # False for a token or kubectl, to which no cap per person applies
    cap: int | None
    past_use: float  # mean GPUs held, which with `used` decides whose turn is next in a team

    @property
    def guaranteed(self) -> float:
        return round_gpus(self.used - self.borrowed)


@dataclass(frozen=True)
class CapUsage:
    """The usage of one cap in one cluster."""

    resource: Literal["cpu", "memory", "gpus"]  # thousandths of a core, bytes, and one person's GPUs
    cluster: str
    used: float
    cap: int
    person: str = ""

    @property
    def is_full(self) -> bool:
        return self.used >= self.cap


def load_person_caps(actor: Actor, tenant: Tenant) -> types.Tenant:
    """Returns an engine tenant that has only this tenant's caps per person, for its `cap_on`."""
    caps = PersonCap.objects.visible_to(actor).filter(tenant=tenant).values_list("user__username", "gpus")
    return types.Tenant(tenant.name, person_limit=get_admin_cap(tenant), lead_caps=dict(caps))


def list_person_usage(actor: Actor, tenant: Tenant, usages: Sequence[QuotaUsage]) -> list[PersonUsage]:
    """Returns the usage of each person in the tenant, in each pool, the heaviest first."""
    subtree, pools = tenant.subtree(), Pool.objects.select_related("cluster").in_bulk(field_name="name")
    unused = {(usage.tenant.pk, usage.pool.name): usage.guarantee_in_force * WHOLE for usage in usages}
    units: dict[tuple[str, bool, str], Counter[str]] = defaultdict(Counter)
    live = Attempt.objects.visible_to(actor).live().filter(tenant__in=subtree, gpus__gt=0).order_by("started_at", "pk")
    for team, pool, name, owner, gpus, each in live.values_list(
        "tenant", "pool__name", "job__submitted_by", "job__owner", "gpus", "device_units"
    ):
        left = unused.get((team, pool), 0)
        unused[team, pool] = max(0, left - gpus * each)
        units[name, owner is not None, pool].update(used=gpus * each, borrowed=max(0, gpus * each - left))
    queued = Job.objects.visible_to(actor).queued().filter(tenant__in=subtree)
    for names, name, owner, asked in queued.exclude(gpus=0).values_list("pools", "submitted_by", "owner", TOTAL_UNITS):
        units[name, owner is not None, names[0]].update(waiting=asked)
    caps, found = load_person_caps(actor, tenant), []
    lately = {usage.pool.name: usage.consumption.by_person for usage in usages if usage.tenant == tenant}
    for (name, is_person, pool), counted in units.items():
        used, borrowed, waiting = (round_gpus(counted[figure] / WHOLE) for figure in ("used", "borrowed", "waiting"))
        cap = caps.cap_on(name) if is_person else None
        past_use = round(lately.get(pool, {}).get(name if is_person else "", 0), 2)
        found.append(
            PersonUsage(name, pool, pools[pool].cluster.name, used, borrowed, waiting, is_person, cap, past_use)
        )
    return sorted(found, key=lambda person: (-person.used, -person.waiting, person.person, person.pool))


def list_cap_usage(actor: Actor, tenant: Tenant, people: Sequence[PersonUsage]) -> Iterator[CapUsage]:
    """Yields the usage of the tenant's CPU and memory caps by cluster, and then of people's caps, fullest first."""
    live = Attempt.objects.visible_to(actor).live().filter(tenant__in=tenant.subtree())
    caps: dict[Literal["cpu", "memory"], int | None] = {
        "cpu": tenant.cpu_limit_millis,
        "memory": tenant.memory_limit_bytes,
    }
    rows = live.order_by("pool__cluster__name").values_list(
        "pool__cluster__name", "job__role_counts", WORKERS, "resources", "job__cpu_millis", "job__memory_bytes"
    )
    taken: dict[str, Counter[str]] = defaultdict(Counter)
    for cluster, roles, workers, given, cpu, memory in rows if any(cap is not None for cap in caps.values()) else ():
        for name, each in (("cpu", cpu), ("memory", memory)):
            taken[cluster][name] += total_given(name, roles_at(roles, workers), workers, given, each)
    for cluster, used in taken.items():
        yield from (CapUsage(name, cluster, used[name], cap) for name, cap in caps.items() if cap is not None)
    gpus: dict[tuple[str, str, int], float] = defaultdict(int)
    for person in people:
        if person.cap and person.used:
            gpus[person.person, person.cluster, person.cap] += person.used
    uses = (CapUsage("gpus", cluster, round_gpus(used), cap, person) for (person, cluster, cap), used in gpus.items())
    yield from sorted(uses, key=lambda use: -use.used / use.cap)
