"""What a fatal XID does to its node and to the jobs there."""

from scheduling.models import GpuFault, Node
from tenants.models import AuditEntry
from tests.support.http_servers import gauge
from tests.support.world import SAVES_ON_NOTICE


def closed():
    return [node.name for node in Node.objects.all() if not node.is_schedulable]


def test_a_fatal_xid_closes_the_node_and_restarts_the_whole_gang_elsewhere(site, visit):
    job = site.start(workers=2, env={"SIMULATED_XID": "79"}, **SAVES_ON_NOTICE)
    harmless = site.start("neighbour", env={"SIMULATED_XID": "13"})
    site.sample(2)
    site.cycle(times=4)

    first, second = job.attempts.all()
    assert (first.outcome, first.lost_s, closed()) == ("gpu_fault", 120, [first.nodes[0]])
    assert first.nodes[0] not in second.nodes
    assert (site.state(job), job.failures, harmless.attempts.count()) == ("running", 0, 1)
    assert "fallen off the bus" in visit("admin").open("/").part(f"fault-{GpuFault.objects.get().pk}")
    assert "XID" not in visit("neighbour").open("/").text
    assert AuditEntry.objects.get(action="node.fault").target == first.nodes[0]


def test_a_job_on_the_nodes_other_gpus_may_save_first(site):
    hit, beside = site.start(gpus=2, **SAVES_ON_NOTICE), site.start(gpus=2, **SAVES_ON_NOTICE)
    [node] = hit.attempts.get().nodes
    site.show([*site.gauges(hit, 50)[1:], *site.gauges(beside, 50), gauge("DEV_XID_ERRORS", 79, node, "fallen")])
    site.sample()

    stops = [(attempt.outcome, bool(attempt.signalled_at)) for job in (hit, beside) for attempt in job.attempts.all()]
    assert stops == [("gpu_fault", True), ("drained", False)]


def test_a_cleared_fault_returns_only_after_its_gauge_has_been_reset(site):
    admin, working = site.api("admin"), gauge("DEV_GPU_UTIL", 0, "node-002", 3)
    failing = [working, gauge("DEV_XID_ERRORS", 48, "node-002", 3)]
    site.show(failing)
    site.sample(2)
    site.show([working])
    site.sample(2)
    [fault] = admin.get("gpu-faults/").results
    assert (fault["node"], fault["xid"], closed()) == ("node-002", 48, ["node-002"])

    site.show(failing)
    admin.post(f"gpu-faults/{fault['id']}/clear/")
    for gauges in (failing, [], [gauge("DEV_GPU_UTIL", 0, "node-001", 0)], failing):
        site.show(gauges)
        site.sample(2)
        assert closed() == []
    assert AuditEntry.objects.get(action="node.clear_fault").actor == "admin"

    for gauges in ([working], failing):
        site.show(gauges)
        site.sample(2)
    assert closed() == ["node-002"]
