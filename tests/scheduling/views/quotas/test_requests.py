"""Requesting quota, and deciding requests."""

from datetime import UTC, datetime

from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import Grant, QuotaRequest


def decide(visit, asked, decision, **changes):
    return visit("admin").fill(f"/requests/{asked.pk}/", {"decision": decision, **changes})


def test_a_lead_requests_quota_for_a_period(world, visit):
    values = {"guaranteed": "4", "ends_at": "2099-01-02T03:04", "reason": "A paper"}
    page = visit("lead").fill("/teams/vision/requests/new/", values)
    assert "+4 GPUs in h100 for vision Pending" in page.text
    assert QuotaRequest.objects.get().ends_at == datetime(2099, 1, 2, 3, 4, tzinfo=UTC)


def test_the_form_opens_on_a_pool_that_the_team_uses(world, visit):
    cluster = {"name": "edge", "backend": "simulated", "fleet": [{"model": "A10", "nodes": 1}]}
    pool = {"name": "a10", "cluster": "edge", "model": "A10"}
    apply_platform({"clusters": [cluster], "pools": [pool]}, actor=COMMAND_LINE)
    assert visit("lead").open("/teams/vision/requests/new/").fields["pool"] == ["h100"]


def test_withdrawing_is_offered_to_the_lead_and_not_to_the_admin_who_decides(pending_request, visit):
    assert "Withdraw" in visit("lead").open(f"/requests/{pending_request.pk}/").text
    assert "Withdraw" not in visit("admin").open(f"/requests/{pending_request.pk}/").text


def test_an_approval_raises_the_quota_and_is_audited(pending_request, visit):
    page = decide(visit, pending_request, "approve")
    assert "Guaranteed 14" in page.part("quota-usage")
    assert "guaranteed 8 → 14" in visit("viewer").open("/audit/?subject=request").text


def test_approving_less_than_was_requested_needs_a_note(pending_request, visit):
    page = decide(visit, pending_request, "approve", guaranteed="2")
    assert page.problem("note")
    assert page.fields["guaranteed"] == ["2"]
    page = decide(visit, pending_request, "approve", guaranteed="2", note="Two for now")
    assert page.part("decision") == "Reduced by admin just now: +2 guaranteed, +2 limit. “Two for now”"


def test_refusing_needs_a_note_and_grants_nothing(pending_request, visit):
    assert decide(visit, pending_request, "refuse").problem("note") == "Say why."
    assert "Refused by admin" in decide(visit, pending_request, "refuse", note="Not now").text
    assert not Grant.objects.exists()


def test_a_form_that_names_no_decision_decides_nothing(pending_request, visit):
    assert "Choose to approve or to refuse" in decide(visit, pending_request, "").text
    assert QuotaRequest.objects.get().state == "pending"


def test_the_second_admin_to_decide_is_told_who_was_first(pending_request, visit):
    visit("lead").confirm(f"/requests/{pending_request.pk}/withdraw/")
    assert "already withdrawn by lead" in decide(visit, pending_request, "approve").text
    again = visit("lead").press(f"/requests/{pending_request.pk}/withdraw/")
    assert again.status == 409
    assert "already withdrawn by lead" in again.text


def test_an_admin_cannot_approve_their_own_request(world, visit):
    page = visit("admin").fill("/teams/vision/requests/new/", {"guaranteed": "1", "reason": "Mine"})
    assert 'value="approve"' not in page.html
    assert decide(visit, QuotaRequest.objects.get(), "approve").status == 403


def test_the_inbox_puts_pending_requests_first_and_keeps_to_the_readers_teams(pending_request, visit):
    visit("lead").fill("/teams/vision/requests/new/", {"guaranteed": "1", "reason": "Newer"})
    decide(visit, QuotaRequest.objects.first(), "approve")
    text = visit("admin").open("/requests/").text
    assert text.index("A deadline") < text.index("Newer")
    assert "No requests yet" in visit("neighbour").open("/requests/").text
