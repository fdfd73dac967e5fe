"""The command against one real `fairway serve`, on a simulated cluster."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from portal.cli.client import following, jobs
from tests.support.api_client import HttpApi
from tests.support.builders.job_manifests import QUEUE
from tests.support.cli import MANIFEST
from tests.support.controlplane.operator_jobs import operator_job
from tests.support.external import ROOT
from tests.support.migrated import migrated
from tests.support.serving import FAIRWAY, serve
from tests.support.waiting import TIMEOUT_S, eventually
from tests.support.world import PLATFORM

SUBMIT = ("submit", "--image", "registry.example.com/train:1", "--gpus", "8")
BRIEF = ("-e", "SIMULATED_RUNTIME=1s")
MANUAL = ROOT / "docs/user-guide/pipelines.md"


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with serve(migrated(tmp_path_factory.mktemp("portal")), env={"FAIRWAY_CYCLE_SECONDS": "0.2"}) as portal:
        api = HttpApi(portal.url, portal.admin("token", "--user", "admin"))
        api.post("clusters/", PLATFORM["clusters"][0])
        api.post("pools/", PLATFORM["pools"][0])
        api.post("tiers/", {"name": "spot", "priority": 50, "min_run": "0s", "grace": "1s"})
        for team, guaranteed in (("vision", 0), ("speech", 32)):
            api.post("tenants/", {"name": team})
            api.put(f"tenants/{team}/quotas/h100/", {"guaranteed": guaranteed, "limit": 32})
        api.tokens = {
            "vision": api.post("tenants/vision/tokens/", {"name": "ci"}).json["secret"],
            "speech": portal.admin("token", "--tenant", "speech", "--role", "lead"),  # its requests are no admin's own
        }
        yield api


@pytest.fixture(autouse=True)
def _as_vision(_own_home, admin, monkeypatch):
    monkeypatch.setenv("FAIRWAY_URL", admin.url)
    monkeypatch.setenv("FAIRWAY_TOKEN", admin.tokens["vision"])
    monkeypatch.setattr(following, "RUNNING_POLL_S", 0.1)
    monkeypatch.setattr(following, "WAITING_POLL_S", 0.1)


@contextmanager
def started(name, *command, **env):
    """Runs the command in its own process, with both output streams in the file `name`."""
    with Path(name).open("w") as sink:
        process = subprocess.Popen(command, stdout=sink, stderr=sink, env=os.environ | env)
    process.printed = lambda pattern: eventually(lambda: re.search(pattern, Path(name).read_text()), pattern)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(Path(name).read_text())


def test_wait_follows_a_job_through_a_preemption_and_a_signal_cancels_it(run, admin):
    speech = {"FAIRWAY_TOKEN": admin.tokens["speech"]}
    with started("out", FAIRWAY, *SUBMIT, "--tier", "spot", "--wait") as waiter:
        job_id = waiter.printed(r"Job (\d+)")[1]
        waiter.printed(r"Attempt 1 starts on .*\n.+")
        owner = run(*SUBMIT, "--workers", 4, **speech).stdout.strip()
        waiter.printed(r"(?s)Attempt 1 ended: preempted \(reclaim\).*Waiting: .+number [12] in the queue")
        eventually(lambda: "number 1 in the queue" in run("show", job_id).stdout)  # once the claimant has left it
        assert run("wait", job_id, "--timeout", "0").exit_code == 9
        assert run("cancel", owner, **speech).exit_code == 0
        waiter.printed(r"Attempt 2 starts on .*\n.+")
        waiter.send_signal(signal.SIGTERM)
        assert waiter.wait(TIMEOUT_S) == 143

    assert run("wait", job_id).exit_code == 7
    first, second = json.loads(run("logs", job_id, "--json").stdout)
    assert f".\n{first['text']}Attempt 1 ended" in Path("out").read_text()
    assert Path("out").read_text().count("A simulated program began") == 2
    assert run("logs", job_id, "-f").stdout == run("logs", job_id).stdout == first["text"] + second["text"]
    assert run("logs", job_id, "-f", "--attempt", 2).stdout == second["text"]
    assert run("logs", job_id, "-f", "--attempt", 3).exit_code == 3
    assert re.search(r"^vision +[\d.]+", run("usage").stdout, re.MULTILINE)


def test_logs_prints_a_log_that_nobody_has_followed_on_the_first_call(run, admin, monkeypatch):
    monkeypatch.setattr(jobs, "PAUSES_FOR_A_LOG_S", [0, *[0.5] * TIMEOUT_S])  # for a busy machine
    job_id = run(*SUBMIT).stdout.strip()
    eventually(lambda: admin.get(f"jobs/{job_id}/").json["state"] == "running")
    assert "A simulated program began" in run("logs", job_id).stdout
    run("cancel", job_id)


@pytest.mark.slow
def test_each_job_result_has_its_exit_code_and_a_lease_lasts_as_long_as_the_command(run, admin):
    with started("out", FAIRWAY, *SUBMIT, "--wait", "--lease", "6s") as holder:
        held = holder.printed(r"Job (\d+)")[1]
        first_term = admin.get(f"jobs/{held}/").json["lease_until"]
        eventually(lambda: admin.get(f"jobs/{held}/").json["lease_until"] > first_term, "a renewal")
        crowded_out = run(*SUBMIT, "--workers", 4, "--queue-timeout", "1s").stdout.strip()
        fails = ("--workers", 2, "-e", "SIMULATED_EXIT_CODE=42", "-e", "SIMULATED_FAILING_WORKER=1")
        failed = run(*SUBMIT, *BRIEF, *fails, "--wait", "--json")
        assert run("wait", crowded_out).exit_code == 4

    assert (failed.exit_code, "last lines of worker 1" in failed.stderr) == (1, True)
    assert run("wait", json.loads(failed.stdout)["id"], "--exit-code").exit_code == 42
    assert run(*SUBMIT, "--workers", 5).exit_code == 3
    assert run("jobs", FAIRWAY_TOKEN="wrong").exit_code == 8
    eventually(lambda: "not renewed" in run("show", held).stdout, "the lease to lapse")
    assert run("wait", held).exit_code == 7


def test_the_documented_pipelines_run(run):
    Path("job.yaml").write_text("name: ci\nimage: train:1\ngpus: 1\nenv: {SIMULATED_RUNTIME: 1s}\n")
    github, gitlab = map(yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", MANUAL.read_text()))
    on_github = "\n".join(step.get("run", "") for step in github["jobs"]["gpu-tests"]["steps"])
    on_gitlab = "\n".join(gitlab["gpu-tests"]["script"])
    env = {name: name.lower() for name in re.findall(r"\$(\w+)", on_github + on_gitlab)}
    env["PATH"] = f"{FAIRWAY.parent}:{os.environ['PATH']}"

    with (
        started("github", "sh", "-euc", on_github, **env) as first,
        started("gitlab", "sh", "-euc", on_gitlab, **env) as second,
    ):
        assert (first.wait(TIMEOUT_S), second.wait(TIMEOUT_S)) == (0, 0)
    for commit in ("github_sha", "ci_commit_sha"):
        [job] = json.loads(run("jobs", "--label", f"commit={commit}", "--json").stdout)
        assert (job["result"], job["spec"]["queue_timeout"]) == ("succeeded", "30m")


def test_a_validation_error_names_the_line_or_option_that_caused_it(run):
    def faults(text, *options):
        Path("job.yaml").write_text(text)
        done = run("submit", "job.yaml", "--dry-run", *options)
        assert done.exit_code == 3
        return done.stderr.splitlines()[-1]

    job = "name: a\nimage: b\ngpus: 1\n"
    assert faults(job + "memroy: 1Gi") == "job.yaml:4: memroy: Unknown field. Did you mean memory?"
    assert faults(job + "volumes:\n- claim: a\n  pth: /a").startswith("job.yaml:6: volumes.0.pth: Unknown field. Did")
    assert faults(job + "time_limit: 1h", "--time-limit", "soon").startswith("--time-limit: time_limit: 'soon' is not")
    assert faults(MANIFEST.replace("gpu: 8", "gpu: 9")).startswith("job.yaml:27: spec.template.spec.containers.1.res")
    assert faults(MANIFEST, "--strict").startswith("job.yaml:5: metadata.namespace: Not carried over")
    assert faults(MANIFEST + "---\napiVersion: v1\nkind: Namespace\n").startswith("job.yaml:46: kind: Fairway does not")
    assert faults(MANIFEST, "--gpus", 9).startswith("--gpus: gpus: ")
    assert faults(MANIFEST, "--checkpoint", "/tmp/a").startswith("--checkpoint: checkpoint.path: ")
    for roles in ("  a:\n    pod: {spec: {nodeName: b}}", "- name: a\n  pod: {spec: {nodeName: b}}"):
        assert faults(f"{job}roles:\n{roles}").startswith("job.yaml:6: roles.a.pod.spec.nodeName: ")
    assert json.loads(run("submit", "-", "--json", stdin=job + "cpu: lots").stdout)["errors"][0]["line"] == 4
    assert json.loads(run("submit", "-", "--dry-run", "--json", stdin=job).stdout)["verdict"] in ("now", "later")


def test_a_manifest_runs_and_its_notes_and_roles_are_printed(run):
    manifest = operator_job("MPIJob") | {"metadata": {"generateName": "llm-", "labels": {QUEUE: "pool-h100"}}}
    text = yaml.safe_dump(manifest, sort_keys=False).replace("hugepages-2Mi", "ephemeral-storage")
    done = run("submit", "-", "--wait", *BRIEF, stdin=text)

    assert done.exit_code == 0, done.stderr
    assert done.stderr.startswith(f"<stdin>:6: metadata.labels.{QUEUE}: It picks the pool h100.\n")
    job_id = re.search(r"Job (\d+)", done.stderr)[1]
    assert re.search(r"^launcher +1 +0 +\S+\nworker +4 +4 +\S+ \S+", run("show", job_id).stdout, re.MULTILINE)
    assert "worker worker-1:" in run("logs", job_id, "--worker", "worker-1").stderr


def test_an_elastic_job_shows_its_size_and_which_workers_it_lacks(run):
    submitted = run(*SUBMIT, "--workers", 1000, "--min-workers", 1, "--json")
    job_id = json.loads(submitted.stdout)["id"]
    eventually(lambda: json.loads(run("show", job_id, "--json").stdout)["attempts"])
    shown = run("show", job_id).stdout
    run("cancel", job_id)

    assert "Workers: 1 to 1000. GPUs in all: up to 8000." in shown
    assert "Attempt 1 is too small to have worker 999." in run("logs", job_id, "-f", "--worker", 999).stderr


def test_options_give_the_fields_of_a_pod(run):
    options = ("--gpus", 0, "--resource", "ephemeral-storage=1Gi", "--node-selector", "kubernetes.io/os=linux")
    saving = ("--volume", "a:/a", "--checkpoint", "/a", "--checkpoint-every", "10m", "--checkpoint-on-notice")
    job = json.loads(run(*SUBMIT, *options, "--volume", "data/v3/train:/data:ro", *saving, "--json").stdout)
    run("cancel", job["id"])

    expected = {
        "gpus": 0,
        "resources": {"ephemeral-storage": "1Gi"},
        "node_selector": {"kubernetes.io/os": "linux"},
        "checkpoint": {"path": "/a", "every": "10m", "on_notice": True},
    }
    assert {name: job["spec"][name] for name in expected} == expected
    assert job["spec"]["volumes"][0] == {"claim": "data", "path": "/data", "sub_path": "v3/train", "read_only": True}


def test_tables_escape_control_characters_and_submit_and_cancel_are_idempotent(run):
    job = (*SUBMIT, "--name", "a\x1b[2J\u202eb", "-l", "run=9", "--idempotency-key", "k", "--", "echo", "--json")
    job_id = run(*job).stdout.strip()
    assert run(*job).stdout.strip() == job_id
    assert json.loads(run("show", job_id, "--json").stdout)["spec"]["command"] == ["echo", "--json"]
    assert re.search(rf"^ *{job_id}  a\\x1b\[2J\\u202eb  vision", run("jobs", "--active", "--mine").stdout, re.M)
    assert re.search(r"^vision +h100 +0 +32 ", run("quota").stdout, re.MULTILINE)
    assert "Cluster: lab. Pools: h100." in run("show", job_id).stdout
    assert json.loads(run("show", job_id, "--json").stdout)["any_pool"] is True

    assert [job["id"] for job in json.loads(run("cancel", "-l", "run=9", "--json").stdout)] == [int(job_id)]
    assert run("cancel", job_id).exit_code == 0
    partly = run("cancel", 9999, job_id)
    assert (partly.exit_code, f"Job {job_id} " in partly.stdout) == (3, True)


def test_submitting_an_oversized_job_says_that_it_borrows(run):
    submitted = run(*SUBMIT, "--gpus", 1, "--memory", "500Gi")
    run("cancel", submitted.stdout.strip())
    assert "The rest counts as borrowed" in submitted.stderr


def test_an_admin_decides_requests(run, admin):
    lead, as_admin = HttpApi(admin.url, admin.tokens["speech"]), {"FAIRWAY_TOKEN": admin.token}
    asked = {"tenant": "speech", "pool": "h100", "limit": 8, "reason": "Two\nlines"}
    first, second = (lead.post("quota-requests/", asked).json["id"] for _ in range(2))

    assert re.search(r"speech in h100, limit \+8 .* Two\\nlines", run("requests", **as_admin).stdout)
    assert run("approve", first, FAIRWAY_TOKEN=lead.token).exit_code == 3
    reduced = run("approve", first, "--limit", 4, "--note", "Half.", **as_admin)
    assert reduced.stdout.startswith(f"Request {first} is reduced: speech in h100, limit +4, from ")
    assert json.loads(run("refuse", second, "--note", "No.", "--json", **as_admin).stdout)["state"] == "refused"
    assert run("requests", "--json", **as_admin).stdout == run("requests", "--new-team", "--json", **as_admin).stdout


def test_an_admin_cordons_nodes_and_dry_runs_maintenance(run, admin):
    def as_admin(*args):
        done = run(*args, FAIRWAY_TOKEN=admin.token)
        assert done.exit_code == 0, done.output
        return done.output

    eventually(lambda: len(admin.get("clusters/lab/nodes/").json) == 4, "the nodes")
    assert "Would cordon 2 nodes." in as_admin("cordon", "lab", "rack-01", "--reason", "A", "--drain", "--dry-run")
    assert "Nothing is cordoned." in as_admin("cordons")
    as_admin("cordon", "lab", "node-001", "--reason", "Bad PSU")
    as_admin("cordon", "lab", "rack-01", "--reason", "A switch")
    assert "node-001 is still closed by the cordon of node-001" in as_admin("uncordon", "lab", "rack-01")
    [_, listed] = as_admin("cordons").splitlines()
    assert as_admin("uncordon", "--id", listed.split()[0]) == "Lifted from node-001.\n"

    window = ("plan-maintenance", "lab", "--from", "2999-01-01", "--until", "2999-01-01", "--reason", "Power")
    assert "It would last from 2999-01-01 00:00 UTC until 2999-01-02 00:00 UTC." in as_admin(*window, "--dry-run")
    assert "None is planned." in run("maintenance").output
    as_admin(*window)
    assert "scheduled" in run("maintenance").output


def test_quota_says_when_a_hard_budget_has_taken_the_guarantee(run, admin):
    quota, url = {"guaranteed": 0, "limit": 32}, "tenants/vision/quotas/h100/"
    assert "no guarantee" not in run("quota").stderr
    admin.put(url, quota | {"budget_hours": 0, "budget_hard": True})
    warning = run("quota").stderr
    admin.put(url, quota)
    assert "vision has no guarantee in h100 for now: vision has spent its hard budget." in warning


def test_an_admin_exports_checks_applies_and_prunes_from_afar(run, admin, tmp_path):
    def as_admin(*args, stdin=None):
        return run("admin", *args, "--remote", stdin=stdin, FAIRWAY_TOKEN=admin.token)

    exported = as_admin("export")
    assert exported.stderr == f"Using the portal at {admin.url}.\n"
    (file := tmp_path / "platform.yaml").write_text(exported.stdout, encoding="utf-16", newline="\r\n")
    check = ("apply", file, "--prune", "--check")
    assert (as_admin(*check).exit_code, as_admin(*check).stdout) == (0, "Nothing to change.\n")

    assert as_admin("apply", "-", stdin="tenants: [{name: vision, members: {eve: lead}}]").exit_code == 0
    drift = as_admin(*check)
    assert (drift.exit_code, drift.stdout) == (10, "member.remove eve in vision\n1 change would be made.\n")
    assert as_admin("apply", file, "--prune").stdout.endswith("1 change made.\n")
    assert as_admin(*check).exit_code == 0

    refused = as_admin("apply", "-", stdin="\n\npools:\n- name: h100\n  size: many\n")
    assert (refused.exit_code, "<stdin>:5: pools.0.size: " in refused.stderr) == (1, True)
    assert "Nothing was changed" in as_admin("apply", "-", stdin="#" * 2**21).stderr
    assert run("admin", "apply", file, "--remote").exit_code == 1, "a team's token is no admin's"
    assert run("admin", "export", "--remote").exit_code == 3
