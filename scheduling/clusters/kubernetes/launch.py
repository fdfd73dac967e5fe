"""One step of a launch. Each step starts from what the cluster holds, so any process can take the next one."""

import re
from collections.abc import Sequence
from contextlib import suppress

from scheduling.clusters.base import ClusterUnavailable, LaunchRejected
from scheduling.clusters.kubernetes.admission import admit
from scheduling.clusters.kubernetes.api import JOBS, STRATEGIC_MERGE, Api, Conflict, Refused
from scheduling.clusters.kubernetes.companions import create_companion, create_companions
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.objects import annotation, is_deleting, is_live, label, rank, uid
from scheduling.clusters.kubernetes.runs import UNANSWERED, missing_workers
from scheduling.clusters.kubernetes.sightings import Sightings
from scheduling.manifests import kueue, volcano
from scheduling.manifests import workload as manifests
from scheduling.manifests.desired import Workload
from scheduling.manifests.dra import Choice
from scheduling.manifests.names import GATE, OWNER, REFUSED, WAITING, Manifest, run_name

# Refusals that pass by themselves: a new namespace or tier is still being set up, or a ResourceQuota is full.
NOT_SET_UP = re.compile(r'serviceaccount ".*" not found|no PriorityClass with name|status unknown for quota')
QUOTA_FULL = "exceeded quota"


class Launch:
    def __init__(
        self,
        api: Api,
        config: KubernetesConfig,
        workload: Workload,
        hostnames: Sequence[str],
        choice: Choice | None = None,
        seen: Sightings | None = None,
    ) -> None:
        self.api = api
        self.config = config
        self.owner = config.owner
        self.workload = workload
        self.namespace = workload.ref.namespace
        self.hostnames = hostnames  # by rank
        self.choice = choice  # under DRA
        self.seen = seen or Sightings(api)
        self.name = run_name(self.owner, workload.ref.key)

    def step(self) -> None:
        job = self.seen.job(self.namespace, self.name) or self._create_job()
        if label(job, OWNER) != self.owner:
            raise LaunchRejected(f"The Job {self.namespace}/{self.name} exists already, and is not Fairway's.")
        if is_deleting(job) or annotation(job, REFUSED):
            return
        try:
            record(self.api, job, WAITING, self._advance(job))
        except Refused as refusal:
            record(self.api, job, WAITING if will_pass(refusal) else REFUSED, str(refusal))

    def _create_job(self) -> Manifest:
        self._check_namespace()
        if self.choice and not self.choice.products:  # a claim's selectors cannot be changed later
            raise ClusterUnavailable("No ResourceSlice lists the GPUs of its nodes now.")
        job = self._wanted_job()
        try:
            self._try_pod(job)
            # Created once and never applied again, which would undo what a queue has changed.
            return self.api.create(job)
        except Refused as refusal:
            if found := self.api.get(JOBS, self.name, self.namespace):  # which no mirror has shown yet
                return found
            passing = isinstance(refusal, Conflict) or will_pass(refusal)
            raise (ClusterUnavailable if passing else LaunchRejected)(str(refusal)) from None

    def _wanted_job(self) -> Manifest:
        queue_labels = kueue.job_labels(self.workload, self.owner) if self.config.queueing == "kueue" else None
        job = manifests.job(self.workload, self.owner, self.hostnames, queue_labels, by_claim=bool(self.choice))
        return volcano.for_volcano(job) if self.config.queueing == "volcano" else job

    def _check_namespace(self) -> None:
        owner = self.seen.owner_of(self.namespace)
        if owner is None:
            raise ClusterUnavailable(f"The Namespace {self.namespace} has not been created yet.")
        if owner != self.owner:
            raise LaunchRejected(f"The Namespace {self.namespace} is not Fairway's.")

    def _try_pod(self, job: Manifest) -> None:
        self.seen.claim_trial(self.workload.ref.key)
        if self.seen.has_let_in(self.workload):
            return
        try:
            self.api.create(manifests.sample_pod(job), dry_run=True)
            self.seen.note_let_in(self.workload)
        except Refused as refusal:
            if QUOTA_FULL not in str(refusal):  # the Job can wait for room, and its run then says so
                raise

    def _advance(self, job: Manifest) -> str:
        """Returns what the launch is waiting for, if there is more to say than the Job and its pods show."""
        if self.choice:  # first, as Kueue reads it to count the quota
            self._create_claim_template(job, self.choice)
        if job["spec"].get("suspend"):
            if self.config.queueing != "kueue":
                return "The Job was suspended."
            return admit(self.api, job, self.config, self.seen).removeprefix(UNANSWERED)
        workers = self.seen.workers(job)
        if missing_workers(job, workers):
            if _awaits_its_controller(job) or not self.seen.claim_trial(self.workload.ref.key):
                return annotation(job, WAITING)
            # Either the Job controller is about to create them, or it is being refused: ask which.
            self.api.create(manifests.sample_pod(self._wanted_job()), dry_run=True)
        elif gated := [pod for pod in workers if is_live(pod) and {"name": GATE} in _gates(pod)]:
            self._create_companions(job, gated[0])
            self._pin(gated)
        return ""

    def _create_companions(self, job: Manifest, pod: Manifest) -> None:
        secret, service = manifests.companions(self.workload, self.owner, uid(job))
        others = [secret]
        if self.config.queueing == "volcano":
            others.append(volcano.pod_group(self.workload, self.owner, uid(job)))
        create_companions(self.api, service, others, pod)

    def _create_claim_template(self, job: Manifest, choice: Choice) -> None:
        template = manifests.claim_template(self.workload, self.owner, uid(job), choice)
        if service := self.seen.known_service(job):
            create_companion(self.api, template, service)
        else:
            _, service = manifests.companions(self.workload, self.owner, uid(job))
            create_companions(self.api, service, [template])

    def _pin(self, pods: Sequence[Manifest]) -> None:
        for pod in pods:
            index = rank(pod)
            if index is not None and index < len(self.hostnames):
                with suppress(Conflict):
                    self.api.patch(pod, manifests.pin_patch(self.hostnames[index]), STRATEGIC_MERGE)


def record(api: Api, obj: Manifest, key: str, message: str) -> None:
    """Kept on the object, where observing finds it at no cost and kubectl shows it."""
    if annotation(obj, key) != message:
        api.patch(obj, {"metadata": {"annotations": {key: message or None}}})


def _awaits_its_controller(job: Manifest) -> bool:
    """The Job controller notes a start time once it has tried to create the pods, whether or not it could."""
    return "startTime" not in job.get("status", {})


def _gates(pod: Manifest) -> list[Manifest]:
    return list(pod["spec"].get("schedulingGates", ()))


def will_pass(refusal: Refused) -> bool:
    return QUOTA_FULL in str(refusal) or NOT_SET_UP.search(str(refusal)) is not None
