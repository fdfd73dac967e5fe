"""The `Backend` protocol on a Kubernetes API server."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from scheduling.clusters.base import (
    ClusterUnavailable,
    Intake,
    Observation,
    ObservedRun,
    Phase,
    TenancyChange,
    WorkerLog,
)
from scheduling.clusters.kubernetes.adopt.launch import AdoptedLaunch, KueueIntake, stop_adopted
from scheduling.clusters.kubernetes.autoscaler import ProvisioningRequests
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.kinds import (
    DISRUPTION_BUDGETS,
    JOBS,
    NODES,
    PODS,
    SERVICES,
    WORKLOADS,
    get_kind,
)
from scheduling.clusters.kubernetes.client.lister import Lister, LiveLister
from scheduling.clusters.kubernetes.client.objects import (
    compute_delete_grace,
    get_address,
    get_label,
    get_name,
    get_uid,
    has_ended,
    is_run_by,
    run_selector,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory.dra import DraDevices
from scheduling.clusters.kubernetes.inventory.nodes import get_hostname
from scheduling.clusters.kubernetes.launch.admission import find_orphaned_workloads
from scheduling.clusters.kubernetes.launch.dependents import find_orphaned_services
from scheduling.clusters.kubernetes.launch.job import GatedLaunch, Throttle
from scheduling.clusters.kubernetes.launch.pods import PodLaunch, refuse_late_pods
from scheduling.clusters.kubernetes.observe.logs import read_log_tails
from scheduling.clusters.kubernetes.observe.observation import UNMANAGED_PREFIX, ObservationBuilder
from scheduling.clusters.kubernetes.observe.runs import build_finished_rank_patches, is_indexed_job, may_get_late_pods
from scheduling.clusters.kubernetes.observe.view import ClusterReader
from scheduling.clusters.kubernetes.operators.launch import OperatorLaunch, is_run_by_operator
from scheduling.clusters.kubernetes.operators.objects import delete_objects
from scheduling.clusters.kubernetes.partitioning.partitioner import GpuOperatorPartitioner
from scheduling.clusters.kubernetes.tenancy.handback import hand_back
from scheduling.clusters.kubernetes.tenancy.managed_objects import project_onto
from scheduling.clusters.kubernetes.tenancy.preview import preview_tenancy
from scheduling.clusters.kubernetes.tenancy.sync import TenancySync
from scheduling.manifests.desired import AuxiliaryObjects, Notice, RunRef, Tenancy, Workload
from scheduling.manifests.names import OWNER, RUN, run_name
from scheduling.manifests.workload.auxiliary import auxiliary_manifests
from scheduling.manifests.workload.dra import DeviceFilter
from scheduling.manifests.workload.job import notice_patch
from scheduling.pods import Manifest


@contextmanager
def _treat_refusal_as_outage() -> Iterator[None]:
    """Raises ClusterUnavailable for a refusal that reaches it, since no tenant or workload is to blame for those."""
    try:
        yield
    except Refused as refusal:
        raise ClusterUnavailable(str(refusal)) from None


def _get_launch_class(workload: Workload) -> type[OperatorLaunch | PodLaunch]:
    return OperatorLaunch if is_run_by_operator(workload) else PodLaunch


class KubernetesBackend:
    """One real cluster, to which it connects on first use.

    It keeps only caches, so a new instance in any process carries on where another stopped.
    """

    def __init__(self, config: KubernetesConfig) -> None:
        self.config = config
        self.api = Api(config)
        self.intake: Intake | None = KueueIntake(self.api, config) if config.queueing == "kueue" else None
        self.autoscaler = ProvisioningRequests(self.api, config)
        self.partitioner = GpuOperatorPartitioner(self.api, config)
        self._reader = ClusterReader(self.api, config)
        self._hostnames: dict[str, str] = {}
        self._devices: DraDevices | None = None  # as last observed
        self._lister: Lister = LiveLister(self.api)  # replaced by the last view's, if the backend watches
        self._throttle = Throttle()
        self._stepped: set[str] = set()  # the runs that a launch may have changed since that view

    def close(self) -> None:
        """Stops the informers. They also stop by themselves once the backend has gone unused for some minutes."""
        self._reader.close()

    @_treat_refusal_as_outage()
    def observe(self) -> Observation:
        view = self._reader.read()
        builder = ObservationBuilder(view, self.config)
        for job, patch in build_finished_rank_patches(view.jobs, builder.own_pods):
            with suppress(Refused):  # one namespace's policy must not blind the portal to the cluster
                self.api.patch_unless_changed(job, patch)
        self._hostnames = {get_name(node): get_hostname(node) for node in view.nodes}
        self._devices = view.devices
        if self.config.watch:
            self._lister, self._stepped = view.build_lister(), set()
            self._throttle.expire()
        occupancy = self._reader.occupancy
        return replace(
            builder.build(),
            bound_at=occupancy.bound_at,
            released_at=occupancy.released_at,
            tracks_pod_times=self.config.watch,
        )

    @_treat_refusal_as_outage()
    def catch_up(self, marks: Mapping[str, str]) -> Mapping[str, str]:
        return self._reader.catch_up(marks)

    @_treat_refusal_as_outage()
    def recheck(self, ref: RunRef) -> ObservedRun | None:
        if ref.key.startswith(UNMANAGED_PREFIX):
            pods = ObservationBuilder(self._reader.read_live(ref.namespace), self.config).list_unmanaged_pods()
            return next((pod.as_run() for pod in pods if pod.ref == ref), None)
        view = self._reader.read_live(ref.namespace, f"{RUN}={ref.key}")
        run = ObservationBuilder(view, self.config).runs.get(ref.key)
        is_gone = run is None or (run.phase is Phase.DELETED and not run.occupied)
        if is_gone and (end := self._reader.terminations.get_outcome(ref.key)):
            return ObservedRun(ref, end.phase, frozenset(), message=end.message, finished_at=end.finished_at)
        return run

    @_treat_refusal_as_outage()
    def apply_tenancy(self, tenancy: Tenancy) -> Mapping[str, str]:
        return TenancySync(self.api, self.config, tenancy).run()

    @_treat_refusal_as_outage()
    def preview(self, tenancy: Tenancy) -> Sequence[TenancyChange]:
        return list(preview_tenancy(self.api, self.config, tenancy))

    @_treat_refusal_as_outage()
    def apply_auxiliary_objects(self, objects: AuxiliaryObjects) -> None:
        budgets, services = self._reader.list(DISRUPTION_BUDGETS), self._reader.list(SERVICES)
        existing = {(get_kind(obj), get_address(obj)): obj for obj in (*budgets, *services) if not get_label(obj, RUN)}
        for manifest in auxiliary_manifests(objects, self.config.owner):
            current = existing.pop((get_kind(manifest), get_address(manifest)), None)
            # Its namespace is not there yet, or the name is taken, which creating finds out and applying would not.
            with suppress(Refused):
                if current is None:
                    self.api.create(manifest)
                elif project_onto(current, manifest) != manifest:
                    self.api.apply(manifest)
        for obsolete in (*existing.values(), *find_orphaned_services(services, self._reader.list(JOBS))):
            self.api.delete(obsolete)
        workloads = self._reader.list(WORKLOADS) if self.intake else ()
        for workload, patch in find_orphaned_workloads(workloads, self.config.owner):
            with suppress(Refused):
                self.api.patch(workload, patch)

    @_treat_refusal_as_outage()
    def launch(self, workload: Workload) -> None:
        ref, hostnames = workload.ref, [self._hostname(node) for node in workload.nodes]
        if workload.source:
            by_node = dict(zip(workload.nodes, hostnames, strict=True))
            AdoptedLaunch(self.api, self.config, workload, by_node).step(workload.source)
            return
        # A step on cached objects is safe: each of its writes can be repeated, or fails if the object has changed.
        lister: Lister = LiveLister(self.api)
        throttle = Throttle()
        if self.config.watch and ref.key not in self._stepped:
            self._stepped.add(ref.key)
            lister, throttle = self._lister, self._throttle
        job = lister.get(JOBS, run_name(self.config.owner, ref.key), ref.namespace)
        launch = GatedLaunch if job and is_indexed_job(job) else _get_launch_class(workload)
        device_filter = self._build_device_filter(workload)
        launch(self.api, self.config, workload, hostnames, device_filter, lister, throttle).step(job)

    def check(self, workload: Workload) -> str:
        return _get_launch_class(workload)(self.api, self.config, workload).check()

    @_treat_refusal_as_outage()
    def give_notice(self, ref: RunRef, notice: Notice) -> None:
        for pod in self._list_pods(ref):
            if not has_ended(pod):
                self.api.patch(pod, notice_patch(notice))

    @_treat_refusal_as_outage()
    def logs(self, ref: RunRef, workers: Collection[str] = ()) -> Sequence[WorkerLog]:
        return list(read_log_tails(self.api, self._list_pods(ref), workers))

    @_treat_refusal_as_outage()
    def map_pods_to_runs(self) -> Mapping[tuple[str, str], str]:
        ours = (pod for pod in self._reader.list(PODS) if is_run_by(pod, self.config.owner))
        return {get_address(pod): get_label(pod, RUN) for pod in ours if not has_ended(pod)}

    @_treat_refusal_as_outage()
    def stop(self, ref: RunRef, grace_s: int) -> None:
        """Stops a run or an unmanaged pod. A later call can bring the kill forward, but cannot put it off."""
        if ref.key.startswith(UNMANAGED_PREFIX):
            for pod in self._list_pods(ref):
                if grace := compute_delete_grace(pod, grace_s):
                    self.api.delete(pod, grace)
        elif not self._stop_portal_run(ref, grace_s) and self.intake:
            stop_adopted(self.api, self.config.owner, ref, grace_s)
        self._reader.terminations.forget(ref.key)

    @_treat_refusal_as_outage()
    def hand_back(self) -> None:
        hand_back(self.api, self.config)

    def _stop_portal_run(self, ref: RunRef, grace_s: int) -> bool:
        """Deletes the Job and the pods of a run that Fairway launched. Returns whether any existed."""
        run = run_selector(self.config.owner, ref.key)
        job = self._lister.get(JOBS, run_name(self.config.owner, ref.key), ref.namespace)
        is_ours = job and get_label(job, OWNER) == self.config.owner
        if job and is_ours and may_get_late_pods(job, self._lister.list_owned(PODS, job)):
            refuse_late_pods(self.api, job)
        # The Job goes first, so that no more pods are made. Its dependents and its Kueue Workload follow it.
        jobs = self.api.delete_all(JOBS, ref.namespace, labels=run)
        pods = list(self.api.list(PODS, ref.namespace, labels=run))
        delete_objects(self.api, pods, ref.namespace, run)
        if graces := [grace for pod in pods if (grace := compute_delete_grace(pod, grace_s))]:
            self.api.delete_all(PODS, ref.namespace, labels=run, grace_s=max(graces))
        return bool(jobs or pods)

    def _list_pods(self, ref: RunRef) -> list[Manifest]:
        if ref.key.startswith(UNMANAGED_PREFIX):
            return [pod for pod in self.api.list(PODS, ref.namespace) if UNMANAGED_PREFIX + get_uid(pod) == ref.key]
        labelled = self.api.list(PODS, ref.namespace, labels=f"{RUN}={ref.key}")
        return [pod for pod in labelled if is_run_by(pod, self.config.owner)]

    def _build_device_filter(self, workload: Workload) -> DeviceFilter | None:
        """Returns which DRA devices the workload may claim, or None if it needs no claim."""
        devices = self._devices or (self._reader.read().devices if self.config.dra else None)
        nodes = [node for role in workload.roles if role.gpus for node in role.nodes]
        return devices.build_filter(nodes, workload.device) if devices and nodes else None

    def _hostname(self, name: str) -> str:
        """Returns a node's host name label, by which pods are pinned to it."""
        if name not in self._hostnames:
            node = self.api.get(NODES, name)
            # A worker planned for a node that has gone stays pending, until the control loop sees the loss.
            self._hostnames[name] = get_hostname(node) if node else name
        return self._hostnames[name]
