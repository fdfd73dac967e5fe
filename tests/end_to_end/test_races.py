"""Requests that arrive together. SQLite serialises them, so these prove most under `--postgres`."""

import pytest

from scheduling.actions.jobs import submit, sweeps
from scheduling.actions.tenants.remove import remove_tenant
from scheduling.models import Job
from tenants.actions.access.people import issue_password
from tenants.actions.team_requests import request_team
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Grant, User
from tests.support.api_client import JOB, Api
from tests.support.quota_requests import ask, quota_at
from tests.support.threads import run_concurrently

pytestmark = [pytest.mark.races, pytest.mark.django_db(transaction=True)]


def approval(world, request, admin):
    issue_password({"username": admin, "admin": True}, actor=COMMAND_LINE)
    api = Api(world.token(admin))
    return lambda: api.post(f"quota-requests/{request.pk}/approve/")


def outcomes(answers):
    return sorted((answer.status, answer.json.get("code")) for answer in answers)


def test_admins_who_approve_at_once_approve_once(world):
    request = ask(world, 2)
    answers = run_concurrently([approval(world, request, f"admin{n}") for n in range(4)])

    assert outcomes(answers) == [(200, None), *[(409, "already_decided")] * 3]
    assert Grant.objects.count() == AuditEntry.objects.filter(action="request.approve").count() == 1


def test_of_grants_that_only_fit_singly_one_is_made(world):
    answers = run_concurrently([approval(world, ask(world, 8), f"admin{n}") for n in range(4)])

    assert outcomes(answers) == [(200, None), *[(409, "overcommitted")] * 3]
    assert quota_at(world) == (16, 40)


def test_submissions_under_one_key_make_one_job(world):
    token = world.token("member")
    answers = run_concurrently([lambda: Api(token).post("jobs/", JOB, headers={"Idempotency-Key": "run-7"})] * 6)

    assert sorted(answer.status for answer in answers) == [200] * 5 + [201]
    assert {answer.json["id"] for answer in answers} == {Job.objects.get().pk}


def test_cancelling_at_once_cancels_once(world):
    job, token = world.submit(), world.token("member")
    answers = run_concurrently([lambda: Api(token).post(f"jobs/{job.pk}/cancel/")] * 4)

    assert {(answer.status, answer.json["state"]) for answer in answers} == {(200, "cancelled")}
    assert AuditEntry.objects.filter(action="job.cancel").count() == 1


def test_admins_who_act_at_once_make_one_team_and_leave_one_admin(world):
    issue_password({"username": "second", "admin": True}, actor=COMMAND_LINE)
    first, second = Api(world.token("admin")), Api(world.token("second"))
    asked = request_team({"name": "robots", "reason": "Arms."}, actor=world.actor("outsider"))
    path = f"team-requests/{asked.pk}/approve/"
    answers = run_concurrently([lambda: first.post(path), lambda: second.post(path, {"name": "arms"})])
    assert outcomes(answers) == [(200, None), (409, "already_decided")]
    assert len(world.actor("outsider").roles) == 1

    answers = run_concurrently(
        [lambda: first.post("people/admin/remove/"), lambda: second.post("people/second/remove/")]
    )
    assert outcomes(answers) == [(200, None), (409, "last_admin")]
    assert User.objects.filter(is_superuser=True).count() == 1


@pytest.mark.parametrize("path", ["jobs/", "jobs/bulk/", "sweeps/", "sweeps/{}/rerun/"])
def test_what_is_sent_while_its_team_is_being_removed_leaves_nothing_waiting(world, monkeypatch, path):
    member, sweep = Api(world.token("member")), {"job": JOB, "grid": {"LR": ["1", "2"]}, "max_running": 1}
    earlier = member.post("sweeps/", sweep).json["id"]
    member.post(f"sweeps/{earlier}/cancel/")

    def removing_after(check):
        def checked(*args, **options):
            result = check(*args, **options)
            run_concurrently([lambda: remove_tenant(world.tenant("vision"), actor=COMMAND_LINE)])
            return result

        return checked

    for module, last_check in ((submit, "check_feasible"), (sweeps, "_draft_variants")):
        monkeypatch.setattr(module, last_check, removing_after(getattr(module, last_check)))
    body = {"jobs/": JOB, "jobs/bulk/": {"jobs": [JOB]}, "sweeps/": sweep}.get(path)
    assert member.post(path.format(earlier), body).problem == (409, "tenant_removed", None)
    assert not Job.objects.unfinished().exists()
