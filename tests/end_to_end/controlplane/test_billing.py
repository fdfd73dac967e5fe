"""An attempt is billed by its pods' own times, whatever the portal or a node was doing meanwhile."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.control.jobs.attempt_status import NODE_RECOVERY
from scheduling.models import Job
from tests.support.waiting import eventually

State, ROUNDING = Job.State, timedelta(seconds=1)


def test_a_restarted_worker_ends_the_attempt_when_its_pods_were_deleted(portal):
    job = portal.submit()
    portal.wait_for(job, State.RUNNING)
    portal.restart_worker()
    before = datetime.now(UTC)
    portal.client.delete("jobs", portal.client.list("jobs")[0], propagationPolicy="Background")
    eventually(lambda: not portal.client.list("pods"), "its pod to go")
    after = datetime.now(UTC)
    time.sleep(1.5 * ROUNDING.total_seconds())

    assert before <= portal.tick_until(lambda: job.attempts.get().ended_at, "its end") <= after + ROUNDING


@pytest.mark.parametrize("comes_back", [False, True])
def test_time_on_an_unreachable_node_is_billed_only_if_the_node_comes_back(portal, monkeypatch, comes_back):
    job, real_now = portal.submit(), timezone.now
    portal.wait_for(job, State.RUNNING)
    (node,) = job.attempts.get().nodes
    portal.kubelet.set_ready(node, False)
    portal.tick_until(portal.cluster.nodes.exclude(down_since=None).exists, "the node to be down")
    silent_at = datetime.now(UTC)
    if comes_back:
        portal.kubelet.set_ready(node, True)
        portal.tick_until(lambda: not portal.cluster.nodes.exclude(down_since=None), "the node to be back")
        time.sleep(ROUNDING.total_seconds())
        cancel_job(job, actor=portal.actor("member"))
    else:
        monkeypatch.setattr(timezone, "now", lambda: real_now() + NODE_RECOVERY)

    ended_at = portal.tick_until(lambda: job.attempts.get(number=1).ended_at, "its end")
    assert (ended_at > silent_at) == comes_back
