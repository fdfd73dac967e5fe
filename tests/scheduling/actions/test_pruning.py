"""A pruned platform file is the whole truth, for the sections that it has."""

from copy import deepcopy

import pytest

from scheduling.actions.fleet.pruning import apply_and_prune
from tenants.actions.platform_file import apply_platform, export_platform
from tenants.actions.reverts import revert
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict, Forbidden, Invalid
from tenants.models import AuditEntry, Membership, Tier
from tests.support.world import PLATFORM


@pytest.fixture
def file(world):
    return deepcopy(PLATFORM)


def prune(document, **options):
    return [f"{each.action} {each.target}" for each in apply_and_prune(document, actor=COMMAND_LINE, **options)]


def exported():
    return export_platform(actor=COMMAND_LINE)


def test_the_file_that_made_a_portal_and_its_export_both_change_nothing(file):
    assert prune(file) == prune(exported()) == prune({}) == prune({"tenants": None}) == []


def test_a_member_who_is_left_out_loses_access_and_one_spelt_in_another_case_does_not(world, file):
    file["tenants"][1]["members"] = {"LEAD": "lead", "viewer": "viewer"}
    del file["tenants"][2]["members"]
    assert apply_platform(file, actor=COMMAND_LINE) == []

    assert prune(file) == ["member.remove member in vision", "member.remove neighbour in speech"]
    with pytest.raises(Forbidden):
        world.submit("member", tenant="vision")


def test_a_role_from_a_listed_group_stays_and_goes_with_the_group(world, file):
    file["tenants"][1]["sso_groups"] = [{"group": "seers", "role": "viewer"}]
    prune(file)
    (user := world.user("member")).sso_groups = ["seers"]
    user.save()
    membership = Membership.objects.get(user=user)
    membership.set_roles(by_hand="member", by_group="viewer")
    membership.save()

    del file["tenants"][1]["members"]["member"]
    assert prune(file) == ["member.remove member in vision"]
    assert (Membership.objects.get(user=user).role, prune(file)) == ("viewer", [])

    del file["tenants"][1]["sso_groups"]
    prune(file)
    assert not Membership.objects.filter(user=user).exists()


def test_every_field_that_is_left_out_returns_to_its_default(file):
    before = exported()
    changed = {
        "clusters": [{"name": "lab", "launch_rate": 3, "topology": [], "prometheus_url": "http://prometheus:9090"}],
        "pools": [{"name": "h100", "rate": 2, "size": 30, "moves": False, "per_gpu": {"example.com/nic": 1}}],
        "tenants": [
            {"name": "research", "quotas": {"h100": {"guaranteed": 24}}},
            {"name": "vision", "person_limit": 4, "tiers": ["training"], "quotas": {"h100": {"budget_hours": 9}}},
            {"name": "speech", "description": "Speaks.", "pod_security": "privileged"},
        ],
    }
    apply_platform(changed, actor=COMMAND_LINE)
    prune(file)
    assert exported() == before


def test_a_tier_that_cannot_be_preempted_need_not_say_that_it_cannot_borrow(world):
    tiers = {"tiers": [{"name": "critical", "priority": 900, "preemptible": "false"}]}
    assert "tier.remove experiment" in prune(tiers)
    assert dict(Tier.objects.values_list("name", "can_borrow")) == {"critical": False, "training": True}
    assert prune(tiers) == []


def test_a_clusters_mode_is_not_reset(file):
    apply_platform({"clusters": [{"name": "lab", "mode": "observe"}]}, actor=COMMAND_LINE)
    assert prune(file) == []


def test_a_department_goes_after_its_teams_and_a_listed_team_is_moved_out_first(world, file):
    file["tenants"] = [{"name": "vision"}]
    changes = prune(file)
    assert [each for each in changes if each.startswith("tenant.")] == [
        "tenant.update vision",
        "tenant.remove speech",
        "tenant.remove research",
    ]
    assert [(each["name"], "quotas" in each) for each in exported()["tenants"]] == [("vision", False)]


def test_a_team_with_unfinished_jobs_is_not_pruned_and_nothing_else_is(world, file):
    job, before = world.submit(), exported()
    del file["tenants"][1]
    with pytest.raises(Conflict, match="leaves out vision, which has unfinished jobs"):
        prune(file)
    job.refresh_from_db()
    assert (exported(), job.state) == (before, "waiting")


def test_an_unused_pool_is_replaced_by_one_with_the_same_nodes(world, file):
    file["pools"][0]["name"] = "big"
    for tenant in file["tenants"][1:]:
        tenant["quotas"] = {"big": tenant["quotas"]["h100"]}
    assert "pool.remove h100" in prune(file)

    job = world.submit()
    world.run_for(5)
    assert job.attempts.get().pool.name == "big"


def test_a_dry_run_lists_the_same_changes_and_makes_none(file):
    before, nothing = exported(), {"clusters": [], "pools": [], "tiers": [], "tenants": []}
    planned = prune(nothing, dry_run=True)
    assert exported() == before
    assert prune(nothing) == planned
    assert [(section, each["name"]) for section, all_ in exported().items() for each in all_] == [("tiers", "training")]


@pytest.mark.parametrize(
    "mistake", [{"quotas": "h100"}, {"members": ["lead"]}, {"member": {}}, {"quotas": {"h10": {}}}]
)
def test_a_malformed_entry_removes_nothing(file, mistake):
    before = exported()
    file["tenants"][1] |= mistake
    with pytest.raises(Invalid) as refusal:
        prune(file)
    assert (refusal.value.field.startswith("tenants.1."), exported()) == (True, before)


def test_pruned_members_and_quotas_are_reverted_together(file):
    before = exported()
    file["tenants"][2] = {"name": "speech", "parent": "research"}
    assert len(prune(file)) == 2
    revert(AuditEntry.objects.first(), actor=COMMAND_LINE)
    assert exported() == before


def test_only_an_admin_prunes(world, file):
    with pytest.raises(Forbidden):
        apply_and_prune(file, actor=world.actor("lead"))
