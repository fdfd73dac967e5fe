"""The objects from which an observation is made, and the two ways to come by them."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduling.clusters.kubernetes.client.api import (
    DISRUPTION_BUDGETS,
    JOBS,
    NAMESPACES,
    NODE_TOPOLOGIES,
    NODES,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_QUOTAS,
    RESOURCE_SLICES,
    SERVICES,
    WORKLOADS,
    Api,
    Kind,
)
from scheduling.clusters.kubernetes.client.informer import Informer
from scheduling.clusters.kubernetes.client.objects import get_annotation, strip_unused_fields
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory.dra import DraDevices
from scheduling.clusters.kubernetes.observe.occupancy import OccupancyTracker
from scheduling.clusters.kubernetes.observe.terminations import TerminationTracker
from scheduling.clusters.kubernetes.operators.objects import Objects, OperatorObjects
from scheduling.manifests.names import GUARDED_SINCE, OWNER, RUN, Manifest

FIRST_LIST_S = 3  # how long a cycle waits for new mirrors. Later ones wait for nothing.


@dataclass(frozen=True)
class ClusterView:
    jobs: Sequence[Manifest]  # Fairway's own
    workloads: Sequence[Manifest]
    pods: Sequence[Manifest]
    nodes: Sequence[Manifest]
    guarded: Mapping[str, str]  # Fairway's namespaces, each with the time from which it answers for what runs there
    devices: DraDevices | None = None  # under DRA
    topologies: Mapping[str, Manifest] = field(default_factory=dict)  # by node
    services: Sequence[Manifest] = ()  # Fairway's own
    objects: Objects = field(default_factory=dict)  # the operators'
    evicted: Collection[str] = ()  # the operators' runs that have lost a pod to an eviction


class ClusterReader:
    """Lists on each call or, if the config says to watch, answers from mirrors that may be a moment behind."""

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        ours = f"{OWNER}={config.owner}"
        self._api, self._with_kueue = api, config.queueing == "kueue"
        self._config = config
        self._labels = {
            **dict.fromkeys((NODES, PODS, RESOURCE_QUOTAS, *[WORKLOADS] * self._with_kueue), ""),
            **dict.fromkeys((JOBS, NAMESPACES, DISRUPTION_BUDGETS, SERVICES), ours),
            **dict.fromkeys((RESOURCE_SLICES, RESOURCE_CLAIMS) * bool(config.dra), ""),
            **dict.fromkeys([NODE_TOPOLOGIES] * config.numa_topology, ""),
        }
        self.occupancy, self.endings = OccupancyTracker(config.owner), TerminationTracker(config.owner)
        watched = {PODS: RUN, NODES: "", WORKLOADS: RUN}  # the labels of those that matter
        self._witnessed = {kind: labels for kind, labels in watched.items() if kind in self._labels}
        self._operators = OperatorObjects(api, config)
        witnesses = {PODS: self._note_pod, NODES: self.occupancy.note_node, WORKLOADS: self.endings.note_workload}
        self._mirrors = {
            kind: Informer(api, kind, labels, witnesses.get(kind))
            for kind, labels in self._labels.items()
            if config.watch
        }

    def all(self, kind: Kind) -> list[Manifest]:
        if not self._mirrors:
            return list(map(strip_unused_fields, self._api.list(kind, labels=self._labels[kind])))
        deadline = time.monotonic() + FIRST_LIST_S
        for mirror in [mirror for mirror in self._mirrors.values() if mirror.start()]:
            mirror.wait_for_first_try(deadline)
        return self._mirrors[kind].items()

    def whole(self) -> ClusterView:
        view = self._built_in_kinds()
        return replace(view, objects=self._operators.of_all(view.jobs), evicted=self._operators.evicted)

    def _note_pod(self, pod: Manifest, is_gone: bool) -> None:
        self.occupancy.note(pod, is_gone)
        self.endings.note_pod(pod)
        if not self.endings.ended_by_itself(pod):  # a drain also evicts pods that have finished
            self._operators.note(pod)

    def _built_in_kinds(self) -> ClusterView:
        # Pods come after what owns them, so that a listed Job never knows more of its pods than they show.
        jobs, workloads = self.all(JOBS), self.all(WORKLOADS) if self._with_kueue else []
        pods = self.endings.restored(self.all(PODS), jobs)
        nodes, guarded = self.all(NODES), _guarded(self.all(NAMESPACES))
        if self._config.dra:
            devices = DraDevices(self.all(RESOURCE_SLICES), self.all(RESOURCE_CLAIMS), nodes)
            nodes = [devices.node(node, self._config.model_label) for node in nodes]
            return ClusterView(
                jobs, workloads, devices.pods(pods), nodes, guarded, devices, services=self.all(SERVICES)
            )
        topologies = self.all(NODE_TOPOLOGIES) if self._config.numa_topology else ()
        by_node = {each["metadata"]["name"]: each for each in topologies}
        return ClusterView(jobs, workloads, pods, nodes, guarded, None, by_node, self.all(SERVICES))

    def catch_up(self, marks: Mapping[str, str]) -> dict[str, str]:
        return {
            kind.plural: self._mirrors[kind].catch_up(marks.get(kind.plural, ""), labels)
            for kind, labels in self._witnessed.items()
            if self._mirrors
        }

    def afresh(self, namespace: str, labels: str = "") -> ClusterView:
        """Returns one namespace, straight from the API server and without nodes."""
        jobs = list(self._api.list(JOBS, namespace, labels=",".join(filter(None, (self._labels[JOBS], labels)))))
        workloads = list(self._api.list(WORKLOADS, namespace, labels=labels)) if self._with_kueue else []
        objects = self._operators.afresh(jobs)
        pods = self.endings.restored(list(self._api.list(PODS, namespace, labels=labels)), jobs)
        guarded = _guarded(self.all(NAMESPACES))
        return ClusterView(jobs, workloads, pods, (), guarded, objects=objects, evicted=self._operators.evicted)

    def close(self) -> None:
        self._operators.close()
        for mirror in self._mirrors.values():
            mirror.close()


def _guarded(namespaces: Sequence[Manifest]) -> dict[str, str]:
    return {found["metadata"]["name"]: since for found in namespaces if (since := get_annotation(found, GUARDED_SINCE))}
