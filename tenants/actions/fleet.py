"""Creates and changes clusters, pools and tiers.

Each action takes the row, or None to create one, and its spec's fields.
"""

from typing import Any

from django.utils import timezone

from tenants.actions.audit import save_from_spec
from tenants.actions.quotas.guarantees import platform_change
from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.hardware.pool_membership import can_overlap
from tenants.models import Cluster, Pool, Tier
from tenants.specs.fleet import ClusterSpec, TierSpec
from tenants.specs.pools import PoolSpec


def save_cluster(cluster: Cluster | None, values: Any, *, actor: Actor) -> Cluster:
    actor.require_admin()
    with platform_change("fleet"):
        return save_from_spec(cluster or Cluster(), ClusterSpec, values, actor=actor, fixed=("name", "backend"))


def save_pool(pool: Pool | None, values: Any, *, actor: Actor) -> Pool:
    with platform_change("size"):
        pool = write_pool(pool, values, actor=actor)
        refuse_overlap(pool)
        return pool


def write_pool(pool: Pool | None, values: Any, *, actor: Actor) -> Pool:
    """Saves a pool without checking for overlaps. The caller runs `refuse_overlap` once it has saved all its pools."""
    actor.require_admin()
    before = Pool.objects.get(pk=pool.pk) if pool else Pool()
    pool = save_from_spec(pool or Pool(), PoolSpec, values, actor=actor, fixed=("name", "cluster", "model"))
    if pool.rate != pool.rate_changes.order_by("at", "pk").values_list("rate", flat=True).last():
        pool.rate_changes.create(at=timezone.now(), rate=pool.rate)
    if pool.resource != before.resource:
        pool.resource_since, pool.found_gpus = timezone.now(), None
        pool.save(update_fields=["resource_since", "found_gpus"])
    elif pool.selector != before.selector and pool.cluster.nodes.filter(model=pool.model).exists():
        # Counted now and not by the next cycle, so that this change's guarantees are checked against the new size.
        nodes = pool.cluster.nodes.in_pool(pool).only("cluster", "gpus", "split_cards", "resources")
        pool.found_gpus = sum(node.cards + node.resources.get(pool.resource, 0) for node in nodes)
        pool.save(update_fields=["found_gpus"])
    return pool


def refuse_overlap(pool: Pool) -> None:
    """Raises if some present or future node could belong both to this pool and to another."""
    for other in pool.cluster.pools.filter(model=pool.model).exclude(pk=pool.pk):
        if can_overlap(pool.selector, other.selector):
            held = f"the {pool.model} nodes of {pool.cluster}" + f" with {other.selector_text}" * bool(other.selector)
            cause = f"Pool {other} already holds {held}, and a node can be in one pool only."
            fix = "Give the two pools selectors with different values of one label, such as the zone."
            raise Invalid({"selector" if pool.selector or other.selector else "model": f"{cause} {fix}"})


def save_tier(tier: Tier | None, values: Any, *, actor: Actor) -> Tier:
    actor.require_admin()
    with platform_change():
        return save_from_spec(tier or Tier(), TierSpec, values, actor=actor)
