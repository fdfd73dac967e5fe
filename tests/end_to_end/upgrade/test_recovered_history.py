"""Migrations recover the history that the release kept only in its audit log."""

from datetime import UTC, datetime, timedelta

import pytest

from scheduling.models import Cordon, Job, JobRevision
from scheduling.models.history import SHAPE, shape_key
from tenants.actions.reverts import revert
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, PastParent, PastQuota, Quota, QuotaRequest, Tier
from tests.support.migrated import migrate, row_factory

RELEASED = [("tenants", "0006_long_history"), ("scheduling", "0008_watch_marks")]


def day(number):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=number)


def store_a_past(apps):
    make = row_factory(apps)

    def log(number, action, target, **fields):
        return make("tenants.AuditEntry", at=day(number), actor="ada", action=action, target=target, **fields)

    cluster = make("tenants.Cluster", name="lab", backend="simulated")
    pool = make("tenants.Pool", name="h100", cluster=cluster, model="H100")
    make("tenants.Tenant", name="research", kind="department")
    vision, speech = (make("tenants.Tenant", name=name, namespace=name) for name in ("vision", "speech"))
    log(1, "tenant.update", "vision", tenant=vision, old={"parent": None}, new={"parent": "research"})
    log(2, "tenant.update", "vision", tenant=vision, old={"parent": "research"}, new={"parent": None})
    log(3, "tenant.update", "vision", tenant=vision, old={"description": ""}, new={"description": "Sees"})

    make("tenants.Quota", tenant=vision, pool=pool, guaranteed=12, limit=12, weight=3)
    make("tenants.Quota", tenant=speech, pool=pool, guaranteed=4)
    log(4, "quota.create", "vision in h100", tenant=vision, new={"limit": 8, "weight": 1})
    log(5, "quota.update", "vision in h100", tenant=vision, old={"weight": 1}, new={"weight": 3})
    log(6, "quota.update", "speech in h100", tenant=speech, old={"guaranteed": 8}, new={"guaranteed": 4})
    figures = {"old": {"guaranteed": 8, "limit": 8}, "new": {"guaranteed": 12, "limit": 12}}
    log(6, "quota.update", "vision in h100", tenant=vision, **figures)
    log(6, "quota.move", "speech to vision in h100", new={"speech": {}, "vision": {}})

    asked = make("tenants.QuotaRequest", tenant=vision, pool=pool, guaranteed=1, limit=1, state="approved")
    target = f"request {asked.pk} of vision"
    log(8, "audit.revert", target, reverts=log(7, "request.approve", target))

    tier, _ = make("tenants.Tier", name="nightly", priority=1), make("tenants.Tier", name="weekly", priority=2)
    job = make("scheduling.Job", tenant=vision, cluster=cluster, tier=tier, pools=["h100"], gpus=8)
    log(9, "job.reorder", f"job {job.pk} (train)", old={"tier": "weekly"}, new={"tier": "nightly"})

    size = {"gpus": 8, "cpu_millis": 1, "memory_bytes": 1, "pods": 1}
    log(10, "node.cordon", "n2 in lab", new={"nodes": ["n2"]}, note="Mended since")
    log(11, "node.uncordon", "n2 in lab", old={"nodes": ["n2"]})
    log(12, "node.cordon", "n1 in lab", new={"nodes": ["n1"]}, note="Bad PSU")
    log(13, "node.drain", "2 nodes in lab", new={"nodes": ["rack-1"]}, note="A switch")
    for name in ("n1", "n2"):
        make("scheduling.Node", cluster=cluster, name=name, model="H100", domains=["block-1", "rack-1"], **size)
        make("scheduling.Cordon", cluster=cluster, node=name, reason="A switch", by="ada", since=day(13))


@pytest.mark.slow
def test_moves_limits_tiers_reverts_and_cordons_are_recovered(transactional_db):
    try:
        store_a_past(migrate(RELEASED))
    finally:
        migrate()

    assert list(PastParent.objects.order_by("pk").values_list("parent__name", "until")) == [
        (None, day(1)),
        ("research", day(2)),
    ]
    terms = PastQuota.objects.order_by("pk").values_list("limit", "weight", "until")
    assert list(terms) == [(0, 1, day(4)), (8, 1, day(5)), (8, 3, day(6))]
    assert QuotaRequest.objects.values_list("state", "reverted_by", "reverted_at").get() == ("reverted", "ada", day(8))
    Job.objects.update(tier=Tier.objects.get(name="weekly"))
    revision = ("weekly", day(9), shape_key(Job.objects.values_list(*SHAPE).get()))
    assert JobRevision.objects.values_list("tier", "until", "shape").get() == revision
    assert set(Cordon.objects.values_list("node", "place", "reason")) == {
        ("n1", "n1", "Bad PSU"),
        ("n1", "rack-1", "A switch"),
        ("n2", "rack-1", "A switch"),
    }
    revert(AuditEntry.objects.get(target="speech in h100"), actor=COMMAND_LINE)
    assert list(Quota.objects.values_list("guaranteed", flat=True)) == [8, 8]
