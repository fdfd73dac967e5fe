"""A job's page."""

import pytest

from scheduling.models import Checkpoint
from scheduling.queries.queue.reasons import explain_waiting
from tenants.actions.fleet import save_tier
from tenants.actor import COMMAND_LINE
from tenants.models import Tier
from tests.support.world import SAVES_ON_NOTICE


@pytest.fixture
def borrower(world):
    """A job of vision's that fills the pool, and has run for a while."""
    save_tier(Tier.objects.get(name="training"), {"min_run": "0s"}, actor=COMMAND_LINE)
    world.cycle()
    job = world.submit(workers=4, **SAVES_ON_NOTICE)
    world.run_for(10)
    return job


def reclaim(world):
    owner = world.submit("neighbour", name="secret-project", command=["sleep", "20"])
    world.run_for(12)
    return owner


def test_the_job_page_shows_the_nodes_by_rack_and_rank(borrower, visit):
    attempt = visit("viewer").open(f"/jobs/{borrower.pk}/").part("attempt-1")
    assert "4 nodes in 2 racks" in attempt
    assert all(f"{node} rank {rank}" in attempt for rank, node in enumerate(borrower.attempts.get().nodes))


def test_a_stopped_job_says_why_for_whom_and_what_it_lost(world, borrower, visit):
    reclaim(world)
    page = visit("member").open(f"/jobs/{borrower.pk}/")
    assert "Why stopped Reclaim" in page.part("attempt-1")
    assert "Stopped for a job of speech (8 GPUs)" in page.part("attempt-1")
    assert "Work lost None" in page.part("attempt-1")
    assert "1st in the queue" in page.part("answer")
    assert "for a job of speech (8 GPUs). Reclaimed" in page.part("interruption")


def test_only_those_who_may_see_the_preemptor_learn_which_job_it_is(world, borrower, visit):
    owner = reclaim(world)
    for url in (f"/jobs/{borrower.pk}/", "/jobs/", "/", "/audit/"):
        html = visit("lead").open(url).html
        assert "secret-project" not in html
        assert f"/jobs/{owner.pk}/" not in html
    assert "Stopped for secret-project of speech" in visit("admin").open(f"/jobs/{borrower.pk}/").text


def test_a_dry_run_names_only_the_team_of_a_job_that_it_would_stop(borrower, visit):
    page = visit("neighbour").press("/jobs/check/", {"gpus": "8"})
    assert "Reclaims a job of vision (32 GPUs)" in page.text
    assert f"/jobs/{borrower.pk}/" not in page.html


def test_the_next_attempt_says_what_it_resumed_from(world, borrower, visit):
    reclaim(world)
    world.run_for(30)
    page = visit("member").open(f"/jobs/{borrower.pk}/")
    path = Checkpoint.objects.get(attempt__job=borrower).path
    assert f"Resumed from {path}, saved by attempt 1" in page.part("attempt-2")
    assert path in page.part("checkpoints")


def test_cancel_is_offered_only_to_those_who_may(world, visit):
    job = world.submit("lead")
    url = f"/jobs/{job.pk}/"
    offered = [name for name in ("viewer", "member", "lead", "admin") if "Cancel job" in visit(name).open(url).text]
    assert offered == ["lead", "admin"]
    page = visit("lead").confirm(f"{url}cancel/")
    assert "Cancelled by lead." in page.part("answer")
    assert "Cancel job" not in page.text


def test_a_page_goes_without_an_estimate_that_takes_too_long(world, visit, monkeypatch):
    world.submit(workers=4, time_limit="1h")
    world.run_for(3)
    job = world.submit()
    assert explain_waiting([job])[job.pk].estimated_start

    monkeypatch.setattr("scheduling.queries.queue.reasons.ESTIMATE_CPU_S", 0)
    wait = explain_waiting([job])[job.pk]
    assert (wait.estimated_start, wait.position) == (None, 1)
    assert wait.text in visit("member").open(f"/jobs/{job.pk}/").text
