"""The API over HTTP, against a real `fairway serve` with its worker and beat."""

import pytest

from tests.support.api_client import JOB, HttpApi, fetch
from tests.support.migrated import migrated
from tests.support.serving import serve
from tests.support.waiting import eventually
from tests.support.world import PLATFORM, SAVES_ON_NOTICE


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    with serve(migrated(tmp_path_factory.mktemp("portal")), env={"FAIRWAY_CYCLE_SECONDS": "0.3"}) as running:
        yield running


@pytest.fixture(scope="module")
def admin(portal):
    return HttpApi(portal.url, portal.admin("token", "--user", "admin"))


def accepted(answer):
    assert answer.status < 300, answer.body
    return answer.json


def when(api, job, state, attempts):
    def reached():
        found = api.get(f"jobs/{job['id']}/").json
        return (found["state"], len(found["attempts"])) == (state, attempts) and found

    return eventually(reached, f"{job['name']} to be {state} after {attempts} attempts")


def test_a_job_is_admitted_preempted_resumed_and_billed(portal, admin):
    # An admin sets up the platform.
    accepted(admin.post("clusters/", PLATFORM["clusters"][0]))
    accepted(admin.post("pools/", PLATFORM["pools"][0]))
    accepted(admin.post("tiers/", {"name": "batch", "priority": 300, "min_run": "0s"}))
    for team in ("vision", "speech"):
        accepted(admin.post("tenants/", {"name": team}))
        accepted(admin.put(f"tenants/{team}/quotas/h100/", {"guaranteed": 8, "limit": 32}))
    accepted(admin.post("tenants/speech/members/", {"username": "ann", "role": "lead"}))
    lead = HttpApi(portal.url, portal.admin("token", "--user", "ann"))
    vision = HttpApi(portal.url, accepted(admin.post("tenants/vision/tokens/", {"name": "ci"}))["secret"])

    # A lead asks for more, and gets part of it.
    asked = {"tenant": "speech", "pool": "h100", "guaranteed": 24, "reason": "A new model."}
    request = accepted(lead.post("quota-requests/", asked))
    accepted(admin.post(f"quota-requests/{request['id']}/approve/", {"guaranteed": 16, "note": "All there is."}))
    eventually(lambda: [(row["guaranteed"], row["sync"]) for row in lead.get("quotas/").results] == [(24, "applied")])
    assert [entry["actor"] for entry in lead.get("audit/?action=request.reduce").results] == ["admin"]

    # A gang is admitted whole, on borrowed GPUs.
    program = {"env": {"SIMULATED_RUNTIME": "1h", "SIMULATED_SAVE": "never"}, **SAVES_ON_NOTICE}
    borrower = accepted(vision.post("jobs/", JOB | {"name": "borrower", "workers": 2, "tier": "batch", **program}))
    assert len(set(when(vision, borrower, "running", 1)["attempts"][0]["nodes"])) == 2
    assert vision.get("quotas/").results[0]["borrowed"] == 8

    # Their owner submits. The borrower gets notice, saves, stops and waits.
    owner = accepted(lead.post("jobs/", JOB | {"name": "owner", "workers": 3, "env": {"SIMULATED_RUNTIME": "1h"}}))
    eventually(lambda: vision.get(f"jobs/{borrower['id']}/notice/").json["under_notice"], "notice")
    accepted(vision.post(f"jobs/{borrower['id']}/checkpoints/", {"path": "/ckpt/step-7", "step": 7}))
    when(lead, owner, "running", 1)
    assert when(vision, borrower, "waiting", 1)["waiting"]["text"]

    # It resumes from that checkpoint.
    accepted(lead.post(f"jobs/{owner['id']}/cancel/"))
    stopped, resumed = when(vision, borrower, "running", 2)["attempts"]
    assert (stopped["reason"], stopped["stopped_for"]["team"], stopped["lost_seconds"]) == ("reclaim", "speech", 0)
    assert resumed["resumed_from"]["path"] == "/ckpt/step-7"

    # Usage and waits follow from the attempts.
    usage = {row["tenant"]: row for row in accepted(admin.get("usage/"))["tenants"]}
    assert usage["vision"]["borrowed_gpu_hours"] > 0 == usage["speech"]["borrowed_gpu_hours"]
    waits = accepted(admin.get("waits/"))
    assert (waits["to_start"]["count"], waits["to_resume"]["count"]) == (2, 1)
    assert "Traceback" not in portal.output


def test_a_body_over_the_size_limit_gets_an_error_response(admin):
    assert admin.post("tiers/", {"name": "x" * 3 * 2**20}).problem == (413, "too_large", None)


def test_a_body_in_chunks_is_not_taken_for_an_empty_one(admin):
    headers = {"Authorization": f"Bearer {admin.token}", "Content-Type": "application/json"}
    answer = fetch(f"{admin.url}/api/v1/tiers/", "POST", iter([b'{"name": "ci", ', b'"priority": 1}']), headers)
    assert answer.problem == (411, "length_required", None)
