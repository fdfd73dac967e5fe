"""Counts the new nodes that a set of workers takes. Like Cluster Autoscaler, it packs first-fit, largest first."""

from collections import Counter
from collections.abc import Iterable

from scheduling.engine.placement.domains import Assignment
from scheduling.engine.state.hosts import PLANNED, Host
from scheduling.engine.types import Job, Node, PodSet


def workers_of(job: Job, pool: str) -> list[PodSet]:
    """Returns an entry for each of the job's workers, the largest first."""
    return [pods for pods in job.pod_sets(pool) for _ in range(pods.count)]


def fill(assignment: Assignment, hosts: Iterable[Host], workers: Iterable[PodSet]) -> list[PodSet]:
    """Adds to the assignment as many of the workers as fit on these hosts, and returns the others."""
    left = Counter(workers)
    for host in hosts:
        _fill_host(assignment, host, left)
    return list(left.elements())


def new_hosts_for(workers: Iterable[PodSet], node: Node) -> Assignment | None:
    """Assigns the workers to as many copies of the node as they take. Returns None if one would fit on none."""
    assignment, left = Assignment(), Counter(workers)
    while left.total():
        _fill_host(assignment, host := Host(node, len(assignment)), left)
        if host not in assignment:
            return None
    return assignment


def _fill_host(assignment: Assignment, host: Host, left: Counter[PodSet]) -> None:
    for pods, wanted in left.items():
        if wanted and host.suits(pods) and (count := min(wanted, host.slots(pods, PLANNED, assignment.get(host, ())))):
            assignment.setdefault(host, []).extend([pods] * count)
            left[pods] -= count
