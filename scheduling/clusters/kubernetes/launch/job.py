"""The first part of every portal job's launch: creating the attempt's Job, and getting it admitted by Kueue.

Each step starts from what the cluster holds, so any process can take the next one.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from scheduling.clusters.base import ClusterUnavailable, LaunchRejected
from scheduling.clusters.kubernetes.client.api import STRATEGIC_MERGE, Api
from scheduling.clusters.kubernetes.client.connection import Conflict, Refused
from scheduling.clusters.kubernetes.client.kinds import JOBS, NAMESPACES, PODS, SERVICES
from scheduling.clusters.kubernetes.client.lister import Lister, LiveLister
from scheduling.clusters.kubernetes.client.objects import (
    get_annotation,
    get_label,
    get_rank,
    get_uid,
    is_deleting,
    is_live,
    run_selector,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.launch.admission import admit
from scheduling.clusters.kubernetes.launch.dependents import create_dependent, create_dependents, ensure_helper
from scheduling.clusters.kubernetes.observe.runs import AWAITING_ADMISSION, is_indexed_job
from scheduling.clusters.kubernetes.operators.placement import is_gated
from scheduling.manifests.desired import PlacedRole, Workload
from scheduling.manifests.names import OWNER, REFUSED, WAITING, run_name
from scheduling.manifests.tenancy import kueue, volcano
from scheduling.manifests.workload.checkpoints import HELPER_FILE, helper_source
from scheduling.manifests.workload.dra import DeviceFilter
from scheduling.manifests.workload.job import (
    claim_templates,
    headless_service,
    job_manifest,
    pod_template,
    token_secret,
)
from scheduling.manifests.workload.operator_objects import pin_patch
from scheduling.pods import Manifest

RECHECK_S = 3
# Transient refusals: a new namespace or tier is still being set up, or a ResourceQuota is full or busy.
NOT_SET_UP = re.compile(
    r'serviceaccount ".*" not found|no PriorityClass with name|status unknown for quota|namespaces ".*" not found'
    r"|Operation cannot be fulfilled on resourcequotas"
    r"|submitted through the Fairway portal"  # for a moment after an upgrade, the earlier pod policy is in force
)
QUOTA_FULL = "exceeded quota"


class Throttle:
    """Allows one request for each subject, and another once `expire` has found that one to be RECHECK_S old."""

    def __init__(self) -> None:
        self._allowed_at: dict[str, float] = {}

    def allow(self, subject: str) -> bool:
        """Returns whether a request about this subject may be sent now, and counts it if so."""
        is_allowed = subject not in self._allowed_at
        self._allowed_at.setdefault(subject, time.monotonic())
        return is_allowed

    def expire(self) -> None:
        cutoff = time.monotonic() - RECHECK_S
        self._allowed_at = {subject: at for subject, at in self._allowed_at.items() if at > cutoff}


class Launch(ABC):
    """One step of launching an attempt. A subclass says how its pods come to exist once its Job is admitted."""

    def __init__(
        self,
        api: Api,
        config: KubernetesConfig,
        workload: Workload,
        hostnames: Sequence[str] = (),
        device_filter: DeviceFilter | None = None,
        lister: Lister | None = None,
        throttle: Throttle | None = None,
    ) -> None:
        self.api = api
        self.config = config
        self.owner = config.owner
        self.workload = workload
        self.namespace = workload.ref.namespace
        self.hostnames = hostnames  # by rank
        self.device_filter = device_filter  # under DRA, if the job has GPUs
        self.lister = lister or LiveLister(api)
        self.throttle = throttle or Throttle()
        self.name = run_name(self.owner, workload.ref.key)
        self.has_made_job = False  # in this step

    def step(self, job: Manifest | None) -> None:
        """Takes the launch as far as it can go now. `job` is the attempt's Job, if it has been seen."""
        job = job or self._create_job()
        if get_label(job, OWNER) != self.owner:
            raise LaunchRejected(f"The Job {self.namespace}/{self.name} exists already, and is not Fairway's.")
        if is_deleting(job) or get_annotation(job, REFUSED):
            return
        try:
            record_message(self.api, job, WAITING, self._advance(job))
        except Refused as refusal:
            record_message(self.api, job, WAITING if is_transient(refusal) else REFUSED, str(refusal))

    @abstractmethod
    def start(self, job: Manifest) -> str:
        """Takes the next step once the Job is admitted. Returns what it waits for, if its pods do not show that."""

    def job_annotations(self) -> dict[str, str]:
        """Returns what to note on the Job when it is created."""
        return {}

    def template(self, role: PlacedRole) -> Manifest:
        """Returns a role's pod template with all that Fairway and this cluster's queueing add."""
        template = pod_template(self.workload, role, self.owner, by_claim=bool(self.config.dra))
        return volcano.with_volcano_scheduler(template, self.name) if self.config.queueing == "volcano" else template

    def create_dependents(self, job: Manifest, pod: Manifest | None = None, *, with_service: bool = True) -> None:
        """Creates the Secret with the attempt's token, and its Service."""
        service = headless_service(self.workload, self.owner, get_uid(job)) if with_service else None
        create_dependents(self.api, service, [token_secret(self.workload, self.owner, get_uid(job))], pod)

    def prerequisites(self, job: Manifest) -> list[Manifest]:
        """Returns what Kueue or the scheduler reads before it lets the pods run."""
        desired = (
            list(claim_templates(self.workload, self.owner, get_uid(job), self.device_filter))
            if self.device_filter
            else []
        )
        if self.config.queueing == "volcano":
            desired.append(volcano.pod_group(self.workload, self.owner, get_uid(job)))
        return desired

    def _create_job(self) -> Manifest:
        """Creates the attempt's Job, or returns the one that exists already."""
        self._check_namespace()
        if self.device_filter and not self.device_filter.products:  # a claim's selectors cannot be changed later
            raise ClusterUnavailable("No ResourceSlice lists the GPUs of its nodes now.")
        queue_labels = kueue.job_labels(self.workload, self.owner) if self.config.queueing == "kueue" else None
        job = job_manifest(self.workload, self.owner, queue_labels, by_claim=bool(self.device_filter))
        job["metadata"]["annotations"] |= self.job_annotations()
        try:
            if self.throttle.allow(f"the helper in {self.namespace}"):
                ensure_helper(self.api, self.owner, self.namespace)
            # Created once and never applied again, which would undo what a queue has changed.
            made = self.api.create(job)
        except Refused as refusal:
            if found := self.api.get(JOBS, self.name, self.namespace):  # which the informer has not shown yet
                return found
            may_succeed = isinstance(refusal, Conflict) or is_transient(refusal)
            raise (ClusterUnavailable if may_succeed else LaunchRejected)(str(refusal)) from None
        if is_indexed_job(made):  # the server dropped `managedBy`, so its Job controller would make pods as well
            self.api.delete_all(JOBS, self.namespace, labels=run_selector(self.owner, self.workload.ref.key))
            raise LaunchRejected("This cluster ignores a Job's managedBy. Fairway needs Kubernetes 1.32 or later.")
        self.has_made_job = True
        return made

    def _check_namespace(self) -> None:
        # An informer may not show a new namespace yet, and never shows one that is not Fairway's.
        namespace = self.lister.get(NAMESPACES, self.namespace) or self.api.get(NAMESPACES, self.namespace)
        if namespace is None:
            raise ClusterUnavailable(f"The Namespace {self.namespace} has not been created yet.")
        if get_label(namespace, OWNER) != self.owner:
            raise LaunchRejected(f"The Namespace {self.namespace} is not Fairway's.")

    def _advance(self, job: Manifest) -> str:
        """Creates the prerequisites, then gets the Job admitted or starts it. Returns what it waits for."""
        if (desired := self.prerequisites(job)) and not self.lister.list_owned(PODS, job):
            if service := next(iter(self.lister.list_owned(SERVICES, job)), None):
                for manifest in desired:
                    create_dependent(self.api, manifest, service)
            else:
                create_dependents(self.api, headless_service(self.workload, self.owner, get_uid(job)), desired)
        if not job["spec"].get("suspend"):
            return self.start(job)
        if self.config.queueing != "kueue":
            return "The Job was suspended."
        return admit(self.api, job, self.config, self.lister).removeprefix(AWAITING_ADMISSION)


class GatedLaunch(Launch):
    """Completes a launch that an earlier version began, as an Indexed Job whose pods wait behind a gate."""

    def start(self, job: Manifest) -> str:
        """Pins the gated pods to their nodes once the Job controller has created them all."""
        pods = [pod for pod in self.lister.list_owned(PODS, job) if is_live(pod)]
        gated, workers = list(filter(is_gated, pods)), list(self.workload.workers())
        if gated and (len(pods) == len(self.hostnames) or len(pods) > len(gated)):  # none is pinned until all exist
            secret = token_secret(self.workload, self.owner, get_uid(job))
            secret["stringData"][HELPER_FILE] = helper_source()  # its pods mount the helper from there
            service = headless_service(self.workload, self.owner, get_uid(job))
            create_dependents(self.api, service, [secret, *self.prerequisites(job)], gated[0])
            for pod in gated:
                worker = workers[get_rank(pod) or 0]
                with suppress(Conflict):
                    self.api.patch(pod, pin_patch(pod, worker, self.hostnames[worker.rank]), STRATEGIC_MERGE)
        return ""


def record_message(api: Api, obj: Manifest, key: str, message: str) -> None:
    """Stores a message in an annotation, where an observation finds it at no cost and kubectl shows it."""
    if get_annotation(obj, key) != message:
        api.patch(obj, {"metadata": {"annotations": {key: message or None}}})


def is_transient(refusal: Refused) -> bool:
    """Whether the cause of a refusal goes away by itself, so that the launch should wait and not fail."""
    return QUOTA_FULL in str(refusal) or NOT_SET_UP.search(str(refusal)) is not None
