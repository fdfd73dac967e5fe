"""The GPU nodes that belong to no pool, grouped by the new pool that could hold them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import urlencode

from tenants.hardware.accelerators import GPU_RESOURCE, is_accelerator
from tenants.hardware.pool_membership import Labels, format_selector, pool_of
from tenants.hardware.simulated_fleet import declared_nodes
from tenants.models import Cluster, Pool


@dataclass(frozen=True, order=True)
class UnpooledGroup:
    """Nodes that one new pool could hold."""

    cluster: str
    model: str
    selector: tuple[tuple[str, str], ...]  # their values of the labels by which that model's pools select
    missing: tuple[str, ...]  # those labels, if they have none of them: a new pool would then overlap the others
    resource: str

    @property
    def selector_text(self) -> str:
        return format_selector(dict(self.selector))

    @property
    def query(self) -> str:
        """Returns the query string that fills in the form for a new pool of these nodes."""
        values = {"cluster": self.cluster, "model": self.model}
        values["selector"] = "\n".join(f"{key}={value}" for key, value in self.selector)
        values["resource"] = "" if self.resource == GPU_RESOURCE else self.resource
        return urlencode({name: value for name, value in values.items() if value})


def count_unpooled_nodes() -> list[tuple[UnpooledGroup, int]]:
    """Returns each group of GPU nodes that are in no pool, with its number of nodes."""
    found: Counter[UnpooledGroup] = Counter()
    for cluster in Cluster.objects.prefetch_related("pools"):
        pools = list(cluster.pools.all())
        for model, labels, resources in _candidates(cluster, pools):
            if not pool_of(pools, model, labels):
                keys = sorted({key for pool in pools if pool.model == model for key in pool.selector})
                selector = tuple((key, labels[key]) for key in keys if key in labels)
                resource = next(filter(is_accelerator, resources), GPU_RESOURCE)
                found[UnpooledGroup(cluster.name, model, selector, () if selector else tuple(keys), resource)] += 1
    return sorted(found.items())


def _candidates(cluster: Cluster, pools: list[Pool]) -> Iterator[tuple[str, Labels, Mapping[str, int]]]:
    """Yields the model, labels and other resources of each GPU node whose model is not wholly in one pool."""
    fully_pooled = {"", *(pool.model for pool in pools if not pool.selector)}
    if not cluster.is_simulated:
        yield from cluster.nodes.exclude(model__in=fully_pooled).values_list("model", "labels", "resources")
    elif any(group.get("model", "") not in fully_pooled for group in cluster.fleet):  # known before its first cycle
        nodes = declared_nodes(cluster.fleet, cluster.topology_labels, cluster.model_label)
        yield from ((node.model, node.labels, {}) for node in nodes if node.model not in fully_pooled)
