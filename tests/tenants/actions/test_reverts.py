"""A revert undoes a whole group of audit entries or none, and a reverted approval is shown as such."""

import pytest

from portal.notifications.models import Notification
from portal.notifications.routing.collect import collect_notifications
from tenants.actions.platform_file import apply_platform
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Tier
from tests.support.api_client import Api
from tests.support.quota_requests import MOVE, approve, ask, latest_audit_id, quotas


@pytest.fixture
def api(world):
    return Api(world.token("admin"))


def entry_of(team):
    return AuditEntry.objects.filter(action="quota.update", tenant__name=team).first().pk


@pytest.mark.parametrize("team", ["speech", "vision"])
def test_either_teams_entry_of_a_move_shows_the_whole_move_and_reverts_it(world, api, visit, team):
    before, admin = quotas(), visit("admin")
    api.post("quota-moves/", MOVE | {"giver": "speech", "taker": "vision"})
    entries = [entry_of("speech"), entry_of("vision"), latest_audit_id("quota.move")]
    asked = admin.press(f"/audit/{entry_of(team)}/revert/")
    assert ("speech in h100" in asked.part("act"), "vision in h100" in asked.part("act")) == (True, True)
    assert quotas() != before

    log = admin.agree(asked)
    assert quotas() == before
    for entry in entries:
        assert "Reverted" in log.part(f"entry-{entry}")
        assert api.post(f"audit/{entry}/revert/").problem[1] == "already_reverted"


def test_if_one_part_has_changed_since_no_part_is_reverted(world, api):
    api.post("quota-moves/", MOVE | {"giver": "speech", "taker": "vision"})
    set_quota(world.tenant("speech"), world.pool(), {"guaranteed": 1}, actor=COMMAND_LINE)
    before = quotas()
    assert api.post(f"audit/{entry_of('vision')}/revert/").problem[1] == "changed_since"
    assert quotas() == before


def test_a_platform_file_is_reverted_whole_or_refused_with_the_part_that_cannot_be(world, api):
    before = quotas()
    swapped = [
        {"name": name, "quotas": {"h100": {"guaranteed": gpus}}} for name, gpus in (("vision", 30), ("speech", 2))
    ]
    apply_platform({"tiers": [{"name": "training", "grace": "9m"}], "tenants": swapped}, actor=COMMAND_LINE)
    reverted = api.post(f"audit/{entry_of('speech')}/revert/").json
    assert [entry["action"] for entry in reverted["entries"]] == ["quota.update", "quota.update", "tier.update"]
    assert (quotas(), Tier.objects.get(name="training").grace_s) == (before, 300)

    apply_platform({"tenants": [*swapped, {"name": "robots"}]}, actor=COMMAND_LINE)
    assert "in one act with tenant.create of robots" in api.post(f"audit/{entry_of('speech')}/revert/").json["detail"]


@pytest.mark.parametrize(
    ("start", "applied"), [(None, "Only until it was reverted"), (60, "called off before it began")]
)
def test_a_reverted_approval_says_so_wherever_it_is_shown(world, api, visit, start, applied):
    asked = ask(world, 4, start=start, end=600)
    approve(world, asked)
    collect_notifications()
    world.clock.advance(minutes=1)
    api.post(f"audit/{latest_audit_id('request.approve')}/revert/")
    lead = visit("lead")

    page = lead.open(f"/requests/{asked.pk}/")
    assert page.part("decision").startswith("Reverted by admin")
    assert applied in page.part("progress")
    assert "Renew" not in page.part("progress")
    for listing in (lead.open("/requests/"), lead.open("/teams/vision/grants/")):
        assert "Reverted" in listing.text
    assert [each["reverted_by"] for each in api.get("quota-requests/?state=reverted").json["results"]] == ["admin"]
    assert api.post(f"quota-requests/{asked.pk}/renew/", {"reason": "Again"}).problem[1] == "not_renewable"
    world.clock.advance(minutes=1)
    collect_notifications()
    titles = list(Notification.objects.filter(user__username="lead").values_list("title", flat=True))
    assert [title for title in titles if "reverted" in title or "has ended" in title] == [
        "The request for 4 more guaranteed GPUs in h100 was reverted"
    ]
