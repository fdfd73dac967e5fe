"""What a run leaves for the checks: the cluster's record, the database's rows, and what the API told its users.

Times are in seconds since the epoch.
"""

from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import NamedTuple

PREFIX = "fairway.internal/"
RANK = "batch.kubernetes.io/job-completion-index"
GPU = "nvidia.com/gpu"


class Moment(NamedTuple):
    revision: float  # etcd's, which puts all changes in one exact order
    at: float  # when the record of it arrived


NEVER = Moment(inf, inf)


@dataclass
class Pod:
    job: int
    attempt: int
    rank: int
    team: str
    gpus: int
    created: Moment
    node: str = ""
    admitted: Moment = NEVER  # its scheduling gate was lifted, for that node
    bound: Moment = NEVER
    stopped: Moment = NEVER  # it was deleted or evicted
    lost: Moment = NEVER  # its node died under it
    released: Moment = NEVER  # it ended, or is gone, or can no longer be bound
    removed: Moment = NEVER
    exit_code: int | None = None
    # By its own status.
    scheduled_at: float = inf
    exited_at: float | None = None
    silent_at: float = inf  # by its node's status

    @property
    def over(self):
        """The moment from which the pod runs nothing."""
        return min(self.lost, self.released)

    @property
    def own_exit_code(self):
        """The exit code, if the pod ended before it was told to stop."""
        return self.exit_code if self.released < self.stopped else None


@dataclass
class Job:
    id: int
    key: str
    team: str
    workers: int
    gpus: int
    retries: int
    state: str


@dataclass
class Attempt:
    id: int
    job: int
    nodes: list
    admitted_at: float  # its GPUs are booked from here
    started_at: float  # and billed from here
    running_at: float | None
    ended_at: float | None


@dataclass
class Acknowledgements:
    """What the API answered its clients, which the final state must agree with."""

    accepted: dict = field(default_factory=dict)  # by idempotency key, the ids that were answered
    cancelled: dict = field(default_factory=dict)  # by job, the state that cancelling it answered
    refusals: list = field(default_factory=list)  # status and body
    saves: set = field(default_factory=set)


@dataclass
class History:
    node_gpus: int
    limits: dict  # by team or department
    parents: dict
    acks: Acknowledgements
    jobs: list
    attempts: list
    checkpoints: set
    pods: list
    usage: dict  # by job, the GPU-seconds that the API reports
    cycles: list  # when each one that reached the cluster ended
    deleted_by_hand: set = field(default_factory=set)  # the jobs that had an object deleted by a fault
    leftovers: list = field(default_factory=list)  # objects and rows that belong to no unfinished job
    unrestored: list = field(default_factory=list)  # namespace policies that are not as they were before the faults
    errors: list = field(default_factory=list)  # the exceptions with which tasks ended, as the workers logged them


def pods_in(changes):
    """Builds each pod's history from the ordered changes to pods and nodes.

    A change is its moment, its etcd key, and the object, or None if that was removed.
    """
    pods, present, dead = [], {}, {}
    for moment, key, obj in changes:
        kind, *_, name = key.split("/")[2:]
        if kind == "minions":  # as etcd calls nodes
            ready = next((each for each in obj["status"]["conditions"] if each["type"] == "Ready"), {}) if obj else {}
            if ready.get("status") == "True":
                dead.pop(name, None)
            else:
                stamp = ready.get("lastTransitionTime")
                dead.setdefault(name, datetime.fromisoformat(stamp).timestamp() if stamp else moment.at)
        elif obj is None:
            pod = present.pop(key)
            pod.removed, pod.released = moment, min(pod.released, moment)
        else:
            if key not in present:
                pods.append(present.setdefault(key, _new_pod(obj, moment)))
            _follow(present[key], obj, moment)
        for pod in present.values():
            if pod.node in dead and pod.bound <= moment < pod.released and pod.lost == NEVER:
                pod.lost, pod.silent_at = moment, dead[pod.node]
    return pods


def _new_pod(obj, moment):
    labels, gpus = obj["metadata"]["labels"], obj["spec"]["containers"][0]["resources"]["limits"][GPU]
    job, attempt, rank = int(labels[f"{PREFIX}job"]), int(labels[f"{PREFIX}run"][1:]), int(labels[RANK])
    return Pod(job, attempt, rank, obj["metadata"]["namespace"].removeprefix("team-"), int(gpus), moment)


def _follow(pod, obj, moment):
    spec, status = obj["spec"], obj["status"]
    if not spec.get("schedulingGates"):
        pinned = spec.get("nodeSelector", {}).get("kubernetes.io/hostname", "").replace("host", "node")
        pod.node, pod.admitted = spec.get("nodeName", pinned), min(pod.admitted, moment)
    if spec.get("nodeName"):
        pod.bound = min(pod.bound, moment)
    conditions = {each["type"]: each for each in status.get("conditions", ()) if each["status"] == "True"}
    if "PodScheduled" in conditions:
        pod.scheduled_at = datetime.fromisoformat(conditions["PodScheduled"]["lastTransitionTime"]).timestamp()
    if "DisruptionTarget" in conditions or "deletionTimestamp" in obj["metadata"]:
        pod.stopped = min(pod.stopped, moment)
    if status["phase"] in ("Succeeded", "Failed") or ("deletionTimestamp" in obj["metadata"] and pod.bound == NEVER):
        pod.released = min(pod.released, moment)
    if obj["metadata"].get("deletionGracePeriodSeconds") == 0 and pod.exit_code is None:  # it is removed by force
        pod.exited_at = datetime.fromisoformat(obj["metadata"]["deletionTimestamp"]).timestamp()
    for container in status.get("containerStatuses", ()):
        if ended := container["state"].get("terminated"):
            pod.exit_code, pod.exited_at = ended["exitCode"], datetime.fromisoformat(ended["finishedAt"]).timestamp()
        elif pod.stopped == NEVER:
            pod.lost = NEVER  # it was bound to a dead node, and has started now that the node is back
