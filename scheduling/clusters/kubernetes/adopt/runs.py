"""Derives the state of each adopted run from its Workload and its pods."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from scheduling.clusters.base import ObservedRun, Phase
from scheduling.clusters.kubernetes.adopt import pod_sets
from scheduling.clusters.kubernetes.client.objects import (
    get_annotation,
    get_condition,
    get_creation_time,
    get_label,
    get_transition_time,
    get_uid,
    has_ended,
    holds_resources,
    is_active,
    is_deleting,
    is_live,
)
from scheduling.clusters.kubernetes.observe.pod_status import cannot_pull, get_pending_message, is_unschedulable
from scheduling.clusters.kubernetes.observe.runs import RunState
from scheduling.manifests.desired import RunRef
from scheduling.manifests.names import ACTIVATED, NOTICE, REFUSED, ROLE, RUN, WAITING, node_run_label
from scheduling.pods import Manifest
from scheduling.pods.requests import Amounts, accelerators, pod_requests
from tenants.hardware.accelerators import GPU_RESOURCE


def observe_adopted_runs(
    workloads: Iterable[Manifest], pods: Iterable[Manifest], nodes: Iterable[Manifest], owner: str
) -> dict[str, ObservedRun]:
    """Returns the adopted runs by key.

    A run remains while its Workload is labelled with it, one of its pods has not ended, or a node has its label.
    """
    workload_of = {_get_run_ref(workload): workload for workload in workloads}
    pods_of = defaultdict(list)
    progressing = set()
    for pod in pods:
        if pod["status"].get("phase") == "Succeeded":
            progressing.add(_get_run_ref(pod))
        elif not has_ended(pod):
            pods_of[_get_run_ref(pod)].append(pod)
    prefix = node_run_label(owner, "")
    on_nodes = (
        RunRef(key.removeprefix(prefix).partition(".")[0], namespace)
        for node in nodes
        for key, namespace in node["metadata"].get("labels", {}).items()
        if key.startswith(prefix)
    )
    # A copy of the labels in another namespace must not hide the original, so the most trusted source comes last.
    refs = {ref.key: ref for ref in (*pods_of, *on_nodes, *workload_of) if ref.key}
    return {key: _observe_run(ref, workload_of.get(ref), pods_of[ref], ref in progressing) for key, ref in refs.items()}


def find_admitted_pods(workloads: Iterable[Manifest], pods: Iterable[Manifest], declared: Collection[str]) -> set[str]:
    """Returns the uids of the bound pods that fit in the GPUs of their run's Workload.

    The oldest pods are counted first, and terminating ones last.
    """
    left = {_get_run_ref(found): _count_gpus(found, declared) for found in workloads}
    fitting = set()
    for pod in sorted(filter(holds_resources, pods), key=lambda pod: (is_deleting(pod), get_creation_time(pod))):
        by_claim = Counter({GPU_RESOURCE: int(bool(pod["spec"].get("resourceClaims")))})
        gpus = accelerators(pod_requests(pod["spec"]), declared) or by_claim
        if _get_run_ref(pod) in left and gpus <= left[_get_run_ref(pod)]:
            left[_get_run_ref(pod)] -= gpus
            fitting.add(get_uid(pod))
    return fitting


def _count_gpus(workload: Manifest, declared: Collection[str]) -> Amounts:
    total: Amounts = Counter()
    for found in pod_sets.list_pod_sets(workload):
        total.update(
            {name: each * pod_sets.count_pods(found) for name, each in pod_sets.count_gpus(found, declared).items()}
        )
    return total


def _get_run_ref(obj: Manifest) -> RunRef:
    return RunRef(get_label(obj, RUN), obj["metadata"]["namespace"])


def _observe_run(ref: RunRef, workload: Manifest | None, pods: Sequence[Manifest], has_progressed: bool) -> ObservedRun:
    live = list(filter(is_live, pods))
    state = _get_state(workload, live, has_progressed) if workload else RunState(Phase.DELETED)
    return ObservedRun(
        ref=ref,
        phase=state.phase,
        occupied=frozenset(pod["spec"]["nodeName"] for pod in pods if holds_resources(pod)),
        message=state.message,
        finished_at=state.finished_at,
        noticed=bool(live) and all(get_annotation(pod, NOTICE) for pod in live),
        bound=tuple(_list_bound_nodes(workload, live)) if workload else (),
        cannot_pull=any(map(cannot_pull, live)),
        unschedulable=any(map(is_unschedulable, live)),
    )


def _list_bound_nodes(workload: Manifest, live: Sequence[Manifest]) -> Iterator[str]:
    """Yields the node of each worker, role by role, and "" for each worker of a role that is not all bound."""
    nodes = defaultdict(list)
    for pod in filter(holds_resources, live):
        nodes[get_label(pod, ROLE)].append(pod["spec"]["nodeName"])
    if "" in nodes:  # its job was stored without roles
        yield from sorted(nodes[""])
    elif nodes:
        for found in pod_sets.list_pod_sets(workload):
            own, count = nodes[found["name"]], pod_sets.count_pods(found)
            yield from sorted(own) if len(own) == count else [""] * count


def get_outcome(workload: Manifest) -> RunState | None:
    """Returns the success or failure of a Workload's job, if Kueue has seen either."""
    finished = get_condition(workload, "Finished")
    if finished and finished["reason"] in ("Succeeded", "Failed", "FailedToStart"):
        phase = Phase.SUCCEEDED if finished["reason"] == "Succeeded" else Phase.FAILED
        return RunState(phase, finished["message"], get_transition_time(finished))
    return None


def _get_state(workload: Manifest, live: Sequence[Manifest], has_progressed: bool) -> RunState:
    """Returns a run's phase. `has_progressed` says that one of its pods has succeeded."""
    if outcome := get_outcome(workload):
        return outcome
    if get_condition(workload, "Finished") or is_deleting(workload):
        return RunState(Phase.DELETED)
    if refusal := get_annotation(workload, REFUSED):
        return RunState(Phase.REJECTED, refusal)
    if get_annotation(workload, ACTIVATED) and not is_active(workload):
        if get_condition(workload, "QuotaReserved"):
            return RunState(Phase.PENDING, "Kueue is stopping it.")  # until then it can still make pods
        evicted = get_condition(workload, "Evicted")
        timed_out = evicted is not None and "MaximumExecutionTime" in evicted["reason"]
        return RunState(Phase.FAILED, "It reached its time limit in Kueue.") if timed_out else RunState(Phase.EVICTED)
    starting = [pod for pod in live if pod["status"].get("phase") != "Running"]
    # However many there are: a JobSet may run its stages in turn, and a sweep always has some pod starting.
    if len(live) > len(starting) and (not starting or (has_progressed and not any(map(is_unschedulable, starting)))):
        return RunState(Phase.RUNNING)
    causes = (get_annotation(workload, WAITING), *map(get_pending_message, starting))
    return RunState(Phase.PENDING, next(filter(None, causes), "" if live else "Waiting for its pods to be created."))
