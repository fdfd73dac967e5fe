"""Letting a job that was made with kubectl through Kueue, on the engine's nodes, and stopping it again.

The job is its author's: Fairway changes only its queue label, its Workload and the labels of nodes.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from scheduling.clusters.base import ClusterUnavailable, LaunchRejected
from scheduling.clusters.kubernetes import inventory, pod_sets
from scheduling.clusters.kubernetes.admission import answer
from scheduling.clusters.kubernetes.api import EVENTS, NODES, PODS, WORKLOADS, Api, Conflict, Refused
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.launch import QUOTA_FULL, record, will_pass
from scheduling.clusters.kubernetes.objects import (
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
from scheduling.clusters.kubernetes.submissions import is_loose, is_submission
from scheduling.manifests import kueue
from scheduling.manifests.desired import RunRef, Source, Workload
from scheduling.manifests.names import (
    ACTIVATED,
    ADOPTED,
    DEACTIVATED,
    HOSTNAME,
    JOB,
    REFUSED,
    RUN,
    TURNED_AWAY,
    WAITING,
    Manifest,
    node_run_label,
    timestamp,
)
from scheduling.manifests.provisioning import consumer_annotations
from scheduling.manifests.workload import ALWAYS_TOLERATED
from tenants.devices import resource_of

DEACTIVATE = {"spec": {"active": False}}
KUEUES_TURN = timedelta(seconds=30)  # a job that it has not suspended by then has its pods deleted
NO_NOTES = dict.fromkeys((ACTIVATED, DEACTIVATED, REFUSED, WAITING))


class KueueIntake:
    def __init__(self, api: Api) -> None:
        self._api = api

    def is_waiting(self, source: Source) -> bool:
        return (workload := _find(self._api, source)) is not None and is_submission(workload)

    def hold(self, source: Source) -> None:
        if (workload := _find(self._api, source)) and is_loose(workload):
            with suppress(Refused):
                self._api.patch_unless_changed(workload, DEACTIVATE)

    def turn_away(self, source: Source, message: str) -> None:
        workload = _find(self._api, source)
        if workload and not (annotation(workload, TURNED_AWAY) or condition(workload, "Finished")):
            with suppress(Refused):
                self._api.patch(workload, {"metadata": {"annotations": {TURNED_AWAY: message}}, **DEACTIVATE})
                self._api.create(_event(workload, message))


class AdoptedLaunch:
    """One step of a launch. As with a portal job, each starts from what the cluster holds."""

    def __init__(self, api: Api, config: KubernetesConfig, attempt: Workload, hostnames: Sequence[str]) -> None:
        self.api, self.config, self.attempt = api, config, attempt
        self.labels = {ADOPTED: config.owner, RUN: attempt.ref.key}
        # On one node the host name pins it. On several it takes a label, as Kueue passes on only a node selector.
        self.is_spread = len(set(hostnames)) > 1
        spread = {node_run_label(config.owner, attempt.ref.key): attempt.ref.namespace}
        self.selector = spread if self.is_spread else {HOSTNAME: hostnames[0]}

    def step(self, source: Source) -> None:
        workload = _find(self.api, source)
        if workload is None or not is_submission(workload):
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

    def _mark(self, workload: Manifest) -> bool:
        """From here on it is this attempt's. It must hold no quota, and be the job for which the engine found room."""
        if condition(workload, "QuotaReserved"):
            self.api.patch(workload, DEACTIVATE)
            return False
        sets, placed = pod_sets.gpu_sets(workload), Counter({resource_of(self.attempt.device): self.attempt.gpus})
        grown = any(not inventory.accelerators(pod_sets.requests(found)) <= placed for found in sets)
        if grown or sum(map(pod_sets.count, sets)) > len(self.attempt.nodes):
            raise LaunchRejected("It was made larger just as it was placed.")
        if owners(workload)[0]["kind"] != PODS.name:
            self._try_pods(workload)
        return self.api.patch_unless_changed(workload, {"metadata": {"labels": self.labels, "annotations": NO_NOTES}})

    def _try_pods(self, workload: Manifest) -> None:
        """A job whose pods are refused would stay admitted, and hold its GPUs, with none."""
        meta = {"generateName": "probe-", "namespace": self.attempt.ref.namespace, "labels": self.labels}
        for found in workload["spec"]["podSets"]:
            try:
                pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": found["template"]["spec"]}
                self.api.create(pod, dry_run=True)
            except Refused as refusal:
                # An operator fills in what its templates lack, so only a policy's refusal counts, not "invalid".
                if "is forbidden" in str(refusal) and QUOTA_FULL not in str(refusal):
                    raise (ClusterUnavailable if will_pass(refusal) else LaunchRejected)(str(refusal)) from None

    def _send_to_its_queue(self, workload: Manifest) -> None:
        for node in set(self.attempt.nodes) if self.is_spread else ():
            self.api.patch(_stub("v1", "Node", node), {"metadata": {"labels": self.selector}})
        queue = kueue.local_queue_name(self.attempt.pool)
        for owner in owners(workload):
            job = _stub(owner["apiVersion"], owner["kind"], owner["name"], self.attempt.ref.namespace)
            self.api.patch(job, {"metadata": {"labels": {kueue.QUEUE_LABEL: queue}}})
        # Kueue copies the label to the Workload, but not to one that it has evicted.
        notes = {ACTIVATED: timestamp(datetime.now(UTC))}
        self.api.patch(workload, {"metadata": {"annotations": notes}, "spec": {"queueName": queue, "active": True}})

    def _answer(self, workload: Manifest) -> str:
        if condition(workload, "Admitted"):
            return ""
        placed = {
            "labels": {**self.labels, JOB: str(self.attempt.job_id)},
            "nodeSelector": self.selector,
            "tolerations": [{"key": key, "operator": "Exists"} for key in ALWAYS_TOLERATED],
        }
        if booked := consumer_annotations(self.attempt.booking, self.config.owner):
            placed["annotations"] = booked
        on_gpus = {found["name"] for found in pod_sets.gpu_sets(workload)}
        updates = [{"name": s["name"], **(placed if s["name"] in on_gpus else {})} for s in workload["spec"]["podSets"]]
        return answer(self.api, workload, self.config, updates, datetime.fromisoformat(annotation(workload, ACTIVATED)))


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
    on_nodes = node_run_label(owner, ref.key)
    for node in api.list(NODES, labels=on_nodes):
        api.patch(node, {"metadata": {"labels": {on_nodes: None}}})
    for workload in workloads:
        api.patch_unless_changed(
            workload, {"metadata": {"labels": {ADOPTED: None, RUN: None}, "annotations": NO_NOTES}}
        )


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
