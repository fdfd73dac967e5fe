"""The fleet map."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling.models import Node
from tenants.actions.fleet import save_cluster
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster


def api(world, client, path):
    return client.get(f"/api/v1/{path}", headers={"Authorization": f"Bearer {world.token('admin')}"}).json()


def test_the_map_shows_each_teams_gpus_and_takes_filters_from_the_url(world, visit, client):
    world.submit(gpus=3)
    world.run_for(5)
    Node.objects.filter(name="node-004").update(down_since=world.clock.now)
    admin = visit("admin")
    page = admin.open("/admin/map/")
    assert "GPUs in use 3 Of 32, on 4 nodes GPUs free 21" in page.part("totals")
    assert 'aria-label="train of vision, not measured: 3 GPUs. Free: 5 GPUs"' in page.html
    assert 'aria-label="Down"' in page.html

    def found(query):
        return [n for n in range(1, 5) if f"node-00{n}" in admin.open(f"/admin/map/lab/?{query}").part("map")]

    assert (found("tenant=vision"), found("state=free"), found("state=down&colour=use")) == ([1], [2, 3], [4])
    assert found("at=block-01/rack-02") == [3, 4]
    assert "has no node at" in admin.open("/admin/map/lab/?at=rack-02").text
    [_, rack] = api(world, client, "clusters/lab/map/?at=block-01")["parts"]
    assert (rack["at"], rack["free"], rack["closed"]) == ("block-01/rack-02", 8, {"down": 1})
    assert api(world, client, "clusters/lab/nodes/?q=001")[0]["holdings"][0]["devices"] == 3


def test_a_large_fleet_is_summarised_with_no_more_queries(world, visit):
    admin = visit("admin")

    def look():
        world.cycle()
        with CaptureQueriesContext(connection) as queries:
            return admin.open("/admin/map/lab/").part("map"), len(queries)

    _, few = look()
    save_cluster(Cluster.objects.get(), {"fleet": [{"model": "H100-80GB", "nodes": 200}]}, actor=COMMAND_LINE)
    shown, many = look()
    assert many == few
    assert "block-07 0 of 64 8 nodes, 8 wholly free" in shown
    assert "node-" not in shown


def test_maintenance_for_a_rack_spares_a_rack_of_the_same_name_in_another_block(world, visit):
    world.cycle()
    admin, url = visit("admin"), "/admin/maintenance/new/?cluster=lab&at=block-01/rack-01"
    assert admin.open(url).fields["nodes"] == ["rack-01"]
    Node.objects.filter(name="node-004").update(domains=["block-02", "rack-01"])
    page = admin.fill(url, {"ends_at": "2099-01-01T00:00", "reason": "Power"})
    assert "In maintenance: 2" in page.part("totals")
    assert "maintenance" not in admin.open("/admin/map/lab/nodes/node-004/").part("live").replace(
        "Plan maintenance", ""
    )


def test_the_nodes_reserved_for_a_gang_are_shown(make_scenario, visit):
    scenario = make_scenario(nodes=3, a=(8, 24), b=(0, 24))
    scenario.submit("A1", "1x8", time_limit="10h")
    scenario.submit("B1", "3x8")
    assert "No nodes are kept for it yet" in visit("admin").open("/admin/map/").part("gangs")
    scenario.skip_to(300)
    admin = visit("admin")
    shown = admin.open("/admin/map/").part("gangs")
    assert (
        "B1 of b, 24 GPUsNodes reserved 2 of its 3 nodes, in 1 rack, are empty. Time limits free its place in 5 h"
        in shown
    )
    assert "It is reserved for B1" in admin.open("/admin/map/lab/nodes/node-002/").text
