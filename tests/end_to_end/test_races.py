"""Concurrent API requests. SQLite serialises them, so these tests prove most under `--postgres`."""

import pytest

from scheduling.actions.jobs import drafts, sweeps
from scheduling.actions.tenants.lifecycle import remove_tenant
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


def test_concurrent_approvals_of_one_request_make_one_grant(world):
    request = ask(world, 2)
    answers = run_concurrently([approval(world, request, f"admin{n}") for n in range(4)])

    assert outcomes(answers) == [(200, None), *[(409, "already_decided")] * 3]
    assert Grant.objects.count() == AuditEntry.objects.filter(action="request.approve").count() == 1


def test_concurrent_approvals_cannot_overcommit_the_pool(world):
    answers = run_concurrently([approval(world, ask(world, 8), f"admin{n}") for n in range(4)])

    assert outcomes(answers) == [(200, None), *[(409, "overcommitted")] * 3]
    assert quota_at(world) == (16, 40)


def test_concurrent_submissions_with_one_idempotency_key_make_one_job(world):
    token = world.token("member")
    answers = run_concurrently([lambda: Api(token).post("jobs/", JOB, headers={"Idempotency-Key": "run-7"})] * 6)

    assert sorted(answer.status for answer in answers) == [200] * 5 + [201]
    assert {answer.json["id"] for answer in answers} == {Job.objects.get().pk}


def test_concurrent_cancellations_cancel_once(world):
    job, token = world.submit(), world.token("member")
    answers = run_concurrently([lambda: Api(token).post(f"jobs/{job.pk}/cancel/")] * 4)

    assert {(answer.status, answer.json["state"]) for answer in answers} == {(200, "cancelled")}
    assert AuditEntry.objects.filter(action="job.cancel").count() == 1


def test_concurrent_admins_create_one_team_and_cannot_remove_each_other(world):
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
def test_a_submission_during_its_teams_removal_leaves_no_waiting_job(world, monkeypatch, path):
    member, sweep = Api(world.token("member")), {"job": JOB, "grid": {"LR": ["1", "2"]}, "max_running": 1}
    earlier = member.post("sweeps/", sweep).json["id"]
    member.post(f"sweeps/{earlier}/cancel/")

    def removing_after(check):
        def checked(*args, **options):
            result = check(*args, **options)
            run_concurrently([lambda: remove_tenant(world.tenant("vision"), actor=COMMAND_LINE)])
            return result

        return checked

    for module, last_check in ((drafts, "check_feasible"), (sweeps, "_draft_variants")):
        monkeypatch.setattr(module, last_check, removing_after(getattr(module, last_check)))
    body = {"jobs/": JOB, "jobs/bulk/": {"jobs": [JOB]}, "sweeps/": sweep}.get(path)
    assert member.post(path.format(earlier), body).problem == (409, "tenant_removed", None)
    assert not Job.objects.unfinished().exists()
