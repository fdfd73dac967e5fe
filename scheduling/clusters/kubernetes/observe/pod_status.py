"""Reads a pod's status: whether it has finished or failed, and why it has not started."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from scheduling.clusters.kubernetes.client.objects import get_annotation, get_condition, get_label, is_deleting
from scheduling.manifests.names import GANG_RANK, MAIN, WORKER
from scheduling.pods import Manifest
from scheduling.pods.pod_sets import COMPLETION_INDEX
from scheduling.pods.requests import main_container

MAX_DETAILS_LENGTH = 500  # the end is kept, where a chain of errors has its cause
MAX_RESTARTS = 6  # of a container that its kubelet restarts; a Job's default backoffLimit
CRASH_LOOP = timedelta(minutes=10)  # a kubelet forgets the crashes of a container that has run for this long
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


@dataclass(frozen=True)
class PodFailure:
    """How a pod failed."""

    message: str
    reason: str
    exit_code: int | None = None  # None: the kubelet rejected or evicted the pod
    container: str = ""
    at: datetime | None = None


def describe_pod(pod: Manifest) -> str:
    """Returns what messages call a pod: "Worker 3", "Worker rollout-3", or its name if it has no rank."""
    name = get_label(pod, WORKER) or get_label(pod, GANG_RANK) or get_label(pod, COMPLETION_INDEX)
    return f"Worker {name}" if name else f"Pod {pod['metadata']['name']}"


def main_container_name(pod: Manifest) -> str:
    """Returns the name of the container whose failure is the worker's, whichever one kubectl shows by default."""
    named = get_annotation(pod, MAIN)
    exists = any(container["name"] == named for container in pod["spec"]["containers"])
    return named if exists else str(main_container(pod["spec"])["name"])


def has_finished(pod: Manifest) -> bool:
    """Whether a pod exited 0 by itself. One that was evicted or deleted may also exit 0."""
    return pod["status"].get("phase") == "Succeeded" and not was_told_to_stop(pod)


def get_exit_time(pod: Manifest) -> datetime | None:
    return max(filter(None, map(_finished_at, _container_states(pod, "terminated"))), default=None)


def get_failure(pod: Manifest) -> PodFailure | None:
    """Returns how a pod has failed, unless it was told to stop.

    It has failed once its main container has, although another container may keep it in the phase Running.
    """
    if was_told_to_stop(pod):
        return None
    has_failed, is_restarted = pod["status"].get("phase") == "Failed", pod["spec"].get("restartPolicy") != "Never"
    for status in _list_work_statuses(pod):
        ended = status.get("state", {}).get("terminated")
        if is_restarted and not has_failed:
            is_waiting = "waiting" in status.get("state", {})
            ended = ended or (status.get("lastState", {}).get("terminated") if is_waiting else None)
            is_final = status.get("restartCount", 0) >= MAX_RESTARTS
        else:
            is_final = True
        if ended and ended["exitCode"] and is_final and (has_failed or _is_essential(pod, status["name"])):
            return _build_failure(pod, status["name"], ended)
    return PodFailure(_describe_status(pod, pod["status"]), pod["status"].get("reason", "")) if has_failed else None


def get_crash_loop(pod: Manifest) -> PodFailure | None:
    """Returns the last crash of a main container that keeps crashing, whether or not it is running just now."""
    for status in pod["status"].get("containerStatuses", ()):
        last = status.get("lastState", {}).get("terminated", {})
        at = _finished_at(last) if last.get("exitCode") and status.get("restartCount", 0) >= MAX_RESTARTS else None
        if at and datetime.now(UTC) - at < CRASH_LOOP and status["name"] == main_container_name(pod):
            return _build_failure(pod, status["name"], last)
    return None


def get_pending_message(pod: Manifest) -> str:
    """Returns why a pod has not started, if the scheduler or the kubelet says."""
    reports = [get_condition(pod, "PodScheduled", "False"), *_container_states(pod, "waiting")]
    return next(
        (_describe_status(pod, report) for report in reports if report and report.get("reason") != "SchedulingGated"),
        "",
    )


def is_unschedulable(pod: Manifest) -> bool:
    refusal = get_condition(pod, "PodScheduled", "False")
    return refusal is not None and refusal.get("reason") != "SchedulingGated"


def cannot_pull(pod: Manifest) -> bool:
    return any(state.get("reason") in PULL_FAILURES for state in _container_states(pod, "waiting"))


def lacks_configuration(pod: Manifest) -> bool:
    """Whether the kubelet is waiting for a Secret or a ConfigMap from which a variable comes."""
    return any(state.get("reason") == "CreateContainerConfigError" for state in _container_states(pod, "waiting"))


def was_told_to_stop(pod: Manifest) -> bool:
    """Whether a pod has been deleted or evicted."""
    return is_deleting(pod) or get_condition(pod, "DisruptionTarget") is not None


def _list_work_statuses(pod: Manifest) -> list[Manifest]:
    """Returns the statuses of the init containers, the main one and the others, but not of native sidecars."""
    steps, containers = _list_init_containers(pod), pod["status"].get("containerStatuses", ())
    if len(containers) > 1:
        main = main_container_name(pod)
        containers = sorted(containers, key=lambda status: status["name"] != main)
    return [
        *(status for status in pod["status"].get("initContainerStatuses", ()) if status["name"] in steps),
        *containers,
    ]


def _list_init_containers(pod: Manifest) -> list[str]:
    """Returns the names of the init containers that run to completion, which native sidecars do not."""
    return [each["name"] for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") != "Always"]


def _is_essential(pod: Manifest, container: str) -> bool:
    """Whether a container's failure is the worker's: it is an init container or the main one."""
    return container in (*_list_init_containers(pod), main_container_name(pod))


def _build_failure(pod: Manifest, container: str, ended: Manifest) -> PodFailure:
    code, reason = ended["exitCode"], ended.get("reason", "Error")
    cause = "" if reason == "Error" else f" ({reason})"
    if container in _list_init_containers(pod):
        cause += f" in its init container {container}"
    elif len(pod["spec"]["containers"]) > 1 or pod["spec"].get("initContainers"):
        cause += f" in its container {container}"
    # The runtime's, if the program could not be started; or what the program left in /dev/termination-log.
    details = " ".join(ended.get("message", "").split())
    details = details if len(details) <= MAX_DETAILS_LENGTH else f"…{details[-MAX_DETAILS_LENGTH:]}"
    message = f"{describe_pod(pod)} exited with code {code}{cause}. {details}".strip()
    return PodFailure(message, reason, code, container, _finished_at(ended))


def _finished_at(ended: Manifest) -> datetime | None:
    return datetime.fromisoformat(ended["finishedAt"]) if ended.get("finishedAt") else None


def _describe_status(pod: Manifest, report: Manifest) -> str:
    details = ": ".join(filter(None, (report.get("reason"), report.get("message"))))
    return f"{describe_pod(pod)}: {details or 'no reason given'}"


def _container_states(pod: Manifest, name: str) -> list[Manifest]:
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    return [status["state"][name] for status in statuses if name in status.get("state", {})]
