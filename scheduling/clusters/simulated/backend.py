"""The `Backend` protocol on a simulated cluster: a declared fleet, and programs whose progress follows from the clock.

A job steers its program through its environment: SIMULATED_RUNTIME (the work to do), SIMULATED_SAVE (how long a save
takes, or `never`), SIMULATED_EXIT_CODE, SIMULATED_FAILING_WORKER (whose code that is) and SIMULATED_UNSCHEDULABLE (what
the cluster's scheduler says of its pods).
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NotRequired, Protocol, TypedDict

from scheduling.clusters.base import (
    Intake,
    LaunchRejected,
    Observation,
    ObservedNode,
    ObservedRun,
    Phase,
    SavedCheckpoint,
    TenancyChange,
    WorkerLog,
)
from scheduling.clusters.simulated.autoscaler import SimulatedAutoscaler
from scheduling.clusters.simulated.logs import generate_logs
from scheduling.clusters.simulated.numa import ZoneAllocation, allocate_zones, with_allocations, with_locality
from scheduling.clusters.simulated.partitioner import SimulatedPartitioner
from scheduling.clusters.simulated.state import PODS_PER_NODE
from scheduling.clusters.telemetry.simulated import read_usage_pattern, worker_pod
from scheduling.manifests.desired import AuxiliaryObjects, Notice, RunRef, Tenancy, Workload
from scheduling.pods.requests import main_container, parse_amounts
from tenants.formats.units import GIB, parse_duration
from tenants.hardware.accelerators import DEFAULT_MODEL_LABEL, time_slice
from tenants.hardware.locality import NUMA
from tenants.hardware.simulated_fleet import declared_nodes

DEFAULT_RUNTIME, DEFAULT_SAVE = "1h", "3s"
CPU_MILLIS_PER_GPU, MEMORY_BYTES_PER_GPU = 16_000, 128 * GIB
SIZE_WITHOUT_GPUS = 4  # such a node has the CPU and memory of one with this many
LOCAL_DISK = {"ephemeral-storage": "2Ti"}


class Program(TypedDict):
    """One launched attempt. Times are seconds since the epoch, and a step is one second of work at full size."""

    namespace: str
    nodes: list[str]
    launched_at: float
    first_step: int
    last_step: int
    exit_code: int
    folder: str | None
    save_every_s: int | None
    saves_on_notice: bool
    save_s: int | None  # None: no save ever completes
    noticed_at: float | None
    speed: NotRequired[float]  # steps a second, which is 1 unless an elastic job lacks workers
    failing_rank: NotRequired[int]
    failing_worker: NotRequired[str]  # its name
    seats: NotRequired[ZoneAllocation]  # the GPUs that it holds in NUMA zones, under the name that is stored
    unschedulable: NotRequired[str]  # why it has not begun


class Store(Protocol):
    """Keeps a simulated cluster's programs between cycles, by the key of their run."""

    def read(self) -> Mapping[str, Program]: ...

    def edit(self) -> AbstractContextManager[dict[str, Program]]:
        """Opens the programs for editing. Replace a program and never change it in place, since readers share it."""


def build_fleet_nodes(
    fleet: Iterable[Mapping[str, Any]],
    topology_labels: Sequence[str],
    model_label: str = DEFAULT_MODEL_LABEL,
    *,
    dra: bool = False,
) -> Iterator[ObservedNode]:
    """Yields the nodes that a cluster's `fleet` declares."""
    for name, model, labels, group in declared_nodes(fleet, topology_labels, model_label):
        size = group["gpus"] or SIZE_WITHOUT_GPUS
        node = ObservedNode(
            name=name,
            model=model,
            gpus=group["gpus"],
            cpu_millis=group.get("cpu_millis", size * CPU_MILLIS_PER_GPU),
            memory_bytes=group.get("memory_bytes", size * MEMORY_BYTES_PER_GPU),
            pods=PODS_PER_NODE,
            domains=tuple(labels[key] for key in topology_labels),
            labels=labels,
            resources=dict(+parse_amounts(LOCAL_DISK | group.get("resources", {}))),
        )
        node = partition_node(node, [group["mig"]] * node.gpus if group.get("mig") else [], group.get("time_slices"))
        yield with_locality(node, group.get("inside", ""), dra=dra)


def partition_node(node: ObservedNode, mixes: Sequence[Mapping[str, int]], replicas: int | None = None) -> ObservedNode:
    """Returns the node with one GPU partitioned for each mix of MIG profiles.

    With `replicas`, its other GPUs are time-sliced.
    """
    cards, slices = node.gpus + node.split_cards, sum(map(Counter, mixes), Counter[str]())
    whole = cards - len(mixes)
    if replicas and whole:
        slices[time_slice(replicas)], whole = whole * replicas, 0
    return replace(node, gpus=whole, split_cards=cards - whole, slices=dict(slices))


class SimulatedBackend:
    """A simulated cluster. It has no kubectl, namespaces, queues or Services, so the calls for those do nothing."""

    intake: Intake | None = None
    autoscaler: SimulatedAutoscaler | None = None
    partitioner: SimulatedPartitioner | None = None

    def __init__(self, nodes: Iterable[ObservedNode], store: Store, clock: Callable[[], datetime]) -> None:
        self.nodes, self.store, self.clock = tuple(nodes), store, clock

    @cached_property
    def _zoned(self) -> dict[str, ObservedNode]:
        return {node.name: node for node in self.nodes if NUMA in node.promises}

    def observe(self) -> Observation:
        now = self.clock().timestamp()
        programs = self.store.read()
        runs = {key: _observe(key, program, now) for key, program in programs.items()}
        busy = {name for run in runs.values() for name in run.occupied}
        nodes = self.nodes + (self.autoscaler.added_nodes(busy) if self.autoscaler else ())
        nodes = tuple(self.partitioner.apply_layouts(nodes)) if self.partitioner else nodes
        return Observation(_with_zones_in_use(nodes, programs, now), runs)

    def recheck(self, ref: RunRef) -> ObservedRun | None:
        program = self.store.read().get(ref.key)
        return _observe(ref.key, program, self.clock().timestamp()) if program else None

    def apply_tenancy(self, tenancy: Tenancy) -> Mapping[str, str]:
        return {}

    def preview(self, tenancy: Tenancy) -> Sequence[TenancyChange]:
        return ()

    def apply_auxiliary_objects(self, objects: AuxiliaryObjects) -> None:
        pass

    def hand_back(self) -> None:
        pass

    def logs(self, ref: RunRef, workers: Collection[str] = ()) -> Sequence[WorkerLog]:
        program, now = self.store.read().get(ref.key), self.clock().timestamp()
        if program is None or "unschedulable" in program:
            return ()
        return list(generate_logs(program, _observe(ref.key, program, now), now, workers))

    def map_pods_to_runs(self) -> Mapping[tuple[str, str], str]:
        return {
            worker_pod(program["namespace"], key, rank): key
            for key, program in self.store.read().items()
            for rank in range(len(program["nodes"]))
        }

    def check(self, workload: Workload) -> str:
        return ""

    def launch(self, workload: Workload) -> None:
        program = build_program(workload, self.clock())
        with self.store.edit() as programs:
            if workload.ref.key in programs and "unschedulable" not in programs[workload.ref.key]:
                return
            own = [self._zoned[name] for name in set(workload.nodes) if name in self._zoned]
            allocation = allocate_zones(
                workload, _with_zones_in_use(own, programs, program["launched_at"]) if own else ()
            )
            if refusal := read_environment(workload).get("SIMULATED_UNSCHEDULABLE") or "No NUMA zone has room." * (
                allocation is None
            ):
                program["unschedulable"] = f"Simulated: {refusal}"
            elif allocation:
                program["seats"] = allocation
            programs[workload.ref.key] = program

    def give_notice(self, ref: RunRef, notice: Notice) -> None:
        with self.store.edit() as programs:
            if (program := programs.get(ref.key)) and program["noticed_at"] is None:
                programs[ref.key] = {**program, "noticed_at": self.clock().timestamp()}

    def stop(self, ref: RunRef, grace_s: int) -> None:
        with self.store.edit() as programs:
            programs.pop(ref.key, None)


def _with_zones_in_use(
    nodes: Iterable[ObservedNode], programs: Mapping[str, Program], now: float
) -> tuple[ObservedNode, ...]:
    """Returns the nodes with the running programs' GPUs subtracted from their NUMA zones."""
    held = [each["seats"] for key, each in programs.items() if "seats" in each and _observe(key, each, now).occupied]
    return tuple(with_allocations(node, held) for node in nodes)


def read_environment(workload: Workload) -> dict[str, str]:
    """Returns the variables of the roles' main containers. Where roles disagree, the first one wins."""
    containers = (main_container(role.template["spec"], [role.resource]) for role in reversed(workload.roles))
    return {each["name"]: each.get("value", "") for container in containers for each in container.get("env") or ()}


def build_program(workload: Workload, launched_at: datetime) -> Program:
    """Returns the program that a workload's command and variables describe.

    Raises LaunchRejected if they are invalid.
    """
    env, policy = read_environment(workload), workload.checkpoint
    role = next((role for role in workload.roles if role.is_awaited), workload.roles[0])
    main = main_container(role.template["spec"], [role.resource])
    command = [*(main.get("command") or ()), *(main.get("args") or ())]
    sleeps = command[1] if len(command) == 2 and command[0] == "sleep" else DEFAULT_RUNTIME
    save, full_size = env.get("SIMULATED_SAVE", DEFAULT_SAVE), len(workload.nodes) + workload.missing_workers
    try:
        runtime = parse_duration(env.get("SIMULATED_RUNTIME", "3650d" if sleeps == "infinity" else sleeps))
        save_s = None if save == "never" else parse_duration(save)
        exit_code = int(env.get("SIMULATED_EXIT_CODE", "0"))
        failing_rank = int(env.get("SIMULATED_FAILING_WORKER", "0"))
        if not 0 <= failing_rank < full_size:
            raise ValueError(f"it has no worker {failing_rank}.")
        read_usage_pattern(env, workload.ref.key)
    except ValueError as error:
        raise LaunchRejected(f"The simulated program cannot read its SIMULATED_ settings: {error}") from None
    failing = list(workload.workers())[: failing_rank + 1][-1]  # the last, if this attempt lacks that rank
    return Program(
        namespace=workload.ref.namespace,
        nodes=list(workload.nodes),
        launched_at=launched_at.timestamp(),
        first_step=min(runtime, (workload.resume.step or 0) if workload.resume else 0),
        last_step=runtime,
        exit_code=exit_code,
        speed=len(workload.nodes) / full_size,
        failing_rank=failing.rank,
        failing_worker=failing.name,
        folder=policy.path if policy else None,
        save_every_s=policy.every_s if policy else None,
        saves_on_notice=bool(policy and policy.on_notice),
        save_s=save_s,
        noticed_at=None,
    )


def _observe(key: str, program: Program, now: float) -> ObservedRun:
    """Returns a program's state at a time."""
    ref, noticed_at = RunRef(key, program["namespace"]), program["noticed_at"]
    if "unschedulable" in program:
        return ObservedRun(ref, Phase.PENDING, frozenset(), message=program["unschedulable"], unschedulable=True)
    ends_at = program["launched_at"] + (program["last_step"] - program["first_step"]) / program.get("speed", 1)
    # On notice a program saves and then waits for its signal.
    if now < ends_at or (noticed_at is not None and noticed_at < ends_at):
        return ObservedRun(
            ref,
            Phase.RUNNING,
            frozenset(program["nodes"]),
            noticed_at is not None,
            checkpoint=_latest_save(program, now),
        )
    worker = program.get("failing_worker", program.get("failing_rank", 0))
    failure = f"Worker {worker} exited with code {program['exit_code']}."
    return ObservedRun(
        ref,
        Phase.FAILED if program["exit_code"] else Phase.SUCCEEDED,
        frozenset(),
        message=failure if program["exit_code"] else "",
        finished_at=datetime.fromtimestamp(ends_at, UTC),
        checkpoint=_latest_save(program, ends_at),
    )


def _latest_save(program: Program, now: float) -> SavedCheckpoint | None:
    """Returns the last checkpoint that a program has completed by a time, if any."""
    save_s, every, noticed_at, launched_at = (
        program["save_s"],
        program["save_every_s"],
        program["noticed_at"],
        program["launched_at"],
    )
    if program["folder"] is None or save_s is None:
        return None
    if program["saves_on_notice"] and noticed_at is not None and noticed_at + save_s <= now:
        began = noticed_at
    elif every and (periods := (min(now, noticed_at or now) - save_s - launched_at) // every) >= 1:
        began = launched_at + periods * every
    else:
        return None
    step = program["first_step"] + int((began - launched_at) * program.get("speed", 1))
    times = (datetime.fromtimestamp(moment, UTC) for moment in (began, began + save_s))
    return SavedCheckpoint(f"{program['folder']}/step-{step}", step, *times)
