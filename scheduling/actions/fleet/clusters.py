"""An admin's steps in connecting a cluster: checking it, importing its queues, and changing its mode."""

from collections import Counter
from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import request_cycle
from scheduling.clusters.findings import PROBLEM, Finding, format_count, join_names
from scheduling.clusters.proposal import ExistingTenant, PortalState, Proposal, propose
from scheduling.clusters.survey import Survey
from scheduling.models import ClusterReport
from tenants.actions.audit import record
from tenants.actions.fleet import save_cluster
from tenants.actions.platform_file import apply_platform
from tenants.actions.quotas.guarantees import platform_change
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.hardware.pool_membership import describe_node_set
from tenants.models import AuditEntry, Cluster, Pool, Tenant
from tenants.queries.effective_quotas import get_effective_quotas
from tenants.specs.tenant import MAX_TREE_DEPTH

RECHECK_REQUESTED = ""  # stored as the digest of the doctor's report, to have it made again at once


def build_import_proposal(cluster: Cluster, survey: Survey) -> Proposal:
    """Returns the pools, tenants and quotas that importing this survey would add now."""
    pools, tenants = (
        Pool.objects.select_related("cluster").in_bulk(),
        Tenant.objects.prefetch_related("quotas").in_bulk(),
    )
    parents = {pk: tenants[tenant.parent_id].name if tenant.parent_id else None for pk, tenant in tenants.items()}
    promised: Counter[tuple[str | None, str]] = Counter()
    for (tenant_id, pool_id), effective in get_effective_quotas(timezone.now()).items():
        promised[parents[tenant_id], pools[pool_id].name] += effective.guaranteed
    known = PortalState(
        cluster=cluster.name,
        max_depth=MAX_TREE_DEPTH,
        topology_labels=cluster.topology_labels,
        pools={
            describe_node_set(pool.model, pool.selector): pool.name
            for pool in pools.values()
            if pool.cluster_id == cluster.pk
        },
        sizes={pool.name: pool.gpus for pool in pools.values()},
        tenants={
            tenant.name: ExistingTenant(
                parents[pk],
                tenant.namespace,
                tenant.removed_at is not None,
                {pools[quota.pool_id].name: quota.guaranteed for quota in tenant.quotas.all()},
            )
            for pk, tenant in tenants.items()
        },
        promised=promised,
    )
    return propose(survey, known)


def import_survey(cluster: Cluster, survey: Survey, *, actor: Actor) -> tuple[list[AuditEntry], list[str]]:
    """Applies the import proposal, all or nothing. Returns the audit entries of what changed, and the notes."""
    actor.require_admin()
    with platform_change():  # so that nothing is added between deciding what is new and saving it
        cluster.refresh_from_db()
        proposal = build_import_proposal(cluster, survey)
        changes = apply_platform(proposal.document, actor=actor)
        if changes:
            note = "\n".join([f"{format_count(len(changes), 'change')}.", *proposal.notes])
            record("cluster.import", cluster, actor=actor, note=note[:10_000])
            _expire_report(cluster)
    return changes, proposal.notes


def manage_cluster(cluster: Cluster, findings: Sequence[Finding] | None, *, actor: Actor, force: bool = False) -> None:
    """Lets Fairway schedule in the cluster. Refuses unless the doctor finds no problem, or `force` is set.

    `findings` are the doctor's for the cluster's present settings, or None if it has not checked those.
    """
    actor.require_admin()
    problems = [finding.code for finding in findings or () if finding.level == PROBLEM]
    objection = (
        f"The doctor finds {format_count(len(problems), 'problem')} in {cluster}: {join_names(problems)}."
        if problems
        else ""
    )
    if findings is None:
        objection = f"The doctor has not checked {cluster} since its settings last changed."
    with transaction.atomic():
        if objection and not cluster.is_managed:
            if not force:
                raise Conflict("not_ready", objection)
            record("cluster.force", cluster, actor=actor, note=objection)
        _set_mode(cluster, Cluster.Mode.MANAGE, actor)


def observe_cluster(cluster: Cluster, *, actor: Actor) -> None:
    """Puts the cluster in observe mode, in which Fairway starts and stops nothing there."""
    _set_mode(cluster, Cluster.Mode.OBSERVE, actor)


def release_cluster(cluster: Cluster, *, actor: Actor) -> None:
    """Marks the cluster as released, so that the control cycle hands its jobs back to its own queues."""
    _set_mode(cluster, Cluster.Mode.RELEASED, actor)


def request_cluster_check(cluster: Cluster, *, actor: Actor) -> None:
    """Has the doctor check the cluster again as soon as a worker is free."""
    actor.require_admin()
    with transaction.atomic():
        record("cluster.check", cluster, actor=actor)
        _expire_report(cluster)


def _set_mode(cluster: Cluster, mode: Cluster.Mode, actor: Actor) -> None:
    with transaction.atomic():
        save_cluster(cluster, {"mode": mode.value}, actor=actor)
        _expire_report(cluster)
        request_cycle(cluster.pk)


def _expire_report(cluster: Cluster) -> None:
    ClusterReport.objects.filter(cluster=cluster).update(digest=RECHECK_REQUESTED)
