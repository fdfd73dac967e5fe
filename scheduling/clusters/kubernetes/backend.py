"""The Backend protocol on a Kubernetes API server."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from scheduling.clusters.base import ClusterUnavailable, Observation
from scheduling.clusters.kubernetes import inventory
from scheduling.clusters.kubernetes.api import JOBS, NODES, PODS, Api, Refused
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.launch import Launch
from scheduling.clusters.kubernetes.objects import has_ended, is_deleting, run_selector
from scheduling.clusters.kubernetes.runs import early_finishers, observed_runs
from scheduling.clusters.kubernetes.tenancy import TenancySync
from scheduling.manifests.desired import Notice, RunRef, Tenancy, Workload
from scheduling.manifests.names import OWNER, Manifest
from scheduling.manifests.workload import notice_patch

HOLDING_RESOURCES = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
SLACK_S = 5  # a kill this much later than asked is put down to clocks and latency


@contextmanager
def _refusal_is_an_outage() -> Iterator[None]:
    """For refusals that no tenant or workload is to blame for."""
    try:
        yield
    except Refused as refusal:
        raise ClusterUnavailable(str(refusal)) from None


def _grace_to_send(pod: Manifest, grace_s: int) -> int | None:
    """The grace that has this pod killed `grace_s` from now, or None if it will be killed by then anyway."""
    grace_s = max(1, grace_s)  # with none, it would vanish from the API while its processes still held the GPUs
    if not is_deleting(pod):
        return grace_s
    # Kubernetes counts a second grace from the first deletion, so sending the time that is left would halve it.
    left = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - datetime.now(UTC)
    excess_s = int(left.total_seconds()) - grace_s
    return max(grace_s, pod["metadata"]["deletionGracePeriodSeconds"] - excess_s) if excess_s > SLACK_S else None


class KubernetesBackend:
    """Connects on first use. It remembers only what saves a request, so a new instance carries on from any other."""

    def __init__(self, config: KubernetesConfig) -> None:
        self.config = config
        self._api = Api(config)
        self._hostnames: dict[str, str] = {}
        self._external: Mapping[str, inventory.Amounts] = {}
        self._external_expires = float("-inf")

    @_refusal_is_an_outage()
    def observe(self) -> Observation:
        config = self.config
        ours = f"{OWNER}={config.owner}"
        jobs = list(self._api.list(JOBS, labels=ours))
        pods = list(self._api.list(PODS, labels=ours))
        runs, strays = observed_runs(jobs, pods, config.owner)
        for job, patch in early_finishers(jobs, pods):
            with suppress(Refused):  # one namespace's policy must not blind the portal to the cluster
                self._api.patch(job, patch)
        external, stray = self._external_usage(), inventory.usage_by_node(strays)

        nodes, hostnames = [], {}
        for node in self._api.list(NODES):
            if inventory.is_gpu_node(node, config):
                name = node["metadata"]["name"]
                nodes.append(inventory.observed_node(node, external.get(name, Counter()) + stray[name], config))
                hostnames[name] = inventory.hostname(node)
        self._hostnames = hostnames
        return Observation(tuple(nodes), runs)

    @_refusal_is_an_outage()
    def apply_tenancy(self, tenancy: Tenancy) -> Mapping[str, str]:
        return TenancySync(self._api, self.config, tenancy).run()

    @_refusal_is_an_outage()
    def launch(self, workload: Workload) -> None:
        Launch(self._api, self.config, workload, [self._hostname(node) for node in workload.nodes]).step()

    @_refusal_is_an_outage()
    def give_notice(self, ref: RunRef, notice: Notice) -> None:
        for pod in self._api.list(PODS, ref.namespace, labels=run_selector(self.config.owner, ref.key)):
            if not has_ended(pod):
                self._api.patch(pod, notice_patch(notice))

    @_refusal_is_an_outage()
    def stop(self, ref: RunRef, grace_s: int) -> None:
        """A later call can bring the kill forward, but not put it off."""
        run = run_selector(self.config.owner, ref.key)
        # The Job goes first, or it would replace its pods. Its Secret, Service and Kueue Workload follow it.
        self._api.delete_all(JOBS, ref.namespace, labels=run)
        pods = self._api.list(PODS, ref.namespace, labels=run)
        if graces := [grace for pod in pods if (grace := _grace_to_send(pod, grace_s))]:
            self._api.delete_all(PODS, ref.namespace, labels=run, grace_s=max(graces))

    def _external_usage(self) -> Mapping[str, inventory.Amounts]:
        if time.monotonic() >= self._external_expires:
            others = self._api.list(PODS, labels=f"{OWNER}!={self.config.owner}", fields=HOLDING_RESOURCES)
            self._external = inventory.usage_by_node(others)
            self._external_expires = time.monotonic() + self.config.external_refresh_s
        return self._external

    def _hostname(self, name: str) -> str:
        if name not in self._hostnames:
            node = self._api.get(NODES, name)
            # A worker planned for a node that has gone stays pending, until the control loop sees the loss.
            self._hostnames[name] = inventory.hostname(node) if node else name
        return self._hostnames[name]
