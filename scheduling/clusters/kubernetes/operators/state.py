"""Derives the state of an attempt that an operator runs from its object and its pods."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from scheduling.clusters.base import Phase
from scheduling.clusters.kubernetes.client.objects import (
    get_annotation,
    get_condition,
    get_label,
    get_uid,
    has_ended,
    is_deleting,
    is_live,
)
from scheduling.clusters.kubernetes.observe.pod_status import get_crash_loop, get_failure, get_pending_message
from scheduling.clusters.kubernetes.observe.runs import AWAITING_ADMISSION, RunState
from scheduling.clusters.kubernetes.observe.view import ClusterView
from scheduling.clusters.kubernetes.operators.placement import is_gated, is_placed
from scheduling.manifests.names import CREATED, OBJECT, REFUSED, ROLE, ROLE_SIZES, RUN, WAITING
from scheduling.manifests.workload.operator_objects import parse_object_reference
from scheduling.pods import Manifest
from scheduling.pods.kinds import JobKind, Outcome


def get_operator_states(view: ClusterView, own_pods: Iterable[Manifest]) -> dict[str, RunState]:
    """Returns the state of each attempt that an operator runs, by the uid of its Job."""
    operated = [(job, found[0]) for job in view.jobs if (found := parse_object_reference(get_annotation(job, OBJECT)))]
    pods_of = defaultdict(list)
    for pod in own_pods if operated else ():
        pods_of[pod["metadata"]["namespace"], get_label(pod, RUN)].append(pod)
    states = {}
    for job, kind in operated:
        pods = pods_of[job["metadata"]["namespace"], get_label(job, RUN)]
        states[get_uid(job)] = _get_outcome(job, kind, pods, view) or _get_progress(job, kind, pods)
    return states


def _get_outcome(job: Manifest, kind: JobKind, pods: Sequence[Manifest], view: ClusterView) -> RunState | None:
    """Returns how the attempt has ended, or None if it has not."""
    # First, since the operator takes an evicted worker's exit for the program's own success or failure.
    if get_label(job, RUN) in view.evicted or any(
        is_placed(pod) and get_condition(pod, "DisruptionTarget") for pod in pods
    ):
        return RunState(Phase.EVICTED)
    obj = view.operator_objects.get(get_uid(job))
    if obj and (end := kind.get_outcome(obj)):
        return _to_final_state(end, kind, pods)
    if refusal := get_annotation(job, REFUSED):
        return RunState(Phase.REJECTED, refusal)
    if get_annotation(job, CREATED) and get_uid(job) in view.operator_objects and (obj is None or is_deleting(obj)):
        return RunState(Phase.DELETED)
    if get_annotation(job, CREATED) and job["spec"].get("suspend"):
        return RunState(Phase.EVICTED, "Its Job was suspended outside the portal.")
    return None


def _to_final_state(end: Outcome, kind: JobKind, pods: Sequence[Manifest]) -> RunState:
    at = datetime.fromisoformat(end.at) if end.at else None
    if end.succeeded:
        return RunState(Phase.SUCCEEDED, finished_at=at)
    failures = sorted(filter(None, map(get_failure, pods)), key=lambda each: each.at.timestamp() if each.at else 0)
    said = f"The {kind.title} failed: {end.message}" if end.message else f"The {kind.title} failed."
    return RunState(Phase.FAILED, f"{failures[0].message} {said}" if failures else said, at)


def _get_progress(job: Manifest, kind: JobKind, pods: Sequence[Manifest]) -> RunState:
    """Returns the state of an unfinished attempt.

    It is PENDING whenever a pod is missing, crashing or not yet pinned.
    """
    by_role = defaultdict(list)
    for pod in pods:
        by_role[get_label(pod, ROLE)].append(pod)
    missing = {
        role: count
        for role, (fewest, most) in json.loads(get_annotation(job, ROLE_SIZES)).items()
        if (count := _count_not_running(by_role[role], fewest, most))
    }
    live = [pod for pod in pods if is_placed(pod) and is_live(pod)]
    if live and not missing:
        # An object with no limit on restarts, as a PyTorchJob is by default, would hold its GPUs for ever.
        crash = next(filter(None, map(get_crash_loop, live)), None)
        return RunState(Phase.PENDING, f"It keeps crashing. {crash.message}") if crash else RunState(Phase.RUNNING)
    if job["spec"].get("suspend"):
        return RunState(Phase.PENDING, get_annotation(job, WAITING) or AWAITING_ADMISSION)
    starting = (pod for pod in live if pod["status"].get("phase") != "Running")
    cause = get_annotation(job, WAITING) or next(filter(None, map(get_pending_message, starting)), "")
    lacks = ", ".join(f"{count} of {role}" for role, count in missing.items()) or "none is running"
    return RunState(Phase.PENDING, cause or f"Waiting for the pods that {kind.operator} creates: {lacks}.")


def _count_not_running(pods: Sequence[Manifest], fewest: int, most: int) -> int:
    """Counts the pods that a role should have running, and has not. Replacing one that ended is up to the operator."""
    placed = [pod for pod in pods if is_placed(pod) and not is_deleting(pod)]
    ended = sum(map(has_ended, placed))
    expected = max(fewest - ended, min(most, len(placed) - ended + sum(map(is_gated, pods))))
    return max(0, expected - sum(pod["status"].get("phase") == "Running" for pod in placed))
