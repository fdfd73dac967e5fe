"""What a pipeline relies on: bounded waits, leases, replacement, bulk submission and a result to act on."""

from django.urls import reverse

from portal.cli.client.submit import _show_dry_run
from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.simulated.backend import SimulatedBackend
from scheduling.models import GpuFault, Job, LogTail, Node
from tenants.actions.access.tokens import create_token
from tenants.models import AuditEntry
from tests.support.api_client import JOB, Api
from tests.support.world import SAVES_ON_NOTICE

KEY = {"Idempotency-Key": "nightly-7"}


def read(api, job, *names):
    found = api("member").get(f"jobs/{job.pk}/").json
    return tuple(found[name] for name in names)


def test_a_queue_timeout_ends_a_waiting_job_with_its_reason_but_not_one_that_started(world, api):
    running = world.submit(workers=4, queue_timeout="1m")
    world.run_for(2)
    waiting = world.submit(queue_timeout="1m")
    world.run_for(59, step=59)
    (wait,) = read(api, waiting, "waiting")
    world.run_for(1)

    assert read(api, waiting, "state", "result", "exit_code") == ("failed", "never_started", None)
    assert read(api, waiting, "message") == (f"It did not start within its queue timeout of 1 min. {wait['text']}",)
    assert read(api, running, "state", "result", "queue_deadline") == ("running", None, None)


def test_a_preempted_job_that_never_resumes_ends_as_an_infrastructure_failure(world, api):
    borrower = world.submit(workers=4, queue_timeout="5m")
    world.run_for(10, step=5)
    world.run_for(660, step=660)
    world.submit("neighbour", workers=2)
    world.run_for(40, step=10)
    assert read(api, borrower, "state") == ("waiting",)
    world.run_for(300, step=300)
    assert read(api, borrower, "state", "result") == ("failed", "infrastructure")


def test_waits_and_leases_end_while_the_cluster_is_unreachable(world, api, monkeypatch):
    def unreachable(self):
        raise ClusterUnavailable("No answer.")

    monkeypatch.setattr(SimulatedBackend, "observe", unreachable)
    timed, leased = world.submit(queue_timeout="30s"), world.submit(lease="30s")
    world.run_for(30, step=30)

    assert read(api, timed, "result")[0] == "never_started"
    assert read(api, timed, "message")[0].endswith("Cluster lab cannot be reached.")
    assert read(api, leased, "result", "message") == ("cancelled", "Its lease of 30 s was not renewed.")


def test_a_portal_outage_extends_a_lease_once_and_a_lapsed_lease_cannot_be_renewed(world, api):
    job = world.submit(lease="2m", env={"SIMULATED_SAVE": "never"}, **SAVES_ON_NOTICE)
    world.run_for(10, step=5)
    world.run_for(600, step=600)
    assert read(api, job, "state") == ("running",)
    world.run_for(120, step=120)
    state, until = read(api, job, "state", "lease_until")
    assert state == "stopping"
    assert api("member").post(f"jobs/{job.pk}/renew/").json["lease_until"] == until
    assert api("member").post(f"jobs/{world.submit().pk}/renew/").problem == (409, "no_lease", None)


def test_the_result_distinguishes_a_program_failure_from_a_node_failure(world, api):
    passes, fails, unlucky = (
        world.submit(env={"SIMULATED_RUNTIME": "5s", "SIMULATED_EXIT_CODE": code}) for code in ("0", "3", "4")
    )
    world.run_for(40, step=10)
    attempt = unlucky.attempts.get()
    node = Node.objects.get(name=attempt.nodes[0])
    GpuFault.objects.create(node=node, gpu="GPU-1", xid=79, seen_at=attempt.notice_at)

    listed = {job["id"]: (job["result"], job["exit_code"]) for job in api("member").get("jobs/").results}
    assert listed == {passes.pk: ("succeeded", 0), fails.pk: ("failed", 3), unlucky.pk: ("infrastructure", 4)}
    LogTail.objects.all().delete()  # as in the moment before they are kept
    assert read(api, fails, "result", "exit_code") == ("failed", 3)


def test_a_push_replaces_only_the_jobs_of_its_group_that_its_submitter_could_cancel(world, api):
    others = [world.submit("lead", concurrency_group="pr-7")]
    old = world.submit(concurrency_group="pr-7")
    others += [world.submit(concurrency_group="pr-8"), world.submit("neighbour", concurrency_group="pr-7")]
    world.run_for(10, step=5)
    push = JOB | {"concurrency_group": "pr-7"}
    assert api("member").post("jobs/", push | {"gpus": 9}).status == 422
    assert api("member").post("jobs/?dry_run=true", push).status == 200
    assert read(api, old, "state") == ("running",)

    first = api("member").post("jobs/", push, headers=KEY).json["id"]
    second = api("member").post("jobs/", push).json["id"]
    assert api("member").post("jobs/", push, headers=KEY).json["id"] == first  # a late retry replaces nothing
    world.run_for(20, step=10)

    assert set(Job.objects.unfinished().values_list("pk", flat=True)) == {second, *(job.pk for job in others)}
    assert f"job {first} (train) replaces it in concurrency group pr-7" in read(api, old, "message")[0]
    assert api("member").post("sweeps/", {"job": push, "grid": {"A": ["1"]}}).problem[2] == "job.concurrency_group"


def test_a_token_that_may_not_cancel_replaces_only_its_own_jobs(world):
    values = {"name": "ci", "role": "lead", "scopes": ["submit"]}
    ci = Api(create_token(world.tenant("vision"), values, actor=world.actor("lead"))[1])
    theirs = world.submit(concurrency_group="pr-7")
    newest = [ci.post("jobs/", JOB | {"concurrency_group": "pr-7"}).json["id"] for _ in range(2)][-1]
    assert set(Job.objects.unfinished().values_list("pk", flat=True)) == {theirs.pk, newest}


def test_labels_match_as_text(world, api):
    labels = {"branch": "a=b", "7": "true", 'x"y.z__in': "null", "empty": ""}
    wanted = world.submit(labels=labels)
    world.submit(labels={"branch": "main", "7": "1"})
    member = api("member")

    for query in ("branch=a%3Db", "7=true", "x%22y.z__in=null", "empty=", "7=true&label=empty="):
        assert [job["id"] for job in member.get(f"jobs/?label={query}").results] == [wanted.pk], query
    assert member.get("jobs/?label=branch=main&label=7=true").results == []
    assert member.get("jobs/?label=branch").problem == (400, "invalid", "label.0")


def test_a_bulk_is_made_once_in_order_with_few_queries(world, api, django_assert_max_num_queries):
    member, body = api("member"), {"jobs": [JOB | {"name": f"shard-{n}"} for n in range(100)]}
    assert member.post("jobs/bulk/?dry_run=true", body).status == 204
    with django_assert_max_num_queries(80):
        made = member.post("jobs/bulk/", body, headers=KEY)
    again = member.post("jobs/bulk/", body, headers=KEY)

    assert (made.status, again.status) == (201, 200)
    assert [job["name"] for job in made.json["jobs"]] == [job["name"] for job in body["jobs"]]
    assert [job["id"] for job in again.json["jobs"]] == [job["id"] for job in made.json["jobs"]]
    assert Job.objects.count() == AuditEntry.objects.filter(action="job.submit").count() == 100
    for path, other in (("jobs/bulk/", {"jobs": [JOB]}), ("jobs/", JOB)):
        assert member.post(path, other, headers=KEY).problem == (409, "idempotency_key_reused", "Idempotency-Key")


def test_a_bulk_with_errors_names_each_and_changes_nothing(world, api, settings):
    world.cycle()
    old, grouped = world.submit(concurrency_group="g"), JOB | {"concurrency_group": "g"}
    jobs = [grouped, JOB | {"gpus": 9}, JOB | {"gpu": 1}, "train", grouped, JOB | {"tenant": "speech"}]
    jobs = [{"tenant": "vision"} | job if isinstance(job, dict) else job for job in jobs]
    refused = api("admin").post("jobs/bulk/", {"jobs": jobs})

    assert refused.problem == (422, "node_too_small", "jobs.1.gpus")
    fields = [error["field"] for error in refused.json["errors"]]
    assert fields == ["jobs.1.gpus", "jobs.2.gpu", "jobs.3", "jobs.4.concurrency_group", "jobs.5.tenant"]
    assert api("member").post("jobs/bulk/", {"jobs": [JOB] * 1001}).problem == (400, "invalid", "jobs")

    settings.FAIRWAY_MAX_WAITING_JOBS = 1
    assert api("member").post("jobs/bulk/", {"jobs": [grouped, JOB]}).problem[:2] == (409, "queue_full")
    assert list(Job.objects.values_list("pk", "state")) == [(old.pk, "waiting")]
    assert api("member").post("jobs/bulk/", {"jobs": [grouped]}).status == 201  # what it replaces makes room


def test_a_dry_run_names_the_jobs_it_would_replace_and_a_clone_has_no_concurrency_group(world, api, visit, capsys):
    push = JOB | {"concurrency_group": "pr-7"}
    leads, own = world.submit("lead", **push), world.submit(**push)
    for username, expected in (("member", [own.pk]), ("lead", [leads.pk, own.pk])):
        forecast = api(username).post("jobs/?dry_run=true", push).json
        in_bulk = api(username).post("jobs/bulk/?dry_run=true", {"jobs": [push]}).json
        assert [job["id"] for job in forecast["replaces"]] == [job["id"] for job in in_bulk["replaces"]] == expected
    _show_dry_run(forecast)
    assert f"It would cancel job {own.pk} (train) of member, which is waiting" in capsys.readouterr().out
    shown = visit("member").press(reverse("job-check"), push | {"tenant": "vision"}).part("replaces")
    assert shown == f"It cancels 1 job of its concurrency group train (job {own.pk}) of member, which is waiting"

    template = api("member").post("job-templates/", {"job": push, "shared": True}).json
    assert "concurrency_group" not in template["job"]
    for start in (f"clone={own.pk}", f"template={template['id']}"):
        visit("lead").fill(f"/jobs/new/?{start}", {})
    assert Job.objects.unfinished().count() == 4
