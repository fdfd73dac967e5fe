"""Bills and timeouts, when the portal learns late or out of order of what became of pods and nodes."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import permutations
from types import SimpleNamespace

import pytest

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.checkpoints import record_checkpoint
from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client.connection import classify_error
from scheduling.clusters.kubernetes.client.informer import MAX_FAILED_REPLAYS, Informer, replay_events
from scheduling.clusters.kubernetes.client.kinds import PODS
from scheduling.clusters.kubernetes.observe.occupancy import OccupancyTracker
from scheduling.clusters.simulated.backend import SimulatedBackend
from scheduling.manifests.names import OWNER, RUN
from tenants.actor import SCHEDULER

LONG_AGO, HOUR = datetime(2026, 1, 1, tzinfo=UTC), timedelta(hours=1)


def condition(kind, status, hour):
    return {"type": kind, "status": status, "lastTransitionTime": (LONG_AGO + hour * HOUR).isoformat()}


def note_changes(occupancy, node_changes):
    """Reports changes of a Node. Each is a version, a readiness and an hour, and perhaps the hour of its creation."""
    for version, status, hour, *made in node_changes:
        meta = {"name": "node", "resourceVersion": str(version)}
        if made:
            meta["creationTimestamp"] = (LONG_AGO + made[0] * HOUR).isoformat()
        occupancy.on_node({"metadata": meta, "status": {"conditions": [condition("Ready", status, hour)]}}, False)


def note_exit(occupancy, at, phase="Failed"):
    """Reports the exit of a pod that was bound at hour 10."""
    ended = [{"state": {"terminated": {"finishedAt": at.isoformat()}}}]
    status = {"phase": phase, "conditions": [condition("PodScheduled", "True", 10)], "containerStatuses": ended}
    meta = {"uid": "pod", "labels": {OWNER: "us", RUN: "r1"}}
    occupancy.on_pod({"metadata": meta, "spec": {"nodeName": "node"}, "status": status}, False)


def hours_held(node_changes):
    """Returns the hours that are billed for a pod which exits at hour 40."""
    occupancy = OccupancyTracker("us")
    note_changes(occupancy, node_changes)
    note_exit(occupancy, LONG_AGO + 40 * HOUR)
    return (occupancy.released_at["r1"] - occupancy.bound_at["r1"]) / HOUR


@pytest.mark.parametrize(
    ("node_changes", "hours"),
    [
        pytest.param([(1, "True", 0), (2, "Unknown", 15)], 5, id="it dies"),
        pytest.param([(10, "True", 41), (9, "Unknown", 15)], 5, id="it reboots, and that is told backwards"),
        pytest.param([(10, "True", 16), (9, "Unknown", 15)], 30, id="the pod outlives a silence"),
        pytest.param([(1, "True", 15), (2, "False", 15), (3, "True", 15)], 30, id="it flaps within a second"),
        pytest.param([(9500, "Unknown", 1), (300, "True", 2)], 30, id="etcd was restored"),
        pytest.param([(1, "Unknown", 1), (90, "Unknown", 50)], 30, id="its return was missed"),
        pytest.param([(1, "True", 0), (2, "Unknown", 15), (3, "True", 0)], 5, id="it is made again from an old copy"),
        pytest.param([(1, "True", 0), (2, "Unknown", 15), (3, "True", 14)], 5, id="it reboots with a slow clock"),
        pytest.param([(4, "True", 0), (1, "True", 0), (2, "Unknown", 15), (3, "True", 0)], 5, id="that is replayed"),
        pytest.param([(1, "Unknown", 9.99), (2, "True", 0), (3, "True", 9.995)], 30, id="its kubelet then dates it"),
        pytest.param([(1, "Unknown", 15), (2, "True", 14), (3, "Unknown", 25)], 15, id="it dies once more"),
        pytest.param([(1, "True", 15), (2, "Unknown", 15), (3, "True", 15, 41)], 5, id="its copy is of that second"),
        pytest.param([(version, "Unknown", 15) for version in range(50)], 5, id="it is edited often while dead"),
    ],
)
def test_a_pod_holds_its_gpus_until_its_node_dies_under_it(node_changes, hours):
    assert hours_held(node_changes) == hours


def test_a_node_with_a_slow_clock_is_back_from_when_it_first_says_so():
    occupancy = OccupancyTracker("us")
    note_changes(occupancy, [(1, "Unknown", 15), (2, "True", 14)])
    note_exit(occupancy, exited_at := datetime.now(UTC))
    note_changes(occupancy, [(version, "True", 14) for version in range(3, 50)])  # heartbeats

    assert occupancy.released_at["r1"] >= exited_at


@pytest.mark.parametrize("changes", list(permutations([(1, "True", 0), (2, "Unknown", 15), (3, "True", 0)])))
def test_a_nodes_recovery_is_recorded_whatever_the_order_of_the_events(changes):
    occupancy = OccupancyTracker("us")
    note_changes(occupancy, changes)
    note_exit(occupancy, exited_at := datetime.now(UTC))

    assert occupancy.released_at["r1"] >= exited_at


def test_a_pod_that_succeeds_is_billed_through_any_outage_of_its_node():
    occupancy = OccupancyTracker("us")
    note_changes(occupancy, [(1, "Unknown", 15), (2, "True", 14)])
    note_exit(occupancy, LONG_AGO + 40 * HOUR, "Succeeded")

    assert occupancy.released_at["r1"] - occupancy.bound_at["r1"] == 30 * HOUR


def test_a_dead_node_that_is_noticed_late_costs_only_unsaved_work_and_none_of_the_queue_timeout(world, monkeypatch):
    job = world.submit(env={"SIMULATED_RUNTIME": "30d"}, queue_timeout="30m")
    world.run_for(20, step=10)
    attempt, observe = job.attempts.get(), SimulatedBackend.observe
    died_at = world.clock.now + 4 * HOUR
    with Changes() as changes:
        record_checkpoint(changes, job, attempt, "/saves/1", 1, None, died_at - timedelta(minutes=5), SCHEDULER)

    def with_the_node_dead(backend):
        seen = observe(backend)
        nodes = [replace(node, ready=node.name not in attempt.nodes) for node in seen.nodes]
        return replace(seen, nodes=nodes, released_at={attempt.key: died_at})

    monkeypatch.setattr(SimulatedBackend, "observe", with_the_node_dead)
    world.clock.now = died_at + 3 * HOUR
    world.run_for(120, step=20)

    first, second = job.attempts.all()
    assert (first.outcome, first.ended_at, first.lost_s) == ("node_failed", died_at, 300)
    assert second.running_at


def test_a_replay_begins_with_the_oldest_change_that_the_server_still_has():
    def watch(_kind, since, **_):
        if int(since) < 7:
            raise classify_error(410, f"too old resource version: {since} (7)")
        return [("MODIFIED", {"metadata": {"resourceVersion": str(version)}}) for version in range(int(since) + 1, 20)]

    changes = replay_events(SimpleNamespace(watch=watch), PODS, "3", "10")

    assert [pod["metadata"]["resourceVersion"] for _, pod in changes] == ["8", "9", "10"]


def test_a_replay_that_keeps_failing_is_given_up():
    def watch(*_, **__):
        raise classify_error(500, "etcdserver: request timed out")

    mirror = Informer(SimpleNamespace(watch=watch, pages=lambda *_, **__: [([], "900")]), PODS)
    mirror._list()
    for _ in range(MAX_FAILED_REPLAYS - 1):
        with pytest.raises(ClusterUnavailable):
            mirror.catch_up("100")

    assert mirror.catch_up("100") == mirror.catch_up("100") == "100"
