"""Letting a job that was made with kubectl through Kueue, on the engine's nodes, and stopping it again.

The job is its author's: Fairway changes only its queue label, its Workload and the labels of nodes, and keeps its
token in a Secret.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from scheduling.clusters.base import ClusterUnavailable, LaunchRejected
from scheduling.clusters.kubernetes.adopt import pod_sets, role_pins
from scheduling.clusters.kubernetes.adopt.submissions import KINDS, is_loose, is_misdirected, is_submission
from scheduling.clusters.kubernetes.client.api import EVENTS, JOBS, NODES, PODS, SECRETS, WORKLOADS, Api
from scheduling.clusters.kubernetes.client.connection import Conflict, Refused
from scheduling.clusters.kubernetes.client.objects import (
    annotation,
    condition,
    grace_to_send,
    has_ended,
    is_active,
    is_deleting,
    label,
    owners,
    uid,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.launch.admission import answer
from scheduling.clusters.kubernetes.launch.job import QUOTA_FULL, record, will_pass
from scheduling.manifests.autoscaling import consumer_annotations
from scheduling.manifests.desired import PlacedRole, RunRef, Source, Workload
from scheduling.manifests.names import (
    ACTIVATED,
    ADOPTED,
    DEACTIVATED,
    GPU,
    GRANT,
    JOB,
    OWNER,
    REFUSED,
    ROLE,
    RUN,
    SAFE_TO_EVICT,
    TURNED_AWAY,
    VARIABLES,
    WAITING,
    Manifest,
    node_run_label,
    timestamp,
)
from scheduling.manifests.tenancy import kueue
from scheduling.manifests.workload import checkpoints
from scheduling.pods.kinds import LEADER_WORKER_SET

DEACTIVATE = {"spec": {"active": False}}
KUEUES_TURN = timedelta(seconds=30)  # a job that it has not suspended by then has its pods deleted
NO_NOTES = dict.fromkeys((ACTIVATED, DEACTIVATED, REFUSED, WAITING))


class KueueIntake:
    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self._api, self._config = api, config

    def is_waiting(self, source: Source) -> bool:
        return (workload := _find(self._api, source)) is not None and is_submission(
            workload, self._config.gpu_resources
        )

    def hold(self, source: Source) -> None:
        if (workload := _find(self._api, source)) and is_loose(workload):
            with suppress(Refused):
                self._api.patch_unless_changed(workload, DEACTIVATE)

    def let_through(self, source: Source) -> None:
        workload = _find(self._api, source)
        if workload and is_misdirected(workload, self._config.gpu_resources):
            with suppress(Refused):
                if condition(workload, "QuotaReserved"):  # in a pool's queue, where it takes no GPU
                    answer(self._api, workload, self._config)
                elif condition(workload, "QuotaReserved", "False"):
                    _label_queue(self._api, workload, kueue.INTAKE_LOCAL_QUEUE)

    def turn_away(self, source: Source, message: str) -> None:
        workload = _find(self._api, source)
        if workload and not (annotation(workload, TURNED_AWAY) or condition(workload, "Finished")):
            with suppress(Refused):
                self._api.patch(workload, {"metadata": {"annotations": {TURNED_AWAY: message}}, **DEACTIVATE})
                self._api.create(_event(workload, message))


class AdoptedLaunch:
    """One step of a launch. As with a portal job, each starts from what the cluster holds."""

    def __init__(self, api: Api, config: KubernetesConfig, attempt: Workload, hostnames: Mapping[str, str]) -> None:
        self.api, self.config, self.attempt, self.hostnames = api, config, attempt, hostnames
        self.labels = {ADOPTED: config.owner, RUN: attempt.ref.key}

    def step(self, source: Source) -> None:
        workload = _find(self.api, source)
        if workload is None or not is_submission(workload, self.config.gpu_resources):
            if workload and label(workload, RUN) == self.attempt.ref.key:
                return  # it has just ended, which the next observation shows
            raise LaunchRejected(f"The {source.kind} {source.name} was deleted or changed.")
        if label(workload, RUN) != self.attempt.ref.key and not self._mark(workload):
            return
        if label(workload, RUN) == self.attempt.ref.key and annotation(workload, REFUSED):
            return
        try:
            if label(workload, RUN) != self.attempt.ref.key or not annotation(workload, ACTIVATED):
                self._send_to_its_queue(workload)
            elif is_active(workload):
                record(self.api, workload, WAITING, self._answer(workload))
        except Conflict:
            pass
        except Refused as refusal:
            record(self.api, workload, WAITING if will_pass(refusal) else REFUSED, str(refusal))

    def _placed(self, workload: Manifest) -> Iterator[tuple[Manifest, PlacedRole]]:
        """Yields each pod set with its role. A job that was stored without roles has one, for all its GPU pods."""
        roles, first = {role.name: role for role in self.attempt.roles}, self.attempt.roles[0]
        for found in pod_sets.with_pods(workload):
            if found["name"] in roles or pod_sets.wants_gpus(found, self.config.gpu_resources):
                yield found, roles.get(found["name"], first)

    def _mark(self, workload: Manifest) -> bool:
        """Makes the Workload this attempt's, once it holds no quota. Raises if it has outgrown the engine's plan."""
        if condition(workload, "QuotaReserved"):
            self.api.patch(workload, DEACTIVATE)
            return False
        counts = Counter[str]()
        for found, role in self._placed(workload):
            counts[role.name] += pod_sets.count(found)
            fits = pod_sets.gpus(found, self.config.gpu_resources) <= Counter({role.resource: role.gpus})
            if not fits or counts[role.name] > len(role.nodes):
                raise LaunchRejected("It was made larger just as it was placed.")
        grant = {} if owners(workload)[0]["kind"] == PODS.name else self._try_pods(workload)
        if self.attempt.attempt > 1 and owners(workload)[0]["kind"] not in (JOBS.name, PODS.name):
            self._remove_stale_jobs()
        meta = {"labels": self.labels | grant, "annotations": NO_NOTES}
        return self.api.patch_unless_changed(workload, {"metadata": meta})

    def _remove_stale_jobs(self) -> None:
        """Deletes the suspended Jobs that its operator kept from an earlier attempt, so that it makes them again.

        JobSet adds a new node selector to a Job's old one, and no node would match both.
        """
        namespace = self.attempt.ref.namespace
        for job in self.api.list(JOBS, namespace, labels=f"!{OWNER}"):
            is_its_own = label({"metadata": {}, **job["spec"]["template"]}, JOB) == str(self.attempt.job_id)
            if is_its_own and owners(job) and job["spec"].get("suspend") and not condition(job, "Complete"):
                self.api.delete_all(
                    JOBS, namespace, labels=f"!{OWNER}", fields=f"metadata.name={job['metadata']['name']}"
                )

    def _try_pods(self, workload: Manifest) -> dict[str, str]:
        """Returns the label of the pool's grant if the job's pods need it. Raises if they would be refused anyway.

        A job that has the label can no longer be edited by its author, so one that needs no grant gets none.
        """
        needed, has_pods = {}, owners(workload)[0]["kind"] == LEADER_WORKER_SET.name  # which no label can reach in time
        for found, role in self._placed(workload):
            refusal = self._refusal(found, role, {})
            if refusal and not has_pods and (pool := label(role.template, GRANT)):
                needed[GRANT] = pool
                refusal = self._refusal(found, role, needed)
            if refusal:
                raise (ClusterUnavailable if will_pass(refusal) else LaunchRejected)(str(refusal))
        return needed

    def _refusal(self, pod_set: Manifest, role: PlacedRole, grant: Mapping[str, str]) -> Refused | None:
        meta = {"generateName": "probe-", "namespace": self.attempt.ref.namespace, "labels": {**self.labels, **grant}}
        spec = pod_set["template"]["spec"] | {"nodeSelector": self._selector(role)}
        try:
            self.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}, dry_run=True)
        except Refused as refusal:
            # An operator fills in what its templates lack, so only a policy's refusal counts, not "invalid".
            if "is forbidden" in str(refusal) and QUOTA_FULL not in str(refusal):
                return refusal
        return None

    def _selector(self, role: PlacedRole) -> dict[str, str]:
        return role_pins.selector(self.attempt, role, self.config.owner, self.hostnames)

    def _send_to_its_queue(self, workload: Manifest) -> None:
        self._label_nodes(role_pins.node_labels(self.attempt, self.config.owner, {}))
        if self.attempt.checkpoint:
            self._give_token()
        queue = kueue.local_queue_name(self.attempt.pool)
        _label_queue(self.api, workload, queue)
        # Kueue copies the label to the Workload, but not to one that it has evicted.
        notes = {ACTIVATED: timestamp(datetime.now(UTC))}
        self.api.patch(workload, {"metadata": {"annotations": notes}, "spec": {"queueName": queue, "active": True}})

    def _give_token(self) -> None:
        """Adds the attempt's token to the namespace's Secret, and removes those of attempts that are over."""
        ref, owner = self.attempt.ref, self.config.owner
        secret = checkpoints.secret(owner, ref, self.attempt.token)
        if (held := self.api.get(SECRETS, checkpoints.SECRET, ref.namespace)) is None:
            self.api.create(secret)
            return
        marked = self.api.list(WORKLOADS, ref.namespace, labels=f"{ADOPTED}={owner}")
        live = {checkpoints.token_key(label(workload, RUN)) for workload in marked}
        ended = [key for key in held.get("data", ()) if key.startswith(checkpoints.token_key("")) and key not in live]
        self.api.patch(secret, {"data": dict.fromkeys(ended) | secret["data"]})

    def _label_nodes(self, labels: Mapping[str, Mapping[str, str]]) -> None:
        for node, its_own in labels.items():
            self.api.patch(_stub("v1", "Node", node), {"metadata": {"labels": its_own}})

    def _open_shared_nodes(self) -> None:
        """Labels each node that roles share, as the pods before it are bound."""
        attempt, owner = self.attempt, self.config.owner
        at_first = role_pins.node_labels(attempt, owner, {})
        if at_first != role_pins.node_labels(attempt, owner, {role.name: len(role.nodes) for role in attempt.roles}):
            pods = self.api.list(PODS, attempt.ref.namespace, labels=f"{ADOPTED}={owner},{RUN}={attempt.ref.key}")
            bound = Counter(label(pod, ROLE) for pod in pods if pod["spec"].get("nodeName"))
            by_now = role_pins.node_labels(attempt, owner, bound)
            self._label_nodes({node: labels for node, labels in by_now.items() if labels != at_first.get(node)})

    def _answer(self, workload: Manifest) -> str:
        if condition(workload, "Admitted"):
            self._open_shared_nodes()
            return ""
        grant = label(workload, GRANT)
        placed = {found["name"]: self._update(found, role, grant) for found, role in self._placed(workload)}
        updates = [{"name": found["name"], **placed.get(found["name"], {})} for found in workload["spec"]["podSets"]]
        return answer(self.api, workload, self.config, updates, datetime.fromisoformat(annotation(workload, ACTIVATED)))

    def _update(self, pod_set: Manifest, role: PlacedRole, grant: str) -> Manifest:
        """Returns what Kueue is to add to the pods of a role."""
        labels = {**self.labels, JOB: str(self.attempt.job_id), ROLE: role.name}
        annotations = consumer_annotations(self.attempt.booking, self.config.owner) if role.gpus else {}
        if not annotation(pod_sets.marks(pod_set), SAFE_TO_EVICT):  # Kueue refuses to change the author's value
            annotations[SAFE_TO_EVICT] = "false"
        if self.attempt.checkpoint:
            annotations[VARIABLES] = checkpoints.variables_annotation(self.attempt, role)
        return {
            "labels": labels | ({GRANT: grant} if grant and role.gpus else {}),
            "nodeSelector": self._selector(role),
            "tolerations": [{"key": key, "operator": "Exists"} for key in dict.fromkeys((GPU, role.resource))],
            **({"annotations": annotations} if annotations else {}),
        }


def stop_adopted(api: Api, owner: str, ref: RunRef, grace_s: int) -> None:
    """Kueue suspends the job, which costs it none of its own retries. Each call takes the clean-up a step further."""
    run = f"{ADOPTED}={owner},{RUN}={ref.key}"
    workloads = list(api.list(WORKLOADS, ref.namespace, labels=run))
    unfinished = [found for found in workloads if not (condition(found, "Finished") or is_deleting(found))]
    now = datetime.now(UTC)
    for workload in unfinished:
        if is_active(workload) or not annotation(workload, DEACTIVATED):
            api.patch(workload, {"metadata": {"annotations": {DEACTIVATED: timestamp(now)}}, **DEACTIVATE})
    is_kueues_turn = any(
        (is_active(found) or condition(found, "QuotaReserved"))
        and (annotation(found, DEACTIVATED) or timestamp(now)) > timestamp(now - KUEUES_TURN)
        for found in unfinished
    )
    pods = [pod for pod in api.list(PODS, ref.namespace, labels=run) if not has_ended(pod)]
    for pod in pods:
        if (is_deleting(pod) or not is_kueues_turn) and (grace := grace_to_send(pod, grace_s)):
            api.delete(pod, grace)
    if pods or is_kueues_turn:
        return
    for node in api.list(NODES, labels=node_run_label(owner, ref.key)):
        keys = [key for key in node["metadata"]["labels"] if role_pins.is_of_run(key, owner, ref.key)]
        api.patch(node, {"metadata": {"labels": dict.fromkeys(keys)}})
    for workload in workloads:
        marks = {"labels": dict.fromkeys((ADOPTED, RUN, GRANT)), "annotations": NO_NOTES}
        api.patch_unless_changed(workload, {"metadata": marks})


def _label_queue(api: Api, workload: Manifest, queue: str) -> None:
    """Puts the queue's name on the job itself, from which Kueue takes it."""
    for owner in owners(workload):
        if (owner["apiVersion"], owner["kind"]) in KINDS:
            job = _stub(owner["apiVersion"], owner["kind"], owner["name"], workload["metadata"]["namespace"])
            api.patch(job, {"metadata": {"labels": {kueue.QUEUE_LABEL: queue}}})


def _find(api: Api, source: Source) -> Manifest | None:
    workload = api.get(WORKLOADS, source.workload, source.namespace)
    return workload if workload and uid(workload) == source.uid else None


def _stub(api_version: str, kind: str, name: str, namespace: str = "") -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}


def _event(workload: Manifest, message: str) -> Manifest:
    """On the job itself, where `kubectl describe` shows it."""
    meta = workload["metadata"]
    about = next(iter(owners(workload)), {**workload, **meta})
    return {
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.name,
        "metadata": {"generateName": "fairway-", "namespace": meta["namespace"]},
        "involvedObject": {
            "namespace": meta["namespace"],
            **{k: about[k] for k in ("apiVersion", "kind", "name", "uid")},
        },
        "type": "Warning",
        "reason": "NotScheduled",
        "message": message,
        "source": {"component": "fairway"},
        **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp(datetime.now(UTC))),
    }
