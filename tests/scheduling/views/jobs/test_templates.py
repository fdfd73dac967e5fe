"""Job templates and cloning a job."""

from scheduling.models import Job, JobTemplate
from scheduling.specs.jobs import JobSpec
from tests.support.api_client import JOB, Api
from tests.support.world import SAVES_ON_NOTICE

FULL = SAVES_ON_NOTICE | {
    "command": ["sh", "-c", "echo 'a b'\necho $C"],
    "env": {"A": " x=1 ", "EMPTY": ""},
    "labels": {"items": "3"},
    "secrets": ["wandb", {"name": "hub", "key": "token"}],
    "topology": {"level": "rack", "required": True},
    "time_limit": "90m",
    "movable": False,
    "pool": "h100",
}


def test_a_clone_and_a_template_give_the_same_job(world, member, visit):
    original, browser = world.submit(**FULL), visit("member")
    template = member.post("job-templates/", {"job": JOB | FULL}).json
    for source in (f"clone={original.pk}", f"template={template['id']}"):
        sent = browser.open(f"/jobs/new/?{source}").fields
        browser.press("/jobs/new/", sent | {"command": sent["command"][0].replace("\n", "\r\n")})
    assert [JobSpec(job).data for job in Job.objects.all()] == [JobSpec(original).data] * 3

    several_lines = world.submit(env={"A": "1\r\nB=2", "C": '"3"', "D": '"4\\n5"'}, labels={"a=b": "c\nd"})
    browser.press("/jobs/new/", browser.open(f"/jobs/new/?clone={several_lines.pk}").fields)
    assert list(Job.objects.values_list("env", "labels")[:2]) == [(several_lines.env, several_lines.labels)] * 2
    assert Job.objects.count() == 5
    assert {browser.open(f"/jobs/new/?{name}=x").status for name in ("clone", "template", "starter")} == {404}


def test_a_template_is_seen_and_changed_only_by_those_who_may(world, member, visit):
    browser, lead = visit("member"), Api(world.token("lead"))
    browser.press("/jobs/templates/save/", browser.open("/jobs/new/").fields | {"name": "hush", "image": "a"})
    shared = lead.post("job-templates/", {"job": JOB, "shared": True}).json
    assert not Job.objects.exists()
    assert [each["name"] for each in member.get("job-templates/").results] == ["train", "hush"]
    assert not [url for url in ("/jobs/templates/", "/jobs/new/", "/audit/") if "hush" in visit("admin").open(url).text]
    assert member.post("job-templates/", {"job": JOB, "shared": True}).status == 403
    assert member.delete(f"job-templates/{shared['id']}/").status == 403
    assert member.post("job-templates/", {"job": JOB, "name": "hush"}).status == 200
    assert JobTemplate.objects.count() == 2


def test_the_starter_is_a_notebook_and_unused_sections_are_folded(world, visit):
    browser = visit("member")
    assert browser.open("/jobs/new/").html.count('"more" open') == 0
    assert browser.fill("/jobs/new/", {"retries": "many"}).html.count('"more" open') == 1
    assert "8888:8888" in browser.fill("/jobs/new/?starter=notebook", {}).text
