"""DCGM's readings name pods, which are matched to jobs through the API server."""

from scheduling import tasks
from scheduling.models import GpuUse, Job
from tenants.actions.fleet import save_cluster
from tenants.actor import COMMAND_LINE
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.http_servers import gauge, matrix, stub_server
from tests.support.telemetry import QUERY
from tests.support.waiting import eventually


@with_queueing("kueue")
def test_readings_reach_portal_and_kubectl_jobs_and_a_gpu_fault_restarts_only_its_job(portal):
    own = portal.submit(gpus=8)
    portal.create("Job", "by-hand", workers=1, gpus=8)
    adopted = portal.adopted("by-hand")
    gauges, nodes = [], {}
    for job, percent in ((own, 90), (adopted, 0)):
        portal.wait_for(job, Job.State.RUNNING)
        [pod] = eventually(lambda job=job: portal.pods(job))
        nodes[job], name = pod["spec"]["nodeName"], pod["metadata"]["name"]
        gauges += [gauge("DEV_GPU_UTIL", percent, nodes[job], index, (NAMESPACE, name)) for index in range(8)]

    with stub_server() as prometheus:
        prometheus.pages[QUERY] = matrix([*gauges, gauge("DEV_XID_ERRORS", 79, nodes[own], 0)])
        save_cluster(portal.cluster, {"prometheus_url": prometheus.url}, actor=COMMAND_LINE)
        tasks.sample.delay(portal.cluster.pk)

    measured = {use.attempt.job: (round(use.busy, 2), use.is_idle) for use in GpuUse.objects.all()}
    assert measured == {own: (0.9, False), adopted: (0, True)}
    second = portal.tick_until(own.attempts.filter(number=2, running_at__isnull=False).first, "the restart")
    assert (second.nodes != [nodes[own]], adopted.attempts.get().outcome) == (True, "")
