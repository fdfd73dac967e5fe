"""Cordoning and draining nodes from the pages."""

import pytest

from scheduling.actions.fleet.cordons import uncordon_nodes
from scheduling.clusters.capabilities import PartitioningError
from scheduling.control.fleet.cordons import reconcile_cordons
from scheduling.control.lease import Lease
from scheduling.models import Cordon, Node
from scheduling.queries.fleet.pool_load import list_pool_loads
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.models import AuditEntry, Cluster
from tests.support.scenario import SAVES
from tests.support.world import cordon


def test_a_rack_is_cordoned_drained_and_reopened_in_the_pages(make_scenario, visit):
    scenario = make_scenario(nodes=2, per_rack=1, a=(16, 16))
    scenario.submit("A1", "1x4", "critical", **SAVES)
    admin, rack = visit("admin"), "?at=block-01/rack-01"
    assert "A1 a critical 4 GPUs Has 5 min to save" in admin.open(f"/admin/map/lab/cordon/{rack}").part("jobs")
    assert admin.press(f"/admin/map/lab/cordon/{rack}").problem("reason")

    admin.press(f"/admin/map/lab/cordon/{rack}", {"reason": "A fan"})
    scenario.submit("A2", "1x1")
    assert (scenario.notices(), scenario.runs("A2"), list_pool_loads()[0].free) == ([], [(0, None, [2])], 7)

    admin.press(f"/admin/map/lab/cordon/{rack}", {"reason": "A fan", "drain": ""})
    assert "node-001 Draining" in admin.open("/admin/map/lab/nodes/node-001/").text
    assert scenario.at(0.75).notices() == [(0.25, "A1", "drained")]
    assert scenario.runs("A1") == [(0, 0.5, [1]), (0.5, None, [2])]
    assert (scenario.attempts("A1")[0].lost_s, scenario.job("A1").failures) == (0, 0)
    assert "node-001 Drained" in admin.open("/admin/map/lab/nodes/node-001/").text

    for _ in range(2):
        admin.press(f"/admin/map/lab/uncordon/{rack}")
    scenario.submit("A3", "1x8")
    assert (scenario.runs("A3")[0][2], Cordon.objects.count()) == ([1], 0)
    actions = AuditEntry.objects.filter(action__startswith="node.").order_by("pk").values_list("action", flat=True)
    assert list(actions) == ["node.cordon", "node.drain", "node.uncordon"]


def test_a_cordon_still_holds_when_its_node_leaves_and_returns(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    cordon("h100")
    Node.objects.all().delete()
    scenario.submit("A1", "1x1")
    assert (Node.objects.count(), scenario.job("A1").state) == (1, "waiting")


def test_an_invalid_cordon_is_refused(make_scenario):
    make_scenario(nodes=1, a=(8, 8))
    for nodes, problem in (([], "at least 1"), (["node-01"], "Did you mean node-001")):
        with pytest.raises(Invalid, match=problem):
            cordon(*nodes)
    Cluster.objects.update(mode="observe")
    with pytest.raises(Invalid, match="only observes"):
        cordon("node-001")


def test_a_cluster_that_refuses_to_cordon_a_node_is_asked_once_and_the_admin_is_told(make_scenario, visit):
    class Refusing:
        calls = 0

        def cordon(self, node):
            self.calls += 1
            raise PartitioningError("No right to patch nodes.")

    make_scenario(nodes=1, a=(8, 8))
    cordon("node-001")
    Cluster.objects.update(backend="kubernetes")
    cluster, partitioner = Cluster.objects.get(), Refusing()
    lease = Lease.take(cluster.pk)
    for _ in range(2):
        reconcile_cordons(cluster, partitioner, lease)
    assert partitioner.calls == 1
    assert "No right to patch nodes." in visit("admin").open("/admin/map/lab/nodes/node-001/").part("cordon")
    uncordon_nodes({"cluster": "lab", "nodes": ["node-001"]}, actor=COMMAND_LINE)
    reconcile_cordons(cluster, partitioner, lease)
    assert not Cordon.objects.exists()
