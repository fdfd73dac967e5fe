"""Admits a job that was created with kubectl through Kueue, on the nodes that the engine chose, and stops it again.

The job stays its author's. Fairway changes only its queue label, its Workload and the labels of nodes, and keeps its
token in a Secret.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from scheduling.clusters.base import ClusterUnavailable, LaunchRejected
from scheduling.clusters.kubernetes.adopt import node_selectors, pod_sets
from scheduling.clusters.kubernetes.adopt.kubectl_jobs import (
    ADOPTABLE_KINDS,
    bypasses_engine,
    is_in_wrong_queue,
    is_kubectl_gpu_job,
)
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Conflict, Refused
from scheduling.clusters.kubernetes.client.kinds import EVENTS, JOBS, NODES, PODS, SECRETS, WORKLOADS
from scheduling.clusters.kubernetes.client.objects import (
    compute_delete_grace,
    get_annotation,
    get_condition,
    get_label,
    get_owners,
    get_uid,
    has_ended,
    is_active,
    is_deleting,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.launch.admission import answer_admission_check
from scheduling.clusters.kubernetes.launch.job import QUOTA_FULL, is_transient, record_message
from scheduling.manifests.autoscaling import consumer_annotations
from scheduling.manifests.desired import PlacedRole, RunRef, Source, Workload
from scheduling.manifests.names import (
    ACTIVATED,
    ADOPTED,
    DEACTIVATED,
    GRANT,
    JOB,
    OWNER,
    REFUSED,
    REJECTED,
    ROLE,
    RUN,
    SAFE_TO_EVICT,
    VARIABLES,
    WAITING,
    format_timestamp,
    gpu_tolerations,
    node_run_label,
)
from scheduling.manifests.tenancy import kueue
from scheduling.manifests.workload import checkpoints
from scheduling.pods import Manifest
from scheduling.pods.kinds import LEADER_WORKER_SET

DEACTIVATE = {"spec": {"active": False}}
SUSPEND_TIMEOUT = timedelta(seconds=30)  # if Kueue has not suspended a job by then, Fairway deletes its pods
CLEARED_ANNOTATIONS = dict.fromkeys((ACTIVATED, DEACTIVATED, REFUSED, WAITING))


class KueueIntake:
    """The `Intake` protocol on Kueue's Workloads."""

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self._api, self._config = api, config

    def is_waiting(self, source: Source) -> bool:
        return (workload := _get_workload(self._api, source)) is not None and is_kubectl_gpu_job(
            workload, self._config.gpu_resources
        )

    def hold(self, source: Source) -> None:
        if (workload := _get_workload(self._api, source)) and bypasses_engine(workload):
            with suppress(Refused):
                self._api.patch_unless_changed(workload, DEACTIVATE)

    def admit_without_gpus(self, source: Source) -> None:
        workload = _get_workload(self._api, source)
        if workload and is_in_wrong_queue(workload, self._config.gpu_resources):
            with suppress(Refused):
                if get_condition(workload, "QuotaReserved"):  # in a pool's queue, where it takes no GPU
                    answer_admission_check(self._api, workload, self._config)
                elif get_condition(workload, "QuotaReserved", "False"):
                    _set_queue_label(self._api, workload, kueue.INTAKE_LOCAL_QUEUE)

    def reject(self, source: Source, message: str) -> None:
        workload = _get_workload(self._api, source)
        if workload and not (get_annotation(workload, REJECTED) or get_condition(workload, "Finished")):
            with suppress(Refused):
                self._api.patch(workload, {"metadata": {"annotations": {REJECTED: message}}, **DEACTIVATE})
                self._api.create(_build_rejection_event(workload, message))


class AdoptedLaunch:
    """One step of launching a job that was created with kubectl. Each step starts from the cluster's live state."""

    def __init__(self, api: Api, config: KubernetesConfig, attempt: Workload, hostnames: Mapping[str, str]) -> None:
        self.api, self.config, self.attempt, self.hostnames = api, config, attempt, hostnames
        self.labels = {ADOPTED: config.owner, RUN: attempt.ref.key}

    def step(self, source: Source) -> None:
        """Takes the next of three steps: claim the Workload, move it to its pool's queue, admit it."""
        workload = _get_workload(self.api, source)
        if workload is None or not is_kubectl_gpu_job(workload, self.config.gpu_resources):
            if workload and get_label(workload, RUN) == self.attempt.ref.key:
                return  # it has just ended, which the next observation shows
            raise LaunchRejected(f"The {source.kind} {source.name} was deleted or changed.")
        if get_label(workload, RUN) != self.attempt.ref.key and not self._claim(workload):
            return
        if get_label(workload, RUN) == self.attempt.ref.key and get_annotation(workload, REFUSED):
            return
        try:
            if get_label(workload, RUN) != self.attempt.ref.key or not get_annotation(workload, ACTIVATED):
                self._enqueue(workload)
            elif is_active(workload):
                record_message(self.api, workload, WAITING, self._admit(workload))
        except Conflict:
            pass
        except Refused as refusal:
            record_message(self.api, workload, WAITING if is_transient(refusal) else REFUSED, str(refusal))

    def _pair_pod_sets(self, workload: Manifest) -> Iterator[tuple[Manifest, PlacedRole]]:
        """Yields each pod set with its role. A job that was stored without roles has one, for all its GPU pods."""
        roles, first = {role.name: role for role in self.attempt.roles}, self.attempt.roles[0]
        for found in pod_sets.list_pod_sets(workload):
            if found["name"] in roles or pod_sets.requests_gpus(found, self.config.gpu_resources):
                yield found, roles.get(found["name"], first)

    def _claim(self, workload: Manifest) -> bool:
        """Labels the Workload with this attempt once it holds no quota, and returns whether it did.

        Raises LaunchRejected if the job has grown beyond the engine's plan.
        """
        if get_condition(workload, "QuotaReserved"):
            self.api.patch(workload, DEACTIVATE)
            return False
        counts = Counter[str]()
        for found, role in self._pair_pod_sets(workload):
            counts[role.name] += pod_sets.count_pods(found)
            fits = pod_sets.count_gpus(found, self.config.gpu_resources) <= Counter({role.resource: role.gpus})
            if not fits or counts[role.name] > len(role.nodes):
                raise LaunchRejected("It was made larger just as it was placed.")
        grant = {} if get_owners(workload)[0]["kind"] == PODS.name else self._dry_run_pods(workload)
        if self.attempt.attempt > 1 and get_owners(workload)[0]["kind"] not in (JOBS.name, PODS.name):
            self._remove_stale_jobs()
        meta = {"labels": self.labels | grant, "annotations": CLEARED_ANNOTATIONS}
        return self.api.patch_unless_changed(workload, {"metadata": meta})

    def _remove_stale_jobs(self) -> None:
        """Deletes the suspended Jobs that its operator kept from an earlier attempt, so that it makes them again.

        JobSet adds a new node selector to a Job's old one, and no node would match both.
        """
        namespace = self.attempt.ref.namespace
        for job in self.api.list(JOBS, namespace, labels=f"!{OWNER}"):
            is_own = get_label({"metadata": {}, **job["spec"]["template"]}, JOB) == str(self.attempt.job_id)
            if is_own and get_owners(job) and job["spec"].get("suspend") and not get_condition(job, "Complete"):
                self.api.delete_all(
                    JOBS, namespace, labels=f"!{OWNER}", fields=f"metadata.name={job['metadata']['name']}"
                )

    def _dry_run_pods(self, workload: Manifest) -> dict[str, str]:
        """Dry-runs a pod of each role, and returns the pool's grant label if they need it.

        Raises if they are refused even with the label. A job that has it can no longer be edited by its author, so one
        that needs no grant gets none.
        """
        needed = {}
        # A LeaderWorkerSet's pods exist before its admission, so no label can reach them in time.
        has_pods = get_owners(workload)[0]["kind"] == LEADER_WORKER_SET.name
        for found, role in self._pair_pod_sets(workload):
            refusal = self._probe(found, role, {})
            if refusal and not has_pods and (pool := get_label(role.template, GRANT)):
                needed[GRANT] = pool
                refusal = self._probe(found, role, needed)
            if refusal:
                raise (ClusterUnavailable if is_transient(refusal) else LaunchRejected)(str(refusal))
        return needed

    def _probe(self, pod_set: Manifest, role: PlacedRole, grant: Mapping[str, str]) -> Refused | None:
        """Returns an admission policy's refusal of a dry run of the role's pod, or None."""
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
        return node_selectors.build_selector(self.attempt, role, self.config.owner, self.hostnames)

    def _enqueue(self, workload: Manifest) -> None:
        """Labels the nodes, stores the token, and activates the Workload in its pool's LocalQueue."""
        self._label_nodes(node_selectors.build_node_labels(self.attempt, self.config.owner, {}))
        if self.attempt.checkpoint:
            self._give_token()
        queue = kueue.local_queue_name(self.attempt.pool)
        _set_queue_label(self.api, workload, queue)
        # Kueue copies the label to the Workload, but not to one that it has evicted.
        annotations = {ACTIVATED: format_timestamp(datetime.now(UTC))}
        self.api.patch(
            workload, {"metadata": {"annotations": annotations}, "spec": {"queueName": queue, "active": True}}
        )

    def _give_token(self) -> None:
        """Adds the attempt's token to the namespace's Secret, and removes those of attempts that are over."""
        ref, owner = self.attempt.ref, self.config.owner
        secret = checkpoints.secret(owner, ref, self.attempt.token)
        if (held := self.api.get(SECRETS, checkpoints.SECRET, ref.namespace)) is None:
            self.api.create(secret)
            return
        marked = self.api.list(WORKLOADS, ref.namespace, labels=f"{ADOPTED}={owner}")
        live = {checkpoints.token_key(get_label(workload, RUN)) for workload in marked}
        ended = [key for key in held.get("data", ()) if key.startswith(checkpoints.token_key("")) and key not in live]
        self.api.patch(secret, {"data": dict.fromkeys(ended) | secret["data"]})

    def _label_nodes(self, labels: Mapping[str, Mapping[str, str]]) -> None:
        for node, own in labels.items():
            self.api.patch(_build_stub("v1", "Node", node), {"metadata": {"labels": own}})

    def _label_shared_nodes(self) -> None:
        """Labels each node that roles share, once the role's pods on its earlier nodes are bound."""
        attempt, owner = self.attempt, self.config.owner
        at_first = node_selectors.build_node_labels(attempt, owner, {})
        all_bound = {role.name: len(role.nodes) for role in attempt.roles}
        if at_first != node_selectors.build_node_labels(attempt, owner, all_bound):
            pods = self.api.list(PODS, attempt.ref.namespace, labels=f"{ADOPTED}={owner},{RUN}={attempt.ref.key}")
            bound = Counter(get_label(pod, ROLE) for pod in pods if pod["spec"].get("nodeName"))
            by_now = node_selectors.build_node_labels(attempt, owner, bound)
            self._label_nodes({node: labels for node, labels in by_now.items() if labels != at_first.get(node)})

    def _admit(self, workload: Manifest) -> str:
        """Answers Fairway's admission check with each role's placement. Returns what the job now waits for."""
        if get_condition(workload, "Admitted"):
            self._label_shared_nodes()
            return ""
        grant = get_label(workload, GRANT)
        placed = {
            found["name"]: self._build_pod_set_update(found, role, grant)
            for found, role in self._pair_pod_sets(workload)
        }
        updates = [{"name": found["name"], **placed.get(found["name"], {})} for found in workload["spec"]["podSets"]]
        return answer_admission_check(
            self.api, workload, self.config, updates, datetime.fromisoformat(get_annotation(workload, ACTIVATED))
        )

    def _build_pod_set_update(self, pod_set: Manifest, role: PlacedRole, grant: str) -> Manifest:
        """Returns the labels, annotations, selector and tolerations that Kueue is to add to a role's pods."""
        labels = {**self.labels, JOB: str(self.attempt.job_id), ROLE: role.name}
        annotations = consumer_annotations(self.attempt.booking, self.config.owner) if role.gpus else {}
        # Kueue refuses to change the author's value.
        if not get_annotation(pod_sets.get_pod_metadata(pod_set), SAFE_TO_EVICT):
            annotations[SAFE_TO_EVICT] = "false"
        if self.attempt.checkpoint:
            annotations[VARIABLES] = checkpoints.variables_annotation(self.attempt, role)
        return {
            "labels": labels | ({GRANT: grant} if grant and role.gpus else {}),
            "nodeSelector": self._selector(role),
            "tolerations": gpu_tolerations(role.resource),
            **({"annotations": annotations} if annotations else {}),
        }


def stop_adopted(api: Api, owner: str, ref: RunRef, grace_s: int) -> None:
    """Takes the next step in stopping an adopted run: deactivate its Workload, delete its pods, then remove its labels.

    Kueue suspends a deactivated job, so a preemption uses none of the job's own retries.
    """
    run = f"{ADOPTED}={owner},{RUN}={ref.key}"
    workloads = list(api.list(WORKLOADS, ref.namespace, labels=run))
    unfinished = [found for found in workloads if not (get_condition(found, "Finished") or is_deleting(found))]
    now = datetime.now(UTC)
    for workload in unfinished:
        if is_active(workload) or not get_annotation(workload, DEACTIVATED):
            api.patch(workload, {"metadata": {"annotations": {DEACTIVATED: format_timestamp(now)}}, **DEACTIVATE})
    awaits_kueue = any(
        (is_active(found) or get_condition(found, "QuotaReserved"))
        and (get_annotation(found, DEACTIVATED) or format_timestamp(now)) > format_timestamp(now - SUSPEND_TIMEOUT)
        for found in unfinished
    )
    pods = [pod for pod in api.list(PODS, ref.namespace, labels=run) if not has_ended(pod)]
    for pod in pods:
        if (is_deleting(pod) or not awaits_kueue) and (grace := compute_delete_grace(pod, grace_s)):
            api.delete(pod, grace)
    if pods or awaits_kueue:
        return
    for node in api.list(NODES, labels=node_run_label(owner, ref.key)):
        keys = [key for key in node["metadata"]["labels"] if node_selectors.is_run_label(key, owner, ref.key)]
        api.patch(node, {"metadata": {"labels": dict.fromkeys(keys)}})
    for workload in workloads:
        marks = {"labels": dict.fromkeys((ADOPTED, RUN, GRANT)), "annotations": CLEARED_ANNOTATIONS}
        api.patch_unless_changed(workload, {"metadata": marks})


def _set_queue_label(api: Api, workload: Manifest, queue: str) -> None:
    """Puts the queue's name on the job itself, from which Kueue takes it."""
    for owner in get_owners(workload):
        if (owner["apiVersion"], owner["kind"]) in ADOPTABLE_KINDS:
            job = _build_stub(owner["apiVersion"], owner["kind"], owner["name"], workload["metadata"]["namespace"])
            api.patch(job, {"metadata": {"labels": {kueue.QUEUE_LABEL: queue}}})


def _get_workload(api: Api, source: Source) -> Manifest | None:
    """Returns the source's Workload, or None if it has been deleted or replaced."""
    workload = api.get(WORKLOADS, source.workload, source.namespace)
    return workload if workload and get_uid(workload) == source.uid else None


def _build_stub(api_version: str, kind: str, name: str, namespace: str = "") -> Manifest:
    """Returns just enough of an object to address a patch to it."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}


def _build_rejection_event(workload: Manifest, message: str) -> Manifest:
    """Returns a warning Event on the job itself, where `kubectl describe` shows it."""
    meta = workload["metadata"]
    about = next(iter(get_owners(workload)), {**workload, **meta})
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
        **dict.fromkeys(("firstTimestamp", "lastTimestamp"), format_timestamp(datetime.now(UTC))),
    }
