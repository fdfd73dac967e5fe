"""Derives each rank's name and resources from a job's stored role entries. Ranks go through the roles in turn.

These functions take columns rather than rows, since reports and the map read thousands of attempts with `values_list`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from scheduling.engine.types import DEFAULT_ROLE

Entries = Sequence[Mapping[str, Any]]  # each has name, workers and gpus. A job that names no roles has none.


def worker_names(roles: Entries, workers: int) -> list[str]:
    """Returns each rank's name: role and index, such as `rollout-3`, or just the rank in a job of one role."""
    if len(roles) <= 1:
        return [str(rank) for rank in range(workers)]
    return [f"{role['name']}-{index}" for role in roles for index in range(role["workers"])]


def awaited_roles(roles: Entries) -> list[str]:
    """Returns the roles whose workers must all exit 0 for the job to succeed: those with `wait_for`, else the first."""
    named = [role["name"] for role in roles if role.get("wait_for")]
    return named or [role["name"] for role in roles if role.get("wait_for") is None][:1] or [DEFAULT_ROLE]


def roles_at(roles: Entries, workers: int) -> Entries:
    """Returns the roles of an attempt of this many workers. One that is smaller than its job lacks the last ranks."""
    lacking = sum(role["workers"] for role in roles) - workers
    return [*roles[:-1], {**roles[-1], "workers": roles[-1]["workers"] - lacking}] if lacking > 0 else roles


def devices_by_rank(roles: Entries, workers: int, held: int) -> list[int]:
    """Divides the GPUs or slices that an attempt holds between its workers.

    One that has its nodes to itself holds more than it asked for, and each worker with GPUs then has an equal part.
    """
    asked = [role["gpus"] for role in roles_at(roles, workers) for _ in range(role["workers"])]
    if len(asked) == workers and sum(asked) == held:
        return asked
    has_gpus = [gpus > 0 for gpus in asked] if len(asked) == workers and any(asked) else [True] * workers
    each = held // max(1, sum(has_gpus))
    return [each * is_holder for is_holder in has_gpus]


def devices_by_node(roles: Entries, nodes: Sequence[str], held: int) -> Counter[str]:
    """Returns the GPUs or slices that an attempt holds on each of its nodes, which is 0 where only CPU roles run."""
    found: Counter[str] = Counter()
    for node, devices in zip(nodes, devices_by_rank(roles, len(nodes), held), strict=True):
        found[node] += devices
    return found


def total_given(
    resource: str, roles: Entries, workers: int, given: Mapping[str, Mapping[str, int]], each: int | None
) -> int:
    """Returns how much of a resource these roles' workers were given together.

    `given` is the attempt's `resources`. An attempt that has none gave `each` to every worker.
    """
    counts = [(role["name"], role["workers"]) for role in roles] or [(DEFAULT_ROLE, workers)]
    return sum(count * given.get(name, {}).get(resource, each or 0) for name, count in counts)
