"""Creates an operator's object, and pins each pod that the operator creates for as long as the attempt lasts.

The attempt's own Job owns the object. Kueue leaves alone what such a Job owns, so the gang is counted once, whether or
not Kueue's integration for the kind is on.
"""

import json
import re
from contextlib import suppress
from functools import cached_property

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client.api import STRATEGIC_MERGE
from scheduling.clusters.kubernetes.client.connection import Conflict, NotFound, Refused
from scheduling.clusters.kubernetes.client.kinds import OPERATOR_OBJECTS, PODS, RESOURCE_QUOTAS
from scheduling.clusters.kubernetes.client.objects import belongs_to, get_annotation, get_label, get_uid, run_selector
from scheduling.clusters.kubernetes.launch.job import Launch, is_transient, record_message
from scheduling.clusters.kubernetes.launch.pods import WEBHOOK_DOWN
from scheduling.clusters.kubernetes.launch.resource_quotas import describe_quota_shortage
from scheduling.clusters.kubernetes.operators.placement import assign_workers
from scheduling.manifests.desired import Worker, Workload
from scheduling.manifests.names import CREATED, OBJECT, OWNER, ROLE_SIZES
from scheduling.manifests.workload.job import job_reference
from scheduling.manifests.workload.operator_objects import (
    object_name,
    object_reference,
    operator_objects,
    pin_patch,
    with_gate,
)
from scheduling.pods import Manifest
from scheduling.pods.kinds import VOLCANO_JOB, JobKind, job_kind
from scheduling.pods.pod_sets import ManifestPodSet

RUNTIME_NOT_CACHED = "must be created before the TrainJob"  # Trainer's webhook reads runtimes from a cache
# An operator adds the volumes of its own claim templates, so a template may mount more than it has.
MISSING_VOLUME = re.compile(
    r'is invalid: \[?(spec\.\w+\[\d+\]\.volumeMounts\[\d+\]\.name: Not found: "[^"]*",? ?)+\]?$'
)


def is_run_by_operator(workload: Workload) -> bool:
    """Whether an operator makes this workload's pods."""
    kind = job_kind(workload.manifest or {})
    return kind is not None and bool(kind.operator)


class OperatorLaunch(Launch):
    """The launch of a job that was given as an operator's object."""

    def check(self) -> str:
        """Returns the cluster's refusal of a dry run of the object and of one pod of each role, or ""."""
        try:
            self._dry_run_pods()
            if self._get_existing_object() is None:
                # A TrainJob is left out: it would be refused, since the dry run of its runtime creates none.
                self._create(self._objects[0], dry_run=True)
        except Refused as refusal:
            return "" if is_transient(refusal) else str(refusal)
        except ClusterUnavailable as error:
            if WEBHOOK_DOWN not in str(error):  # an operator that is restarting has not refused the job
                raise
        return ""

    def job_annotations(self) -> dict[str, str]:
        sizes = {name: (pod_set.min_count, pod_set.count) for name, pod_set in self._pod_sets.items()}
        return {OBJECT: object_reference(self._kind, self.workload), ROLE_SIZES: json.dumps(sizes)}

    def prerequisites(self, job: Manifest) -> list[Manifest]:
        if get_annotation(job, CREATED):
            return []
        desired = super().prerequisites(job)
        for group in [each for each in desired if each["kind"] == "PodGroup"]:
            group["spec"]["minMember"] = 1  # an operator may wait for one pod to run before it makes the next
            if self._kind is VOLCANO_JOB:  # its controller makes its own
                desired.remove(group)
        return desired

    def start(self, job: Manifest) -> str:
        if get_annotation(job, CREATED):
            return self._pin_pods(job)
        try:
            return self._create_object(job)
        except ClusterUnavailable as error:
            if WEBHOOK_DOWN not in str(error):
                raise
            # Not raised, which would hold up the team's other launches.
            return f"A webhook is not answering; check that {self._kind.operator} is running. {error}"

    @cached_property
    def _kind(self) -> JobKind:
        kind = job_kind(self.workload.manifest or {})
        assert kind is not None
        return kind

    @cached_property
    def _pod_sets(self) -> dict[str, ManifestPodSet]:
        return {pod_set.name: pod_set for pod_set in self._kind.pod_sets(self.workload.manifest or {})}

    @cached_property
    def _templates(self) -> dict[str, Manifest]:
        return {
            role.name: with_gate(self.template(role), self._kind, self.workload, role, self._pod_sets[role.name])
            for role in self.workload.roles
        }

    @cached_property
    def _objects(self) -> list[Manifest]:
        return operator_objects(self._kind, self.workload, self._templates, self.owner, self.config.queueing)

    def _create_object(self, job: Manifest) -> str:
        """Creates the operator's object once the namespace has room for its pods. Returns what it waits for."""
        obj = self._get_existing_object()
        if obj and not belongs_to(obj, job):
            return f"Waiting for the {self._kind.title} {obj['metadata']['name']} of an earlier attempt to be deleted."
        if obj is None:
            specs = [(self._templates[role.name]["spec"], len(role.nodes)) for role in self.workload.roles]
            if lack := describe_quota_shortage(self.lister.list(RESOURCE_QUOTAS, self.namespace), specs):
                return lack
            self._dry_run_pods()
            for desired in self._objects:
                desired["metadata"]["ownerReferences"] = [job_reference(job)]
            for runtime in self._objects[:-1]:
                with suppress(Conflict):
                    self._create(runtime)
            try:
                obj = self._create(self._objects[-1])
            except Refused as refusal:
                if isinstance(refusal, Conflict) or RUNTIME_NOT_CACHED in str(refusal):
                    return ""
                raise
        # From here on a missing object was deleted, and is not made again.
        record_message(self.api, job, CREATED, get_uid(obj))
        return ""

    def _get_existing_object(self) -> Manifest | None:
        """Returns Fairway's object of this kind and name, if there is one. Raises Refused if it is somebody else's."""
        name = object_name(self.workload)
        obj = self.api.get(OPERATOR_OBJECTS[self._kind], name, self.namespace)
        if obj and get_label(obj, OWNER) != self.owner:
            raise Refused(f"The {self._kind.title} {self.namespace}/{name} exists already, and is not Fairway's.")
        return obj

    def _create(self, manifest: Manifest, *, dry_run: bool = False) -> Manifest:
        try:
            return self.api.create(manifest, dry_run=dry_run, strict=True)
        except NotFound as refusal:
            if is_transient(refusal):
                raise
            kind = self._kind
            text = f"{kind.operator} is not installed: the cluster does not serve {kind.name} in {kind.api_version}."
            raise Refused(text) from None

    def _dry_run_pods(self) -> None:
        """Dry-runs a pod of each role, and raises any refusal.

        The operator would only retry for ever, and say so in an event.
        """
        for role, template in self._templates.items():
            meta = {**template["metadata"], "name": self.name, "namespace": self.namespace}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": template["spec"]}
            try:
                self.api.create(pod, dry_run=True, strict=True)
            except Refused as refusal:
                if not MISSING_VOLUME.search(str(refusal)):
                    raise Refused(f"Role {role}: {refusal}") from None

    def _pin_pods(self, job: Manifest) -> str:
        """Pins each gated pod to its worker's node. Returns why a pod still waits, or ""."""
        # Listed live: an informer may not show the last step's pins yet, and a place would be given out twice.
        pods = list(self.api.list(PODS, self.namespace, labels=run_selector(self.owner, self.workload.ref.key)))
        assigned = list(assign_workers(self.workload, self._pod_sets, pods))
        placed = [(pod, place) for pod, place in assigned if isinstance(place, Worker)]
        if placed:
            self.create_dependents(job, placed[0][0], with_service=False)
        for pod, worker in placed:
            try:
                self.api.patch(pod, pin_patch(pod, worker, self.hostnames[worker.rank]), STRATEGIC_MERGE)
            except Refused as refusal:  # the operator may just have deleted or replaced it
                return f"Pod {pod['metadata']['name']} could not be pinned: {refusal}"
        return next((place for _, place in assigned if isinstance(place, str)), "")
