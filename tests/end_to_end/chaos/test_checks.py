"""Each check passes a valid history, and fails one that violates its invariant. The histories are synthetic."""

import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.end_to_end.chaos import checks
from tests.end_to_end.chaos.etcd_log import job_object_keys, namespace_policies
from tests.end_to_end.chaos.history import GPU, PREFIX, RANK, Acknowledgements, Attempt, History, Job, Moment, pods_in
from tests.support.external import ROOT

A, B = "node-0", "node-1"


class Story:
    """Builds a history on two nodes of 8 GPUs, with two teams of one department and a cycle every second."""

    def __init__(self):
        self.changes = []
        self.history = History(
            node_gpus=8,
            limits={"research": 12, "vision": 8, "speech": 8},
            parents={"vision": "research", "speech": "research"},
            acks=Acknowledgements(),
            jobs=[],
            attempts=[],
            checkpoints=set(),
            pods=[],
            usage={},
            cycles=range(1000),
        )

    def job(self, state="succeeded", team="vision", workers=2, gpus=4, retries=0):
        job = Job(number := len(self.history.jobs) + 1, f"key-{number}", team, workers, gpus, retries, state)
        self.history.jobs.append(job)
        self.history.acks.accepted[job.key] = {job.id}
        return job

    def book(self, job, start, end, nodes=(A, B)):
        attempt = Attempt(len(self.history.attempts) + 1, job.id, list(nodes), start, start, start + 1, end)
        self.history.attempts.append(attempt)
        self.history.usage[job.id] = self.history.usage.get(job.id, 0) + job.gpus * job.workers * (end - start)
        return attempt

    def run(self, job, start, end, nodes=(A, B), **ending):
        attempt = self.book(job, start, end, nodes)
        for rank in range(job.workers):
            self.pod(attempt, rank, start + 1, end, **ending)
        return attempt

    def pod(self, attempt, rank, bound, end, code=0, deleted_at=None, node=None):
        """Adds a pod's changes. A pod that has no exit code is removed by force."""
        job, key = self.history.jobs[attempt.job - 1], f"/registry/pods/team/pod-{len(self.changes)}"
        labels = {f"{PREFIX}job": str(job.id), f"{PREFIX}run": f"r{attempt.id}", RANK: str(rank)}
        meta = {"namespace": f"team-{job.team}", "labels": labels}
        spec = {"containers": [{"resources": {"limits": {GPU: str(job.gpus)}}}]}
        gated = {"metadata": meta, "spec": spec | {"schedulingGates": [{}]}, "status": {"phase": "Pending"}}
        pod = gated | {"spec": spec | {"nodeName": node or attempt.nodes[rank]}, "status": {"phase": "Running"}}
        self.changes += [(bound - 0.5, key, gated), (bound, key, pod)]
        if deleted_at:
            pod = pod | {"metadata": meta | {"deletionTimestamp": "soon"}}
            self.changes.append((deleted_at, key, pod))
        if code is not None:
            exit = {"terminated": {"exitCode": code, "finishedAt": datetime.fromtimestamp(end, UTC).isoformat()}}
            status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [{"state": exit}]}
            self.changes.append((end, key, pod | {"status": status}))
        self.changes.append((end, key, None))

    def kill(self, node, at):
        self.changes.append((at, f"/registry/minions/{node}", {"status": {"conditions": []}}))

    def build_history(self):
        changes = enumerate(sorted(self.changes, key=lambda change: change[0]))
        pods = pods_in((Moment(revision, at), key, obj) for revision, (at, key, obj) in changes)
        return replace(self.history, pods=pods)

    def found_by(self, check):
        return list(check(self.build_history()))


@pytest.fixture
def story():
    return Story()


def test_a_valid_history_passes_every_check(story):
    preempted, failing, cancelled = story.job(), story.job("failed", retries=1), story.job("cancelled")
    story.run(preempted, 0, 10, code=143, deleted_at=8)
    story.run(failing, 10, 20, code=1)
    story.run(preempted, 20, 30)
    story.run(failing, 30, 40, code=1)
    story.history.acks.cancelled[cancelled.id] = "cancelled"
    story.history.acks.refusals.append((503, '{"code": "unavailable"}'))

    assert checks.violations(story.build_history()) == {}


def test_a_job_that_was_accepted_must_be_stored_once(story):
    story.run(story.job(), 0, 10)
    story.history.acks.accepted |= {"key-1": {1, 2}, "forgotten": {3}}

    assert story.found_by(checks.no_job_is_lost) == [
        "The key 'forgotten' was answered with jobs [3], and the database has [].",
        "The key 'key-1' was answered with jobs [1, 2], and the database has [1].",
    ]


@pytest.mark.parametrize(
    ("state", "ending", "flaw"),
    [
        ("waiting", {"code": 143, "deleted_at": 5}, "and never came to an end"),
        ("cancelled", {"code": 143, "deleted_at": 5}, "which nobody asked for"),
        ("succeeded", {"code": 0, "deleted_at": 5}, "but no gang of it finished whole"),
        ("succeeded", {"code": 1}, "but no gang of it finished whole"),
        ("failed", {"code": 143, "deleted_at": 5}, "after 0 failures of its own, with 0 retries"),
    ],
)
def test_a_job_must_end_as_its_pods_did(story, state, ending, flaw):
    story.run(story.job(state), 0, 10, **ending)

    assert story.found_by(checks.no_job_is_lost) == [f"Job 1 is {state}, {flaw}."]


def test_cancellations_checkpoints_and_refusals_must_match_what_the_api_answered(story):
    story.run(story.job(), 0, 10)
    acks = story.history.acks
    acks.cancelled, acks.saves, acks.refusals = {1: "cancelled"}, {"/ckpt/1"}, [(500, "<html>")]

    assert story.found_by(checks.no_job_is_lost) == [
        "Job 1 is succeeded, though it was cancelled in time.",
        "The checkpoint /ckpt/1 was acknowledged, and is not in the database.",
        "A request was answered with 500, which is no clean refusal: <html>",
    ]


def test_a_pod_that_is_still_stopping_counts_as_running(story):
    job = story.job(workers=1)
    story.pod(story.book(job, 0, 10, [A]), 0, 1, 12, code=143, deleted_at=9)
    story.run(job, 10, 20, [B])

    assert story.found_by(checks.no_job_runs_twice_at_once) == [
        "Job 1 had worker 0 of attempt 1 and worker 0 of attempt 2 on GPUs at once."
    ]
    story.kill(A, at=8)
    assert story.found_by(checks.no_job_runs_twice_at_once) == []


def test_a_rank_or_a_booking_must_not_be_doubled(story):
    job = story.job()
    story.pod(story.run(job, 0, 10), 1, 5, 6)
    story.book(job, 9, 20)

    assert story.found_by(checks.no_job_runs_twice_at_once) == [
        "Job 1 had worker 1 of attempt 1 and worker 1 of attempt 1 on GPUs at once.",
        "Job 1 was booked as attempts 1 and 2 at once.",
    ]


@pytest.mark.parametrize(
    ("second", "cycles", "is_half"),
    [
        ({"bound": 50, "end": 100}, range(1000), True),
        ({"bound": 1, "end": 50, "code": None}, range(1000), True),
        ({"bound": 1, "end": 50, "code": 0, "deleted_at": 49}, range(1000), True),
        ({"bound": 1, "end": 50}, range(1000), False),
        ({"bound": 5, "end": 100}, range(1000), False),
        ({"bound": 50, "end": 100}, range(49, 1000), False),
    ],
    ids=["late", "removed", "cut short", "finished early", "a moment late", "late while the portal is down"],
)
def test_a_gang_must_not_keep_running_with_workers_missing(story, second, cycles, is_half):
    attempt = story.book(story.job(), 0, 100)
    story.pod(attempt, 0, 1, 100)
    story.pod(attempt, 1, **second)
    story.history.cycles = cycles

    assert story.found_by(checks.no_gang_runs_partly) == ["Attempt 1 ran with only a part of its gang."] * is_half


def test_a_node_must_not_be_overbooked_for_a_moment(story):
    story.run(story.job(), 0, 10, [A, A])
    story.run(story.job(workers=1, gpus=1), 8.9, 20, [A])

    assert story.found_by(checks.no_gpu_is_booked_twice) == [
        "Pods for 9 GPUs were sent to node-0 at once.",
        "Attempts for 9 GPUs were booked on node-0 at once.",
    ]


def test_a_pod_must_be_where_it_was_booked(story):
    story.pod(story.book(story.job(workers=1), 0, 10, [A]), 0, 1, 10, node=B)

    assert story.found_by(checks.no_gpu_is_booked_twice) == [
        "The database has no place on node-1 for worker 0 of attempt 1."
    ]


@pytest.mark.parametrize(
    ("team", "gpus", "tenant", "limit"), [("vision", 1, "vision", 8), ("speech", 5, "research", 12)]
)
def test_a_team_and_its_department_must_keep_to_their_limits(story, team, gpus, tenant, limit):
    story.run(story.job(), 0, 10, [A, A])
    story.run(story.job(team=team, workers=1, gpus=gpus), 5, 20, [B])

    assert story.found_by(checks.no_limit_is_exceeded) == [
        f"The {what} of {tenant} held {limit + 1} GPUs, past its limit of {limit}." for what in ("pods", "attempts")
    ]


def test_leftover_job_objects_and_unrestored_policies_are_reported(story):
    objects = {
        "/registry/pods/team/a": {"kind": "Pod", "metadata": {}},
        "/registry/secrets/team/a": {"kind": "Secret", "metadata": {"labels": {f"{PREFIX}run": "r1"}}},
        "/registry/resourcequotas/team/a": {"kind": "ResourceQuota", "metadata": {}, "spec": {"hard": {}}},
    }
    story.history.leftovers, story.history.unrestored = job_object_keys(objects), list(namespace_policies(objects))

    assert story.found_by(checks.nothing_is_orphaned) == [
        "/registry/pods/team/a was left behind.",
        "/registry/secrets/team/a was left behind.",
        "/registry/resourcequotas/team/a was not put back as it was.",
    ]


@pytest.mark.parametrize(("early", "late"), [(1.5, 0), (-1.5, 0), (0, 1.5), (0, -1.5)])
def test_an_attempt_must_be_billed_for_as_long_as_its_pods_were_there(story, early, late):
    story.pod(story.book(story.job(workers=1), 100 + early, 200 + late, [A]), 0, 100, 200)

    assert story.found_by(checks.usage_is_what_pods_held) == [
        f"Attempt 1's bill starts {early:+.1f} s and ends {late:+.1f} s off its pods' times."
    ]


def test_an_attempt_without_pods_must_not_be_billed(story):
    story.book(story.job(), 0, 0.5)

    assert story.found_by(checks.usage_is_what_pods_held) == ["Attempt 1 is billed for 0.5 s, and had no pod."]


@pytest.mark.parametrize(("end", "is_wrong"), [(10, False), (12, True), (8, True)])
def test_an_attempt_on_a_dead_node_must_end_with_it(story, end, is_wrong):
    story.pod(story.book(story.job(workers=1), 0, end, [A]), 0, 1, 50, code=143, deleted_at=11)
    story.kill(A, at=10)

    assert bool(story.found_by(checks.usage_is_what_pods_held)) == is_wrong


def test_the_reported_usage_must_add_up(story):
    story.run(story.job(), 0, 10)
    story.history.usage[1] += 0.1

    assert story.found_by(checks.usage_is_what_pods_held) == [
        "Job 1 is reported to have used 80.10 GPU-seconds, and held 80.00."
    ]


def test_a_task_may_fail_only_because_of_an_outage(story):
    bugs = ["KeyError(7)", "OperationalError('deadlock detected')"]
    story.history.errors = [*bugs, "OperationalError('connection failed')", "network:ConnectionError"]

    assert story.found_by(checks.only_an_outage_fails_a_task) == [f"A task failed with {bug}" for bug in bugs]


def test_the_checks_use_none_of_fairways_code():
    probe = "import sys, tests.end_to_end.chaos.checks, tests.end_to_end.chaos.etcd_log; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], cwd=ROOT, capture_output=True, text=True, check=True).stdout

    assert "tests.end_to_end.chaos.checks" in loaded
    assert not {name.partition(".")[0] for name in loaded.split()} & {"portal", "scheduling", "tenants"}
