"""Jobs and their pods, as the state of each run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from scheduling.clusters.base import ObservedRun, Phase
from scheduling.clusters.kubernetes.objects import (
    annotation,
    belongs_to,
    changed_at,
    condition,
    created,
    holds_resources,
    is_deleting,
    is_live,
    label,
    rank,
)
from scheduling.manifests.desired import RunRef
from scheduling.manifests.kueue import QUEUE_LABEL
from scheduling.manifests.names import FINISHED, NOTICE, REFUSED, RUN, WAITING, WORKERS, Manifest, run_name

UNANSWERED = "Waiting for Kueue to admit the job."
LONGEST_DETAILS = 500  # the end is kept, where a chain of errors has its cause
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# These go by themselves once a pod has ended.
PASSING_FINALIZERS = ("batch.kubernetes.io/job-tracking", "kueue.x-k8s.io/managed", "foregroundDeletion", "orphan")


@dataclass(frozen=True)
class State:
    phase: Phase
    message: str = ""
    finished_at: datetime | None = None


def observed_runs(
    jobs: Iterable[Manifest], pods: Iterable[Manifest], owner: str
) -> tuple[dict[str, ObservedRun], list[Manifest]]:
    """The runs by key, and the pods that carry Fairway's labels without being part of one."""
    # Labels travel with a copy of an object, so the name must match too, and the oldest is the original.
    job_of: dict[str, Manifest] = {}
    for job in sorted(jobs, key=created):
        if job["metadata"]["name"] == run_name(owner, label(job, RUN)):
            job_of.setdefault(label(job, RUN), job)

    namespace_of = {key: job["metadata"]["namespace"] for key, job in job_of.items()}
    pods_of = defaultdict(list)
    strays = []
    for pod in sorted(pods, key=created):
        key, namespace = label(pod, RUN), pod["metadata"]["namespace"]
        if key and namespace_of.setdefault(key, namespace) == namespace:
            pods_of[key].append(pod)
        else:
            strays.append(pod)

    refs = (RunRef(key, namespace) for key, namespace in namespace_of.items())
    return {ref.key: _observed_run(ref, job_of.get(ref.key), pods_of[ref.key]) for ref in refs}, strays


def missing_workers(job: Manifest, workers: Sequence[Manifest]) -> int:
    """How many ranks have neither finished nor a live pod."""
    live = {rank(pod) for pod in workers if is_live(pod)}
    return max(0, int(job["spec"]["completions"]) - _exited_zero(job, workers) - len(live))


def early_finishers(jobs: Iterable[Manifest], pods: Iterable[Manifest]) -> Iterator[tuple[Manifest, Manifest]]:
    """Jobs, each with a patch that notes its finished ranks, whose pods may be collected before the rest are done."""
    ended = defaultdict(list)
    for pod in pods:
        if pod["status"].get("phase") == "Succeeded":
            ended[label(pod, RUN)].append(pod)
    for job in jobs:
        ranks = _finished_ranks(job, (pod for pod in ended[label(job, RUN)] if belongs_to(pod, job)))
        noted = " ".join(map(str, sorted(ranks)))
        if noted != annotation(job, FINISHED) and not condition(job, "Complete"):
            yield job, {"metadata": {"annotations": {FINISHED: noted}}}


def _observed_run(ref: RunRef, job: Manifest | None, pods: Sequence[Manifest]) -> ObservedRun:
    if job is None or is_deleting(job):
        state = State(Phase.DELETED, _finalizers(filter(None, (job, *pods))))
    else:
        workers = [pod for pod in pods if belongs_to(pod, job)]
        state = _outcome(job, workers) or _progress(job, workers)
    live = list(filter(is_live, pods))
    return ObservedRun(
        ref=ref,
        phase=state.phase,
        occupied=frozenset(pod["spec"]["nodeName"] for pod in pods if holds_resources(pod)),
        noticed=bool(live) and all(annotation(pod, NOTICE) for pod in live),
        message=state.message,
        finished_at=state.finished_at,
        cannot_pull=any(map(cannot_pull, live)),
        unschedulable=any(map(is_unschedulable, live)),
        may_bind=any(not (pod["spec"].get("nodeName") or pod["spec"].get("schedulingGates")) for pod in live),
    )


def _finalizers(objects: Iterable[Manifest]) -> str:
    """Fairway sets none, and removes nobody else's."""
    for obj in filter(is_deleting, objects):
        meta = obj["metadata"]
        if names := [name for name in meta.get("finalizers", ()) if name not in PASSING_FINALIZERS]:
            return f"The {obj['kind']} {meta['namespace']}/{meta['name']} is held by the finalizer {', '.join(names)}."
    return ""


def _outcome(job: Manifest, workers: Sequence[Manifest]) -> State | None:
    if edit := _edit_of(job):
        return State(Phase.EVICTED, f"Its Job was {edit} outside the portal.")
    cut_short = _exited_zero(job, workers) > len(_finished_ranks(job, workers))
    if (complete := condition(job, "Complete")) and not cut_short:
        return State(Phase.SUCCEEDED, finished_at=changed_at(complete))
    # A worker's own failure says more than the Job's, and is known sooner.
    if failures := [_failure(pod) for pod in workers if failed_by_itself(pod)]:
        return min(failures, key=lambda state: state.finished_at.timestamp() if state.finished_at else float("inf"))
    if failed := condition(job, "FailureTarget") or condition(job, "Failed"):
        message = "A worker's pod was deleted." if failed.get("reason") == "BackoffLimitExceeded" else None
        return State(Phase.FAILED, message or failed.get("message", ""), changed_at(failed))
    if refusal := annotation(job, REFUSED):
        return State(Phase.REJECTED, refusal)
    # No kubelet will end such a pod, and the Job waits for it until Kubernetes' collector comes by.
    if not job["spec"].get("suspend") and any(is_deleting(pod) and not pod["spec"].get("nodeName") for pod in workers):
        return State(Phase.EVICTED, "A worker's pod was deleted before it had a node.")
    return State(Phase.EVICTED) if cut_short else None


def _edit_of(job: Manifest) -> str:
    """What someone has done to it that would leave a part of its gang running, or none."""
    spec = job["spec"]
    workers = annotation(job, WORKERS) or str(spec["completions"])  # a Job from before an upgrade lacks it
    if str(spec["completions"]) == workers and condition(job, "Complete"):
        return ""
    if {str(spec["completions"]), str(spec["parallelism"])} != {workers}:
        return "resized"
    return "suspended" if spec.get("suspend") and not label(job, QUEUE_LABEL) else ""


def _exited_zero(job: Manifest, workers: Sequence[Manifest]) -> int:
    seen = {rank(pod) for pod in workers if pod["status"].get("phase") == "Succeeded"}
    return max(len(seen), int(job["status"].get("succeeded", 0)))  # the count lags; ended pods may be collected


def _finished_ranks(job: Manifest, workers: Iterable[Manifest]) -> set[int]:
    """Kubernetes counts any exit 0 as done. But an evicted pod is marked or removed, and one that finished stays."""
    noted = {int(word) for word in annotation(job, FINISHED).split() if word.isdecimal()}
    ranks = (rank(pod) for pod in workers if pod["status"].get("phase") == "Succeeded" and not _was_told_to_stop(pod))
    return noted | {index for index in ranks if index is not None}


def _progress(job: Manifest, workers: Sequence[Manifest]) -> State:
    if missing := missing_workers(job, workers):
        default = f"Waiting for {missing} of {job['spec']['completions']} pods to be created."
        return State(Phase.PENDING, annotation(job, WAITING) or (UNANSWERED if job["spec"].get("suspend") else default))
    starting = [pod for pod in workers if is_live(pod) and pod["status"].get("phase") != "Running"]
    if starting:
        return State(Phase.PENDING, annotation(job, WAITING) or next(filter(None, map(obstacle, starting)), ""))
    return State(Phase.RUNNING)


def failed_by_itself(pod: Manifest) -> bool:
    """A pod that was evicted is replaced, and one that is being deleted was told to stop."""
    return pod["status"].get("phase") == "Failed" and not _was_told_to_stop(pod)


def _was_told_to_stop(pod: Manifest) -> bool:
    return is_deleting(pod) or condition(pod, "DisruptionTarget") is not None


def exit_of(pod: Manifest) -> tuple[int | None, str, datetime | None]:
    """The code, reason and time of a failed pod. It has no code if the kubelet turned it away, or evicted it."""
    for ended in _container_states(pod, "terminated"):
        if ended["exitCode"]:
            finished_at = datetime.fromisoformat(ended["finishedAt"]) if ended.get("finishedAt") else None
            return ended["exitCode"], ended.get("reason", "Error"), finished_at
    return None, pod["status"].get("reason", ""), None


def _failure(pod: Manifest) -> State:
    code, reason, finished_at = exit_of(pod)
    if code is None:
        return State(Phase.FAILED, _about(pod, pod["status"]))
    cause = "" if reason == "Error" else f" ({reason})"
    # The runtime's, if the program could not be started; or what the program left in /dev/termination-log.
    said = next(ended.get("message", "") for ended in _container_states(pod, "terminated") if ended["exitCode"])
    details = " ".join(said.split())
    details = details if len(details) <= LONGEST_DETAILS else f"…{details[-LONGEST_DETAILS:]}"
    return State(Phase.FAILED, f"Worker {rank(pod)} exited with code {code}{cause}. {details}".strip(), finished_at)


def obstacle(pod: Manifest) -> str:
    """Why a pod has not started, if the scheduler or the kubelet says."""
    reports = [condition(pod, "PodScheduled", "False"), *_container_states(pod, "waiting")]
    return next((_about(pod, report) for report in reports if report and report.get("reason") != "SchedulingGated"), "")


def is_unschedulable(pod: Manifest) -> bool:
    refusal = condition(pod, "PodScheduled", "False")
    return refusal is not None and refusal.get("reason") != "SchedulingGated"


def cannot_pull(pod: Manifest) -> bool:
    return any(state.get("reason") in PULL_FAILURES for state in _container_states(pod, "waiting"))


def _about(pod: Manifest, report: Manifest) -> str:
    details = ": ".join(filter(None, (report.get("reason"), report.get("message"))))
    who = f"Pod {pod['metadata']['name']}" if rank(pod) is None else f"Worker {rank(pod)}"
    return f"{who}: {details or 'no reason given'}"


def _container_states(pod: Manifest, name: str) -> list[Manifest]:
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    return [status["state"][name] for status in statuses if name in status.get("state", {})]
