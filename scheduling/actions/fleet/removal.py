"""Removes a cluster, pool or tier that nothing uses.

One that jobs have used stays, since bills and reports name it.
"""

from collections.abc import Iterator
from typing import Any

from django.db.models import Model
from rest_framework.serializers import ModelSerializer

from scheduling.models import Attempt, Job, Tally
from scheduling.reports.archive.selection import Selection
from tenants.actions.audit import record
from tenants.actions.quotas.guarantees import platform_change
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.formats.wording import join_truncated
from tenants.models import Cluster, Pool, QuotaRequest, Tenant, Tier, Token
from tenants.queries.tree_history import ALWAYS
from tenants.specs.fleet import ClusterSpec, TierSpec
from tenants.specs.pools import PoolSpec

HAS_HISTORY = "Jobs have used it, and their history names it."


def remove_cluster(cluster: Cluster, *, actor: Actor) -> None:
    """Removes a cluster from the portal, with what was observed in it. Nothing is written to the cluster itself."""
    _remove(cluster, ClusterSpec(cluster), _uses_of_cluster(cluster), actor)


def remove_pool(pool: Pool, *, actor: Actor) -> None:
    """Removes a pool. Its nodes stay in their cluster, and take no jobs until another pool holds them."""
    _remove(pool, PoolSpec(pool), _uses_of_pool(pool), actor)


def remove_tier(tier: Tier, *, actor: Actor) -> None:
    _remove(tier, TierSpec(tier), _uses_of_tier(tier), actor)


def _remove(row: Model, spec: ModelSerializer[Any], uses: Iterator[str], actor: Actor) -> None:
    """Deletes the row, or refuses with the first of `uses`, which is read only under the platform's lock."""
    actor.require_admin()
    noun = row._meta.model_name
    with platform_change():
        if not (stored := type(row)._default_manager.filter(pk=row.pk)).exists():
            return
        row.refresh_from_db()
        if use := next(uses, None):
            raise Conflict("in_use", f"The {noun} {row} cannot be removed. {use}")
        record(f"{noun}.remove", row, actor=actor, old=spec.data)
        stored.delete()


def _uses_of_cluster(cluster: Cluster) -> Iterator[str]:
    if cluster.jobs.exists():
        yield HAS_HISTORY
    if pools := sorted(cluster.pools.values_list("name", flat=True)):
        yield f"Remove its pools first: {join_truncated(pools)}."
    if cluster.is_managed and not cluster.is_simulated:
        yield "Fairway manages it, and would leave its queues behind. Release it first."


def _uses_of_pool(pool: Pool) -> Iterator[str]:
    if _has_history(pool):
        yield HAS_HISTORY
    if pool.grants.exists() or QuotaRequest.objects.filter(pool=pool).exists():
        yield "Teams have asked for quota in it, and their requests name it."
    if teams := sorted(pool.quotas.values_list("tenant__name", flat=True)):
        yield f"Remove these tenants' quotas in it first: {join_truncated(teams)}."


def _has_history(pool: Pool) -> bool:
    """Returns whether any job has named the pool or run in it, even one that is now only in the archive."""
    # SQLite cannot look inside a JSON list, and a name has no quotes.
    named_by = pool.cluster.jobs.filter(pools__icontains=f'"{pool.name}"')
    if any(rows.exists() for rows in (Attempt.objects.filter(pool=pool), Tally.objects.filter(pool=pool), named_by)):
        return True
    return not Selection(ALWAYS.since, pools=[pool.name]).read_demands().head(1).collect().is_empty()


def _uses_of_tier(tier: Tier) -> Iterator[str]:
    if tier.name == Tier.DEFAULT:
        yield "It is the tier of a job that names none."
    if Job.objects.filter(tier=tier).exists():
        yield "Jobs have it, until they are deleted from the history."
    # A tenant that was left with no tiers would be allowed them all.
    if names := sorted(name for name, tiers in Tenant.objects.values_list("name", "tiers") if tier.name in tiers):
        yield f"Take it out of these tenants' tiers first: {join_truncated(names)}."
    if token := Token.objects.filter(highest_tier=tier).first():
        yield f"It is the highest tier of the token {token.name}."
