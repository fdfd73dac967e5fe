"""The state of an attempt that an operator runs, from its object and its pods."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from scheduling.clusters.base import Phase
from scheduling.clusters.kubernetes.client.objects import (
    annotation,
    condition,
    has_ended,
    is_deleting,
    is_live,
    label,
    uid,
)
from scheduling.clusters.kubernetes.client.view import View
from scheduling.clusters.kubernetes.observe.pod_status import crash_loop, failure_of, obstacle
from scheduling.clusters.kubernetes.observe.runs import UNANSWERED, State
from scheduling.clusters.kubernetes.operators.places import awaits_a_place, is_placed
from scheduling.manifests.names import CREATED, OBJECT, REFUSED, ROLE, ROLE_SIZES, RUN, WAITING, Manifest
from scheduling.manifests.workload.operator_objects import referred_to
from scheduling.pods.kinds import End, JobKind


def operator_states(view: View, own_pods: Iterable[Manifest]) -> dict[str, State]:
    """Returns the state of each attempt that an operator runs, by the uid of its Job."""
    operated = [(job, found[0]) for job in view.jobs if (found := referred_to(annotation(job, OBJECT)))]
    pods_of = defaultdict(list)
    for pod in own_pods if operated else ():
        pods_of[pod["metadata"]["namespace"], label(pod, RUN)].append(pod)
    states = {}
    for job, kind in operated:
        pods = pods_of[job["metadata"]["namespace"], label(job, RUN)]
        states[uid(job)] = _outcome(job, kind, pods, view) or _progress(job, kind, pods)
    return states


def _outcome(job: Manifest, kind: JobKind, pods: Sequence[Manifest], view: View) -> State | None:
    # First, since the operator takes an evicted worker's exit for the program's own success or failure.
    if label(job, RUN) in view.evicted or any(is_placed(pod) and condition(pod, "DisruptionTarget") for pod in pods):
        return State(Phase.EVICTED)
    obj = view.objects.get(uid(job))
    if obj and (end := kind.end_of(obj)):
        return _ended(end, kind, pods)
    if refusal := annotation(job, REFUSED):
        return State(Phase.REJECTED, refusal)
    if annotation(job, CREATED) and uid(job) in view.objects and (obj is None or is_deleting(obj)):
        return State(Phase.DELETED)
    if annotation(job, CREATED) and job["spec"].get("suspend"):
        return State(Phase.EVICTED, "Its Job was suspended outside the portal.")
    return None


def _ended(end: End, kind: JobKind, pods: Sequence[Manifest]) -> State:
    at = datetime.fromisoformat(end.at) if end.at else None
    if end.succeeded:
        return State(Phase.SUCCEEDED, finished_at=at)
    failures = sorted(filter(None, map(failure_of, pods)), key=lambda each: each.at.timestamp() if each.at else 0)
    said = f"The {kind.title} failed: {end.message}" if end.message else f"The {kind.title} failed."
    return State(Phase.FAILED, f"{failures[0].message} {said}" if failures else said, at)


def _progress(job: Manifest, kind: JobKind, pods: Sequence[Manifest]) -> State:
    """Returns PENDING whenever a pod is missing, keeps crashing, or waits for a place that is free."""
    by_role = defaultdict(list)
    for pod in pods:
        by_role[label(pod, ROLE)].append(pod)
    missing = {
        role: count
        for role, (fewest, most) in json.loads(annotation(job, ROLE_SIZES)).items()
        if (count := _not_running(by_role[role], fewest, most))
    }
    live = [pod for pod in pods if is_placed(pod) and is_live(pod)]
    if live and not missing:
        # An object with no limit on restarts, as a PyTorchJob is by default, would hold its GPUs for ever.
        crash = next(filter(None, map(crash_loop, live)), None)
        return State(Phase.PENDING, f"It keeps crashing. {crash.message}") if crash else State(Phase.RUNNING)
    if job["spec"].get("suspend"):
        return State(Phase.PENDING, annotation(job, WAITING) or UNANSWERED)
    starting = (pod for pod in live if pod["status"].get("phase") != "Running")
    cause = annotation(job, WAITING) or next(filter(None, map(obstacle, starting)), "")
    lacks = ", ".join(f"{count} of {role}" for role, count in missing.items()) or "none is running"
    return State(Phase.PENDING, cause or f"Waiting for the pods that {kind.operator} creates: {lacks}.")


def _not_running(pods: Sequence[Manifest], fewest: int, most: int) -> int:
    """Counts the pods that a role should have running, and has not. Replacing one that ended is up to the operator."""
    placed = [pod for pod in pods if is_placed(pod) and not is_deleting(pod)]
    ended = sum(map(has_ended, placed))
    wanted = max(fewest - ended, min(most, len(placed) - ended + sum(map(awaits_a_place, pods))))
    return max(0, wanted - sum(pod["status"].get("phase") == "Running" for pod in placed))
