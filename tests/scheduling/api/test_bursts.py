"""What a submission answers while many others come."""

import time

from django.core.cache import cache

from scheduling.queries.queue import fresh_waits
from tests.support.api_client import JOB


def test_a_burst_is_answered_without_reasons_which_each_job_gives_when_it_is_read(api, world, monkeypatch):
    monkeypatch.setattr(fresh_waits, "SHARE_OF_A_CORE", 1e-9)  # which one reason uses up
    world.cycle()
    member = api("member")

    first, second = (member.post("jobs/", JOB).json for _ in range(2))

    assert first["waiting"]["code"] != "just_queued"
    assert second["waiting"].keys() == first["waiting"].keys()
    assert (second["waiting"]["code"], second["waiting"]["position"]) == ("just_queued", 2)
    assert member.get(f"jobs/{second['id']}/").json["waiting"]["code"] == first["waiting"]["code"]
    cache.delete(fresh_waits.PAID_AT)
    assert member.post("jobs/", JOB).json["waiting"]["code"] == first["waiting"]["code"]


def test_a_new_job_is_answered_as_it_is_read(api, world):
    world.cycle()

    answer = api("member").post("jobs/", JOB).json

    assert api("member").get(f"jobs/{answer['id']}/").json == answer


def test_a_repeat_gets_its_job_though_that_could_no_longer_be_submitted(api, world):
    world.cycle()
    key = {"Idempotency-Key": "once"}
    first = api("member").post("jobs/", JOB, headers=key).json
    world.tenant("vision").quotas.update(guaranteed=1, limit=1)

    assert api("member").post("jobs/", JOB).status == 422
    assert api("member").post("jobs/", JOB, headers=key).json["id"] == first["id"]


def test_what_another_process_spends_on_reasons_meanwhile_is_counted_too(api, world, monkeypatch):
    world.cycle()
    explain, in_an_hour = fresh_waits.explain_waiting, time.time() + 3600
    monkeypatch.setattr(
        fresh_waits, "explain_waiting", lambda jobs: cache.set(fresh_waits.PAID_AT, in_an_hour) or explain(jobs)
    )

    codes = [api("member").post("jobs/", JOB).json["waiting"]["code"] for _ in range(2)]

    assert codes[0] != codes[1] == "just_queued"
