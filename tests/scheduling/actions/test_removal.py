"""A cluster, pool or tier can be removed only while nothing uses it."""

import pytest

from scheduling.actions.fleet.removal import remove_cluster, remove_pool, remove_tier
from scheduling.actions.jobs.archive import archive_jobs
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.models import Job, Node, Tally
from tenants.actions.access.tokens import create_token
from tenants.actions.fleet import save_cluster
from tenants.actions.quotas.requests import request_quota
from tenants.actions.reverts import revert
from tenants.actions.tenants import remove_quota, save_tenant
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.models import AuditEntry, Cluster, Pool, Quota, Tier


def remove_quotas():
    for quota in Quota.objects.all():
        remove_quota(quota.tenant, quota.pool, actor=COMMAND_LINE)


def refusal(remove, row):
    with pytest.raises(Conflict) as raised:
        remove(row, actor=COMMAND_LINE)
    assert type(row).objects.filter(pk=row.pk).exists()
    return raised.value.detail


def test_quotas_go_first_then_the_pool_and_then_its_cluster(world):
    world.cycle()
    pool, cluster = world.pool(), world.pool().cluster
    assert refusal(remove_cluster, cluster).endswith("Remove its pools first: h100.")
    assert refusal(remove_pool, pool).endswith("quotas in it first: speech, vision.")

    remove_quotas()
    remove_pool(pool, actor=COMMAND_LINE)
    world.cycle()
    for _ in range(2):  # as when a button is pressed twice
        remove_cluster(cluster, actor=COMMAND_LINE)

    assert not any(model.objects.exists() for model in (Cluster, Pool, Node))
    entries = AuditEntry.objects.filter(action__in=("pool.remove", "cluster.remove"))
    assert [(each.action, each.old["name"]) for each in entries] == [("cluster.remove", "lab"), ("pool.remove", "h100")]


def test_a_quota_in_a_removed_pool_cannot_be_brought_back(world):
    remove_quotas()
    entry = AuditEntry.objects.first()
    remove_pool(world.pool(), actor=COMMAND_LINE)
    with pytest.raises(Conflict, match="The pool h100 has been removed since"):
        revert(entry, actor=COMMAND_LINE)


@pytest.mark.parametrize("has_run", [False, True])
def test_a_pool_stays_while_only_the_archive_names_it(world, has_run):
    job = world.submit()
    world.run_for(5) if has_run else world.clock.advance(seconds=5)
    remove_quotas()
    assert "history names it" in refusal(remove_pool, world.pool())

    cancel_job(job, actor=COMMAND_LINE)
    world.run_for(60, step=10)
    world.clock.advance(days=30)
    assert archive_jobs(actor=COMMAND_LINE) == 1
    Job.objects.all().delete()
    Tally.objects.all().delete()
    assert "history names it" in refusal(remove_pool, world.pool())


def test_a_pool_stays_if_quota_was_requested_in_it(world):
    request_quota(
        world.tenant("vision"), {"pool": "h100", "guaranteed": 1, "reason": "More."}, actor=world.actor("lead")
    )
    remove_quotas()
    assert "their requests name it" in refusal(remove_pool, world.pool())


def test_a_real_cluster_must_not_be_managed(world):
    cluster = save_cluster(None, {"name": "edge", "backend": "kubernetes", "mode": "manage"}, actor=COMMAND_LINE)
    assert refusal(remove_cluster, cluster).endswith("Release it first.")
    save_cluster(cluster, {"mode": "observe"}, actor=COMMAND_LINE)
    remove_cluster(cluster, actor=COMMAND_LINE)
    assert [each.name for each in Cluster.objects.all()] == ["lab"]


USES_OF_A_TIER = {
    "Jobs have it": lambda world: world.submit(tier="experiment"),
    "tiers first: vision": lambda world: save_tenant(
        world.tenant("vision"), {"tiers": ["experiment"]}, actor=COMMAND_LINE
    ),
    "of the token ci": lambda world: create_token(
        world.tenant("vision"), {"name": "ci", "highest_tier": "experiment"}, actor=COMMAND_LINE
    ),
}


@pytest.mark.parametrize("cause", USES_OF_A_TIER)
def test_a_tier_stays_while_anything_names_it(world, cause):
    USES_OF_A_TIER[cause](world)
    assert cause in refusal(remove_tier, Tier.objects.get(name="experiment"))


def test_the_default_tier_stays_and_jobs_run_without_the_others(world):
    world.cycle()
    assert "a job that names none" in refusal(remove_tier, Tier.objects.get(name="training"))
    for tier in Tier.objects.exclude(name="training"):
        remove_tier(tier, actor=COMMAND_LINE)

    job = world.submit()
    world.run_for(5)
    assert job.attempts.live().exists()
