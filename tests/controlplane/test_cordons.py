from scheduling.actions.cordons import cordon_nodes, uncordon_nodes
from scheduling.models import Cordon, Job
from tests.controlplane.portal import under


@under("native", "kueue")
def test_a_drain_moves_the_job_and_marks_the_node_if_fairway_may(portal):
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
