"""A lead reorders and cancels the team's jobs."""

from collections import Counter

import pytest

from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.actions.jobs.team_queue import reorder_job
from scheduling.models import Attempt, Job
from scheduling.queries.queue.team_queue import preview_reorder
from scheduling.specs.job_changes import MAX_JOBS_TO_CANCEL
from tenants.errors import Refusal
from tenants.models import AuditEntry
from tests.support.api_client import JOB, Api
from tests.support.scenario import SAVES


def test_a_job_put_at_the_front_overtakes_its_own_team_and_no_other(make_scenario):
    scenario = make_scenario(nodes=1, a=(0, 8), b=(0, 8), c=(0, 8))
    scenario.submit("C1", "1x8", minutes=10)
    for minute, (name, shape) in enumerate([("B1", "1x8"), ("A1", "1x4"), ("A2", "1x8"), ("A3", "1x8")], start=1):
        scenario.skip_to(minute).submit(name, shape, minutes=5)
    lead = scenario.world.actor("a-lead")

    preview = preview_reorder(scenario.job("A3"), {"front": True}, actor=lead)
    assert (preview.turn_before, preview.turn, preview.starts, scenario.job("A3").precedence) == (3, 1, False, 0)
    others_place = scenario.wait("B1").position
    reorder_job(scenario.job("A3"), {"front": True}, actor=lead)
    assert scenario.wait("B1").position <= others_place
    assert scenario.minute(scenario.job("A3").submitted_at) == 4

    scenario.at(24, step_s=180)
    assert scenario.runs("B1")[0][0] < scenario.runs("A3")[0][0] < scenario.runs("A1")[0][0]


def test_a_job_put_at_the_front_overtakes_a_teammate_that_has_reserved_quota(make_scenario):
    scenario = make_scenario(nodes=4, a=(16, 16))
    scenario.submit("A1", "1x8")
    scenario.submit("A2", "2x8")
    scenario.skip_to(24 * 60).submit("A3", "1x8")
    assert scenario.wait("A3").code == "reserved"
    reorder_job(scenario.job("A3"), {"front": True}, actor=scenario.world.actor("a-lead"))
    scenario.settle()
    assert scenario.runs("A3")


def test_raising_the_tier_preempts_the_jobs_that_the_preview_named(make_scenario, visit):
    scenario = make_scenario(nodes=3, a=(16, 16), b=(8, 8))
    scenario.submit("B1", "1x8", "low")
    scenario.submit("A1", "1x8")
    scenario.submit("A2", "1x8", **SAVES)
    scenario.skip_to(30).submit("A3", "1x8")
    lead, url = visit("a-lead"), f"/jobs/{scenario.job('A3').pk}/reorder/"

    assert "It would still wait" in lead.open(url).part("preview")
    preview = lead.open(f"{url}?tier=high").part("preview")
    assert "A2 a-member 8 Nothing" in preview
    assert "A1" not in preview
    assert (scenario.job("A3").tier.name, scenario.notices()) == ("training", [])

    assert "A3 1st 8 h100 high" in lead.press(url, {"tier": "high"}).part("queue")
    scenario.skip_to(35)
    assert [notice[1:] for notice in scenario.notices()] == [("A2", "tier")]
    assert (
        "Moved by a-lead from tier training to high." in visit("a-member").open(f"/jobs/{scenario.job('A3').pk}/").text
    )
    assert "Only a waiting job" in lead.open(f"/jobs/{scenario.job('A1').pk}/reorder/").text


def test_the_preview_says_that_a_service_has_no_work_to_lose(make_scenario, visit):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x1", "low", kind="service")
    scenario.submit("A2", "1x8", "low")
    scenario.skip_to(30)

    preview = visit("a-lead").open(f"/jobs/{scenario.job('A2').pk}/reorder/?tier=high").part("preview")

    assert "A1 a-member 1 Nothing" in preview


def test_a_job_whose_tier_was_raised_moves_no_other_teams_jobs(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 8), b=(8, 16))
    scenario.submit("B1", "1x4", **SAVES)
    scenario.submit("B2", "1x4", minutes=1)
    scenario.submit("B3", "1x4", **SAVES)
    scenario.at(3, step_s=90)
    job = scenario.world.submit("a-member", **scenario.values("A1", "1x8"))
    lead = scenario.world.actor("a-lead")

    assert [stop.reason for stop in preview_reorder(job, {}, actor=lead).stops] == ["move"]
    reorder_job(job, {"tier": "high"}, actor=lead)
    scenario.settle()
    assert scenario.notices() == []


def test_a_new_tier_obeys_the_rules_of_a_submission(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 16))
    scenario.submit("A1", "1x8")
    scenario.submit("A2", "2x8")
    scenario.change("a", tiers=["training", "critical"])
    for tier, told in (("high", "may use only"), ("critical", "cannot borrow"), ("top", "none named")):
        with pytest.raises(Refusal, match=told):
            reorder_job(scenario.job("A2"), {"tier": tier}, actor=scenario.world.actor("a-lead"))


def test_chosen_jobs_are_all_cancelled_with_a_note_or_none_is(world, visit):
    first, second, kept, theirs = world.submit(), world.submit(), world.submit("lead"), world.submit("neighbour")
    lead, url = visit("lead"), "/teams/vision/queue/"

    unexplained = lead.press(url, {"jobs": [first.pk, second.pk]})
    assert "Say why" in unexplained.part("problem")
    assert unexplained.html.count(" checked") == 2
    assert f"no job {theirs.pk}" in lead.press(url, {"jobs": [first.pk, theirs.pk], "note": "No"}).part("problem")
    assert "at least one" in lead.press(url, {"note": "No"}).part("problem")
    assert not AuditEntry.objects.filter(action="job.cancel").exists()

    page = lead.confirm(url, {"jobs": [first.pk, second.pk], "note": "Needed <b>now</b>"})
    assert "Cancelled 2 jobs" in page.text
    assert [job.pk for job in (first, second, kept) if page.part(f"job-{job.pk}")] == [kept.pk]
    assert "Cancelled by lead: Needed <b>now</b>" in visit("member").open(f"/jobs/{second.pk}/").text


def test_cancel_all_leaves_nothing_that_starts_however_many_pages_there_are(world, visit):
    sweep = {
        "job": JOB | {"tenant": "vision"},
        "grid": {"SEED": list(range(MAX_JOBS_TO_CANCEL + 20))},
        "max_running": 2,
    }
    submit_sweep(sweep, actor=world.actor("member"))
    own, neighbours = world.submit("lead"), world.submit("neighbour")
    world.run_for(5)
    lead, url = visit("lead"), "/teams/vision/queue/"
    page = lead.open(url)
    assert "221 unfinished jobs" in page.text
    assert "Held" in page.part(f"job-{Job.objects.throttled().last().pk}")
    stages = Counter(place["stage"] for place in Api(world.token("viewer")).get("tenants/vision/queue/").json)
    assert stages == {"running": 3, "held": 218}
    assert "held by a sweep, and start" in lead.press(url, {"jobs": [own.pk]}).part("effects")

    assert "Say why" in lead.press(url, {"everything": "yes"}).part("problem")
    asked = lead.press(f"{url}?person=member", {"everything": "yes", "note": "Stop"})
    assert "2 started, 218 waiting" in asked.part("jobs-hit")
    assert Job.objects.unfinished().count() == 222
    assert "Cancelled 220 jobs" in lead.agree(asked).text
    world.run_for(20, step=4)
    assert set(Job.objects.unfinished()) == {own, neighbours}
    assert Attempt.objects.count() == 4

    answer = Api(world.token("lead")).post("tenants/vision/cancel-all-jobs/", {})
    assert answer.json == {"cancelled": 1, "left_running": 0}
