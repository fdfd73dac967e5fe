"""Cordons and drains on the real API server."""

from scheduling.actions.fleet.cordons import cordon_nodes, uncordon_nodes
from scheduling.models import Cordon, Job, Node
from tenants.models import Pool
from tests.support.controlplane.portal import with_queueing


@with_queueing("native", "kueue")
def test_a_drain_moves_the_job_and_marks_the_node_unschedulable_if_rbac_allows(portal):
    job, admin = portal.submit(), portal.actor("admin")
    portal.wait_for(job, Job.State.RUNNING)
    [node] = job.attempts.get().nodes
    place = {"cluster": job.cluster.name, "nodes": [node]}

    def is_marked():
        return portal.client.get("nodes", node)["spec"].get("unschedulable")

    cordon_nodes(place | {"reason": "A fan", "drain": True}, actor=admin)
    portal.tick_until(lambda: job.attempts.filter(number=2).exclude(running_at=None), "the job to run elsewhere")
    first, second = job.attempts.all()
    job.refresh_from_db()
    assert (first.outcome, job.failures) == ("drained", 0)
    may_patch_nodes = job.cluster.queueing == "kueue"
    assert (bool(is_marked()), "rbac.layouts" in Cordon.objects.get().error) == (may_patch_nodes, not may_patch_nodes)
    assert second.nodes != [node]

    uncordon_nodes(place, actor=admin)
    portal.tick_until(lambda: not is_marked() and not Cordon.objects.exists(), "the mark to be lifted")


@with_queueing("kueue")
def test_lifting_a_pools_cordon_leaves_a_nodes_own_and_one_made_with_kubectl(portal):
    admin, pool = portal.actor("admin"), Pool.objects.first()
    portal.tick_until(lambda: Node.objects.in_pool(pool).count() > 2, "the nodes to be seen")
    own, by_kubectl, *_ = names = [node.name for node in Node.objects.in_pool(pool)]

    def marked():
        return {name for name in names if portal.client.get("nodes", name)["spec"].get("unschedulable")}

    def mark(name, value):
        portal.client.patch("nodes", portal.client.get("nodes", name), {"spec": {"unschedulable": value}})

    whole, one = ({"cluster": pool.cluster.name, "nodes": [name]} for name in (pool.name, own))
    mark(by_kubectl, True)
    cordon_nodes(whole | {"reason": "A switch"}, actor=admin)
    portal.tick_until(lambda: marked() == set(names), "the pool to be marked")
    cordon_nodes(one | {"reason": "Bad PSU"}, actor=admin)
    uncordon_nodes(whole, actor=admin)
    portal.tick_until(lambda: Cordon.objects.count() == 1, "the pool's cordon to go")
    assert marked() == {own, by_kubectl}

    uncordon_nodes(one, actor=admin)
    portal.tick_until(lambda: not Cordon.objects.exists(), "the node's cordon to go")
    assert marked() == {by_kubectl}
    mark(by_kubectl, None)
