"""The limits on MIG and time slices that Fairway sets in Kueue's and Volcano's queues, on the real API server."""

from scheduling.models import Job
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.portal import NAMESPACE, with_queueing

SMALL, LARGE, SHARED = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb", "nvidia.com/gpu.shared"


def advertise(client, name, offered, replicas=1):
    node, labels = client.get("nodes", name), {"nvidia.com/gpu.count": "8", "nvidia.com/gpu.replicas": str(replicas)}
    client.patch("nodes", node, {"metadata": {"labels": labels}})
    amounts = {"nvidia.com/gpu": "0", **offered}
    client.patch("nodes", node, {"status": {"capacity": amounts, "allocatable": amounts}}, "status")


def backstop(client, queueing):
    if queueing == "volcano":
        (queue,) = client.list("queues", labels="fairway.internal/tenant=vision")
        return {name: int(most) for name, most in queue["spec"]["capability"].items()}
    (queue,) = client.list("clusterqueues", labels="fairway.internal/tenant=vision")
    (flavor,) = queue["spec"]["resourceGroups"][0]["flavors"]
    return {each["name"]: int(each["nominalQuota"]) + int(each["borrowingLimit"]) for each in flavor["resources"]}


@with_queueing("kueue", "volcano")
def test_a_queues_slice_limits_match_the_teams_gpu_limit_and_follow_the_layouts(portal, queueing):
    client = portal.client
    portal.change("vision", mig_profiles=["1g.10gb"])
    advertise(client, "node-0", {SMALL: "32", LARGE: "8"})
    advertise(client, "node-1", {SHARED: "32"}, replicas=4)
    bought = {"nvidia.com/gpu": 32, SMALL: 256, LARGE: 0, SHARED: 128}
    portal.tick_until(lambda: backstop(client, queueing) == bought, "the backstop")
    (quota,) = client.list("resourcequotas", NAMESPACE)
    assert {name: int(quota["spec"]["hard"][f"requests.{name}"]) for name in bought} == bought

    jobs = portal.submit(workers=2, gpus=1, mig="1g.10gb"), portal.submit(gpus=1, shared=True)
    for job, node in zip(jobs, ("node-0", "node-1"), strict=True):
        portal.wait_for(job, Job.State.RUNNING)
        assert {pod["spec"]["nodeName"] for pod in portal.pods(job)} == {node}
    if queueing == "kueue":
        greedy = manifest("Job", "greedy", NAMESPACE)
        greedy["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {SHARED: "2"}}
        portal.kubectl.create("jobs", greedy)
        assert "A second time slice buys no more" in portal.adopted("greedy").message

    portal.finish(jobs[1])
    advertise(client, "node-1", {SHARED: "0", "nvidia.com/gpu": "8"})
    portal.tick_until(lambda: SHARED not in backstop(client, queueing), "time slices to leave the backstop")
