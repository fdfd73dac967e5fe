"""Reads the objects that an observation is built from, either from informers or live."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.informer import Informer
from scheduling.clusters.kubernetes.client.kinds import (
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
    Kind,
)
from scheduling.clusters.kubernetes.client.lister import CachedLister
from scheduling.clusters.kubernetes.client.objects import get_annotation, get_name, strip_unused_fields
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory.dra import DraDevices
from scheduling.clusters.kubernetes.observe.occupancy import OccupancyTracker
from scheduling.clusters.kubernetes.observe.terminations import TerminationTracker
from scheduling.clusters.kubernetes.operators.objects import Objects, OperatorObjects
from scheduling.manifests.names import GUARDED_SINCE, OWNER, RUN
from scheduling.pods import Manifest

FIRST_LIST_S = 3  # how long a cycle waits for informers that it has just started
REPLAYED = {PODS: RUN, NODES: "", WORKLOADS: RUN}  # the kinds that trackers follow, with the selector of a replay


@dataclass(frozen=True)
class ClusterView:
    """The objects from which one observation is built."""

    jobs: Sequence[Manifest] = ()  # only Fairway's own, as are the namespaces and the services
    workloads: Sequence[Manifest] = ()
    pods: Sequence[Manifest] = ()
    nodes: Sequence[Manifest] = ()
    namespaces: Sequence[Manifest] = ()
    services: Sequence[Manifest] = ()
    quotas: Sequence[Manifest] = ()
    devices: DraDevices | None = None  # under DRA
    topologies: Mapping[str, Manifest] = field(default_factory=dict)  # NodeResourceTopologies, by node
    operator_objects: Objects = field(default_factory=dict)
    evicted: Collection[str] = ()  # the keys of operators' runs that have lost a pod to an eviction

    @cached_property
    def guarded_since(self) -> dict[str, str]:
        """By namespace, the time from which every GPU pod created there has needed Fairway's admission."""
        return {get_name(each): since for each in self.namespaces if (since := get_annotation(each, GUARDED_SINCE))}

    def build_lister(self) -> CachedLister:
        """Returns a lister of the kinds that a launch reads, which costs no request."""
        objects = {
            JOBS: self.jobs,
            WORKLOADS: self.workloads,
            PODS: self.pods,
            NAMESPACES: self.namespaces,
            SERVICES: self.services,
            RESOURCE_QUOTAS: self.quotas,
        }
        return CachedLister(objects.__getitem__)


class ClusterReader:
    """Reads the kinds that an observation needs: from informers if the config says to watch, and else live."""

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self._api, self._config, self._with_kueue = api, config, config.queueing == "kueue"
        self.occupancy, self.terminations = OccupancyTracker(config.owner), TerminationTracker(config.owner)
        self._operators = OperatorObjects(api, config)
        self._selectors = {
            **dict.fromkeys((NODES, PODS, RESOURCE_QUOTAS, *[WORKLOADS] * self._with_kueue), ""),
            **dict.fromkeys((JOBS, NAMESPACES, DISRUPTION_BUDGETS, SERVICES), f"{OWNER}={config.owner}"),
            **dict.fromkeys((RESOURCE_SLICES, RESOURCE_CLAIMS) * bool(config.dra), ""),
            **dict.fromkeys([NODE_TOPOLOGIES] * config.numa_topology, ""),
        }
        handlers = {PODS: self._on_pod, NODES: self.occupancy.on_node, WORKLOADS: self.terminations.on_workload}
        self._informers = {
            kind: Informer(api, kind, selector, handlers.get(kind))
            for kind, selector in self._selectors.items()
            if config.watch
        }

    def read(self) -> ClusterView:
        """Returns a view of the whole cluster."""
        # Pods are read after their owners, so that a Job's annotations are never newer than its pods.
        jobs, workloads = self.list(JOBS), self.list(WORKLOADS) if self._with_kueue else ()
        pods, nodes = self.terminations.restore_pods(self.list(PODS), jobs), self.list(NODES)
        devices, topologies = None, {}
        if self._config.dra:
            devices = DraDevices(self.list(RESOURCE_SLICES), self.list(RESOURCE_CLAIMS), nodes)
            nodes = [devices.translate_node(node, self._config.model_label) for node in nodes]
            pods = devices.translate_pods(pods)
        elif self._config.numa_topology:
            topologies = {get_name(each): each for each in self.list(NODE_TOPOLOGIES)}
        return ClusterView(
            jobs=jobs,
            workloads=workloads,
            pods=pods,
            nodes=nodes,
            namespaces=self.list(NAMESPACES),
            services=self.list(SERVICES),
            quotas=self.list(RESOURCE_QUOTAS),
            devices=devices,
            topologies=topologies,
            operator_objects=self._operators.read(jobs),
            evicted=self._operators.evicted,
        )

    def read_live(self, namespace: str, labels: str = "") -> ClusterView:
        """Returns a view of one namespace's jobs and pods, straight from the API server. It has no nodes."""
        jobs = list(self._api.list(JOBS, namespace, labels=",".join(filter(None, (self._selectors[JOBS], labels)))))
        workloads = list(self._api.list(WORKLOADS, namespace, labels=labels)) if self._with_kueue else []
        objects = self._operators.read_live(jobs)
        pods = self.terminations.restore_pods(list(self._api.list(PODS, namespace, labels=labels)), jobs)
        return ClusterView(
            jobs=jobs,
            workloads=workloads,
            pods=pods,
            namespaces=self.list(NAMESPACES),
            operator_objects=objects,
            evicted=self._operators.evicted,
        )

    def list(self, kind: Kind) -> Sequence[Manifest]:
        """Returns the objects of one of the observed kinds. The first call starts all informers."""
        if not self._informers:
            return list(map(strip_unused_fields, self._api.list(kind, labels=self._selectors[kind])))
        deadline = time.monotonic() + FIRST_LIST_S
        for informer in [informer for informer in self._informers.values() if informer.start()]:
            informer.wait_for_first_try(deadline)
        return self._informers[kind].items()

    def catch_up(self, marks: Mapping[str, str]) -> dict[str, str]:
        """Replays missed events to the trackers, from these resource versions by kind. Returns the next versions."""
        return {
            kind.plural: self._informers[kind].catch_up(marks.get(kind.plural, ""), selector)
            for kind, selector in REPLAYED.items()
            if kind in self._informers
        }

    def close(self) -> None:
        self._operators.close()
        for informer in self._informers.values():
            informer.close()

    def _on_pod(self, pod: Manifest, is_gone: bool) -> None:
        self.occupancy.on_pod(pod, is_gone)
        self.terminations.on_pod(pod)
        if not self.terminations.ended_by_itself(pod):  # a drain also evicts pods that have finished
            self._operators.on_pod(pod)
