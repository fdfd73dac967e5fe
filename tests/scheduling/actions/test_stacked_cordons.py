"""A node with several cordons, faults or maintenance windows reopens only when the last of them has ended."""

from datetime import timedelta

from scheduling.actions.fleet.node_health import report_fault
from scheduling.control.fleet.cordons import reconcile_cordons
from scheduling.control.lease import Lease
from scheduling.models import Cordon, GpuFault, Node
from tenants.models import Cluster
from tests.support.api_client import Api
from tests.support.world import cordon

RACK, PSU = "?at=block-01/rack-01", "Bad PSU, do not reopen"


def lift(api, *names):
    answer = api.post("cordons/lift/", {"cluster": "lab", "nodes": names}).json
    return answer["nodes"], [(each["node"], each["cause"]) for each in answer["still_closed"]]


def test_uncordoning_a_rack_leaves_a_nodes_own_cordon(make_scenario, visit):
    scenario, admin = make_scenario(nodes=2, per_rack=2, a=(16, 16)), visit("admin")
    admin.press("/admin/map/lab/cordon/?node=node-001", {"reason": PSU})
    admin.press(f"/admin/map/lab/cordon/{RACK}", {"reason": "A switch", "drain": ""})
    listed = admin.open("/admin/cordons/").part("cordons")
    assert f"node-001 in lab {PSU} admin" in listed
    assert "rack-01 in lab 2 nodes A switch Drain admin" in listed

    reopened = admin.press(f"/admin/map/lab/uncordon/{RACK}")
    assert f"node-001 is still closed by the cordon of node-001 by admin, “{PSU}”." in reopened.text
    scenario.submit("A1", "2x8")
    assert scenario.job("A1").state == "waiting"

    address = f"/admin/cordons/{Cordon.objects.get().pk}/lift/"
    admin.press(address)
    assert "lifted already" in admin.press(address).text
    assert scenario.at(1).runs("A1")[0][2] == [1, 2]


def test_a_nodes_page_lifts_one_cordon_at_a_time_and_only_there(make_scenario, visit):
    make_scenario(nodes=2, per_rack=2, a=(16, 16))
    [of_rack, _], _, _ = cordon("rack-01"), cordon("node-001", reason=PSU), cordon("node-001", reason="A cable")
    admin = visit("admin")
    assert PSU in admin.press("/admin/map/lab/uncordon/?node=node-001").part("effects")
    admin.press(f"/admin/cordons/{Cordon.objects.get(reason='A cable').pk}/lift/?here")
    page = admin.press(f"/admin/cordons/{of_rack.pk}/lift/?here")
    assert PSU in page.part("cordon")
    assert set(Cordon.objects.in_force().values_list("node", "reason")) == {("node-001", PSU), ("node-002", "A fan")}


def test_the_api_lifts_what_was_named_and_says_what_still_closes_a_node(make_scenario, visit):
    scenario = make_scenario(nodes=4, per_rack=2, a=(16, 16))
    scenario.cluster.cordoned.add("node-002")
    scenario.at(1)
    api = Api(scenario.world.token("admin"))
    cordon("rack-01"), cordon("node-001", reason=PSU), cordon("rack-02")

    assert lift(api, "node-001") == (["node-001"], [("node-001", "cordon")])
    assert lift(api, "rack-01") == (["node-001", "node-002"], [("node-002", "kubectl")])
    assert "node-002" in visit("admin").open("/admin/cordons/").part("kubectl")
    assert lift(api, "node-003") == (["node-003"], [])
    assert lift(api, "h100") == ([], [("node-002", "kubectl"), ("node-004", "cordon")])
    [left] = api.get("cordons/").json["results"]
    assert api.post(f"cordons/{left['id']}/lift/").json == {"nodes": ["node-004"], "still_closed": []}


def test_the_end_of_maintenance_or_of_a_fault_lifts_no_cordon(make_scenario, visit):
    scenario, admin = make_scenario(nodes=1, a=(8, 8)), visit("admin")
    cordon("node-001", reason=PSU)
    window = {"cluster": "lab", "ends_at": (scenario.clock.now + timedelta(days=1)).isoformat(), "reason": "Power"}
    planned = Api(scenario.world.token("admin")).post("maintenance/", window).json
    report_fault(Node.objects.get(), "GPU-1", 79, scenario.clock.now)

    ended = admin.confirm(f"/admin/maintenance/{planned['id']}/end/").text
    assert PSU in ended
    assert "still closed by a GPU fault" in ended
    assert PSU in admin.confirm(f"/admin/gpu-faults/{GpuFault.objects.get().pk}/clear/").text
    scenario.submit("A1", "1x1")
    assert scenario.job("A1").state == "waiting"


def test_the_node_stays_cordoned_in_the_cluster_until_its_last_cordon_is_lifted(make_scenario):
    class Marks(list):
        def cordon(self, node):
            self.append("on")
            Node.objects.update(cordoned=True)

        def uncordon(self, node):
            self.append("off")

    scenario, marks = make_scenario(nodes=1, a=(8, 8)), Marks()
    api = Api(scenario.world.token("admin"))
    Cluster.objects.update(backend="kubernetes")
    cluster = Cluster.objects.get()
    lease = Lease.take(cluster.pk)

    def settled():
        for _ in range(2):
            reconcile_cordons(cluster, marks, lease)
        return marks

    cordon("rack-01")
    assert settled() == ["on"]
    cordon("node-001", reason=PSU)
    assert lift(api, "rack-01") == (["node-001"], [("node-001", "cordon")])
    assert settled() == ["on"]
    Node.objects.update(recut="draining")
    assert lift(api, "node-001") == (["node-001"], [("node-001", "layout")])
    assert settled() == ["on"]
    Node.objects.update(recut="")
    assert (settled(), Cordon.objects.count()) == (["on", "off"], 0)
