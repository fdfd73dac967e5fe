"""Makes a restored database safe to use beside clusters and pipelines that have moved on since its backup."""

from datetime import datetime

from django.db import connection, transaction
from django.db.models import Model, Q
from django.utils import timezone

from portal.storage.sequences import last_id, set_last_id
from scheduling.actions.fleet.clusters import observe_cluster
from scheduling.models import Attempt, ClusterStatus, Job, Sweep
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.models import AuditEntry, Cluster

RESTORE = "portal.restore"
# The ids of these models are known outside: in the names of Jobs and Services, in attempts' tokens, and to pipelines.
KNOWN_OUTSIDE: dict[type[Model], str] = {Attempt: "started_at", Job: "submitted_at", Sweep: "submitted_at"}
# Upper bounds on how fast a portal uses ids. Skipping by elapsed time also passes the ids that an earlier restore of
# the same backup used.
IDS_A_SECOND, IDS_IN_A_BURST = 1000, 100_000


@transaction.atomic
def mark_restored(*, actor: Actor) -> list[Cluster]:
    """Skips the ids that lost rows may have had, switches real clusters to observe mode, and returns those clusters.

    In a managed cluster, a cycle would stop each job that the backup lacks.
    """
    actor.require_admin()
    now = timezone.now()
    installed_at = AuditEntry.objects.values_list("at", flat=True).last() or now
    for model, made_at in KNOWN_OUTSIDE.items():
        latest: datetime = model._base_manager.order_by("pk").values_list(made_at, flat=True).last() or installed_at
        skipped = IDS_IN_A_BURST + round(IDS_A_SECOND * max(0, (now - latest).total_seconds()))
        set_last_id(connection, model, last_id(connection, model) + skipped)
    ClusterStatus.objects.update(lease_until=None)
    is_written_to = Q(mode=Cluster.Mode.MANAGE) | Q(mode=Cluster.Mode.RELEASED, status__handed_back_at=None)
    clusters = list(Cluster.objects.exclude(backend=Cluster.Backend.SIMULATED).filter(is_written_to))
    for cluster in clusters:
        observe_cluster(cluster, actor=actor)
    record(RESTORE, "the database", actor=actor, note="What happened after its backup is not on record.")
    return clusters


def may_be_a_test_restore() -> bool:
    """Whether the database was restored and no real cluster has been managed since, so another portal may be live."""
    modes = set(Cluster.objects.exclude(backend=Cluster.Backend.SIMULATED).values_list("mode", flat=True))
    if not modes or Cluster.Mode.MANAGE in modes:
        return False
    either = AuditEntry.objects.filter(Q(action=RESTORE) | Q(action="cluster.update", new__mode=Cluster.Mode.MANAGE))
    return either.order_by("pk").values_list("action", flat=True).last() == RESTORE
