"""Volcano's objects against its real schemas, and a stand-in for its scheduler and its rules for Queues."""

import pytest

from scheduling.manifests.desired import DesiredPool, DesiredTenant, PoolShare
from tests.support.backends import RealCluster
from tests.support.builders.desired_state import H100, department, team, tenancy, workload
from tests.support.controlplane.fleet import RACK_LABEL

GPU = "nvidia.com/gpu"


@pytest.fixture
def cluster(request):
    return RealCluster(request, "volcano")


def queues(cluster):
    """Returns each tenant's parent, guarantee, deserved and capability."""
    ours = cluster.client.list("queues", labels="fairway.internal/tenant")
    tenant_of = {queue["metadata"]["name"]: queue["metadata"]["labels"]["fairway.internal/tenant"] for queue in ours}
    return {
        tenant_of[queue["metadata"]["name"]]: (
            tenant_of.get(spec["parent"], spec["parent"]),
            *(int(figure[GPU]) for figure in (spec["guarantee"]["resource"], spec["deserved"], spec["capability"])),
        )
        for queue in ours
        if not (spec := queue["spec"])["reclaimable"]
    }


def research(total, limit, **teams):
    members = (team(name, guaranteed, 32, parent="research") for name, guaranteed in teams.items())
    return tenancy(department("research", total, limit), *members)


def test_quotas_become_a_tree_of_queues_summed_over_the_pools(cluster):
    shares = {"h100": PoolShare(4, 4), "a100": PoolShare(2, None)}
    wanted = tenancy(
        department("research", 20, 28),
        team("vision", 8, 32, parent="research", lend_limit=2),
        DesiredTenant("speech", None, "team-speech", shares),
        pools=(H100, DesiredPool("a100", "A100", 16)),
    )
    assert cluster.backend.apply_tenancy(wanted) == {}
    assert queues(cluster) == {
        "research": ("root", 6, 20, 28),
        "vision": ("research", 6, 8, 28),
        "speech": ("root", 0, 6, 20),
    }


def test_any_change_of_the_tree_is_made_in_an_order_that_volcano_accepts(cluster):
    steps = [
        research(24, 32, vision=8, speech=16),
        research(24, 32, vision=16, speech=8),
        research(6, 8, vision=4, speech=2),
        research(6, 8, robots=6),
    ]
    for wanted in steps:
        assert cluster.backend.apply_tenancy(wanted) == {}
        assert cluster.backend.preview(wanted) == []
    assert cluster.backend.apply_tenancy(tenancy()) == {}
    assert sorted(queue["metadata"]["name"] for queue in cluster.client.list("queues")) == ["default", "root"]


def test_the_topology_becomes_hypernodes_that_follow_the_nodes(cluster):
    backend = cluster.connect(topology_labels=("example.com/block", RACK_LABEL))
    places = (("b1", "r1"), ("b1", "r2"), ("b2", "r1"), ("", "r9"))

    def tiers(domains):
        assert backend.apply_tenancy(tenancy(domains=domains)) == {}
        found = cluster.client.list("hypernodes")
        return sorted((node["spec"]["tier"], len(node["spec"]["members"])) for node in found), found

    shape, found = tiers(places)
    assert shape == [(1, 1), (1, 1), (1, 1), (2, 1), (2, 2)]
    selectors = [member["selector"] for node in found for member in node["spec"]["members"]]
    assert {"labelMatch": {"matchLabels": {"example.com/block": "b2", RACK_LABEL: "r1"}}} in selectors
    racks = {node["metadata"]["name"] for node in found if node["spec"]["tier"] == 1}
    assert {selector["exactMatch"]["name"] for selector in selectors if "exactMatch" in selector} == racks
    assert tiers(places[:1])[0] == [(1, 1), (2, 1)]


def test_a_gang_is_one_pod_group_in_its_teams_queue(cluster):
    gang = workload(*cluster.nodes[:3])
    cluster.start(gang)
    (group,) = cluster.client.list("podgroups")
    (queue,) = cluster.client.list("queues", labels="fairway.internal/tenant=vision")
    assert (group["spec"]["queue"], group["spec"]["minMember"]) == (queue["metadata"]["name"], 3)
    assert "networkTopology" not in group["spec"]
    joined = {
        (pod["spec"]["schedulerName"], pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"])
        for pod in cluster.pods(gang)
    }
    assert joined == {("volcano", group["metadata"]["name"])}


def test_volcano_holds_a_gang_that_exceeds_its_queues_capability(cluster):
    assert (
        cluster.backend.apply_tenancy(tenancy(department("research", 2, 2), team("vision", 2, parent="research"))) == {}
    )
    gang = workload(*cluster.nodes[:2])
    run = cluster.launch_until(gang, lambda run: "quota insufficient" in run.message)
    assert run.occupied == set()
