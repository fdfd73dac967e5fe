"""Creates an attempt's pods, each already pinned to its node, and each at most once."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from functools import cached_property

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.fence import check_fence
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Conflict, NotAllowed, Refused, Throttled
from scheduling.clusters.kubernetes.client.kinds import NAMESPACES, PODS, RESOURCE_QUOTAS
from scheduling.clusters.kubernetes.client.lister import LiveLister
from scheduling.clusters.kubernetes.client.objects import (
    belongs_to,
    get_annotation,
    get_creation_time,
    get_label,
    get_uid,
    is_live,
)
from scheduling.clusters.kubernetes.launch.job import Launch, is_transient
from scheduling.clusters.kubernetes.launch.resource_quotas import describe_quota_shortage
from scheduling.clusters.kubernetes.observe.pod_status import lacks_configuration
from scheduling.clusters.kubernetes.observe.runs import can_relaunch, get_uncreated_ranks
from scheduling.manifests.desired import Worker
from scheduling.manifests.names import JOB, RELAUNCHED, STOPPED_JOBS, UNCREATED, WAITING, format_timestamp
from scheduling.manifests.workload.job import job_reference
from scheduling.manifests.workload.ranges import format_ranges
from scheduling.manifests.workload.workers import needs_service, shared_job_name, worker_pod, worker_template
from scheduling.pods import Manifest

CONCURRENT_REQUESTS = 8
PARTIAL_GANG_TIMEOUT = timedelta(seconds=10)  # how long a partly created gang may wait for its next pod
THROTTLED_PAUSES_S = (1, 2)
MAX_STOPPED_JOBS = 32
WEBHOOK_DOWN = "failed calling webhook"


class PodLaunch(Launch):
    """The launch of a job whose pods Fairway creates itself: one that was given as fields, or as a Job or a Pod."""

    def check(self) -> str:
        """Returns the API server's refusal of a dry run of one pod of each role, or ""."""
        for role in self.workload.roles:
            worker = Worker(role, 0, 0, "", "0")
            # It is pinned all the same, as a pool's grant holds only for a pod that is.
            pod = worker_pod(self._templates[role.name], self.workload, worker, self.owner, hostname="undecided")
            try:
                self.api.create(pod, dry_run=True, strict=True)
            except Refused as refusal:
                if not is_transient(refusal):
                    return f"Role {role.name}: {refusal}" if len(self.workload.roles) > 1 else str(refusal)
        return ""

    def job_annotations(self) -> dict[str, str]:
        return {} if self._starts_with_its_job else {UNCREATED: format_ranges(self._workers)}

    def start(self, job: Manifest) -> str:
        """Creates the pods that have never existed, or completes a launch that was interrupted."""
        if self.has_made_job and self._starts_with_its_job:
            self._create_pods(job, self._workers)
        elif self.workload.relaunch:
            self._relaunch(job)
        elif ranks := get_uncreated_ranks(job):
            return self._resume(job, ranks)
        elif (
            pod := next(filter(lacks_configuration, self.lister.list_owned(PODS, job)), None)
        ) and self.throttle.allow(self.name):
            self._create_dependents(job, pod)  # the process that made a lone pod may have died before its Secret
        return ""

    @cached_property
    def _starts_with_its_job(self) -> bool:
        """Whether nothing comes between the Job and its one pod, so that the Job need not list it."""
        return len(self.workload.nodes) == 1 and self.config.queueing == "native" and not self.device_filter

    @cached_property
    def _workers(self) -> dict[int, Worker]:
        return {worker.rank: worker for worker in self.workload.workers()}

    @cached_property
    def _templates(self) -> dict[str, Manifest]:
        workload = self.workload
        return {role.name: worker_template(self.template(role), workload, role, self.owner) for role in workload.roles}

    def _resume(self, job: Manifest, ranks: Collection[int]) -> str:
        """Creates the pods of these ranks, once the whole gang would be accepted. Returns what it waits for."""
        waiting, since = get_annotation(job, WAITING), format_timestamp(datetime.now(UTC) - PARTIAL_GANG_TIMEOUT)
        if max(map(get_creation_time, self.lister.list_owned(PODS, job)), default=since) < since:
            self._take_ranks(job)  # and create none, which ends the attempt
            return waiting
        workers = [self._workers[rank] for rank in sorted(ranks)]
        if len(workers) > 1 and (lack := self._quota_shortage(workers)):
            return lack
        if waiting and not self.throttle.allow(self.name):
            return waiting
        self._check_name()
        # The first pod needs no dry run. A refusal of another role's pod must come before any of the gang is running.
        trials = list({worker.role.name: worker for worker in workers}.values())
        for worker in trials if waiting else trials[1:]:
            self.api.create(self._pod(job, worker), dry_run=True, strict=True)
        if not self._take_ranks(job):
            return waiting
        self._create_pods(job, ranks)
        return ""

    def _relaunch(self, job: Manifest) -> None:
        """Puts every rank back on the Job's list, if the API server itself has no pod of it."""
        if can_relaunch(job, LiveLister(self.api).list_owned(PODS, job)):
            marks = {UNCREATED: format_ranges(self._workers), RELAUNCHED: "true"}
            self.api.patch_unless_changed(job, {"metadata": {"annotations": marks}})

    def _quota_shortage(self, workers: Iterable[Worker]) -> str:
        counts = Counter(worker.role.name for worker in workers)
        specs = [(self._templates[name]["spec"], count) for name, count in counts.items()]
        return describe_quota_shortage(self.lister.list(RESOURCE_QUOTAS, self.namespace), specs)

    def _check_name(self) -> None:
        """Refuses a second Job of one name, as Kubernetes does: both gangs would answer to the same DNS names."""
        if name := shared_job_name(self.workload):
            for pod in self.api.list(PODS, self.namespace, labels=f"job-name={name}"):
                if is_live(pod) and get_label(pod, JOB) != str(self.workload.job_id):
                    raise Refused(f"Another Job named {name} is running, and its workers have the same DNS names.")

    def _take_ranks(self, job: Manifest) -> bool:
        """Empties the Job's list of uncreated ranks, and returns whether it did.

        Of two processes, only one succeeds.
        """
        return self.api.patch_unless_changed(job, {"metadata": {"annotations": {UNCREATED: None}}})

    def _return_ranks(self, job: Manifest, ranks: Iterable[int]) -> None:
        """Lists these ranks as uncreated again. It retries when throttled, since losing them would end the attempt."""
        patch = {"metadata": {"annotations": {UNCREATED: format_ranges(ranks)}}}
        for pause_s in THROTTLED_PAUSES_S:
            try:
                self.api.patch(job, patch)
                return
            except Throttled:
                time.sleep(pause_s)
        self.api.patch(job, patch)

    def _create_pods(self, job: Manifest, ranks: Iterable[int]) -> None:
        """Creates the pods of these ranks, and lists again those that it certainly did not create."""
        uncreated = set(ranks)
        first, *others = sorted(uncreated)
        try:
            # The Secret and the Service come after one pod, which owns them too.
            self._create_dependents(job, self._create_pod(job, first, uncreated))
            self._create_concurrently(job, others, uncreated)
        finally:
            if uncreated:
                self._return_ranks(job, uncreated)

    def _create_concurrently(self, job: Manifest, ranks: Iterable[int], uncreated: set[int]) -> None:
        """Creates pods in threads, and stops at the first failure.

        The lease is checked here, since the threads have no database connection.
        """
        sent: set[Future[Manifest]] = set()
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as threads:
            for rank in ranks:
                if len(sent) == CONCURRENT_REQUESTS:
                    answered, sent = wait(sent, return_when=FIRST_COMPLETED)
                    for request in answered:
                        request.result()
                check_fence()
                sent.add(threads.submit(self._create_pod, job, rank, uncreated))
        for request in sent:
            request.result()

    def _create_pod(self, job: Manifest, rank: int, uncreated: set[int]) -> Manifest:
        """Creates one pod, and leaves its rank in `uncreated` only if it certainly does not exist."""
        uncreated.remove(rank)
        try:
            return self._create_or_get(job, self._pod(job, self._workers[rank]))
        except (Refused, ClusterUnavailable) as error:
            if isinstance(error, Refused | Throttled | NotAllowed) or WEBHOOK_DOWN in str(error):
                uncreated.add(rank)
            raise

    def _create_or_get(self, job: Manifest, pod: Manifest) -> Manifest:
        """Creates the pod, or returns the one that a late request of the first launch has made."""
        try:
            return self.api.create(pod, strict=True)
        except Conflict:
            found = self.api.get(PODS, pod["metadata"]["name"], self.namespace)
            if found and belongs_to(found, job):
                return found
            raise

    def _create_dependents(self, job: Manifest, pod: Manifest) -> None:
        self.create_dependents(job, pod, with_service=needs_service(self.workload))

    def _pod(self, job: Manifest, worker: Worker) -> Manifest:
        template = self._templates[worker.role.name]
        pod = worker_pod(template, self.workload, worker, self.owner, self.hostnames[worker.rank])
        pod["metadata"]["ownerReferences"] = [job_reference(job)]
        return pod


def refuse_late_pods(api: Api, job: Manifest) -> None:
    """Has the pod policy refuse any more pods of a Job that is about to be deleted.

    A request that timed out, or that a frozen process is about to send, could otherwise put a pod on GPUs that the
    engine has since given to another job.
    """
    namespace = api.get(NAMESPACES, job["metadata"]["namespace"])
    if namespace and get_uid(job) not in (stopped := get_annotation(namespace, STOPPED_JOBS).split(",")):
        kept = [*filter(None, stopped), get_uid(job)][-MAX_STOPPED_JOBS:]
        api.patch(namespace, {"metadata": {"annotations": {STOPPED_JOBS: ",".join(kept)}}})
