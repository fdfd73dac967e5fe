"""Puts credentials wherever a job takes text, and reads every GET route as every user but the submitter."""

import json
import re
from html import unescape

import pytest
import yaml
from django.test import Client
from django.urls import resolve

from portal.notifications.models import Delivery, Notification
from portal.notifications.routing.collect import collect_notifications
from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.logs import append_logs
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.actions.jobs.submit import submit_job
from scheduling.actions.jobs.sweeps import cancel_sweep, submit_sweep
from scheduling.actions.jobs.templates import save_template
from scheduling.clusters.base import WorkerLog
from scheduling.models import Job
from scheduling.pods.companions import compute_digest
from tenants.actions.access.members import set_member
from tenants.actions.access.tokens import create_token
from tenants.actions.fleet import save_pool
from tenants.actor import COMMAND_LINE
from tenants.formats.credentials import HIDDEN
from tenants.models import AuditEntry
from tests.support.api_client import JOB, Api
from tests.support.routes import create_route_objects, read_matrix

MARK = "Planted9"  # in every credential, and in nothing else
ORDINARY = {"MAX_TOKENS": "512", "TOKENIZER": "gpt2"}
ENV = ORDINARY | {"HF_TOKEN": f"{MARK}env", "DB": f"postgres://ada:{MARK}url@db/a", "OTHER": f"hf_{MARK}{'a' * 24}"}
VARIABLES = [{"name": "WANDB_API_KEY", "value": f"{MARK}pod"}]
FLAT = JOB | {
    "gpus": 1,
    "env": ENV,
    "command": ["train", "--password", f"{MARK}flag", f"--again={MARK}env"],
    "labels": {"api-key": f"{MARK}label"},
    "pod": {"spec": {"initContainers": [{"name": "fetch", "image": "a", "env": VARIABLES}]}},
}
ROLES = FLAT | {
    "roles": {"head": {"env": {"SECRET": f"{MARK}role"}, "command": f"sh -c 'TOKEN={MARK}sh a'"}, "rest": {}}
}
CONTAINER = {"name": "a", "image": "a", "env": VARIABLES, "resources": {"limits": {"nvidia.com/gpu": 1}}}
OBJECTS = [
    {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "a-", "annotations": {"last": json.dumps(VARIABLES)}},
        "spec": {"containers": [CONTAINER | {"args": ["--token", f"{MARK}arg"]}]},
    },
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a.ini": f"password = {MARK}map"}},
]
MANIFEST = {"manifest": f"# HF_TOKEN={MARK}comment\n{yaml.dump_all(OBJECTS)}", "env": ENV}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"pin": "1234"}}
LOG = f"Loaded {MARK}env and {MARK}pod.\nFROM_A_SECRET_TOKEN={MARK}log\n"
GRID = {"API_KEY": [f"{MARK}one", f"{MARK}two"], "LR": ["0.125"]}
FORMS = "/jobs/new/?clone={job} /sweeps/new/?clone={job} /sweeps/new/?sweep={sweep} /jobs/new/?template={template}"


def submit_with_credentials(world, values, actor):
    """Creates a failed job, a sweep and a shared template from these values, and returns their ids."""
    job = submit_job(values | {"retries": 1}, actor=actor)[0]
    world.run_for(4, step=2)
    job, attempt = Job.objects.get(pk=job.pk), job.attempts.get()
    log = WorkerLog("pod", 0, "", failed=True, exit_code=1).with_lines([("9", LOG)])
    append_logs(attempt, [log], world.clock.now)
    with Changes() as changes:
        begin_stop(changes, job, attempt, Outcome.FAILED, f"Worker 0 exited with code 1. {LOG}", world.clock.now)
    sweep = submit_sweep({"job": values, "grid": GRID, "max_running": 1}, actor=actor)[0]
    cancel_sweep(sweep, actor=actor)
    template = save_template({"job": values, "shared": True, "name": f"t{job.pk}"}, actor=actor)[0]
    return {"job": job.pk, "sweep": sweep.pk, "template": template.pk}


def reader(world, username=None, token=None):
    client = Client(headers={"Authorization": f"Bearer {token or world.token(username)}"})
    if username:
        client.force_login(world.user(username))
    return lambda path: unescape(client.get(path).getvalue().decode(errors="replace"))


def team_token(world, name="ci"):
    return create_token(world.tenant("vision"), {"name": name}, actor=world.actor("lead"))[1]


def test_no_route_shows_a_credential_to_anyone_but_its_submitter(world):
    ids, member = create_route_objects(world), world.actor("member")
    planted = [submit_with_credentials(world, values, member) for values in (FLAT, ROLES, MANIFEST)]
    made_with_kubectl = submit_with_credentials(world, MANIFEST, member)["job"]
    source = {"kind": "Job", "namespace": "team-vision", "name": "a"}
    Job.objects.filter(pk=made_with_kubectl).update(origin="kubectl", owner=None, manifest=None, source=source)
    planted.append(planted[0] | {"job": made_with_kubectl})
    set_member(world.tenant("vision"), {"username": "outsider", "role": "member"}, actor=COMMAND_LINE)
    collect_notifications()

    # The matrix has every route of the URLconf, which test_roles.py checks.
    rows = [row for own in planted for row in read_matrix(ids | own)]
    forms = {form for own in planted for form in FORMS.format(**own).split()}
    paths = sorted({path for method, path, *_ in rows if method == "GET" and "schema" not in path} | forms)
    readers = {name: reader(world, name) for name in ("viewer", "outsider", "lead", "admin")}
    readers["token"] = reader(world, token=team_token(world))
    assert [(name, path) for name, read in readers.items() for path in paths if MARK in read(path)] == []
    for model in (AuditEntry, Notification, Delivery):
        assert MARK not in str(list(model.objects.values()))

    own, lead = reader(world, "member"), readers["lead"]
    shown = {path: text for path in paths if MARK in (text := own(path))}
    assert len({resolve(path.partition("?")[0]).route for path in shown}) >= 12
    assert all(HIDDEN in lead(path) for path in shown)
    assert MARK not in own(f"/api/v1/jobs/{made_with_kubectl}/logs/")
    assert "MAX_TOKENS=512" in lead(f"/jobs/{planted[0]['job']}/")
    assert "0.125" in lead(f"/api/v1/sweeps/{planted[0]['sweep']}/")


@pytest.mark.parametrize("values", [FLAT, ROLES, MANIFEST], ids=["flat", "roles", "manifest"])
def test_a_copy_asks_for_each_credential_and_runs_with_the_new_one(world, visit, values):
    ids, lead, api = (
        submit_with_credentials(world, values, world.actor("member")),
        visit("lead"),
        Api(world.token("lead")),
    )
    count = Job.objects.count()
    job, template = (
        api.get(f"jobs/{ids['job']}/").json["spec"],
        api.get(f"job-templates/{ids['template']}/").json["job"],
    )
    for path, body in (
        ("jobs/", job),
        ("jobs/", template),
        ("jobs/bulk/", {"jobs": [job]}),
        ("job-templates/", {"job": job}),
    ):
        assert f"in place of {HIDDEN}" in api.post(path, body).json["detail"]
    assert api.post("sweeps/", {"job": JOB, "grid": {"A_TOKEN": [HIDDEN]}}).problem[2] == "grid.A_TOKEN.0"
    assert api.post(f"sweeps/{ids['sweep']}/rerun/").problem == (409, "credentials_needed", None)
    pages = [lead.open(path) for path in FORMS.format(**ids).split() if "sweeps/new/?clone" not in path]
    for page in pages:
        assert "It needs your own credentials" in page.part("credentials")
        assert f"in place of {HIDDEN}" in lead.press(page.url, page.fields).text
    assert Job.objects.count() == count

    for page in pages:
        lead.press(
            page.url, {name: [text.replace(HIDDEN, "mine") for text in texts] for name, texts in page.fields.items()}
        )
    made = list(Job.objects.filter(owner__username="lead").values())
    assert len(made) == 4
    assert all("mine" in str(row) and not re.search(f"{MARK}|{HIDDEN}", str(row)) for row in made)
    assert Api(world.token("member")).post(f"sweeps/{ids['sweep']}/rerun/").status == 200


def test_only_the_team_token_that_submitted_a_job_sees_its_credentials(world):
    first, namesake = Api(team_token(world)), Api(team_token(world))
    path = f"jobs/{first.post('jobs/', FLAT).json['id']}/"
    assert [MARK in api.get(path).body.decode() for api in (first, namesake, Api(world.token("lead")))] == [1, 0, 0]


def test_whoever_overwrites_a_template_becomes_its_submitter(world):
    for username in ("member", "lead"):
        template = save_template({"job": FLAT, "shared": True}, actor=world.actor(username))[0]
    assert [MARK in reader(world, name)(f"/api/v1/job-templates/{template.pk}/") for name in ("member", "lead")] == [
        0,
        1,
    ]


def test_only_admins_see_credentials_in_a_pools_pod(world):
    pod = {"spec": {"containers": [{"name": "worker", "env": VARIABLES}]}}
    save_pool(world.pool(), {"pod": pod}, actor=COMMAND_LINE)
    for path in ("/api/v1/pools/", "/api/v1/audit/"):
        assert [MARK in reader(world, name)(path) for name in ("lead", "admin")] == [0, 1]


def test_the_digest_of_an_erased_secret_depends_on_the_portals_secret_key(world, settings):
    def digests(key):
        settings.SECRET_KEY, api = key, Api(world.token("member"))
        body = {"manifest": OBJECTS[0], "companions": [SECRET]}
        pk = api.post("jobs/", body, headers={"Idempotency-Key": key}).json["id"]
        assert api.post("jobs/", body, headers={"Idempotency-Key": key}).json["id"] == pk
        plain = compute_digest(Job.objects.get(pk=pk).companions[0])
        api.post(f"jobs/{pk}/cancel/")
        job = Job.objects.get(pk=pk)
        assert not re.search(f"1234'|{plain}", str(job.companions))
        return {job.companions[0]["erased"], job.fingerprint}

    assert digests("one").isdisjoint(digests("another"))
