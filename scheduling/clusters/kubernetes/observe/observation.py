"""From a view of the cluster's objects to what the control cycle is told."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from scheduling.clusters.base import Observation, ObservedNode, ObservedRun, Phase, Stray
from scheduling.clusters.kubernetes.adopt.runs import adopted_runs, within_admission
from scheduling.clusters.kubernetes.adopt.submissions import submissions
from scheduling.clusters.kubernetes.client.objects import (
    changed_at,
    condition,
    created,
    has_ended,
    holds_resources,
    is_deleting,
    label,
    owners,
    uid,
)
from scheduling.clusters.kubernetes.client.view import View
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.inventory import locality, nodes
from scheduling.clusters.kubernetes.observe.runs import observed_runs
from scheduling.clusters.kubernetes.operators.places import is_placed
from scheduling.clusters.kubernetes.operators.state import operator_states
from scheduling.manifests.desired import RunRef
from scheduling.manifests.names import ADOPTED, GPU, OWNER, RUN, Manifest, timestamp
from scheduling.manifests.tenancy.kueue import KUEUES_POD
from scheduling.pods.requests import Amounts, accelerators, main_container, pod_requests

STRAY_PREFIX = "pod-"
LEAVING_WITHIN = timedelta(minutes=1)


class Reading:
    """Sorts every pod into one of three: part of a run, a stray, or somebody else's."""

    def __init__(self, view: View, config: KubernetesConfig) -> None:
        self.view, self.config, owner = view, config, config.owner
        self.own_pods = [pod for pod in view.pods if label(pod, OWNER) == owner]
        self.adopted_pods = [pod for pod in view.pods if label(pod, ADOPTED) == owner]
        self.adopted = [found for found in view.workloads if label(found, ADOPTED) == owner]
        portal_runs, _ = observed_runs(view.jobs, self.own_pods, owner, operator_states(view, self.own_pods))
        self.runs: dict[str, ObservedRun] = (
            adopted_runs(self.adopted, self.adopted_pods, view.nodes, owner) | portal_runs
        )

    def observation(self, quotas: Iterable[Manifest]) -> Observation:
        # A stray is charged instead, unless it is about to go.
        passing = {uid(pod) for pod in self._stray_pods if self._is_leaving(pod) and not self._is_run_over(pod)}
        accounted = (self._in_runs | set(map(uid, self._stray_pods))) - passing
        others = [pod for pod in self.view.pods if uid(pod) not in accounted]
        external, daemons = map(nodes.usage_by_node, (others, filter(nodes.is_daemon, others)))
        devices = self.view.devices
        for name, held in devices.held_without_pods().items() if devices else ():
            external[name] += held
        return Observation(
            nodes=tuple(self._node(node, external, daemons) for node in self.view.nodes),
            runs=self.runs,
            submissions=tuple(submissions(self.view, self.config)),
            strays=tuple(self.strays()),
            namespace_room=self._rooms(quotas, others),
            may_lag=self.config.watch,
        )

    def _node(self, node: Manifest, external: Mapping[str, Amounts], daemons: Mapping[str, Amounts]) -> ObservedNode:
        name, devices = node["metadata"]["name"], self.view.devices
        seen = nodes.observed_node(node, external[name], daemons[name], self.config)
        topology = self.view.topologies.get(seen.name)
        zones = devices.promises(seen.name) if devices else locality.by_kubelet(topology, seen.gpus)
        return replace(seen, promises=found) if (found := locality.by_labels(node) | zones) else seen

    def strays(self) -> Iterator[Stray]:
        for pod in self._stray_pods:
            asked, meta = pod_requests(pod["spec"]), pod["metadata"]
            resource = next(iter(accelerators(asked, self.config.gpu_resources)), GPU)
            node = next((node for node in self.view.nodes if node["metadata"]["name"] == pod["spec"]["nodeName"]), None)
            yield Stray(
                ref=RunRef(STRAY_PREFIX + uid(pod), meta["namespace"]),
                name=meta["name"],
                image=main_container(pod["spec"], self.config.gpu_resources).get("image", ""),
                node=pod["spec"]["nodeName"],
                gpus=max(1, asked[resource]),
                device=nodes.device_on(node, resource) or "",
                cpu_millis=asked["cpu"],
                memory_bytes=asked["memory"],
                since=changed_at(bound) if (bound := condition(pod, "PodScheduled")) else None,
                claims_run=label(pod, RUN),
                leaving=self._is_leaving(pod),
            )

    def _is_leaving(self, pod: Manifest) -> bool:
        """Whoever deletes a pod can give it months of grace."""
        soon = timestamp(datetime.now(UTC) + LEAVING_WITHIN)
        return is_deleting(pod) and (pod["metadata"]["deletionTimestamp"] <= soon or self._is_run_over(pod))

    def _is_run_over(self, pod: Manifest) -> bool:
        return uid(pod) in self._in_runs and self.runs[label(pod, RUN)].phase is Phase.DELETED

    @cached_property
    def _in_runs(self) -> set[str]:
        labelled = (*self.own_pods, *self.adopted_pods)
        return {
            uid(pod)
            for pod in labelled
            if (run := self.runs.get(label(pod, RUN))) and run.ref.namespace == pod["metadata"]["namespace"]
        }

    @cached_property
    def _stray_pods(self) -> list[Manifest]:
        """Labels prove nothing, since they can be copied. Being owned by the Job does, or placed, or admitted."""
        guarded, jobs = self.view.guarded, {uid(job) for job in self.view.jobs}
        admitted = within_admission(self.adopted, self.adopted_pods, self.config.gpu_resources)
        return [
            pod
            for pod in self.view.pods
            if (since := guarded.get(pod["metadata"]["namespace"]))
            and holds_resources(pod)
            and uid(pod) not in admitted
            and not any(owner["uid"] in jobs for owner in owners(pod))
            and not (uid(pod) in self._in_runs and is_placed(pod))
            and created(pod) >= since
            and nodes.needs_admission(pod, self.config)
        ]

    def _rooms(self, quotas: Iterable[Manifest], others: Sequence[Manifest]) -> dict[str, dict[str, int]]:
        """The tightest of a namespace's ResourceQuotas, less what is not a job's. A bare Pod counts as it waits too."""
        waited = [pod for pod in self.adopted_pods if label(pod, KUEUES_POD)]  # these existed before their job started
        used: defaultdict[str, Amounts] = defaultdict(Amounts)
        for pod in {uid(pod): pod for pod in (*others, *waited)}.values():
            if pod["metadata"]["namespace"] in self.view.guarded and not has_ended(pod):
                used[pod["metadata"]["namespace"]] += pod_requests(pod["spec"])
        rooms: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for quota in quotas:
            namespace, spec = quota["metadata"]["namespace"], quota["spec"]
            if namespace in self.view.guarded and not (spec.get("scopes") or spec.get("scopeSelector")):
                for resource, most in nodes.quota_caps(spec.get("hard", {})):
                    left, name = max(0, most - used[namespace][resource]), "gpus" if resource == GPU else resource
                    rooms[namespace][name] = min(left, rooms[namespace].get(name, left))
        return dict(rooms)
