"""Cordons nodes so that they take no new jobs, drains them, and uncordons them."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import request_cycle
from scheduling.actions.attempts.transitions import Outcome, stop_if_running
from scheduling.models import Attempt, Cordon
from scheduling.specs.fleet import CordonSpec, UncordonSpec
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.models import Cluster
from tenants.specs.base import validated


@transaction.atomic
def cordon_nodes(values: Any, *, actor: Actor, place: str = "") -> list[Cordon]:
    """Cordons the named nodes, racks, blocks or pools, and returns the cordon of each node.

    A node can have several. One with the same place and reason is replaced, which is how a cordon becomes a drain. Pass
    `place` if the nodes are listed one by one but are meant as a rack or a block.
    """
    actor.require_admin()
    fields = validated(CordonSpec(data=values))
    cluster = fields["cluster"]
    terms = {"drains": fields["drain"], "by": actor.name, "since": timezone.now()}
    cordons = Cordon.objects.bulk_create(
        [
            Cordon(cluster=cluster, node=node, place=place or named, reason=fields["reason"], **terms)
            for node, named in resolve_nodes(cluster, fields["nodes"]).items()
        ],
        update_conflicts=True,
        unique_fields=["cluster", "node", "place", "reason"],
        update_fields=[*terms, "is_lifted", "error"],
    )
    action = "node.drain" if fields["drain"] else "node.cordon"
    record(action, _audit_target(cluster, cordons), actor=actor, new={"nodes": fields["nodes"]}, note=fields["reason"])
    request_cycle(cluster.pk)
    return cordons


@transaction.atomic
def uncordon_nodes(values: Any, *, actor: Actor, place: str = "") -> list[Cordon]:
    """Lifts the cordons that were made for these names, or else for `place`, and returns them.

    Without `place`, a named node that has just one cordon is opened, even if that is its rack's.
    """
    actor.require_admin()
    fields = validated(UncordonSpec(data=values))
    cluster, names = fields["cluster"], set(fields["nodes"])
    cordons = list(cluster.cordons.in_force().order_by("pk").select_for_update())
    if place:
        covered = resolve_nodes(cluster, fields["nodes"])
        lifted = [each for each in cordons if each.place == place and (each.node in covered or place in names)]
    else:
        counts = Counter(each.node for each in cordons)
        lifted = [each for each in cordons if each.place in names or (each.node in names and counts[each.node] == 1)]
    return _lift(cluster, lifted, fields["nodes"], actor)


@transaction.atomic
def lift_cordon(cordon: Cordon, *, actor: Actor, only_here: bool = False) -> list[Cordon]:
    """Lifts a cordon from all the nodes that it was put on, or `only_here` from its own. Returns what was lifted."""
    actor.require_admin()
    same = cordon.cluster.cordons.in_force().filter(place=cordon.place, reason=cordon.reason, since=cordon.since)
    lifted = list((same.filter(pk=cordon.pk) if only_here else same).order_by("pk").select_for_update())
    return _lift(cordon.cluster, lifted, [cordon.node if only_here else cordon.place], actor)


def _lift(cluster: Cluster, cordons: list[Cordon], names: list[str], actor: Actor) -> list[Cordon]:
    """Lifts these cordons. A job that has already had notice still stops."""
    if cordons:
        Cordon.objects.filter(pk__in=[cordon.pk for cordon in cordons]).update(is_lifted=True, error="")
        old = {"nodes": names, "reasons": sorted({cordon.reason for cordon in cordons})}
        record("node.uncordon", _audit_target(cluster, cordons), actor=actor, old=old)
        request_cycle(cluster.pk)
    return cordons


def drain_for_cordon(attempt: Attempt, cordon: Cordon, now: datetime) -> None:
    """Gives notice to an attempt on a draining node. The job keeps its queue position, and uses no retry."""
    stop_if_running(attempt, Outcome.DRAINED, f"An admin is draining {cordon.node}: “{cordon.reason}”.", now)


def resolve_nodes(cluster: Cluster, names: Sequence[str]) -> dict[str, str]:
    """Returns the nodes that these names cover, each with the narrowest name that covers it.

    A node without GPUs is covered only by its own name, or cordoning a rack would close it to the cluster's other
    services.
    """
    asked, pools, found = set(names), list(cluster.pools.filter(name__in=names)), {}
    for node in cluster.nodes.only("cluster", "name", "model", "labels", "domains", "gpus", "split_cards"):
        domains, pool = reversed(node.domains) if node.model or node.cards else (), node.pool_among(pools)
        if named := next((name for name in (node.name, *domains, pool and pool.name) if name in asked), None):
            found[node.name] = named
    return found


def _audit_target(cluster: Cluster, cordons: Sequence[Cordon]) -> str:
    nodes = {cordon.node for cordon in cordons}
    return f"{cordons[0].node if len(nodes) == 1 else f'{len(nodes):,} nodes'} in {cluster}"
