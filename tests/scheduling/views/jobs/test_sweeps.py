"""Submitting, capping, cancelling and rerunning sweeps."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling.models import Job, Sweep
from scheduling.queries.quotas.quota_usage import list_quota_usage
from scheduling.snapshot.load import load_snapshot
from tests.support.api_client import JOB, Api

QUICK = JOB | {"gpus": 1, "env": {"SIMULATED_RUNTIME": "4s", "LR": "0"}}


def counts(answer):
    return {stage: count for stage, count in answer.json["counts"].items() if count}


def test_a_sweeps_cap_is_enforced_and_the_jobs_behind_it_are_not_queued(world, member, visit):
    body = {"job": QUICK, "grid": {"LR": [1, 2, 3], "SEED": ["a", "b"]}, "max_running": 2}
    sweep = member.post("sweeps/", body).json
    jobs = member.get(f"jobs/?sweep={sweep['id']}").results[::-1]
    assert " ".join("{LR}{SEED}".format(**job["spec"]["env"]) for job in jobs) == "1a 1b 2a 2b 3a 3b"
    assert (jobs[3]["waiting"]["code"], jobs[3]["waiting"]["figures"]) == ("sweep_cap", {"max_running": 2, "ahead": 1})
    assert "runs 2 at a time, and it is next" in visit("viewer").open(f"/jobs/{jobs[2]['id']}/").part("answer")
    assert len(load_snapshot(world.pool().cluster, world.clock.now).waiting) == 2
    assert [held.waiting for held in list_quota_usage(world.actor("member"), world.clock.now)] == [2]

    world.submit(name="later", gpus=1)
    busiest = 0
    for _ in range(12):
        world.run_for(2, step=2)
        busiest = max(busiest, Job.objects.filter(sweep=sweep["id"]).active().count())
    assert (busiest, counts(member.get(f"sweeps/{sweep['id']}/"))) == (2, {"succeeded": 6})
    later, last = (Job.objects.get(name=name) for name in ("later", "train-6"))
    assert later.attempts.get().started_at < last.released_at == last.attempts.get().started_at
    assert member.get("waits/").json["to_start"]["longest_s"] == 2


def test_a_sweep_is_submitted_whole_or_not_at_all_and_only_once(world, member, settings):
    world.cycle()

    def problem(**body):
        return member.post("sweeps/", {"job": QUICK, "grid": {"A": [1, 2]}} | body).problem

    assert problem(grid={}) == problem(grid={"FAIRWAY_URL": [1]}) == (400, "invalid", "grid")
    assert problem(grid={name: list(range(50)) for name in "ABCDEFGH"}) == (400, "invalid", "grid")
    assert problem(variants=[{"A": 3}]) == (400, "invalid", "variants")
    assert problem(job=QUICK | {"memory": "lots"}) == (400, "invalid", "job.memory")
    assert problem(job=QUICK | {"kind": "service"}) == (400, "invalid", "job.kind")
    assert problem(job=QUICK | {"env": {"B": "x" * 10**5}}, grid={"A": list(range(200))})[2] == "job.env"
    assert problem(job=QUICK | {"gpus": 9})[0] == 422
    settings.FAIRWAY_MAX_WAITING_JOBS = 1
    assert problem()[1] == "queue_full"
    body, key = {"job": QUICK, "variants": [{"A": 1}]}, {"Idempotency-Key": "k"}
    assert member.post("sweeps/?dry_run=true", body).json["first"]["verdict"] == "now"
    assert (Sweep.objects.count(), Job.objects.count()) == (0, 0)
    assert [member.post("sweeps/", body, headers=key).status for _ in range(2)] == [201, 200]


def test_a_sweep_can_be_cancelled_rerun_and_given_a_higher_cap(world, member):
    variants = [{"SIMULATED_EXIT_CODE": code} for code in (0, 1, 0, 0, 0)]
    url = f"sweeps/{member.post('sweeps/', {'job': QUICK, 'variants': variants, 'max_running': 2}).json['id']}/"
    world.run_for(8, step=2)
    member.post(f"{url}cancel/")
    world.run_for(4, step=2)
    assert counts(member.get(url)) == {"succeeded": 1, "failed": 1, "cancelled": 3}
    assert member.get("jobs/overview/").json["concerns"][0]["text"] == "1 of the sweep's 5 jobs failed."
    lead = Api(world.token("lead"))
    for _ in range(2):
        assert counts(lead.post(f"{url}rerun/")) == {"succeeded": 1, "waiting": 2, "held": 2}
    assert counts(member.patch(url, {"max_running": None})) == {"succeeded": 1, "waiting": 4}
    assert set(Job.objects.values_list("submitted_by", flat=True)) == {"member"}


def test_the_form_submits_a_sweep_whose_page_takes_no_more_queries_as_it_grows(world, visit):
    world.cycle()
    member, typed = visit("member"), {"name": "lr", "image": "train:1", "max_running": "2"}
    assert "Line 1 is not" in member.fill("/sweeps/new/", typed | {"variants": "A"}).problem("variants")
    assert member.fill("/sweeps/new/", typed | {"grid": "A=1", "memory": "lots"}).problem("memory")
    small = typed | {"grid": 'A=1, "2,3"', "variants": "B='x y'\nB=z"}
    assert "4 jobs, at most 2 at once" in member.press("/sweeps/check/", small | {"gpus": 1}).text
    assert "lr-2 Waiting 2,3 x y" in member.fill("/sweeps/new/", small).part("variants")
    member.fill("/sweeps/new/", typed | {"grid": "A=" + ",".join(map(str, range(200)))})
    queries = []
    for sweep in Sweep.objects.all():
        with CaptureQueriesContext(connection) as made:
            member.open(f"/sweeps/{sweep.pk}/")
        queries.append(len(made))
    assert queries[0] == queries[1]


def test_a_sweeps_table_shows_every_variable_that_varies_and_where_long_values_differ(member, visit):
    fixed, varied = {f"A{n}": "same" for n in range(7)}, [f"Z{n}" for n in range(8)]
    variants = [fixed | dict.fromkeys(varied, n) | {"DATA": f"{'/long' * 40}/shard-{n}"} for n in (1, 2)]
    sweep = member.post("sweeps/", {"job": QUICK, "variants": variants}).json
    table = visit("member").open(f"/sweeps/{sweep['id']}/").part("variants")
    assert table.startswith(f"Job State DATA {' '.join(varied)} Status")
    assert [f"/shard-{n}{f' {n}' * 8}" in table for n in (1, 2)] == [True, True]
