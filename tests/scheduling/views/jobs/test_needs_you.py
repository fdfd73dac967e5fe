"""A failure stays under "Needs you" until its owner dismisses it."""

from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.models import Job
from tests.support.api_client import JOB, Api
from tests.support.pages.forms import forms_in


def fail(world, jobs):
    Job.objects.filter(pk__in=[job.pk for job in jobs]).update(state="failed", finished_at=world.clock.now)
    return jobs


def needing(world, username="member"):
    return [(one["job"], one["sweep"]) for one in Api(world.token(username)).get("jobs/overview/").json["concerns"]]


def test_a_failure_is_not_hidden_by_a_job_of_the_same_name_by_newer_failures_or_by_age(world, visit):
    failed = fail(world, [world.submit() for _ in range(10)])
    world.submit()
    world.clock.advance(days=3)
    assert needing(world) == [(job.pk, None) for job in reversed(failed)]
    assert "There are more" in visit("member").open("/").part("job-alerts")
    everything = visit("member").open("/jobs/needs-you/")
    assert all(everything.part(f"job-alert-failed-{job.pk}") for job in failed)


def test_only_the_failures_that_the_owner_saw_and_chose_are_dismissed(world, visit):
    sweep, _ = submit_sweep({"job": JOB, "grid": {"SEED": [1, 2]}}, actor=world.actor("member"))
    first, second, late, (one, other) = world.submit(), world.submit(), world.submit(), sweep.jobs.all()
    fail(world, [first, second, one])
    browser = visit("member")
    assert Api(world.token("lead")).post("jobs/dismiss/", {"job": first.pk}).status == 204
    assert needing(world) == [(second.pk, None), (first.pk, None), (None, sweep.pk)]

    assert "Dismissed 1 failure." in browser.press("/jobs/dismiss/", {"job": first.pk}).text
    assert needing(world) == [(second.pk, None), (None, sweep.pk)]

    [form] = [form for form in forms_in(browser.client.get("/jobs/needs-you/")) if "until" in form.fields]
    world.clock.advance(minutes=1)
    fail(world, [late, other])
    form.send(browser.client, {})
    assert needing(world) == [(late.pk, None), (None, sweep.pk)]
    assert Api(world.token("member")).post("jobs/dismiss/", {"sweep": sweep.pk}).status == 204
    assert needing(world) == [(late.pk, None)]
