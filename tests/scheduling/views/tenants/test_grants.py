"""A team's page of grants, budgets and requests."""

from datetime import UTC, datetime, timedelta

import pytest

from scheduling.queries.quotas.burn_down import list_burn_downs
from scheduling.queries.quotas.grants import list_request_stages
from scheduling.reports.consumption import measure_consumption
from tenants.actions.quotas.requests import approve_request
from tenants.actor import COMMAND_LINE
from tenants.models import QuotaRequest
from tests.support.api_client import Api
from tests.support.quota_requests import request_for_three_days


def test_a_request_shows_each_stage_from_submitted_to_expired(world, visit):
    asked = request_for_three_days(world)

    def done():
        asked.refresh_from_db()
        return [
            stage.name
            for stage in list_request_stages(world.actor("lead"), asked, world.clock.now)
            if stage.state == "done"
        ]

    assert done() == ["asked"]
    approve_request(asked, {}, actor=COMMAND_LINE)
    assert done() == ["asked", "decided"]
    world.cycle()
    assert "confirmed by lab" in visit("viewer").open(f"/requests/{asked.pk}/").part("progress")
    world.clock.advance(days=3)
    assert done() == ["asked", "decided", "applied", "expired"]


def test_an_expiry_names_the_jobs_that_it_exposes_until_a_renewal_is_approved(world, visit):
    asked, lead = request_for_three_days(world), visit("lead")
    approve_request(asked, {}, actor=COMMAND_LINE)
    world.submit(name="pair", workers=2)
    world.run_for(2)

    def expiry():
        return lead.open("/teams/vision/grants/").part(f"expiry-{asked.pk}")

    assert "ends in 2 d 23 h" in lead.open("/teams/vision/").text
    assert "1 job will be exposed to reclaim, until 8 borrowed GPUs are back" in expiry()
    lead.fill(f"/requests/{asked.pk}/renew/", {})
    renewal = QuotaRequest.objects.get(renews=asked)
    assert (renewal.guaranteed, renewal.starts_at) == (8, asked.ends_at)
    assert renewal.ends_at - renewal.starts_at == timedelta(days=3)
    assert "pair" in expiry()
    assert f"Request {renewal.pk} renews it" in lead.fill(f"/requests/{asked.pk}/renew/", {}).text
    assert "Only a grant" in lead.fill(f"/requests/{renewal.pk}/renew/", {}).text
    approve_request(renewal, {}, actor=COMMAND_LINE)
    assert "None of the jobs" in expiry()


def test_the_burn_down_agrees_with_the_budget_and_predicts_when_it_runs_out(make_scenario, visit):
    scenario = make_scenario(nodes=1, a={"guaranteed": 8, "budget_hours": 100, "budget_window": "1d"})
    scenario.submit("A1", "1x8")
    scenario.skip_to(5 * 60)
    team, pool = scenario.world.tenant("a"), scenario.world.pool()

    (burn,) = list_burn_downs(COMMAND_LINE, team, scenario.clock.now)
    assert burn.past[0].left_hours == 100
    assert burn.left_hours == pytest.approx(
        100 - measure_consumption([pool], scenario.clock.now)[team.pk, pool.pk].spent_hours
    )
    assert scenario.minute(burn.runs_out_at) == 100 / 8 * 60
    assert "60 of 100 GPU-hours are left" in visit("a-member").open("/teams/a/grants/").part("burn-down-h100")


def test_a_date_that_some_time_zone_cannot_show_is_refused(world, visit):
    lead, asked = Api(world.token("lead")), {"tenant": "vision", "pool": "h100", "guaranteed": 1, "reason": "For good"}
    for field, moment in (("ends_at", "9999-12-31T23:59:59Z"), ("starts_at", "0001-01-01T00:00:00Z")):
        assert lead.post("quota-requests/", asked | {field: moment}).problem == (400, "invalid", field)
    window = {"cluster": "lab", "reason": "For good", "ends_at": "9999-12-31T23:59:59Z"}
    assert Api(world.token("admin")).post("maintenance/", window).problem == (400, "invalid", "ends_at")

    pk = lead.post("quota-requests/", asked | {"ends_at": "9998-12-31T00:00:00Z"}).json["id"]
    approve_request(QuotaRequest.objects.get(pk=pk), {}, actor=COMMAND_LINE)
    assert lead.post(f"quota-requests/{pk}/renew/", {"reason": "Again"}).problem == (400, "invalid", "length")


def test_a_stored_date_that_some_time_zone_cannot_show_breaks_no_page(world, visit):
    asked, admin = request_for_three_days(world), visit("admin")
    QuotaRequest.objects.update(ends_at=datetime.max.replace(tzinfo=UTC))
    admin.client.cookies["time_zone"] = "Asia/Tokyo"
    for url in ("/", "/requests/", f"/requests/{asked.pk}/", "/teams/vision/grants/"):
        assert admin.open(url).status == 200
