"""Turns a view of the cluster's objects into an `Observation`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from scheduling.clusters.base import Observation, ObservedNode, ObservedRun, Phase, UnmanagedPod
from scheduling.clusters.kubernetes.adopt.kubectl_jobs import list_kubectl_jobs
from scheduling.clusters.kubernetes.adopt.runs import find_admitted_pods, observe_adopted_runs
from scheduling.clusters.kubernetes.client.objects import (
    get_condition,
    get_creation_time,
    get_label,
    get_owners,
    get_transition_time,
    get_uid,
    has_ended,
    holds_resources,
    is_deleting,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory import locality, nodes
from scheduling.clusters.kubernetes.observe.runs import observe_portal_runs
from scheduling.clusters.kubernetes.observe.view import ClusterView
from scheduling.clusters.kubernetes.operators.placement import is_placed
from scheduling.clusters.kubernetes.operators.state import get_operator_states
from scheduling.manifests.desired import RunRef
from scheduling.manifests.names import ADOPTED, OWNER, RUN, format_timestamp
from scheduling.manifests.tenancy.kueue import MANAGED_POD_LABEL
from scheduling.pods import Manifest
from scheduling.pods.requests import Amounts, accelerators, main_container, pod_requests
from tenants.hardware.accelerators import GPU_RESOURCE

UNMANAGED_PREFIX = "pod-"
LEAVING_WITHIN = timedelta(minutes=1)


class ObservationBuilder:
    """Classifies every pod as part of a run, unmanaged or external, and builds the observation from that."""

    def __init__(self, view: ClusterView, config: KubernetesConfig) -> None:
        self.view, self.config, owner = view, config, config.owner
        self.own_pods = [pod for pod in view.pods if get_label(pod, OWNER) == owner]
        self.adopted_pods = [pod for pod in view.pods if get_label(pod, ADOPTED) == owner]
        self.adopted = [found for found in view.workloads if get_label(found, ADOPTED) == owner]
        portal_runs = observe_portal_runs(view.jobs, self.own_pods, owner, get_operator_states(view, self.own_pods))
        self.runs: dict[str, ObservedRun] = (
            observe_adopted_runs(self.adopted, self.adopted_pods, view.nodes, owner) | portal_runs
        )

    def build(self) -> Observation:
        # An unmanaged pod is charged to its team and not counted as external, unless it is about to go.
        leaving = {get_uid(pod) for pod in self._unmanaged_pods if self._is_leaving(pod) and not self._is_run_over(pod)}
        accounted = (self._in_runs | set(map(get_uid, self._unmanaged_pods))) - leaving
        others = [pod for pod in self.view.pods if get_uid(pod) not in accounted]
        external, daemons = map(nodes.usage_by_node, (others, filter(nodes.is_daemon, others)))
        devices = self.view.devices
        for name, held in devices.count_held_without_pods().items() if devices else ():
            external[name] += held
        return Observation(
            nodes=tuple(self._observe_node(node, external, daemons) for node in self.view.nodes),
            runs=self.runs,
            kubectl_jobs=tuple(list_kubectl_jobs(self.view, self.config)),
            unmanaged_pods=tuple(self.list_unmanaged_pods()),
            namespace_room=self._compute_namespace_room(others),
            may_lag=self.config.watch,
        )

    def _observe_node(
        self, node: Manifest, external: Mapping[str, Amounts], daemons: Mapping[str, Amounts]
    ) -> ObservedNode:
        name, devices = node["metadata"]["name"], self.view.devices
        seen = nodes.observe_node(node, external[name], daemons[name], self.config)
        topology = self.view.topologies.get(seen.name)
        zones = devices.read_locality(seen.name) if devices else locality.read_numa_locality(topology, seen.gpus)
        return replace(seen, promises=found) if (found := locality.read_label_locality(node) | zones) else seen

    def list_unmanaged_pods(self) -> Iterator[UnmanagedPod]:
        for pod in self._unmanaged_pods:
            asked, meta = pod_requests(pod["spec"]), pod["metadata"]
            resource = next(iter(accelerators(asked, self.config.gpu_resources)), GPU_RESOURCE)
            node = next((node for node in self.view.nodes if node["metadata"]["name"] == pod["spec"]["nodeName"]), None)
            yield UnmanagedPod(
                ref=RunRef(UNMANAGED_PREFIX + get_uid(pod), meta["namespace"]),
                name=meta["name"],
                image=main_container(pod["spec"], self.config.gpu_resources).get("image", ""),
                node=pod["spec"]["nodeName"],
                gpus=max(1, asked[resource]),
                device=nodes.get_device(node, resource) or "",
                cpu_millis=asked["cpu"],
                memory_bytes=asked["memory"],
                since=get_transition_time(bound) if (bound := get_condition(pod, "PodScheduled")) else None,
                labelled_run=get_label(pod, RUN),
                leaving=self._is_leaving(pod),
            )

    def _is_leaving(self, pod: Manifest) -> bool:
        """Whether a deleted pod will be gone soon.

        Being deleted is not enough, since its grace period can be months.
        """
        soon = format_timestamp(datetime.now(UTC) + LEAVING_WITHIN)
        return is_deleting(pod) and (pod["metadata"]["deletionTimestamp"] <= soon or self._is_run_over(pod))

    def _is_run_over(self, pod: Manifest) -> bool:
        return get_uid(pod) in self._in_runs and self.runs[get_label(pod, RUN)].phase is Phase.DELETED

    @cached_property
    def _in_runs(self) -> set[str]:
        """The uids of the pods that are labelled with a run in their own namespace."""
        labelled = (*self.own_pods, *self.adopted_pods)
        return {
            get_uid(pod)
            for pod in labelled
            if (run := self.runs.get(get_label(pod, RUN))) and run.ref.namespace == pod["metadata"]["namespace"]
        }

    @cached_property
    def _unmanaged_pods(self) -> list[Manifest]:
        """The bound GPU pods in guarded namespaces that Fairway did not start or admit.

        Labels prove nothing, since they can be copied. A pod is managed if a run's Job owns it, Fairway pinned it, or
        it fits in an admitted Workload.
        """
        guarded, jobs = self.view.guarded_since, {get_uid(job) for job in self.view.jobs}
        admitted = find_admitted_pods(self.adopted, self.adopted_pods, self.config.gpu_resources)
        return [
            pod
            for pod in self.view.pods
            if (since := guarded.get(pod["metadata"]["namespace"]))
            and holds_resources(pod)
            and get_uid(pod) not in admitted
            and not any(owner["uid"] in jobs for owner in get_owners(pod))
            and not (get_uid(pod) in self._in_runs and is_placed(pod))
            and get_creation_time(pod) >= since
            and nodes.needs_admission(pod, self.config)
        ]

    def _compute_namespace_room(self, others: Sequence[Manifest]) -> dict[str, dict[str, int]]:
        """Returns what each namespace's tightest ResourceQuota leaves for jobs, after the pods that belong to no job.

        A bare Pod that Kueue gated counts among those, because it uses quota while it waits too.
        """
        gated = [pod for pod in self.adopted_pods if get_label(pod, MANAGED_POD_LABEL)]
        used: defaultdict[str, Amounts] = defaultdict(Amounts)
        for pod in {get_uid(pod): pod for pod in (*others, *gated)}.values():
            if pod["metadata"]["namespace"] in self.view.guarded_since and not has_ended(pod):
                used[pod["metadata"]["namespace"]] += pod_requests(pod["spec"])
        rooms: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for quota in self.view.quotas:
            namespace, spec = quota["metadata"]["namespace"], quota["spec"]
            if namespace in self.view.guarded_since and not (spec.get("scopes") or spec.get("scopeSelector")):
                for resource, most in nodes.list_quota_caps(spec.get("hard", {})):
                    left, name = (
                        max(0, most - used[namespace][resource]),
                        "gpus" if resource == GPU_RESOURCE else resource,
                    )
                    rooms[namespace][name] = min(left, rooms[namespace].get(name, left))
        return dict(rooms)
