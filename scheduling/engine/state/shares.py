"""Measures workers against their GPUs' share of a node's CPU, memory, pod slots and extended resources.

A job's share of a node is its part of the node's GPUs, times what the node leaves for jobs. What it takes beyond that
is its *excess*, which is counted in the GPUs whose share it is.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from enum import IntEnum
from math import floor, inf

from scheduling.engine.resources import STANDARD, on_every_node
from scheduling.engine.state.hosts import Host, Workers
from scheduling.engine.tuning import ROUNDING
from scheduling.engine.types import PodSet

Excess = Mapping[str, float]  # by resource; empty for workers that keep to their share


class Oversize(IntEnum):
    """How far a job's workers on one node go beyond their share."""

    NONE = 0
    SLIGHT = 1
    GROSS = 2  # by a whole GPU's share of something that every worker needs


def requests(host: Host, workers: Workers) -> Counter[str]:
    """Returns what these workers take of a host besides GPUs. Host ports are left out, since they cannot be divided."""
    taken = Counter[str]()
    for pods in workers:
        taken["cpu"] += pods.cpu
        taken["memory"] += pods.memory
        taken["pods"] += host.all_pods if pods.exclusive else 1
        for name, amount in pods.extra:
            taken[name] += 0 if on_every_node(name) else amount
    return taken


def excess_on(host: Host, workers: Workers) -> Excess:
    """Returns the excess of one job's workers on a host. A node without GPUs has no shares to exceed."""
    gpus, excess = host.gpus_of(workers), dict[str, float]()
    if not (host.total_gpus or host.node.split) or any(pods.exclusive for pods in workers):
        return excess
    for name, amount in requests(host, workers).items():
        share = host.share_per_gpu(name)
        if name == "pods":
            share = max(share, 1)  # a GPU is of no use without one
        if share > 0 and (beyond := amount / share - gpus) > ROUNDING:
            excess[name] = beyond * host.device_cost
    return excess


def oversize(excess: Excess) -> Oversize:
    """Classifies an excess."""
    if any(gpus + ROUNDING >= 1 and name in STANDARD for name, gpus in excess.items()):
        return Oversize.GROSS
    return Oversize.SLIGHT if excess else Oversize.NONE


def stranded_gpus(host: Host, workers: Workers = ()) -> int:
    """Counts the host's free GPUs that would be left without their share of CPU, memory or a pod slot."""
    free = host.free_gpus - host.gpus_of(workers)
    if free <= 0 or host.free_pods <= len(workers):
        return max(0, free)
    cpu, memory = host.free_cpu, host.free_memory
    for pods in workers:
        cpu, memory = cpu - pods.cpu, memory - pods.memory
    served: float = free
    for left, share in ((cpu, host.cpu_per_gpu), (memory, host.memory_per_gpu)):
        if left < served * share and share > 0:
            served = max(0, left) / share
    return free - floor(served + ROUNDING)


def newly_stranded_gpus(host: Host, workers: Workers) -> int:
    """Counts the GPUs that these workers would strand. It is negative if they would use GPUs that are stranded now."""
    return stranded_gpus(host, workers) - stranded_gpus(host)


class ShareRange:
    """The smallest and largest shares for one GPU among a pool's nodes, which classify a worker without its node."""

    def __init__(self, hosts: Collection[Host]) -> None:
        self._hosts = hosts = [host for host in hosts if host.total_gpus]
        self._least_cpu = min((host.cpu_per_gpu for host in hosts), default=inf)
        self._least_memory = min((host.memory_per_gpu for host in hosts), default=inf)
        self._most_cpu = max((host.cpu_per_gpu for host in hosts), default=inf)
        self._most_memory = max((host.memory_per_gpu for host in hosts), default=inf)
        self._least_extra: dict[str, float] = {}  # each from when it is first asked for

    def is_exceeded_somewhere(self, pods: PodSet) -> bool:
        """Returns whether one of these workers may have an excess on some node."""
        gpus = pods.gpus
        if not gpus or pods.cpu > gpus * self._least_cpu or pods.memory > gpus * self._least_memory:
            return True
        return bool(pods.extra) and any(amount > gpus * self._least_of(name) for name, amount in pods.extra)

    def exceeded_everywhere(self, pods: PodSet) -> list[tuple[str, int, float]]:
        """Returns the name, request and largest share of CPU or memory, if a GPU worker asks for more than that."""
        cpu, memory = pods.gpus * self._most_cpu, pods.gpus * self._most_memory
        if (pods.cpu <= cpu and pods.memory <= memory) or not pods.gpus or pods.exclusive:
            return []
        return [each for each in (("memory", pods.memory, memory), ("cpu", pods.cpu, cpu)) if each[1] > each[2]]

    def _least_of(self, resource: str) -> float:
        if resource not in self._least_extra:
            shares = (host.share_per_gpu(resource) for host in self._hosts)
            self._least_extra[resource] = min(filter(None, shares), default=inf)
        return self._least_extra[resource]
