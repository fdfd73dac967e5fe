"""The main path of a job: from the portal's actions, through the Celery tasks, to a real control plane."""

import pytest

from scheduling.models import ClusterStatus, Job
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.models import Tier
from tests.support.controlplane.fleet import RACK_LABEL, environment
from tests.support.controlplane.portal import with_queueing
from tests.support.waiting import eventually
from tests.support.world import SAVES_ON_NOTICE

NOTICE = "fairway.internal/notice"


def kueue_quota(client, tenant):
    (queue,) = client.list("clusterqueues", labels=f"fairway.internal/tenant={tenant}")
    (quota,) = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
    return int(quota["nominalQuota"]), int(quota["borrowingLimit"])


@with_queueing("kueue")
def test_an_approved_quota_appears_in_kueue(portal):
    client = portal.client
    asked = {"pool": "h100", "guaranteed": 8, "limit": 8, "reason": "A deadline"}
    request = request_quota(portal.tenant("vision"), asked, actor=portal.actor("lead"))
    portal.tick()
    assert kueue_quota(client, "vision") == (8, 24)

    approve_request(request, {"guaranteed": 4, "note": "Half for now"}, actor=portal.actor("admin"))
    portal.tick()
    assert kueue_quota(client, "vision") == (12, 24)
    cohorts = [cohort["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0] for cohort in client.list("cohorts")]
    assert sum(int(cohort["nominalQuota"]) for cohort in cohorts) == 32 - 12 - 16


@with_queueing("native", "kueue", "volcano")
def test_a_gang_is_bound_to_its_planned_nodes_by_rank(portal):
    job = portal.submit(workers=6, gpus=2)
    portal.wait_for(job, Job.State.RUNNING)
    planned = job.attempts.get().nodes
    assert [pod["spec"]["nodeName"] for pod in portal.pods(job)] == planned
    assert len({portal.client.get("nodes", node)["metadata"]["labels"][RACK_LABEL] for node in planned}) == 1

    portal.finish(job)
    portal.tick_until(lambda: not portal.client.list("jobs") and not portal.pods(job), "the Job to be removed")


@with_queueing("native", "kueue", "volcano")
def test_a_borrower_checkpoints_is_preempted_by_the_owner_and_resumes(portal):
    kubelet = portal.kubelet
    kubelet.exit_code_on_sigterm = 0  # which must not read as success
    portal.fleet.add_claim(portal.tenant("vision").namespace, "checkpoints")
    borrower = portal.submit(workers=4, **SAVES_ON_NOTICE)
    portal.wait_for(borrower, Job.State.RUNNING)

    owner = portal.submit("neighbour", workers=2)
    portal.tick_until(
        lambda: all(NOTICE in pod["metadata"].get("annotations", {}) for pod in portal.pods(borrower)), "notice"
    )
    pods = portal.pods(borrower)
    assert ["deletionTimestamp" in pod["metadata"] for pod in pods] == [False] * 4

    kubelet.hold(*pods)
    portal.report_from(pods[0], {"path": "/ckpt/step-1200", "step": 1200})
    portal.tick_until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in portal.pods(borrower)), "SIGTERM")
    portal.tick()
    assert not owner.attempts.exists()  # terminating pods still hold the GPUs

    kubelet.release(*pods)
    portal.wait_for(owner, Job.State.RUNNING)
    portal.wait_for(borrower, Job.State.WAITING)
    stopped = borrower.attempts.get()
    assert (stopped.outcome, stopped.reason, stopped.stopped_for, stopped.lost_s) == ("preempted", "reclaim", owner, 0)
    assert portal.pods(borrower) == []

    portal.finish(owner)
    portal.wait_for(borrower, Job.State.RUNNING)
    names = ("FAIRWAY_ATTEMPT", "FAIRWAY_RESUME_FROM", "FAIRWAY_RESUME_STEP")
    resumed = [tuple(map(environment(pod).get, names)) for pod in portal.pods(borrower)]
    assert resumed == [("2", "/ckpt/step-1200", "1200")] * 4


@pytest.mark.slow
@with_queueing("native", "kueue", "volcano")
def test_an_elastic_job_is_launched_at_each_attempts_size(portal):
    def restart_on(workers):
        # With no time of a last periodic cycle, the next is one, and only those grow jobs.
        portal.tick_until(lambda: ClusterStatus.objects.update(swept_at=None) and live.exclude(outcome=""), "notice")
        portal.report_from(portal.pods(job)[0], {"path": f"/ckpt/before-{workers}"})
        attempt = portal.tick_until(live.filter(outcome="").exclude(running_at=None).first, "a new attempt")
        portal.tick_until(lambda: len(portal.pods(job)) == workers, "the earlier pods to go")
        assert [pod["spec"]["nodeName"] for pod in portal.pods(job)] == attempt.nodes
        told = {(each["PET_NNODES"], each["FAIRWAY_RESUME_FROM"]) for each in map(environment, portal.pods(job))}
        assert told == {(str(workers), f"/ckpt/before-{workers}")}

    Tier.objects.update(min_run_s=0)
    set_quota(portal.tenant("speech"), portal.pool(), {"guaranteed": 24, "limit": 32}, actor=COMMAND_LINE)
    portal.fleet.add_claim(portal.tenant("vision").namespace, "checkpoints")
    job = portal.submit(workers=4, min_workers=1, **SAVES_ON_NOTICE)
    live = job.attempts.live()
    portal.wait_for(job, Job.State.RUNNING)

    owner = portal.submit("neighbour", workers=3)
    restart_on(1)
    portal.wait_for(owner, Job.State.RUNNING)
    portal.finish(owner)
    restart_on(4)
    portal.finish(job)

    assert list(job.attempts.values_list("gpus", "outcome")) == [(32, "preempted"), (8, "resized"), (32, "succeeded")]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_that_exits_0_when_it_is_evicted_has_not_finished(portal, workers):
    portal.kubelet.exit_code_on_sigterm = 0
    portal.change("vision", drain_protected=0)
    job = portal.submit(workers=workers)
    portal.wait_for(job, Job.State.RUNNING)

    portal.fleet.evict(portal.pods(job)[0])  # and it is gone before the portal looks
    eventually(lambda: len(portal.pods(job)) == workers - 1)

    portal.tick_until(lambda: job.attempts.filter(number=2).exclude(running_at=None), "a second attempt")
    assert [attempt.outcome for attempt in job.attempts.all()] == ["evicted", ""]
