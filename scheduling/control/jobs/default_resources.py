"""Gives workers that name no CPU or memory their GPUs' full share of their nodes, as they start.

The engine planned them at less (see `snapshot.shares`). They get the rest as far as the plan has left it free.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf

from scheduling.engine.decisions import Start
from scheduling.engine.resources import on_every_node
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.pods import Manifest
from scheduling.snapshot.pod_layers import BASELINE
from scheduling.snapshot.roles import get_demand, get_role_planner
from tenants.models import Cluster

RoleAmounts = dict[str, dict[str, int]]  # by role, what each of its pods takes besides GPUs and host ports
STEPS = {"cpu": 1, "memory": 2**20}  # to which a share is rounded down


def assign_resources(
    cluster: Cluster, snapshot: Snapshot, starts: Sequence[tuple[Job, Start]]
) -> dict[int, RoleAmounts]:
    """Returns what each job's pods are given, by job. The snapshot has had the whole plan applied."""
    if not starts:
        return {}
    spare = _Spare(cluster, snapshot)
    return {job.pk: spare.give(job, start) for job, start in starts}


def _may_grow_at_admission(layer: Manifest | None) -> bool:
    """Returns whether this part of a pod could make the cluster add to its requests, unseen by the engine.

    Webhooks inject sidecars, such as a bucket's mounter, by label or annotation, and a RuntimeClass has an overhead. A
    pod that had all of its node would then fit on none.
    """
    return bool(layer and (layer.get("metadata") or layer.get("spec", {}).get("runtimeClassName")))


class _Spare:
    """The CPU and memory that the plan leaves unused, on each node and under each cap."""

    def __init__(self, cluster: Cluster, snapshot: Snapshot) -> None:
        self.snapshot, self.planner = snapshot, get_role_planner(cluster)
        self._on_nodes: dict[tuple[str, str], float] = {}
        self._given_under_caps: Counter[tuple[str, str]] = Counter()  # by the top of the team's tree

    def give(self, job: Job, start: Start) -> RoleAmounts:
        """Returns the resources of each of the job's roles, and deducts what they get beyond the plan."""
        team, amounts, first = self.planner.team_sizing(job.tenant, self.snapshot), {}, 0
        pool_state, planned = self.snapshot.pool_states[start.pool], self.snapshot.runs[job.pk].job
        sizings = self.planner.sizings(get_demand(job), start.pool, team)
        pool_pod = self.planner.pools[pool_state.quota_pool].pod
        for role, sizing, entry in zip(planned.roles[start.pool], sizings, job.roles or [{}], strict=True):
            workers_on = Counter(start.nodes[first : (first := first + role.count)])
            given = amounts[role.name] = {
                name: amount for name, amount in role.resources.items() if name != "gpus" and not on_every_node(name)
            }
            if not sizing.shared:
                continue
            held = (
                min(pool_state.hosts[name].total_gpus for name in workers_on) if job.exclusive else role.resources.gpus
            )
            gpus = held * pool_state.pool.cost
            may_grow = any(map(_may_grow_at_admission, (job.pod, entry.get("pod"), entry.get("template"), pool_pod)))
            for resource in sizing.shared:
                share = team.bounded(
                    resource, gpus * min(self._per_gpu(pool_state.quota_pool, workers_on, resource)), gpus
                )
                spared = BASELINE[resource] if may_grow else 0  # taken from the node, but not asked for
                more = min(
                    share // STEPS[resource] * STEPS[resource] - given[resource],
                    self._left_under_caps(start, resource) / role.count,
                    *(
                        self._on_node(pool_state.quota_pool, name, resource) / count
                        for name, count in workers_on.items()
                    ),
                )
                if more >= 1:
                    given[resource] += max(0, int(more) - spared)
                    self._take(start, resource, int(more), workers_on)
        return amounts

    def _per_gpu(self, pool: str, names: Iterable[str], resource: str) -> Iterable[float]:
        """Yields what each node leaves for jobs, for each of the GPUs that it leaves for them."""
        for node in (self.snapshot.pool_states[pool].hosts[name].node for name in names):
            gpus = max(1, node.capacity.gpus + node.split - node.external.gpus)
            yield (node.capacity[resource] - node.external[resource]) / gpus

    def _on_node(self, pool: str, name: str, resource: str) -> float:
        """Returns what is free there, less what the node's idle GPUs need if workers are still to fit on them."""
        if (name, resource) not in self._on_nodes:
            free = self.snapshot.free(name)
            self._on_nodes[name, resource] = free[resource] - free.gpus * self.planner.basis.shares[pool][resource]
        return self._on_nodes[name, resource]

    def _left_under_caps(self, start: Start, resource: str) -> float:
        job, ledger = self.snapshot.runs[start.job].job, self.snapshot.ledger
        if not ledger.is_capped(job.tenant):
            return inf
        left = ledger.left_under_caps(job, start.pool, at_once=True)
        return left[resource] - self._given_under_caps[self._top(start), resource]

    def _take(self, start: Start, resource: str, each: int, workers_on: Mapping[str, int]) -> None:
        for name, count in workers_on.items():
            self._on_nodes[name, resource] -= each * count
        self._given_under_caps[self._top(start), resource] += each * sum(workers_on.values())

    def _top(self, start: Start) -> str:
        """Returns the tenant at the top of the job's tree."""
        return self.snapshot.ledger.account(self.snapshot.runs[start.job].job, start.pool).path[0].tenant
