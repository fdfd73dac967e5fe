"""Logs, failures, time limits and work at risk."""

from scheduling import tasks
from scheduling.actions.attempts import logs
from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.preemption import create_hold
from scheduling.actions.fleet.node_health import report_fault
from scheduling.clusters.base import WorkerLog
from scheduling.models import Node
from tenants.actions.fleet import save_tier
from tenants.actor import COMMAND_LINE
from tenants.models import Tier
from tests.support.api_client import Api
from tests.support.world import SAVES_ON_NOTICE

CRASHES = {"SIMULATED_RUNTIME": "12s", "SIMULATED_EXIT_CODE": "139", "SIMULATED_FAILING_WORKER": "5"}


def test_a_cursor_gets_each_line_once_across_attempts(world, member, monkeypatch):
    monkeypatch.setattr(tasks.follow_logs, "apply_async", lambda args, **_: tasks.follow_logs(*args))
    for task in (tasks.cycle, tasks.sample):
        monkeypatch.setattr(task, "apply_async", lambda *_, **__: None)
    job = world.submit(workers=6, gpus=1, retries=1, env=CRASHES)
    url, cursor, pieces = f"jobs/{job.pk}/logs/follow/?worker=4", "", []  # not one whose log is kept anyway
    for _ in range(25):
        chunk = member.get(url + cursor).json
        cursor = f"&cursor={chunk['cursor']}"
        pieces += [chunk["text"]] if chunk["text"] else []
        if chunk["finished"]:
            break
        world.run_for(3, step=3)
        tasks.tick()
    assert chunk["finished"]
    assert "".join(pieces) == "A simulated program began at step 0 of 12.\nStep 5 of 12.\nStep 10 of 12.\n" * 2
    assert len(pieces) >= 4
    assert member.get(f"{url}&cursor=x").problem == (400, "invalid", "cursor")
    assert member.get(f"{url}0").problem == (400, "invalid", "worker")


def test_log_readings_are_joined_by_timestamp(world, member, monkeypatch):
    job = world.submit()
    world.cycle()

    def read(*lines):
        logs.append_logs(job.attempts.get(), [WorkerLog("pod", 0, "").with_lines(lines)], world.clock.now)
        return member.get(f"jobs/{job.pk}/logs/follow/?cursor=1.2").json

    read(("1", "a\n"), ("2", "a\n"))
    read(("2", "a\n"), ("2", "a\n"), ("3", "b"))
    assert read(("1", "a\n"), ("2", "a\n"))["text"] == "a\na\nb"  # a late one
    assert read(("9", "z\n"))["text"] == f"a\na\nb\n{logs.GAP}z\n"
    monkeypatch.setattr(logs, "MAX_CHARACTERS", 4)
    chunk = read(("9", "z\n"), ("9", "y\n"))
    assert (chunk["text"], chunk["skipped"]) == ("z\ny\n", 6 + len(logs.GAP))


def test_a_failure_names_its_worker_and_says_whether_the_program_or_the_node_failed(world, member, visit):
    job = world.submit(workers=6, gpus=4, env=CRASHES)
    world.run_for(21, step=3)
    nodes, browser = job.attempts.get().nodes, visit("member")
    told = browser.open(f"/jobs/{job.pk}/").part("failure")
    assert f"Most likely the program Worker 5 failed first, on {nodes[5]}, with exit code 139 (SIGSEGV)" in told
    assert "Exit code 139." in browser.open(f"/jobs/{job.pk}/logs/?worker=5").part("logs")
    assert "train Worker 5 exited" in browser.open("/").part("job-alerts")

    def blame():
        return member.get(f"jobs/{job.pk}/").json["failure"]["blame"]

    tail = job.attempts.get().log_tails.filter(failed=True)
    tail.update(text="CUDA error: uncorrectable ECC error encountered\n")
    assert blame() == "node"
    tail.update(text="", exit_reason="OOMKilled")
    assert blame() == "code"
    report_fault(Node.objects.get(name=nodes[0]), "GPU-1", 79, world.clock.now)
    assert blame() == "node"
    world.submit()  # under the same name
    assert "train Worker 5 exited" in browser.open("/").part("job-alerts")


def test_a_job_is_warned_of_its_time_limit_once_and_an_extension_stays_within_the_tier(world, member, visit):
    save_tier(Tier.objects.get(name="training"), {"max_run": "2h"}, actor=COMMAND_LINE)
    saves = SAVES_ON_NOTICE | {"checkpoint": {"path": "/ckpt", "every": "20m"}}
    job, browser = world.submit(time_limit="1h", env={"SIMULATED_RUNTIME": "9h"}, **saves), visit("member")
    world.cycle(2)
    world.run_for(50 * 60, step=300)
    page = browser.open(f"/jobs/{job.pk}/")
    assert "time limit in 10 min" in page.part("time-warning")
    assert "1.3 GPU-hours since its last checkpoint. Any stop loses this." in page.part("at-risk")
    assert "Saved /ckpt/step-2400" in page.html
    assert f"{job.attempts.get().nodes[0]} rank 0" in page.part("placement")
    assert job.events.filter(action="time_warning").count() == 1
    assert "time limit in 10 min" in browser.open("/").part("job-alerts")

    for limit in ("3h", "30m"):
        assert member.post(f"jobs/{job.pk}/extend/", {"time_limit": limit}).problem == (400, "invalid", "time_limit")
    assert not browser.fill(f"/jobs/{job.pk}/extend/", {"time_limit": "90m"}).part("time-warning")
    world.run_for(30 * 60, step=600)
    assert (job.attempts.get().outcome, job.events.filter(action="time_warning").count()) == ("", 2)


def test_an_extension_cannot_delay_a_gang_whose_nodes_are_reserved(world, member):
    endless = {"env": {"SIMULATED_RUNTIME": "9d"}}
    job = world.submit(time_limit="20h", **endless)
    world.cycle(2)
    world.submit("neighbour", workers=4, **endless)
    world.run_for(12 * 3600, step=3 * 3600)
    url, more = f"jobs/{job.pk}/extend/", {"time_limit": "40h"}
    assert member.post(url, more).problem == (409, "nodes_reserved", None)
    assert Api(world.token("admin")).post(url, more).status == 200


def test_extending_a_held_job_cannot_delay_a_gang_that_reserves_its_nodes(world, member):
    endless = {"env": {"SIMULATED_RUNTIME": "9d"}}
    running = world.submit(time_limit="20h", **endless)
    world.cycle(2)
    world.submit("neighbour", workers=4, **endless)
    world.run_for(12 * 3600, step=3 * 3600)
    job, free = world.submit(time_limit="1h"), Node.objects.exclude(name__in=running.attempts.get().nodes).first()
    with Changes() as changes:
        create_hold(changes, job, world.pool(), [free.name], world.clock.now)

    assert member.post(f"jobs/{job.pk}/extend/", {"time_limit": "2h"}).status == 200
    assert member.post(f"jobs/{job.pk}/extend/", {"time_limit": "40h"}).problem == (409, "nodes_reserved", None)
