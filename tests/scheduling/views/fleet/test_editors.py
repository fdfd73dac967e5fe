"""The forms that edit clusters, pools, tiers and quotas."""

import pytest
from rest_framework import serializers

from tenants.forms.tenant import QuotaForm
from tenants.models import AuditEntry, Cluster, Quota, Tier
from tenants.specs.tenant import QuotaSpec

QUOTA = "/teams/vision/quotas/h100/"
EDITORS = ["/admin/clusters/lab/edit/", "/admin/pools/h100/edit/", "/admin/tiers/critical/edit/", "/teams/vision/edit/"]


@pytest.fixture
def admin(world, visit):
    return visit("admin")


@pytest.mark.parametrize("url", [*EDITORS, "/teams/research/edit/", QUOTA])
def test_saving_an_untouched_editor_changes_nothing(admin, url):
    entries = AuditEntry.objects.count()
    assert "Saved" in admin.fill(url, {}).text
    assert AuditEntry.objects.count() == entries


def test_a_cluster_is_made_from_rows_and_the_empty_ones_are_dropped(admin):
    rows = {"fleet.model": ["A100", "", "L4"], "fleet.nodes": ["2", "", "3"], "fleet.gpus": ["", "", "4"]}
    page = admin.fill("/admin/clusters/new/", {"name": "edge", **rows})
    cluster = Cluster.objects.get(name="edge")
    assert [(group["model"], group["nodes"], group["gpus"]) for group in cluster.fleet] == [
        ("A100", 2, 8),
        ("L4", 3, 4),
    ]
    assert cluster.levels == ("block", "rack")
    assert "L4 in edge" in page.part("pools")


def test_a_fault_in_a_row_names_its_cell_and_the_input_is_kept(admin):
    page = admin.fill(
        "/admin/clusters/new/", {"name": "Edge!", "fleet.model": ["A100", "L4"], "fleet.nodes": ["2", "x"]}
    )
    assert page.problem("fleet") == "Row 2, Nodes: A valid integer is required."
    assert "lower-case" in page.problem("name")
    assert (page.fields["name"], page.fields["fleet.nodes"]) == (["Edge!"], ["2", "x", ""])


def test_a_tier_takes_durations_and_unticked_boxes(admin):
    admin.fill("/admin/tiers/new/", {"name": "nightly", "priority": "50", "max_run": "1h 30m", "can_borrow": []})
    tier = Tier.objects.get(name="nightly")
    assert (tier.max_run_s, tier.grace_s, tier.preemptible, tier.can_borrow) == (5400, 300, True, False)


def test_emptying_a_limit_takes_it_away_but_a_guarantee_needs_a_number(admin):
    assert admin.fill(QUOTA, {"guaranteed": ""}).problem("guaranteed")
    admin.fill(QUOTA, {"limit": ""})
    assert Quota.objects.get(tenant__name="vision").limit is None


def test_a_guarantee_that_does_not_fit_is_refused_beside_its_field(admin):
    page = admin.fill(QUOTA, {"guaranteed": "20"})
    assert "add up to 36 GPUs, but it has 32" in page.problem("guaranteed")
    assert page.fields["guaranteed"] == ["20"]


def test_a_quota_is_pending_until_the_cluster_has_it(world, admin):
    assert "Approved" in admin.fill(QUOTA, {"guaranteed": "12"}).part("quota-h100")
    world.cycle()
    assert "Applied" in admin.open("/teams/vision/").part("quota-h100")


def test_a_removed_quota_can_be_set_again(admin):
    assert "Set quota in h100" in admin.confirm(f"{QUOTA}remove/").part("quotas")


def test_a_field_added_to_a_spec_appears_in_its_editor():
    class WiderSpec(QuotaSpec):
        cap_per_person = serializers.IntegerField(default=4, help_text="No cap if absent.")

        class Meta(QuotaSpec.Meta):
            fields = [*QuotaSpec.Meta.fields, "cap_per_person"]

    class WiderForm(QuotaForm):
        spec = WiderSpec

    *_, (_, [*_, added]) = WiderForm(None, Quota()).sections()
    assert (added.label, added.value(), added.help_text) == ("Cap per person", 4, "No cap if empty.")
