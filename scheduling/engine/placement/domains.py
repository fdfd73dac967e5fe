"""Helpers for an assignment of workers to hosts, and for the topology domains that it touches."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from scheduling.engine.state.hosts import Host
from scheduling.engine.types import PodSet

Value = TypeVar("Value")
Assignment = dict[Host, list[PodSet]]  # one entry for each worker
Spans = list[int | None]  # for each level, the most domains that may be used; None: any number


def by_domain(values: Mapping[Host, Value], level: int) -> list[dict[Host, Value]]:
    """Splits hosts by the domains of one level, keeping their order."""
    groups: dict[str, dict[Host, Value]] = defaultdict(dict)
    for host, value in values.items():
        groups[host.path[level]][host] = value
    return list(groups.values())


def spans(hosts: Iterable[Host]) -> list[int]:
    """Counts, for each level, the domains that these hosts touch."""
    return [len(set(domains)) for domains in zip(*[host.path for host in hosts], strict=True)]


def nodes_by_rank(assignment: Assignment) -> tuple[str, ...]:
    """Returns the node of each rank. Roles are in order, and each role's ranks follow the topology."""
    workers = [(pods.ranks.start or 0, host.order, host.name) for host, there in assignment.items() for pods in there]
    return tuple([name for _, _, name in sorted(workers)])


def with_gpus(pod_sets: Iterable[PodSet]) -> list[PodSet]:
    return [pods for pods in pod_sets if pods.gpus]
