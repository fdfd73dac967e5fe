"""The contract of `Backend`, run against the simulated cluster and against a real API server under each queueing."""

from datetime import UTC, datetime

import pytest

from scheduling.clusters.base import Phase
from scheduling.manifests.desired import Notice
from tests.support.backends import RealCluster, SimulatedCluster, exiting_with
from tests.support.builders.desired_state import role, team, tenancy, workload

NOTICE = Notice("reclaim", datetime(2100, 1, 1, tzinfo=UTC))


@pytest.fixture(params=["simulated", "native", "kueue", "volcano"])
def cluster(request):
    return SimulatedCluster() if request.param == "simulated" else RealCluster(request, request.param, watch=True)


def test_an_idle_cluster_shows_its_nodes_and_racks(cluster):
    observation = cluster.backend.observe()
    assert sorted(node.name for node in observation.nodes) == sorted(cluster.nodes)
    assert {(node.model, node.gpus, node.ready, node.external_gpus) for node in observation.nodes} == {
        ("H100-80GB", 8, True, 0)
    }
    assert len({node.domains for node in observation.nodes}) == 2
    assert observation.runs == {}


def test_a_gang_runs_on_its_nodes_and_succeeds(cluster):
    gang = workload(*cluster.nodes[1:3], env=exiting_with(0))
    run = cluster.start(gang)
    assert (run.ref, run.occupied, run.noticed, run.finished_at) == (gang.ref, set(gang.nodes), False, None)
    assert not any(node.external_gpus for node in cluster.backend.observe().nodes)

    cluster.finish(gang)
    run = cluster.wait_for_phase(gang, Phase.SUCCEEDED)
    assert run.occupied == set()
    assert run.finished_at.tzinfo

    cluster.backend.stop(gang.ref, 0)
    cluster.wait_until_gone(gang)


def test_a_failed_worker_fails_the_gang(cluster):
    gang = workload(*cluster.nodes[:2], env=exiting_with(3))
    cluster.start(gang)
    cluster.say(gang, "Exit code 3.\n")
    cluster.finish(gang)
    run = cluster.wait_for_phase(gang, Phase.FAILED)
    assert run.message == "Worker 0 exited with code 3."
    assert run.finished_at.tzinfo
    first = cluster.backend.logs(gang.ref)[0]
    assert (first.rank, first.failed, first.text.splitlines()[-1]) == (0, True, "Exit code 3.")

    cluster.backend.stop(gang.ref, 30)
    cluster.wait_until_gone(gang)


def test_a_job_of_several_roles_succeeds_once_its_awaited_role_has(cluster):
    a, b, c, _ = cluster.nodes
    roles = [role("trainer", a, b, env=exiting_with(0)), role("head", c, gpus=0, is_awaited=False)]
    gang = workload(roles=roles)
    assert cluster.backend.check(gang) == ""
    assert cluster.start(gang).occupied == {a, b, c}

    cluster.finish(workload(roles=roles[:1]))
    cluster.wait_for_phase(gang, Phase.SUCCEEDED)
    cluster.backend.stop(gang.ref, 30)
    cluster.wait_until_gone(gang)


def test_a_notice_does_not_stop_a_run_and_a_stop_spares_its_neighbour(cluster):
    victim, neighbour = workload(*cluster.nodes[:2]), workload(cluster.nodes[0], key="j8-a1", job_id=8)
    cluster.start(victim)
    cluster.start(neighbour)

    cluster.backend.give_notice(victim.ref, NOTICE)
    run = cluster.run_of(victim)
    assert (run.phase, run.noticed) == (Phase.RUNNING, True)

    cluster.backend.stop(victim.ref, 30)
    cluster.wait_until_gone(victim)
    run = cluster.run_of(neighbour)
    assert (run.phase, run.noticed, run.occupied) == (Phase.RUNNING, False, {cluster.nodes[0]})


def test_a_run_can_be_stopped_before_it_has_started(cluster):
    gang = workload(*cluster.nodes[:2])
    cluster.backend.launch(gang)
    assert cluster.run_of(gang).ref == gang.ref
    cluster.backend.stop(gang.ref, 30)
    cluster.wait_until_gone(gang)


def test_every_call_is_idempotent(cluster):
    backend, gang = cluster.backend, workload(*cluster.nodes[:2])
    running = cluster.start(gang)
    assert backend.apply_tenancy(tenancy(team("vision"))) == {}
    assert backend.preview(tenancy(team("vision"))) in ([], ())
    backend.launch(gang)
    assert backend.observe().runs == {gang.ref.key: running}
    assert backend.recheck(gang.ref) == running

    for _ in range(2):
        backend.give_notice(gang.ref, NOTICE)
    for _ in range(2):
        backend.stop(gang.ref, 30)
    cluster.wait_until_gone(gang)
    backend.give_notice(gang.ref, NOTICE)
    backend.stop(gang.ref, 30)
    assert (backend.observe().runs, backend.recheck(gang.ref), list(backend.logs(gang.ref))) == ({}, None, [])


def test_handing_the_cluster_back_stops_no_run(cluster):
    gang = workload(*cluster.nodes[:2], env=exiting_with(0))
    running = cluster.start(gang)
    for _ in range(2):
        cluster.backend.hand_back()
    assert cluster.run_of(gang) == running
    cluster.finish(gang)
    cluster.wait_for_phase(gang, Phase.SUCCEEDED)
