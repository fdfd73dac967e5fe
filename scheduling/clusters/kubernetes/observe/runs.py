"""Derives the state of each run that Fairway launched from its Job and its pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from scheduling.clusters.base import ObservedRun, Phase
from scheduling.clusters.kubernetes.client.objects import (
    belongs_to,
    get_annotation,
    get_condition,
    get_creation_time,
    get_label,
    get_rank,
    get_uid,
    holds_resources,
    is_deleting,
    is_live,
)
from scheduling.clusters.kubernetes.observe.pod_status import (
    cannot_pull,
    describe_pod,
    get_exit_time,
    get_failure,
    get_pending_message,
    has_finished,
    is_unschedulable,
)
from scheduling.manifests.desired import RunRef
from scheduling.manifests.names import (
    AWAITED,
    FINISHED,
    NOTICE,
    OBJECT,
    REFUSED,
    RELAUNCHED,
    RUN,
    UNCREATED,
    WAITING,
    WORKERS,
    run_name,
)
from scheduling.manifests.tenancy.kueue import QUEUE_LABEL
from scheduling.manifests.workload.ranges import format_ranges, parse_ranges
from scheduling.pods import Manifest

AWAITING_ADMISSION = "Waiting for Kueue to admit the job."
# Finalizers that their controllers remove once a pod has ended.
TRANSIENT_FINALIZERS = ("batch.kubernetes.io/job-tracking", "kueue.x-k8s.io/managed", "foregroundDeletion", "orphan")


@dataclass(frozen=True)
class RunState:
    """A run's phase, with its explanation."""

    phase: Phase
    message: str = ""
    finished_at: datetime | None = None


def observe_portal_runs(
    jobs: Iterable[Manifest], pods: Iterable[Manifest], owner: str, of_operators: Mapping[str, RunState]
) -> dict[str, ObservedRun]:
    """Returns the runs that these Jobs and pods stand for, by key.

    `of_operators` has the state of each run that an operator's object decides, by the uid of its Job.
    """
    # Labels travel with a copy of an object, so the name must match too, and the oldest is the original.
    job_of: dict[str, Manifest] = {}
    for job in sorted(jobs, key=get_creation_time):
        if job["metadata"]["name"] == run_name(owner, get_label(job, RUN)):
            job_of.setdefault(get_label(job, RUN), job)

    namespace_of = {key: job["metadata"]["namespace"] for key, job in job_of.items()}
    pods_of = defaultdict(list)
    for pod in sorted(pods, key=get_creation_time):
        key, namespace = get_label(pod, RUN), pod["metadata"]["namespace"]
        if key and namespace_of.setdefault(key, namespace) == namespace:
            pods_of[key].append(pod)

    refs = (RunRef(key, namespace) for key, namespace in namespace_of.items())
    return {ref.key: _observe_run(ref, job_of.get(ref.key), pods_of[ref.key], of_operators) for ref in refs}


def is_indexed_job(job: Manifest) -> bool:
    """Whether Kubernetes' Job controller creates this run's pods, as it does for one that an earlier version began."""
    return "managedBy" not in job["spec"]


def get_uncreated_ranks(job: Manifest) -> set[int]:
    """Returns the ranks whose pods may still be created."""
    if not is_indexed_job(job):
        return parse_ranges(get_annotation(job, UNCREATED), len(_ranks(job)))
    return set() if get_condition(job, "Complete") or get_condition(job, "Failed") else _ranks(job)


def can_relaunch(job: Manifest, pods: Sequence[Manifest]) -> bool:
    """Whether a launch has left this Job with no pod at all, and it has not been launched a second time yet."""
    if pods or is_deleting(job) or is_indexed_job(job) or get_uncreated_ranks(job) == _ranks(job):
        return False
    return not (_describe_edit(job) or any(get_annotation(job, key) for key in (OBJECT, REFUSED, FINISHED, RELAUNCHED)))


def may_get_late_pods(job: Manifest, workers: Sequence[Manifest]) -> bool:
    """Whether a request to create a pod may still be on its way: a worker has none, or it was sent twice."""
    lacking = _ranks(job) - _finished_ranks(job, workers) - set(map(get_rank, workers))
    return not get_annotation(job, OBJECT) and bool(lacking or get_annotation(job, RELAUNCHED))


def build_finished_rank_patches(
    jobs: Iterable[Manifest], pods: Iterable[Manifest]
) -> Iterator[tuple[Manifest, Manifest]]:
    """Yields Jobs, each with a patch that notes its finished ranks, whose pods may be collected before the rest end."""
    ended = defaultdict(list)
    for pod in filter(has_finished, pods):
        ended[get_label(pod, RUN)].append(pod)
    for job in jobs:
        if own := [pod for pod in ended.get(get_label(job, RUN), ()) if belongs_to(pod, job)]:
            ranks = _finished_ranks(job, own)
            if (noted := format_ranges(ranks)) != get_annotation(job, FINISHED) and not _awaited_ranks(job) <= ranks:
                yield job, {"metadata": {"annotations": {FINISHED: noted}}}


def _observe_run(
    ref: RunRef, job: Manifest | None, pods: Sequence[Manifest], of_operators: Mapping[str, RunState]
) -> ObservedRun:
    if job is None or is_deleting(job):
        state = RunState(Phase.DELETED, _describe_finalizers(filter(None, (job, *pods))))
    else:
        state = of_operators.get(get_uid(job)) or _get_state(job, [pod for pod in pods if belongs_to(pod, job)])
    live = list(filter(is_live, pods))
    return ObservedRun(
        ref=ref,
        phase=state.phase,
        occupied=frozenset(pod["spec"]["nodeName"] for pod in pods if holds_resources(pod)),
        noticed=bool(live) and all(get_annotation(pod, NOTICE) for pod in live),
        message=state.message,
        finished_at=state.finished_at,
        cannot_pull=any(map(cannot_pull, live)),
        unschedulable=any(map(is_unschedulable, live)),
        may_bind=any(not (pod["spec"].get("nodeName") or pod["spec"].get("schedulingGates")) for pod in live),
        replaces_pods=job is not None and get_uid(job) in of_operators,
        can_relaunch=job is not None and can_relaunch(job, pods),
    )


def _describe_finalizers(objects: Iterable[Manifest]) -> str:
    """Returns which finalizer holds up a deletion, or "". Fairway sets no finalizer, and removes nobody else's."""
    for obj in filter(is_deleting, objects):
        meta = obj["metadata"]
        if names := [name for name in meta.get("finalizers", ()) if name not in TRANSIENT_FINALIZERS]:
            return f"The {obj['kind']} {meta['namespace']}/{meta['name']} is held by the finalizer {', '.join(names)}."
    return ""


def _get_state(job: Manifest, workers: Sequence[Manifest]) -> RunState:
    """Returns the state of a run whose pods Fairway creates."""
    finished, awaited = _finished_ranks(job, workers), _awaited_ranks(job)
    if awaited <= finished:
        exits = (get_exit_time(pod) for pod in workers if get_rank(pod) in awaited)
        return RunState(Phase.SUCCEEDED, finished_at=max(filter(None, exits), default=None))
    if failures := list(filter(None, map(get_failure, workers))):
        first = min(failures, key=lambda failure: failure.at.timestamp() if failure.at else float("inf"))
        return RunState(Phase.FAILED, first.message, first.at)
    if refusal := get_annotation(job, REFUSED):
        return RunState(Phase.REJECTED, refusal)
    if edit := _describe_edit(job):
        return RunState(Phase.EVICTED, f"Its Job was {edit} outside the portal.")
    missing = _ranks(job) - finished - {get_rank(pod) for pod in workers if is_live(pod)}
    if stopped := next((pod for pod in workers if get_rank(pod) in missing), None):
        is_evicted = get_condition(stopped, "DisruptionTarget") is not None
        return RunState(
            Phase.EVICTED, "" if is_evicted else f"{describe_pod(stopped)} lost its pod, which was deleted."
        )
    if missing - get_uncreated_ranks(job):
        cause = get_annotation(job, WAITING) or "it was evicted or deleted, or the launch was interrupted."
        return RunState(Phase.EVICTED, f"One of its workers has no pod: {cause}")
    if missing:
        default = f"Waiting for {len(missing)} of {len(_ranks(job))} pods to be created."
        return RunState(
            Phase.PENDING,
            get_annotation(job, WAITING) or (AWAITING_ADMISSION if job["spec"].get("suspend") else default),
        )
    if starting := [pod for pod in workers if is_live(pod) and pod["status"].get("phase") != "Running"]:
        return RunState(
            Phase.PENDING, get_annotation(job, WAITING) or next(filter(None, map(get_pending_message, starting)), "")
        )
    return RunState(Phase.RUNNING)


def _describe_edit(job: Manifest) -> str:
    """Returns "resized" or "suspended" if someone has edited the Job so that it loses quota, or else ""."""
    spec = job["spec"]
    if spec["parallelism"] != spec["completions"]:
        return "resized"
    is_queued = get_label(job, QUEUE_LABEL) and get_uncreated_ranks(job) == _ranks(job)
    return "suspended" if spec.get("suspend") and not is_queued else ""


def _ranks(job: Manifest) -> set[int]:
    return set(range(int(get_annotation(job, WORKERS) or job["spec"]["completions"])))


def _awaited_ranks(job: Manifest) -> set[int]:
    """Returns the ranks that must finish for the run to succeed."""
    return parse_ranges(get_annotation(job, AWAITED), len(_ranks(job))) or _ranks(job)


def _finished_ranks(job: Manifest, workers: Iterable[Manifest]) -> set[int]:
    """Returns the ranks that have exited 0 by themselves, including those whose pods have been deleted since."""
    seen = {index for pod in workers if has_finished(pod) and (index := get_rank(pod)) is not None}
    return seen | parse_ranges(get_annotation(job, FINISHED), len(_ranks(job)))
