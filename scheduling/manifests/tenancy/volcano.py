"""Fairway's quotas and topology as Volcano objects. Volcano is only a backstop, and never reclaims.

An attempt's pods are Fairway's own, joined in one PodGroup. So a failure, an eviction and a stop mean the same under
every queueing, which Volcano's own Job kind, with its restarts, would not give.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from scheduling.manifests.desired import DesiredTenant, Tenancy, Workload
from scheduling.manifests.names import TENANT, compose_name, metadata, tier_name
from scheduling.manifests.tenancy.namespace import gpu_limit, list_shares, slice_limits
from scheduling.manifests.workload.job import dependent_metadata
from scheduling.pods import Manifest
from scheduling.pods.merge import merged

API_VERSION = "scheduling.volcano.sh/v1beta1"
TOPOLOGY_VERSION = "topology.volcano.sh/v1alpha1"
SCHEDULER = "volcano"
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
ROOT_QUEUE = "root"


def queue_name(owner: str, tenant: str) -> str:
    return compose_name(owner, "queue", tenant)


def volcano_manifests(tenancy: Tenancy, owner: str, topology_labels: Sequence[str]) -> Iterator[Manifest]:
    yield from _QueueTree(tenancy, owner).below(None, {})
    yield from _hypernodes(tenancy.domains, owner, topology_labels)


def with_volcano_scheduler(template: Manifest, group: str) -> Manifest:
    """Returns the pod template with Volcano as its scheduler, in this PodGroup."""
    layer = {"metadata": {"annotations": {GROUP_ANNOTATION: group}}, "spec": {"schedulerName": SCHEDULER}}
    return merged(template, layer)


def pod_group(workload: Workload, owner: str, job_uid: str) -> Manifest:
    """Returns an attempt's PodGroup. It has no networkTopology, since the engine has placed the gang already."""
    gpus = sum(role.gpus * len(role.nodes) for role in workload.roles)
    spec = {
        "queue": queue_name(owner, workload.tenant),
        "minMember": len(workload.nodes),
        "minResources": {role.resource: str(gpus) for role in workload.roles if role.gpus},
        "priorityClassName": tier_name(owner, workload.tier),
    }
    meta = dependent_metadata(workload, owner, job_uid)
    return {"apiVersion": API_VERSION, "kind": "PodGroup", "metadata": meta, "spec": spec}


@dataclass(frozen=True)
class _Quota:
    """A Queue's `guarantee` and `deserved`, for one resource."""

    never_lent: int
    deserved: int


class _QueueTree:
    """A Queue for each tenant. Volcano cannot tell GPU models apart, so a figure sums the pools of one resource."""

    def __init__(self, tenancy: Tenancy, owner: str) -> None:
        self.tenancy, self.owner = tenancy, owner
        self.children: dict[str | None, list[DesiredTenant]] = defaultdict(list)
        for tenant in tenancy.tenants:
            self.children[tenant.parent].append(tenant)

    def below(self, parent: str | None, ceilings: Mapping[str, int]) -> Iterator[Manifest]:
        """Yields the Queues below a tenant, parents first. `ceilings` is that tenant's capability."""
        for tenant in self.children[parent]:
            never_lent, deserved, capability = {}, {}, {}
            for resource in self.tenancy.gpu_resources:
                figures, limit = self._figures(tenant, resource), self._limit(tenant, resource)
                never_lent[resource], deserved[resource] = figures.never_lent, figures.deserved
                # Volcano's webhook wants guarantee <= deserved <= capability <= each ancestor's capability.
                capability[resource] = max(figures.deserved, min(limit, ceilings.get(resource, limit)))
            spec = {
                "parent": queue_name(self.owner, parent) if parent else ROOT_QUEUE,
                "reclaimable": False,
                "guarantee": {"resource": never_lent},  # Volcano withholds this much even while idle
                "deserved": deserved,
                "capability": capability | (slice_limits(tenant, self.tenancy.pools) if tenant.namespace else {}),
            }
            meta = metadata(self.owner, queue_name(self.owner, tenant.name), labels={TENANT: tenant.name})
            yield {"apiVersion": API_VERSION, "kind": "Queue", "metadata": meta, "spec": spec}
            yield from self.below(tenant.name, capability)

    def _figures(self, tenant: DesiredTenant, resource: str) -> _Quota:
        """Returns a tenant's own quota, or the sum of its children's where that is greater."""
        shares = [share for _, share in list_shares(tenant, self.tenancy, resource)]
        below = [self._figures(child, resource) for child in self.children[tenant.name]]
        never_lent = sum(max(0, s.guaranteed - s.lend_limit) for s in shares if s.lend_limit is not None)
        return _Quota(
            max(never_lent, sum(child.never_lent for child in below)),
            max(sum(share.guaranteed for share in shares), sum(child.deserved for child in below)),
        )

    def _limit(self, tenant: DesiredTenant, resource: str) -> int:
        if tenant.namespace or list_shares(tenant, self.tenancy, resource):
            return gpu_limit(tenant, self.tenancy, resource)
        return sum(self._limit(child, resource) for child in self.children[tenant.name])


def _hypernodes(domains: Sequence[Sequence[str]], owner: str, labels: Sequence[str]) -> Iterator[Manifest]:
    """Yields a HyperNode for each topology domain, the narrowest level first.

    A level that no node has is left out, and so is a node that lacks one of the other levels.
    """
    known = [domain for domain in domains if len(domain) == len(labels)]
    levels = [level for level in range(len(labels)) if any(domain[level] for domain in known)]
    paths = {path for domain in known if all(path := tuple(domain[level] for level in levels)) and path}
    members: dict[tuple[str, ...], list[Manifest]] = {}
    for path in sorted(paths):
        selector = {"labelMatch": {"matchLabels": dict(zip((labels[level] for level in levels), path, strict=True))}}
        members[path] = [{"type": "Node", "selector": selector}]
    for tier in range(1, len(levels) + 1):
        above: dict[tuple[str, ...], list[Manifest]] = defaultdict(list)
        for path, held in members.items():
            name = compose_name(owner, "domain", *path)
            spec = {"tier": tier, "members": held}
            yield {"apiVersion": TOPOLOGY_VERSION, "kind": "HyperNode", "metadata": metadata(owner, name), "spec": spec}
            above[path[:-1]].append({"type": "HyperNode", "selector": {"exactMatch": {"name": name}}})
        members = above
