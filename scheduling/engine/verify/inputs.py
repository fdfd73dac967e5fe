"""The plain values that the verifier reads from a snapshot, and the error that it raises."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from scheduling.engine.types import Hold, Job, Node, Pool, Role, Run, Tenant

Placed = Run | Hold


class Violation(Exception):
    """A decision breaks an invariant: the state has changed since it was planned, or the planner has a bug."""


def require(condition: object, job_id: int, message: str) -> None:
    """Raises `Violation` unless the condition is true."""
    if not condition:
        raise Violation(f"job {job_id} {message}")


class ClusterState(Protocol):
    """The part of a snapshot that is plain values, without the planner's indexes."""

    runs: dict[int, Run]
    holds: dict[int, Hold]
    waiting: dict[int, Job]
    withheld: dict[tuple[str, str], int]

    @property
    def tenants(self) -> Mapping[str, Tenant]: ...
    @property
    def pools(self) -> Mapping[str, Pool]: ...
    @property
    def quotas_at(self) -> float: ...
    def nodes_of(self, pool: str) -> Sequence[Node]: ...
    def node(self, pool: str, name: str) -> Node | None: ...


def runs_and_holds(cluster: ClusterState) -> list[Placed]:
    return [*cluster.runs.values(), *cluster.holds.values()]


def is_stopping(placed: Placed) -> bool:
    return isinstance(placed, Run) and placed.stopping


def workers(placed: Placed) -> list[tuple[str, Role]]:
    """Returns the node and the role of each rank."""
    roles = placed.job.roles[placed.pool]
    by_rank = [role for role in roles for _ in range(role.count)] if len(roles) > 1 else roles * len(placed.nodes)
    return list(zip(placed.nodes, by_rank, strict=False))  # a run that was adopted may lack a pod
