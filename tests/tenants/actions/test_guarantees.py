"""The pool has 32 GPUs, of which vision is guaranteed 8 and speech 16."""

import random
from contextlib import suppress

import pytest

from tenants.actions.fleet import save_cluster, save_pool
from tenants.actions.platform_file import apply_platform
from tenants.actions.tenants import remove_quota, save_tenant, set_quota
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.models import Cluster, Pool
from tests.support.quota_requests import approve, ask, quota_at


def guarantee(world, tenant, gpus):
    set_quota(world.tenant(tenant), world.pool(), {"guaranteed": gpus}, actor=COMMAND_LINE)


def lose_nodes():
    Pool.objects.filter(name="h100").update(size=16)


def test_guarantees_can_fill_the_pool_and_no_more(world):
    guarantee(world, "vision", 16)
    with pytest.raises(Conflict, match="add up to 33 GPUs, but it has 32") as caught:
        guarantee(world, "vision", 17)

    assert (caught.value.code, caught.value.field) == ("overcommitted", "guaranteed")
    assert quota_at(world) == (16, 32)


def test_a_department_without_a_quota_is_guaranteed_what_its_teams_are(world):
    assert quota_at(world, tenant="research") == (24, None)


def test_a_departments_own_guarantee_bounds_its_teams(world):
    guarantee(world, "research", 24)
    with pytest.raises(Conflict, match="research is guaranteed 24"):
        guarantee(world, "vision", 9)
    with pytest.raises(Conflict, match="research is guaranteed 23"):
        guarantee(world, "research", 23)


def test_a_team_cannot_move_under_a_department_that_has_no_room(world):
    small = save_tenant(None, {"name": "small", "kind": "department"}, actor=COMMAND_LINE)
    set_quota(small, world.pool(), {"guaranteed": 4}, actor=COMMAND_LINE)
    with pytest.raises(Conflict, match="small is guaranteed 4"):
        save_tenant(world.tenant("vision"), {"parent": "small"}, actor=COMMAND_LINE)


def test_a_pool_cannot_be_declared_smaller_than_its_guarantees(world):
    with pytest.raises(Conflict):
        save_pool(world.pool(), {"size": 23}, actor=COMMAND_LINE)
    with pytest.raises(Conflict):
        save_cluster(Cluster.objects.get(), {"fleet": [{"model": "H100-80GB", "nodes": 2}]}, actor=COMMAND_LINE)


def test_a_grant_that_has_yet_to_begin_holds_its_gpus(world):
    approve(world, ask(world, 8, start=100, end=200))
    with pytest.raises(Conflict, match=r"33 GPUs from \d{4}-"):
        guarantee(world, "speech", 17)


def test_grants_fit_if_they_do_not_overlap(world):
    approve(world, ask(world, 8, start=100, end=200))
    approve(world, ask(world, 8, start=200, end=300))
    overlapping = ask(world, 1, start=299)
    with pytest.raises(Conflict):
        approve(world, overlapping)

    overlapping.refresh_from_db()
    assert overlapping.state == "pending"


def test_a_teams_grant_cannot_outlast_its_departments(world):
    guarantee(world, "research", 24)
    apply_platform({"tenants": [{"name": "research", "members": {"head": "lead"}}]}, actor=COMMAND_LINE)
    approve(world, ask(world, 8, tenant="research", by="head", end=100))
    with pytest.raises(Conflict, match="research is guaranteed 24"):
        approve(world, ask(world, 8, end=101))


def test_an_overcommitted_pool_blocks_only_changes_that_make_it_worse(world):
    lose_nodes()
    with pytest.raises(Conflict):
        guarantee(world, "vision", 9)
    guarantee(world, "vision", 7)
    approve(world, ask(world, 0, limit=8, start=10, end=20))
    remove_quota(world.tenant("speech"), world.pool(), actor=COMMAND_LINE)

    assert quota_at(world, 10) == (7, 40)


def test_an_overcommitted_pool_does_not_block_a_dated_grant_in_another(world):
    fleet = [{"model": "H100-80GB", "nodes": 4}, {"model": "L4", "nodes": 1}]
    platform = {
        "clusters": [{"name": "lab", "fleet": fleet}],
        "pools": [{"name": "l4", "cluster": "lab", "model": "L4"}],
    }
    apply_platform(platform, actor=COMMAND_LINE)
    lose_nodes()

    assert approve(world, ask(world, 8, pool="l4", end=60)).guaranteed == 8


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_accepted_fits_on_every_date(world, seed):
    chance = random.Random(seed)
    for _ in range(20):
        with suppress(Conflict):
            if chance.random() < 0.3:
                guarantee(world, chance.choice(["vision", "speech"]), chance.randrange(20))
            else:
                start = chance.randrange(10)
                approve(world, ask(world, chance.randint(1, 8), start=start, end=start + chance.randint(1, 5)))

    totals = [quota_at(world, minute)[0] + quota_at(world, minute, "speech")[0] for minute in range(16)]
    assert min(totals) < max(totals) <= 32
