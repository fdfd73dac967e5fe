"""Invented readings for a simulated cluster.

A job steers them through its environment: SIMULATED_GPU_USE (a percentage, or `unknown`), SIMULATED_IDLE_AFTER (how
long each attempt works before it falls idle) and SIMULATED_XID (a code that the first GPU of its first attempt shows).
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from zlib import crc32

from scheduling.clusters.telemetry.readings import Pod, Reading, Sample, Xid
from tenants.formats.units import GIB, parse_duration

DEFAULT_PERCENT, AMPLITUDE, PERIOD_S = range(55, 95), 0.06, 1500
MEMORY_BYTES = 20 * GIB  # on a whole card


@dataclass(frozen=True)
class UsagePattern:
    """How a simulated program uses its GPUs."""

    busy: float | None  # None: its GPUs report nothing
    is_steady: bool
    idle_after_s: float
    xid: int


@dataclass(frozen=True)
class SimulatedRun:
    """A running attempt, as far as its invented readings depend on it."""

    key: str
    namespace: str
    nodes: Sequence[str]  # by rank
    devices: Sequence[int]  # by rank
    share: float  # of a card, for each device
    env: Mapping[str, str]
    is_first: bool
    age_s: float


def worker_pod(namespace: str, key: str, rank: int) -> Pod:
    return namespace, f"{key}-{rank}"


def read_usage_pattern(env: Mapping[str, str], key: str) -> UsagePattern:
    """Returns the pattern that a job's variables ask for, or one derived from the run's key. Raises ValueError."""
    use = env.get("SIMULATED_GPU_USE", str(DEFAULT_PERCENT[crc32(key.encode()) % len(DEFAULT_PERCENT)]))
    if not re.fullmatch(r"unknown|(100|\d\d?(\.\d+)?)%?", use):
        raise ValueError("SIMULATED_GPU_USE is a percentage from 0 to 100, or unknown.")
    if not re.fullmatch(r"\d{1,4}", xid := env.get("SIMULATED_XID", "0")):
        raise ValueError("SIMULATED_XID is the number of an error, such as 79.")
    busy = None if use == "unknown" else float(use.removesuffix("%")) / 100
    idle_after_s = parse_duration(env["SIMULATED_IDLE_AFTER"]) if "SIMULATED_IDLE_AFTER" in env else math.inf
    return UsagePattern(busy, "SIMULATED_GPU_USE" in env, idle_after_s, int(xid))


def simulate(runs: Iterable[SimulatedRun], nodes: Iterable[str]) -> Sample:
    """Returns readings for these runs, and an idle one for each node that has no GPU worker."""
    readings: list[Reading] = []
    xids, vacant = set(), set(nodes)
    for run in runs:
        vacant -= set(compress(run.nodes, run.devices))
        try:
            pattern = read_usage_pattern(run.env, run.key)
        except ValueError:
            continue  # it was launched before these settings were checked
        readings += _readings(run, pattern)
        if pattern.xid and run.is_first:
            first = next(rank for rank, devices in enumerate(run.devices) if devices)
            xids.add(Xid(run.nodes[first], _gpu(run, first, 0), pattern.xid))
    readings += [Reading(node, f"GPU-simulated-{node}", 0, 0) for node in sorted(vacant)]
    return Sample(readings, frozenset(xids))


def busy_at(pattern: UsagePattern, age_s: float) -> float | None:
    """Returns a program's utilisation at an age, from 0 to 1, or None if its GPUs report nothing."""
    if pattern.busy is None:
        return None
    if age_s >= pattern.idle_after_s:
        return 0
    return pattern.busy * (1 if pattern.is_steady else 1 + AMPLITUDE * math.sin(age_s / PERIOD_S * math.tau))


def _readings(run: SimulatedRun, pattern: UsagePattern) -> Iterator[Reading]:
    if (busy := busy_at(pattern, run.age_s)) is None:
        return
    memory_bytes = int(MEMORY_BYTES * run.share)
    for rank, node in enumerate(run.nodes):
        pod = worker_pod(run.namespace, run.key, rank)
        for index in range(run.devices[rank]):
            yield Reading(node, _gpu(run, rank, index), busy, busy, "", run.share, memory_bytes, pod)


def _gpu(run: SimulatedRun, rank: int, index: int) -> str:
    return f"GPU-simulated-{run.key}-{rank}-{index}"
