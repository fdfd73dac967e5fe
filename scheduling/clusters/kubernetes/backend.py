"""The Backend protocol on a Kubernetes API server."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from scheduling.clusters.base import Change, ClusterUnavailable, Intake, Observation, ObservedRun, Phase, WorkerLog
from scheduling.clusters.kubernetes.adopt.launch import AdoptedLaunch, KueueIntake, stop_adopted
from scheduling.clusters.kubernetes.autoscaler import ProvisioningRequests
from scheduling.clusters.kubernetes.client.api import (
    DISRUPTION_BUDGETS,
    JOBS,
    NODES,
    PODS,
    RESOURCE_QUOTAS,
    SERVICES,
    WORKLOADS,
    Api,
    kind_of,
)
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.lister import MirroredSightings, Sightings
from scheduling.clusters.kubernetes.client.objects import grace_to_send, has_ended, label, run_selector, uid
from scheduling.clusters.kubernetes.client.view import Reader
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory import nodes as inventory
from scheduling.clusters.kubernetes.inventory.dra import Devices
from scheduling.clusters.kubernetes.launch.admission import disowned
from scheduling.clusters.kubernetes.launch.companions import disowned_services
from scheduling.clusters.kubernetes.launch.job import GatedLaunch
from scheduling.clusters.kubernetes.launch.pods import PodLaunch, refuse_late_pods
from scheduling.clusters.kubernetes.observe.logs import log_tails
from scheduling.clusters.kubernetes.observe.observation import STRAY_PREFIX, Reading
from scheduling.clusters.kubernetes.observe.runs import early_finishers, is_indexed_job, may_get_late_pods
from scheduling.clusters.kubernetes.operators.launch import OperatorLaunch, is_operators
from scheduling.clusters.kubernetes.operators.objects import delete_objects
from scheduling.clusters.kubernetes.partitioning.partitioner import NodeRecutter
from scheduling.clusters.kubernetes.tenancy.handback import hand_back
from scheduling.clusters.kubernetes.tenancy.holdings import address, as_wanted
from scheduling.clusters.kubernetes.tenancy.preview import preview
from scheduling.clusters.kubernetes.tenancy.sync import TenancySync
from scheduling.manifests.desired import Notice, RunRef, Tenancy, Upkeep, Workload
from scheduling.manifests.names import ADOPTED, OWNER, RUN, Manifest, run_name
from scheduling.manifests.workload.dra import Choice
from scheduling.manifests.workload.job import notice_patch
from scheduling.manifests.workload.services import upkeep_manifests


@contextmanager
def _refusal_is_an_outage() -> Iterator[None]:
    """For refusals that no tenant or workload is to blame for."""
    try:
        yield
    except Refused as refusal:
        raise ClusterUnavailable(str(refusal)) from None


def _launch_of(workload: Workload) -> type[OperatorLaunch | PodLaunch]:
    return OperatorLaunch if is_operators(workload) else PodLaunch


class KubernetesBackend:
    """Connects on first use. It remembers only what saves a request, so a new instance carries on from any other."""

    def __init__(self, config: KubernetesConfig) -> None:
        self.config = config
        self.api = Api(config)
        self.intake: Intake | None = KueueIntake(self.api, config) if config.queueing == "kueue" else None
        self.autoscaler = ProvisioningRequests(self.api, config)
        self.recutter = NodeRecutter(self.api, config)
        self._reader = Reader(self.api, config)
        self._hostnames: dict[str, str] = {}
        self._devices: Devices | None = None  # as last observed
        self._seen = Sightings(self.api)
        self._stepped: set[str] = set()  # runs that a launch may have changed since

    def close(self) -> None:
        """Ends its watches. They also end by themselves once it has gone unused for some minutes."""
        self._reader.close()

    @_refusal_is_an_outage()
    def observe(self) -> Observation:
        view = self._reader.whole()
        reading = Reading(view, self.config)
        for job, patch in early_finishers(view.jobs, reading.own_pods):
            with suppress(Refused):  # one namespace's policy must not blind the portal to the cluster
                self.api.patch_unless_changed(job, patch)
        self._hostnames = {node["metadata"]["name"]: inventory.hostname(node) for node in view.nodes}
        self._devices = view.devices
        quotas = self._reader.all(RESOURCE_QUOTAS)
        if self.config.watch:
            self._seen, self._stepped = MirroredSightings(self.api, self.config.owner, view, quotas, self._seen), set()
        observation, seen = reading.observation(quotas), self._reader.occupancy
        return replace(observation, bound_at=seen.bound_at, released_at=seen.released_at, dates_pods=self.config.watch)

    @_refusal_is_an_outage()
    def catch_up(self, marks: Mapping[str, str]) -> Mapping[str, str]:
        return self._reader.catch_up(marks)

    @_refusal_is_an_outage()
    def recheck(self, ref: RunRef) -> ObservedRun | None:
        if ref.key.startswith(STRAY_PREFIX):
            strays = Reading(self._reader.afresh(ref.namespace), self.config).strays()
            return next((stray.as_run() for stray in strays if stray.ref == ref), None)
        run = Reading(self._reader.afresh(ref.namespace, f"{RUN}={ref.key}"), self.config).runs.get(ref.key)
        is_gone = run is None or (run.phase is Phase.DELETED and not run.occupied)
        if is_gone and (end := self._reader.endings.outcome(ref.key)):
            return ObservedRun(ref, end.phase, frozenset(), message=end.message, finished_at=end.finished_at)
        return run

    @_refusal_is_an_outage()
    def apply_tenancy(self, tenancy: Tenancy) -> Mapping[str, str]:
        return TenancySync(self.api, self.config, tenancy).run()

    @_refusal_is_an_outage()
    def preview(self, tenancy: Tenancy) -> Sequence[Change]:
        return list(preview(self.api, self.config, tenancy))

    @_refusal_is_an_outage()
    def apply_upkeep(self, upkeep: Upkeep) -> None:
        found = {kind: self._reader.all(kind) for kind in (DISRUPTION_BUDGETS, SERVICES)}
        held = {(kind, address(obj)): obj for kind, objects in found.items() for obj in objects if not label(obj, RUN)}
        for manifest in upkeep_manifests(upkeep, self.config.owner):
            current = held.pop((kind_of(manifest), address(manifest)), None)
            # Its namespace is not there yet, or the name is taken, which creating finds out and applying would not.
            with suppress(Refused):
                if current is None:
                    self.api.create(manifest)
                elif as_wanted(current, manifest) != manifest:
                    self.api.apply(manifest)
        for leftover in (*held.values(), *disowned_services(found[SERVICES], self._reader.all(JOBS))):
            self.api.delete(leftover)
        for workload, patch in disowned(self._reader.all(WORKLOADS) if self.intake else (), self.config.owner):
            with suppress(Refused):
                self.api.patch(workload, patch)

    @_refusal_is_an_outage()
    def launch(self, workload: Workload) -> None:
        hostnames = [self._hostname(node) for node in workload.nodes]
        if workload.source:
            AdoptedLaunch(self.api, self.config, workload, dict(zip(workload.nodes, hostnames, strict=True))).step(
                workload.source
            )
        else:
            seen = Sightings(self.api) if workload.ref.key in self._stepped else self._seen
            self._stepped |= {workload.ref.key} if self.config.watch else set()
            job = seen.job(workload.ref.namespace, run_name(self.config.owner, workload.ref.key))
            launch = GatedLaunch if job and is_indexed_job(job) else _launch_of(workload)
            launch(self.api, self.config, workload, hostnames, self._choice(workload), seen).step(job)

    def check(self, workload: Workload) -> str:
        return _launch_of(workload)(self.api, self.config, workload).check()

    @_refusal_is_an_outage()
    def give_notice(self, ref: RunRef, notice: Notice) -> None:
        for pod in self._pods_of(ref):
            if not has_ended(pod):
                self.api.patch(pod, notice_patch(notice))

    @_refusal_is_an_outage()
    def logs(self, ref: RunRef, workers: Collection[str] = ()) -> Sequence[WorkerLog]:
        return list(log_tails(self.api, self._pods_of(ref), workers))

    @_refusal_is_an_outage()
    def pod_runs(self) -> Mapping[tuple[str, str], str]:
        ours = (pod for pod in self._reader.all(PODS) if self.config.owner in (label(pod, OWNER), label(pod, ADOPTED)))
        return {address(pod): label(pod, RUN) for pod in ours if not has_ended(pod)}

    @_refusal_is_an_outage()
    def stop(self, ref: RunRef, grace_s: int) -> None:
        """A later call can bring the kill forward, but not put it off."""
        if ref.key.startswith(STRAY_PREFIX):
            for pod in self._pods_of(ref):
                if grace := grace_to_send(pod, grace_s):
                    self.api.delete(pod, grace)
        elif not self._stop_portal_run(ref, grace_s) and self.intake:
            stop_adopted(self.api, self.config.owner, ref, grace_s)
        self._reader.endings.forget(ref.key)

    @_refusal_is_an_outage()
    def hand_back(self) -> None:
        hand_back(self.api, self.config)

    def _stop_portal_run(self, ref: RunRef, grace_s: int) -> bool:
        """Returns whether there was one."""
        run = run_selector(self.config.owner, ref.key)
        job = self._seen.job(ref.namespace, run_name(self.config.owner, ref.key))
        if job and label(job, OWNER) == self.config.owner and may_get_late_pods(job, self._seen.workers(job)):
            refuse_late_pods(self.api, job)
        # The Job goes first, so that no more pods are made. Its companions and its Kueue Workload follow it.
        jobs = self.api.delete_all(JOBS, ref.namespace, labels=run)
        pods = list(self.api.list(PODS, ref.namespace, labels=run))
        delete_objects(self.api, pods, ref.namespace, run)
        if graces := [grace for pod in pods if (grace := grace_to_send(pod, grace_s))]:
            self.api.delete_all(PODS, ref.namespace, labels=run, grace_s=max(graces))
        return bool(jobs or pods)

    def _pods_of(self, ref: RunRef) -> list[Manifest]:
        if ref.key.startswith(STRAY_PREFIX):
            return [pod for pod in self.api.list(PODS, ref.namespace) if STRAY_PREFIX + uid(pod) == ref.key]
        labelled = self.api.list(PODS, ref.namespace, labels=f"{RUN}={ref.key}")
        return [pod for pod in labelled if self.config.owner in (label(pod, OWNER), label(pod, ADOPTED))]

    def _choice(self, workload: Workload) -> Choice | None:
        devices = self._devices or (self._reader.whole().devices if self.config.dra else None)
        nodes = [node for role in workload.roles if role.gpus for node in role.nodes]
        return devices.choice(nodes, workload.device) if devices and nodes else None

    def _hostname(self, name: str) -> str:
        if name not in self._hostnames:
            node = self.api.get(NODES, name)
            # A worker planned for a node that has gone stays pending, until the control loop sees the loss.
            self._hostnames[name] = inventory.hostname(node) if node else name
        return self._hostnames[name]
