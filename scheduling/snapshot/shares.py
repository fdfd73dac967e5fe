"""The CPU and memory that the engine plans for a worker that names none.

Such a worker gets its GPUs' share of its node. The engine plans it at a part of that, and the cycle gives it the
rest when it starts. Planned at the whole share, it would never fit beside a system pod or a worker without GPUs.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from scheduling.engine import types
from scheduling.engine.resources import rounded_down
from scheduling.models import Node
from scheduling.snapshot.pod_layers import BASELINE
from tenants.models import Pool, Tenant

PLANNED_PART = 0.8


def planned_shares(pools: Iterable[Pool], nodes: Collection[Node]) -> dict[str, dict[str, int]]:
    """Returns, by pool, the CPU and memory to plan for each GPU: a part of the least that its nodes leave for one."""
    shares = {}
    for pool in pools:
        sizes = {
            (
                n.cards,
                n.cpu_millis - n.daemon_resources.get("cpu", 0),
                n.memory_bytes - n.daemon_resources.get("memory", 0),
            )
            for n in nodes
            if pool.holds(n.model, n.labels) and n.cards
        }
        if pool.node_gpus and pool.node_cpu_millis and pool.node_memory_bytes:
            sizes.add((pool.node_gpus, pool.node_cpu_millis, pool.node_memory_bytes))
        if sizes:
            # Rounded, so that a small change in one node does not change every job.
            shares[pool.name] = {
                "cpu": rounded_down(PLANNED_PART * min(cpu / gpus for gpus, cpu, _ in sizes)),
                "memory": rounded_down(PLANNED_PART * min(memory / gpus for gpus, _, memory in sizes)),
            }
    return shares


@dataclass(frozen=True)
class TeamSizing:
    """What a team's settings say of a worker's CPU and memory. Each field is a pair of those two."""

    default: tuple[int, int]
    least: tuple[int, int] = (0, 0)  # for each pod
    capped_share: tuple[int | None, int | None] = (None, None)  # for each GPU, so that its caps last for all its GPUs
    most: tuple[int | None, int | None] = (None, None)  # for each pod, by a LimitRange of the site's own

    @cached_property
    def defaults(self) -> dict[str, int]:
        return dict(zip(BASELINE, self.default, strict=True))

    def planned(self, resources: Iterable[str], per_gpu: Mapping[str, int], gpus: float) -> dict[str, int]:
        """Returns what to plan of those of these resources that are a share. The rest get the team's own default."""
        shared = (name for name in resources if self.defaults[name] == BASELINE[name])
        return {name: self.bounded(name, per_gpu.get(name, BASELINE[name] / gpus) * gpus, gpus) for name in shared}

    def bounded(self, resource: str, amount: float, gpus: float) -> int:
        """Keeps a worker's share between a pod's minimum and maximum, and within the caps down to the baseline."""
        index = list(BASELINE).index(resource)
        if (capped := self.capped_share[index]) is not None:
            amount = min(amount, max(capped * gpus, BASELINE[resource]))
        return max(int(min(amount, self.most[index] or amount)), self.least[index], 1)


_shared_sizing = lru_cache(maxsize=4096)(TeamSizing)  # equal ones are then compared by identity


def get_team_sizing(
    team: Tenant, most: Mapping[str, int], tenants: Mapping[str, types.Tenant], pool_sizes: Mapping[str, int]
) -> TeamSizing:
    """Returns how a team's workers are sized. Its caps count only if it is among the engine's `tenants`."""
    cpu, memory = (_capped_share(tenants.get(team.name), tenants, pool_sizes, name) for name in BASELINE)
    least = team.min_cpu_millis or 0, team.min_memory_bytes or 0
    return _shared_sizing(
        (team.default_cpu_millis, team.default_memory_bytes),
        least,
        (cpu, memory),
        (most.get("cpu"), most.get("memory")),
    )


def _capped_share(
    tenant: types.Tenant | None, tenants: Mapping[str, types.Tenant], pool_sizes: Mapping[str, int], resource: str
) -> int | None:
    """Returns the CPU or memory for each GPU that the tightest cap on the tenant or its ancestors allows."""
    shares = []
    while tenant:
        limit = tenant.cpu_limit if resource == "cpu" else tenant.memory_limit
        if caps := [cap for cap in (limit, tenant.namespace_room.get(resource)) if cap is not None]:
            quotas = tenant.quotas.items()
            gpus = sum(pool_sizes.get(pool, 0) if quota.limit is None else quota.limit for pool, quota in quotas)
            shares.append(rounded_down(min(caps) / max(1, gpus or sum(pool_sizes.values()))))
        tenant = tenants.get(tenant.parent or "")
    return min(shares, default=None)
