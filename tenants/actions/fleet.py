"""An admin's changes to clusters, pools and tiers. Pass None to create one; `values` holds fields of its spec."""

from typing import Any

from django.utils import timezone

from tenants.actions.audit import save_from_spec
from tenants.actions.guarantees import platform_change
from tenants.actor import Actor
from tenants.models import Cluster, Pool, Tier
from tenants.specs.fleet import ClusterSpec, PoolSpec, TierSpec


def save_cluster(cluster: Cluster | None, values: Any, *, actor: Actor) -> Cluster:
    actor.require_admin()
    with platform_change("fleet"):
        return save_from_spec(cluster or Cluster(), ClusterSpec, values, actor=actor, fixed=("name", "backend"))


def save_pool(pool: Pool | None, values: Any, *, actor: Actor) -> Pool:
    actor.require_admin()
    with platform_change("size"):
        pool = save_from_spec(pool or Pool(), PoolSpec, values, actor=actor, fixed=("name", "cluster", "model"))
        if pool.rate != pool.rate_changes.order_by("at", "pk").values_list("rate", flat=True).last():
            pool.rate_changes.create(at=timezone.now(), rate=pool.rate)
        return pool


def save_tier(tier: Tier | None, values: Any, *, actor: Actor) -> Tier:
    actor.require_admin()
    with platform_change():
        return save_from_spec(tier or Tier(), TierSpec, values, actor=actor)
