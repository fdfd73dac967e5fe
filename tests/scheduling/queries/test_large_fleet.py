"""What pages leave to a worker, or leave out, once a fleet is large."""

import pytest
from django.test import Client

from scheduling import tasks
from scheduling.queries.queue import outlook
from scheduling.queries.queue.reasons import explain_waiting
from scheduling.queries.queue.watched_waits import is_watched, waits_to_show
from tenants.actions.platform import apply_platform
from tenants.actor import COMMAND_LINE


@pytest.fixture
def queue(world, monkeypatch):
    """Three jobs wait for one that holds the whole fleet for an hour."""
    world.submit(workers=4, time_limit="1h")
    world.run_for(3)
    jobs = [world.submit(time_limit="1h") for _ in range(3)]
    exact = explain_waiting(jobs)
    assert all(wait.estimated_start for wait in exact.values())
    for module in ("outlook", "queue"):
        monkeypatch.setattr(f"scheduling.answers.{module}.FEW_JOBS", 2)
    monkeypatch.setattr(outlook, "READER_CPU_S", 2)
    for task in (tasks.cycle, tasks.sample):
        monkeypatch.setattr(task, "apply_async", lambda *_, **__: None)
    monkeypatch.setattr(tasks.look_ahead, "apply_async", lambda arguments, **_: tasks.look_ahead(*arguments))
    return jobs, exact


def test_a_worker_finds_the_estimates_that_a_reader_has_no_time_for(world, queue):
    jobs, exact = queue
    assert not is_watched(jobs[0].cluster)
    first = waits_to_show(jobs, may_defer=True)
    assert [(wait.position, wait.estimated_start) for wait in first.values()] == [(1, None), (2, None), (3, None)]
    assert all(wait.estimate_is_pending for wait in first.values())
    assert waits_to_show(jobs[:1], may_defer=True)[jobs[0].pk] == exact[jobs[0].pk]

    tasks.tick()
    assert waits_to_show(jobs, may_defer=True) == exact
    world.clock.advance(minutes=2)
    assert waits_to_show(jobs, may_defer=True)[jobs[0].pk].estimated_start is None


def test_a_page_says_that_an_estimate_is_not_worked_out_until_the_worker_has_looked(world, queue, visit, monkeypatch):
    monkeypatch.setattr(outlook, "READER_CPU_S", 0)
    (*_, job), _ = queue
    member = visit("member")
    hopeless = world.submit(workers=4)
    apply_platform({"tenants": [{"name": "vision", "quotas": {"h100": {"limit": 24}}}]}, actor=COMMAND_LINE)

    def answers():
        return [member.open(f"/jobs/{each.pk}/").part("answer") for each in (job, hopeless)]

    assert all(answer.endswith("Its start has not been worked out yet.") for answer in answers())
    tasks.tick()
    first, second = answers()
    assert "Estimated start: in 1 h" in first
    assert second.endswith("No start is in sight.")


def test_a_job_just_submitted_has_the_estimate_of_its_dry_run_at_once(world, queue, visit, monkeypatch):
    monkeypatch.setattr(outlook, "READER_CPU_S", 0)
    member, values = visit("member"), {"name": "late", "image": "train:1", "gpus": 8, "workers": 4}

    assert "Estimated start in 2 h 9 min" in member.press("/jobs/check/", values).text
    assert "Estimated start: in 2 h 9 min" in member.fill("/jobs/new/", values).part("answer")


def test_in_a_long_queue_a_page_waits_for_the_worker_and_the_api_does_not(world, queue, visit, monkeypatch):
    monkeypatch.setattr(outlook, "LONG_QUEUE", 2)
    (*_, job), exact = queue
    member, api = visit("member"), Client(headers={"Authorization": f"Bearer {world.token('member')}"})
    assert "take a moment to work out" in member.open(f"/jobs/{job.pk}/").part("answer")
    assert "In the queue" in member.open("/jobs/").text
    assert exact[job.pk].text in api.get(f"/api/v1/jobs/{job.pk}/").text

    tasks.tick()
    monkeypatch.setattr("scheduling.queries.queue.reasons.load_snapshot", None)  # no reader needs one now
    answer = member.open(f"/jobs/{job.pk}/").part("answer")
    assert exact[job.pk].text in answer
    assert "3rd in the queue. Estimated start" in answer
    assert exact[job.pk].text in api.get(f"/api/v1/jobs/{job.pk}/").text


def test_with_many_teams_each_page_shows_some_and_leads_to_the_rest(world, visit, monkeypatch):
    for limit in ("home.MOST_TEAMS", "teams.TENANTS_A_PAGE", "fairness.MOST_ROWS"):
        monkeypatch.setattr(f"scheduling.views.{limit}", 1)
    world.submit(workers=2)
    world.submit("neighbour")
    world.run_for(120, step=60)
    admin = visit("admin")

    overview = admin.open("/")
    assert "the 1 busiest of 2" in overview.text
    assert overview.part(f"tenant-{world.tenant('vision').pk}")
    assert admin.open("/teams/?page=2").part(f"tenant-{world.tenant('speech').pk}")
    assert "The first 1 of 3" in admin.open("/admin/fairness/").part("shares")
    assert all(team in admin.open("/admin/fairness/?all=rows").part("shares") for team in ("vision", "speech"))
