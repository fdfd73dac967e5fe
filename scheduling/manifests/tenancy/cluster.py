"""Gathers all of a cluster's tenancy manifests."""

from collections.abc import Iterator

from scheduling.manifests.desired import ClusterOptions, DesiredTier, Tenancy
from scheduling.manifests.names import TIER, metadata, tier_name
from scheduling.manifests.tenancy.kueue import kueue_manifests
from scheduling.manifests.tenancy.namespace import namespace_manifests
from scheduling.manifests.tenancy.pod_security import pod_security_manifests
from scheduling.manifests.tenancy.policies import policy_manifests
from scheduling.manifests.tenancy.volcano import volcano_manifests
from scheduling.pods import Manifest


def cluster_manifests(tenancy: Tenancy, options: ClusterOptions) -> Iterator[Manifest]:
    """Yields every object that the tenancy needs in a cluster, each after those that it refers to."""
    yield from policy_manifests(options.owner, options.queueing, tenancy.gpu_resources)
    yield from pod_security_manifests(tenancy, options.owner)
    yield from common_manifests(tenancy, options.owner, claims=bool(options.dra))
    if options.queueing == "kueue":
        yield from kueue_manifests(tenancy, options.owner, options.model_label, options.dra)
    elif options.queueing == "volcano":
        yield from volcano_manifests(tenancy, options.owner, options.topology_labels)


def common_manifests(tenancy: Tenancy, owner: str, *, claims: bool = False) -> Iterator[Manifest]:
    """Yields the priority classes and the namespaces, which are the same under any queueing."""
    for tier in tenancy.tiers:
        yield _priority_class(tier, owner)
    for tenant in tenancy.tenants:
        yield from namespace_manifests(tenant, tenancy, owner, claims=claims)


def _priority_class(tier: DesiredTier, owner: str) -> Manifest:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata(owner, tier_name(owner, tier.name), labels={TIER: tier.name}),
        "value": tier.priority,
        "preemptionPolicy": "Never",  # or kube-scheduler would pick victims of its own
    }
