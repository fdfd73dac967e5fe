"""A team's routes."""

from datetime import timedelta

from django.test import Client

from tenants.actions.quotas.requests import approve_request
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tests.support.quota_requests import request_for_three_days


def test_a_lead_can_manage_the_team_through_the_api(world):
    client = Client(headers={"Authorization": f"Bearer {world.token('lead')}"})

    def call(path, body=None):
        url = f"/api/v1/{path}"
        return (client.get(url) if body is None else client.post(url, body, "application/json")).json()

    asked = request_for_three_days(world)
    approve_request(asked, {}, actor=COMMAND_LINE)
    set_quota(world.tenant("vision"), world.pool(), {"budget_hours": 32}, actor=COMMAND_LINE)
    running = world.submit(workers=4)
    world.run_for(2)
    older, urgent = world.submit(), world.submit()

    assert call("tenants/vision/person-caps/", {"gpus": 40}) == [{"username": None, "gpus": 40}]
    position = call("tenants/vision/position/")
    figures = {"used": 32, "guaranteed": 16, "borrowed": 16, "waiting": 16, "cap": 40, "past_use": 0}
    assert position["people"] == [{"person": "member", "pool": "h100", **figures}]
    assert [(one["job"]["id"], one["team_borrows"]) for one in position["exposed"]] == [(running.pk, 16)]
    assert [(cap["used"], cap["cap"]) for cap in position["caps"]] == [(32, 40)]
    outlook = call("tenants/vision/outlook/")
    assert outlook["expiring"][0]["exposed"][0]["team_borrows"] == 24
    assert outlook["budgets"][0]["runs_out_at"] < (world.clock.now + timedelta(hours=2)).isoformat()

    assert call(f"jobs/{urgent.pk}/reorder/?dry_run=true", {"front": True})["turn"] == 1
    for front, order in ((True, [urgent, older, running]), (False, [older, urgent, running])):
        call(f"jobs/{urgent.pk}/reorder/", {"front": front})
        assert [place["job"]["id"] for place in call("tenants/vision/queue/")] == [job.pk for job in order]
    assert call("tenants/vision/cancel-jobs/", {"jobs": [older.pk], "note": "Stale"})[0]["state"] == "cancelled"
    assert call(f"quota-requests/{asked.pk}/renew/", {"length": "1d", "reason": "Slipped"})["state"] == "pending"
