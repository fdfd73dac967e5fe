"""What readers get from the task that publishes waits, and what they compute without it."""

import pickletools

import pytest
from django.core.cache import cache
from redis import RedisError

from scheduling import tasks
from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.preemption import create_hold, release_holds
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.team_queue import reorder_job
from scheduling.models import Attempt, Job
from scheduling.queries.queue import publisher, reasons
from scheduling.queries.queue.publisher import get_waits, is_watched
from scheduling.queries.queue.reasons import explain_waiting
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import Pool
from tests.support.api_client import JOB


@pytest.fixture
def queue(world, monkeypatch):
    """In a busy cluster, three jobs wait for one that holds the whole fleet for an hour. `tasks.tick` publishes."""
    world.submit(workers=4, time_limit="1h")
    world.run_for(3)
    jobs = [world.submit(time_limit="1h") for _ in range(3)]
    exact = explain_waiting(jobs)
    assert all(wait.estimated_start for wait in exact.values())
    monkeypatch.setattr(publisher, "BUSY_CLUSTER", 2)
    monkeypatch.setattr(publisher, "READER_CPU_S", 2)
    for task in (tasks.cycle, tasks.sample):
        monkeypatch.setattr(task, "apply_async", lambda *_, **__: None)
    monkeypatch.setattr(tasks.look_ahead, "apply_async", lambda arguments, **_: tasks.look_ahead(*arguments))
    return jobs, exact


def publish(jobs):
    get_waits(jobs)
    tasks.tick()


def positions(jobs):
    waits = get_waits(Job.objects.filter(pk__in=[job.pk for job in jobs]))
    return [waits[job.pk].position for job in jobs]


def test_the_task_publishes_the_estimates_that_a_list_leaves_pending(world, queue):
    jobs, exact = queue
    assert not is_watched(jobs[0].cluster)
    first = get_waits(jobs, allow_pending=True)
    assert [(wait.position, wait.estimated_start) for wait in first.values()] == [(1, None), (2, None), (3, None)]
    assert all(wait.estimate_is_pending for wait in first.values())
    assert get_waits(jobs[:1], allow_pending=True)[jobs[0].pk] == exact[jobs[0].pk]

    tasks.tick()
    assert get_waits(jobs, allow_pending=True) == exact
    world.clock.advance(minutes=2)
    assert get_waits(jobs, allow_pending=True)[jobs[0].pk].estimated_start is None


def test_published_waits_are_read_without_a_snapshot_even_for_jobs_that_nobody_has_watched(queue, monkeypatch):
    jobs, exact = queue
    publish(jobs[:1])
    monkeypatch.setattr(reasons, "load_snapshot", None)

    assert get_waits(jobs) == exact


def test_a_small_cluster_is_never_published(queue, monkeypatch):
    jobs, exact = queue
    monkeypatch.setattr(publisher, "BUSY_CLUSTER", 4)

    assert get_waits(jobs) == exact
    assert not is_watched(jobs[0].cluster)


def test_with_no_worker_every_read_is_current(world, queue, api):
    jobs, _ = queue
    last = api("member").post("jobs/", JOB).json["id"]
    assert positions(jobs) == [1, 2, 3]

    cancel_job(jobs[0], actor=world.actor("member"))

    assert positions(jobs[1:]) == [1, 2]
    assert api("member").get(f"jobs/{last}/").json["waiting"]["position"] == 3


def test_a_reordered_job_has_its_new_position_at_once_and_shares_it_with_no_other(world, queue):
    jobs, _ = queue
    publish(jobs)

    reorder_job(jobs[2], {"front": True}, actor=world.actor("lead"))

    assert positions(jobs) == [2, 3, 1]


def test_a_list_with_an_unpublished_job_keeps_the_estimates_of_the_others(world, queue):
    jobs, exact = queue
    publish(jobs)
    new = world.submit(time_limit="1h")

    waits = get_waits([*jobs, new])

    assert waits.pop(new.pk).estimate_is_pending
    assert waits == exact


def test_a_published_estimate_is_never_in_the_past(world, queue):
    jobs, exact = queue
    world.clock.now = exact[jobs[0].pk].estimated_start
    world.clock.advance(seconds=-10)
    publish(jobs)

    world.clock.advance(seconds=50)

    assert get_waits(jobs)[jobs[0].pk].estimated_start == world.clock.now


def test_a_page_says_that_an_estimate_is_pending_until_it_is_published(world, queue, visit, monkeypatch):
    monkeypatch.setattr(publisher, "READER_CPU_S", 1e-9)
    (*_, job), _ = queue
    member = visit("member")
    never_starts = world.submit(workers=4)
    apply_platform({"tenants": [{"name": "vision", "quotas": {"h100": {"limit": 24}}}]}, actor=COMMAND_LINE)

    def answers():
        return [member.open(f"/jobs/{each.pk}/").part("answer") for each in (job, never_starts)]

    assert all(answer.endswith("Its start has not been worked out yet.") for answer in answers())
    tasks.tick()
    first, second = answers()
    assert "Estimated start: in 1 h" in first
    assert second.endswith("No start is in sight.")


def test_a_job_just_submitted_has_the_estimate_of_its_dry_run_at_once(queue, visit, monkeypatch):
    monkeypatch.setattr(publisher, "READER_CPU_S", 0)
    member, values = visit("member"), {"name": "late", "image": "train:1", "gpus": 8, "workers": 4}

    assert "Estimated start in 2 h 9 min" in member.press("/jobs/check/", values).text
    assert "Estimated start: in 2 h 9 min" in member.fill("/jobs/new/", values).part("answer")


def test_in_a_long_queue_a_page_waits_for_the_task_and_the_api_does_not(queue, visit, api, monkeypatch):
    monkeypatch.setattr(publisher, "LONG_QUEUE", 2)
    (*_, job), exact = queue
    member = visit("member")
    assert "take a moment to work out" in member.open(f"/jobs/{job.pk}/").part("answer")
    assert "In the queue" in member.open("/jobs/").text
    assert api("member").get(f"jobs/{job.pk}/").json["waiting"]["text"] == exact[job.pk].text

    tasks.tick()
    monkeypatch.setattr(reasons, "load_snapshot", None)
    answer = member.open(f"/jobs/{job.pk}/").part("answer")
    assert exact[job.pk].text in answer
    assert "3rd in the queue. Estimated start" in answer
    assert api("member").get(f"jobs/{job.pk}/").json["waiting"]["text"] == exact[job.pk].text


def test_without_the_cache_readers_compute_and_submissions_are_just_queued(queue, monkeypatch):
    class Unreachable:
        def __getattr__(self, name):
            raise RedisError

    jobs, exact = queue
    monkeypatch.setattr(publisher, "LONG_QUEUE", 2)
    monkeypatch.setattr(publisher, "cache", Unreachable())

    assert get_waits(jobs, allow_pending=True)[jobs[0].pk].text == exact[jobs[0].pk].text
    assert publisher.explain_submitted(jobs[2:])[jobs[2].pk].code == "just_queued"


def test_the_cache_holds_no_class_of_ours_and_the_keys_of_the_release_are_not_read(queue, monkeypatch):
    """A pickle names its class's module, so it cannot be loaded once that has moved."""
    jobs, exact = queue
    for name in ("outlook", "watched-waits"):
        cache._cache[cache.make_key(f"{name}:{jobs[0].cluster.uid}")] = b"cscheduling.answers.queue\nWait\n."
        cache._expire_info[cache.make_key(f"{name}:{jobs[0].cluster.uid}")] = None
    publish(jobs)
    publisher.explain_submitted(jobs[2:])

    assert get_waits(jobs) == exact
    stored = [value for key, value in cache._cache.items() if ":waits:" in key]
    strings = [
        argument for value in stored for _, argument, _ in pickletools.genops(value) if isinstance(argument, str)
    ]
    assert "datetime" in strings
    assert not [text for text in strings if text.startswith(("scheduling.", "tenants."))]


def test_a_burst_is_answered_with_just_queued_and_reading_a_job_gives_its_reason(api, world, monkeypatch):
    monkeypatch.setattr(publisher, "SUBMISSION_BUDGET", publisher.MIN_SUBMISSION_COST)
    world.cycle()
    member = api("member")

    first, second = (member.post("jobs/", JOB).json for _ in range(2))

    assert first["waiting"]["code"] != "just_queued"
    assert second["waiting"].keys() == first["waiting"].keys()
    assert (second["waiting"]["code"], second["waiting"]["position"]) == ("just_queued", 2)
    assert member.get(f"jobs/{second['id']}/").json["waiting"]["code"] == first["waiting"]["code"]
    world.clock.advance(minutes=1)
    assert member.post("jobs/", JOB).json["waiting"]["code"] == first["waiting"]["code"]


def test_a_submission_is_charged_before_it_is_explained_so_concurrent_ones_share_the_budget(queue, monkeypatch):
    jobs, exact = queue
    monkeypatch.setattr(publisher, "MIN_SUBMISSION_COST", 1)
    monkeypatch.setattr(publisher, "SUBMISSION_BUDGET", 4)  # the cluster's unfinished jobs
    meanwhile = {}

    def explain(first):
        meanwhile.update(publisher.explain_submitted(jobs[1:2]))
        return explain_waiting(first)

    monkeypatch.setattr(publisher, "explain_waiting", explain)

    assert publisher.explain_submitted(jobs[:1]) == {jobs[0].pk: exact[jobs[0].pk]}
    assert meanwhile[jobs[1].pk].code == "just_queued"


def test_a_published_reason_is_dropped_when_the_job_gets_a_hold_and_when_it_loses_it(world, queue):
    (job, *_), _ = queue
    publish([job])

    with Changes() as changes:
        create_hold(changes, job, Pool.objects.get(name="h100"), Attempt.objects.get().nodes[:1], world.clock.now)
    held = explain_waiting([job])[job.pk]
    assert get_waits([job])[job.pk].code == held.code

    publisher.publish_waits(job.cluster)
    release_holds(Job.objects.all(), world.clock.now)
    assert get_waits([job])[job.pk].code == explain_waiting([job])[job.pk].code != held.code


def test_a_published_reason_is_dropped_when_a_quota_changes(queue, monkeypatch):
    (job, *_), _ = queue
    apply_platform({"tenants": [{"name": "vision", "quotas": {"h100": {"limit": 32}}}]}, actor=COMMAND_LINE)
    publish([job])
    assert get_waits([job])[job.pk].code == "limit"

    apply_platform({"tenants": [{"name": "vision", "quotas": {"h100": {"limit": 64}}}]}, actor=COMMAND_LINE)
    current = explain_waiting([job])[job.pk]
    assert get_waits([job])[job.pk].code == current.code != "limit"

    publisher.publish_waits(job.cluster)
    monkeypatch.setattr(reasons, "load_snapshot", None)
    assert get_waits([job])[job.pk] == current
