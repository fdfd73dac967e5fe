"""What a cluster holds under any queueing: a Namespace per team and a PriorityClass per tier."""

from collections.abc import Iterator

from scheduling.manifests.desired import DesiredTier, Tenancy
from scheduling.manifests.names import MANAGED, TENANT, TIER, Manifest, metadata, tier_name


def tenancy_manifests(tenancy: Tenancy, owner: str) -> Iterator[Manifest]:
    for tier in tenancy.tiers:
        yield _priority_class(tier, owner)
    for tenant in tenancy.tenants:
        if tenant.namespace:
            yield {
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": metadata(owner, tenant.namespace, labels={MANAGED: "true", TENANT: tenant.name}),
            }


def _priority_class(tier: DesiredTier, owner: str) -> Manifest:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata(owner, tier_name(owner, tier.name), labels={TIER: tier.name}),
        "value": tier.priority,
        "preemptionPolicy": "Never",  # or kube-scheduler would pick victims of its own
    }
