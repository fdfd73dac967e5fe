"""The what-if replay on a quota request's page."""

from datetime import timedelta

import pytest
from django.db import connection

from scheduling.control.what_if import supervisor
from scheduling.control.what_if.supervisor import claim_next, supervise
from scheduling.models import WhatIf
from scheduling.queries.replays import what_if as answer
from tenants.errors import Conflict
from tests.support.api_client import Api
from tests.support.quota_requests import approve, ask


def a_wait_behind_a_borrower(make_scenario):
    scenario = make_scenario(nodes=2, a=(0, 16), b=(0, 16))
    scenario.submit("B1", "2x8", minutes=240)
    scenario.skip_to(60).submit("A1", "1x8", minutes=60)
    scenario.skip_to(241).skip_to(242).skip_to(303).submit("B2", "2x8")
    scenario.submit("A2", "1x8")
    scenario.skip_to(305)
    return scenario, ask(scenario.world, 8, tenant="a", by="a-lead")


def finish_next():
    row = claim_next()
    WhatIf.objects.filter(pk=row.pk).update(state="done", result=answer.simulate_grant(row), finished_at=row.asked_at)


def test_the_page_shows_whose_waits_change_and_follows_a_reduced_amount(make_scenario, visit, monkeypatch):
    scenario, asked = a_wait_behind_a_borrower(make_scenario)
    admin, url = visit("admin"), f"/requests/{asked.pk}/"
    assert "Not replayed yet" in admin.open(url).part("replay")
    finish_next()

    page = admin.open(url)
    assert "a waits 3 h" in page.part("headline")
    assert "Longer" in page.part("replayed-b")
    assert "leaves out 1 of the cluster’s jobs that never ran" in page.part("caveats")
    assert "Simulated" in page.part("replay")
    assert "1 still waiting" in page.part("recent")
    assert "Simulated: a waits 3 h" in admin.open("/requests/").part(f"review-{asked.pk}")
    assert not any("b waits" in visit("a-lead").open(each).text for each in (url, "/requests/"))

    admin.press(f"{url}what-if/", {"guaranteed": "3"})
    page = admin.press(f"{url}what-if/", {"guaranteed": "4"})
    assert (page.fields["guaranteed"], "Waiting for its turn" in page.part("replay")) == (["4"], True)
    assert sorted(WhatIf.objects.values_list("guaranteed", flat=True)) == [4, 8]
    finish_next()
    assert "no team’s waits change" in admin.open(f"{url}what-if/?guaranteed=4").part("headline")
    assert "more than the 8" in admin.open(f"{url}what-if/?guaranteed=9").text

    monkeypatch.setattr(answer, "MAX_JOBS", 3)
    api = Api(scenario.world.token("admin"))
    assert api.post(f"quota-requests/{asked.pk}/what-if/", {"afresh": True}).json["what_if"]["state"] == "queued"
    finish_next()
    assert api.get(f"quota-requests/{asked.pk}/what-if/").json["what_if"]["simulated"]["shortened"]

    approve(scenario.world, asked, guaranteed=4, note="Half.")
    assert "+4 guaranteed" in admin.open(url).part("replay")
    assert api.post(f"quota-requests/{asked.pk}/what-if/").problem == (409, "already_decided", None)


def test_a_what_if_with_nothing_to_replay_says_why(world):
    ask(world)
    row = claim_next()
    with pytest.raises(Conflict, match="No job has run in lab in the last 14 days"):
        answer.simulate_grant(row)
    job = world.submit("neighbour")
    world.run_for(4, step=2)
    with pytest.raises(Conflict, match="vision has run no job"):
        answer.simulate_grant(row)
    job.attempts.update(device="1g.10gb")
    with pytest.raises(Conflict, match="No job has run on whole GPUs"):
        answer.simulate_grant(row)


def test_the_guarantees_are_checked_on_every_date_as_an_approval_would_check_them(world, visit):
    approve(world, ask(world, 6, start=60, end=120))
    api = Api(world.token("admin"))

    def fit(request, query=""):
        return api.get(f"quota-requests/{request.pk}/what-if/{query}").json["fit"]

    before, across = ask(world, 8, end=60), ask(world, 8, end=61)
    assert (fit(before)["problem"], fit(before)["promised"]) == ("", 32)
    assert (fit(across)["most"], fit(across)["promised"]) == (2, 38)
    assert fit(across, "?guaranteed=2")["problem"] == ""
    assert "+8 does not fit; +2 would" in visit("admin").open(f"/requests/{across.pk}/").part("fit")
    assert api.post(f"quota-requests/{across.pk}/approve/").json["detail"] == fit(across)["problem"]


def test_one_what_if_runs_at_a_time_and_that_of_a_dead_worker_is_taken_over(world):
    ask(world, 1)
    world.clock.advance(seconds=1)
    latest = ask(world, 2)
    first = claim_next()
    assert first.request == latest
    assert claim_next() is None

    world.clock.advance(seconds=21)
    assert claim_next() == first
    assert not supervisor._store(first, progress=50)

    for _ in range(2):
        world.clock.advance(seconds=21)
        running = claim_next()
    first.refresh_from_db()
    assert (first.state, running.guaranteed) == ("failed", 1)


@pytest.mark.parametrize(
    ("program", "problem"), [("exit 3", "broke off 3 times"), ("echo {}; exec sleep 60", "given up after")]
)
def test_a_child_that_dies_or_hangs_fails_its_what_if(world, monkeypatch, program, problem):
    monkeypatch.setattr(supervisor, "CHILD", ("sh", "-c", program))
    monkeypatch.setattr(supervisor, "TIMEOUT_S", 0 if "sleep" in program else 60)
    ask(world)
    while row := claim_next():
        supervise(row)
    assert problem in WhatIf.objects.get(state="failed").problem


@pytest.mark.sqlite_only  # the child process opens the database by its path
@pytest.mark.django_db(transaction=True)
def test_a_real_child_process_computes_the_what_if(make_scenario, clock, monkeypatch):
    clock.now -= timedelta(hours=6)  # the child has the real clock
    a_wait_behind_a_borrower(make_scenario)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "portal.settings")
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{connection.settings_dict['NAME']}")
    monkeypatch.setattr(supervisor, "NICENESS", 0)  # or other tests would starve it

    supervise(claim_next())

    row = WhatIf.objects.get()
    assert (row.state, row.progress, row.result["teams"][0]["verdict"]) == ("done", 100, "shorter")
