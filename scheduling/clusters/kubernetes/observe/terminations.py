"""Remembers how pods and Workloads ended, from informers' events.

A time to live, a drain or a node's removal can delete one before any cycle has seen its end. Its job would then look
evicted or deleted, and be run again or called failed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from threading import Lock

from scheduling.clusters.base import Phase
from scheduling.clusters.kubernetes.adopt import pod_sets
from scheduling.clusters.kubernetes.adopt.runs import get_outcome
from scheduling.clusters.kubernetes.client.objects import (
    belongs_to,
    get_label,
    get_uid,
    has_ended,
    is_deleting,
    is_run_by,
    strip_unused_fields,
)
from scheduling.clusters.kubernetes.observe.pod_status import get_exit_time, get_failure, has_finished, was_told_to_stop
from scheduling.clusters.kubernetes.observe.runs import RunState
from scheduling.manifests.names import ADOPTED, RUN
from scheduling.pods import Manifest

MAX_RUNS = 2000  # a run is forgotten at its stop, but another process may be the one to stop it


@dataclass
class _Run:
    """What the tracker has seen of one run."""

    ended: dict[str, Manifest] = field(default_factory=dict)  # by uid, the pods that ended by themselves
    stopped: set[str] = field(default_factory=set)  # the uids of those that were seen being deleted or evicted
    workload: Manifest | None = None  # once it has finished or gone, if the job was made with kubectl


class TerminationTracker:
    """The ended pods and Workloads of one portal's runs. Events may come in any order."""

    def __init__(self, owner: str) -> None:
        self._owner, self._lock = owner, Lock()
        self._runs: dict[str, _Run] = {}

    def on_pod(self, pod: Manifest) -> None:
        if is_run_by(pod, self._owner):
            if was_told_to_stop(pod):
                self._get_run(pod).stopped.add(get_uid(pod))
            elif has_ended(pod):
                self._get_run(pod).ended[get_uid(pod)] = strip_unused_fields(pod)

    def on_workload(self, workload: Manifest, is_gone: bool) -> None:
        if get_label(workload, ADOPTED) == self._owner and (is_gone or is_deleting(workload) or get_outcome(workload)):
            self._get_run(workload).workload = strip_unused_fields(workload)

    def ended_by_itself(self, pod: Manifest) -> bool:
        """Whether the pod was seen to end before anything told it to stop."""
        return (run := self._runs.get(get_label(pod, RUN))) is not None and get_uid(pod) in run.ended

    def restore_pods(self, listed: Sequence[Manifest], jobs: Iterable[Manifest]) -> Sequence[Manifest]:
        """Returns the listed pods with each ended one as it was at its end, and those that these Jobs have lost since.

        An operator's pods are not put back, since it deletes those that it replaces.
        """
        runs = ((job, self._runs.get(get_label(job, RUN))) for job in jobs if not is_deleting(job))
        if not (ended := [(job, pod) for job, run in runs if run for pod in list(run.ended.values())]):
            return listed
        found = {get_uid(pod): pod for pod in listed}
        found |= {get_uid(pod): pod for job, pod in ended if get_uid(pod) in found or belongs_to(pod, job)}
        return list(found.values())

    def get_outcome(self, key: str) -> RunState | None:
        """Returns how a job that was made with kubectl had ended when it was deleted, if it had.

        With a time to live of 0 it can go before Kueue has seen its end. Then its pods tell, if none was cut short.
        """
        if (run := self._runs.get(key)) is None or run.workload is None:
            return None
        if (outcome := get_outcome(run.workload)) or run.stopped - run.ended.keys():
            return outcome
        pods = list(run.ended.values())
        if sum(map(has_finished, pods)) >= sum(map(pod_sets.count_pods, pod_sets.list_pod_sets(run.workload))):
            return RunState(Phase.SUCCEEDED, finished_at=max(filter(None, map(get_exit_time, pods)), default=None))
        failure = next(filter(None, map(get_failure, reversed(pods))), None)
        return RunState(Phase.FAILED, failure.message, failure.at) if failure else None

    def forget(self, key: str) -> None:
        with self._lock:
            self._runs.pop(key, None)

    def _get_run(self, obj: Manifest) -> _Run:
        with self._lock:
            if len(self._runs) > MAX_RUNS:
                del self._runs[next(iter(self._runs))]
            return self._runs.setdefault(get_label(obj, RUN), _Run())
