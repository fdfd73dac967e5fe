"""Translating Fairway's quota tree into Kueue's Cohorts and ClusterQueues."""

from scheduling.manifests.desired import DesiredPool
from scheduling.manifests.names import POOL, TENANT
from scheduling.manifests.tenancy.kueue import kueue_manifests
from tests.support.builders.desired_state import H100, OWNER, department, team, tenancy


def render(desired):
    return list(kueue_manifests(desired, OWNER, "model"))


def quotas(desired):
    """Returns each tenant's nominal quota, borrowing limit and lending limit in h100. None is the pool's root."""
    found = {}
    for manifest in render(desired):
        labels = manifest["metadata"]["labels"]
        if manifest["kind"] in ("Cohort", "ClusterQueue") and labels.get(POOL) == "h100":
            quota = manifest["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
            found[labels.get(TENANT)] = tuple(map(quota.get, ("nominalQuota", "borrowingLimit", "lendingLimit")))
    return found


def test_each_gpu_of_the_pool_is_counted_once():
    desired = tenancy(
        department("research", 20, 28),
        team("vision", 8, 24, parent="research", lend_limit=2),
        team("speech", 4, 4, parent="research"),
        team("infra", 2, None),
    )
    assert quotas(desired) == {
        None: (10, None, None),
        "research": (8, 8, None),
        "vision": (8, 16, 2),
        "speech": (4, 0, None),
        "infra": (2, None, None),
    }


def test_a_department_without_a_quota_passes_its_teams_guarantees_up():
    desired = tenancy(department("org", 16), department("lab", parent="org"), team("vision", 10, 12, parent="lab"))
    assert quotas(desired) == {
        None: (16, None, None),
        "org": (6, None, None),
        "lab": (0, None, None),
        "vision": (10, 2, None),
    }


def test_inconsistent_quotas_never_become_ones_that_kueue_refuses():
    desired = tenancy(department("research", 4, 6), team("vision", 40, 30, parent="research", lend_limit=99))
    assert quotas(desired) == {None: (0, None, None), "research": (0, 0, None), "vision": (40, 0, 40)}


def test_a_branch_with_no_quota_in_a_pool_has_no_queue_there():
    desired = tenancy(
        department("research"), team("vision", parent="research", pool="t4"), pools=(H100, DesiredPool("t4", "T4", 8))
    )
    assert quotas(desired) == {None: (32, None, None)}


def test_names_that_join_to_the_same_text_give_distinct_objects():
    pools = tuple(DesiredPool(name, name, 8) for name in ("c", "b-c", "default", "intake"))
    teams = team("a-b", pool="c"), team("a", pool="b-c"), team("x", pool="default"), team("fairway", pool="intake")
    manifests = render(tenancy(*teams, department("pool"), team("y", parent="pool", pool="c"), pools=pools))
    addresses = [(m["kind"], m["metadata"].get("namespace"), m["metadata"]["name"]) for m in manifests]
    assert len(set(addresses)) == len(addresses)


def test_an_object_comes_after_its_cohort_or_queue():
    seen = set()
    for manifest in render(tenancy(team("vision", parent="lab"), department("lab", parent="org"), department("org"))):
        spec = manifest.get("spec", {})
        assert {spec[field] for field in ("parentName", "cohortName", "clusterQueue") if field in spec} <= seen
        seen.add(manifest["metadata"]["name"])
