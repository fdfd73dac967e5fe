"""Which resources a cluster's queues must cover, given its pools and nodes."""

from django.utils import timezone

from scheduling.control.tenants.tenancy import load_desired_tenancy
from tenants.models import Cluster


def test_queues_cover_what_pools_give_and_what_nodes_offer(make_scenario):
    make_scenario(nodes=2, a=(8, 16)).settle()
    cluster = Cluster.objects.get()
    cluster.queueing = "kueue"
    sidecar = {"name": "daemon", "resources": {"limits": {"example.com/nic": 1}}}
    cluster.pools.update(per_gpu={"rdma/ib": "1"}, pod={"spec": {"initContainers": [sidecar]}})
    cluster.nodes.filter(pk=cluster.nodes.first().pk).update(resources={"hugepages-32Mi": 2**30, "rdma/ib": 8})
    covered = load_desired_tenancy(cluster, timezone.now()).resources
    assert covered == ("example.com/nic", "rdma/ib", "ephemeral-storage", "hugepages-32Mi")
