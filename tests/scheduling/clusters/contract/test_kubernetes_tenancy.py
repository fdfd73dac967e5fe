"""Namespaces, priorities and queues, against the real API server and Kueue's real schemas."""

import pytest

from scheduling.manifests.desired import DesiredPool, DesiredTier
from tests.support.backends import RealCluster
from tests.support.builders.desired_state import H100, OWNER, department, team, tenancy, workload
from tests.support.controlplane.client import KUEUE_CLUSTER_WIDE, POLICIES, is_true
from tests.support.waiting import eventually

OURS = f"fairway.internal/owner={OWNER}"
GUARDS = ("resourcequotas", "limitranges", "networkpolicies", "roles", "rolebindings")
KINDS = ("namespaces", "priorityclasses", *POLICIES, *GUARDS, "localqueues", *KUEUE_CLUSTER_WIDE)

RESEARCH = tenancy(
    department("research", 20, 28),
    team("vision", 8, 24, parent="research", lend_limit=2),
    team("speech", 4, 4, parent="research"),
)


@pytest.fixture
def cluster(request):
    return RealCluster(request, "kueue")


def of_tenant(cluster, plural, tenant):
    return cluster.client.list(plural, labels=f"fairway.internal/tenant={tenant},fairway.internal/pool")


def quota(obj):
    (resource,) = obj["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
    return {key: int(value) for key, value in resource.items() if key != "name"}


def versions(cluster):
    objects = [obj for plural in KINDS for obj in cluster.client.list(plural, labels=OURS)]
    return {obj["metadata"]["uid"]: obj["metadata"].get("generation") for obj in objects}


def test_quotas_become_a_linked_tree_of_kueue_objects(cluster):
    client = cluster.client
    assert cluster.backend.apply_tenancy(RESEARCH) == {}

    queue = client.get("clusterqueues", client.get("localqueues", "pool-h100", "team-vision")["spec"]["clusterQueue"])
    research = client.get("cohorts", queue["spec"]["cohortName"])
    root = client.get("cohorts", research["spec"]["parentName"])
    assert quota(queue) == {"nominalQuota": 8, "borrowingLimit": 16, "lendingLimit": 2}
    assert quota(research) == {"nominalQuota": 8, "borrowingLimit": 8}
    assert quota(root) == {"nominalQuota": 12}

    flavor = client.get("resourceflavors", queue["spec"]["resourceGroups"][0]["flavors"][0]["name"])
    assert flavor["spec"] == {"nodeLabels": {"nvidia.com/gpu.product": "H100-80GB"}}
    (check,) = queue["spec"]["admissionChecksStrategy"]["admissionChecks"]
    assert is_true(client.get("admissionchecks", check["name"]), "Active")
    intake = client.get("clusterqueues", client.get("localqueues", "default", "team-speech")["spec"]["clusterQueue"])
    assert intake["spec"]["resourceGroups"][0]["coveredResources"][:3] == ["pods", "cpu", "memory"]


def test_the_longest_names_are_accepted(cluster):
    name = "n" * 40
    desired = tenancy(team(name, pool=name), pools=(DesiredPool(name, "T4", 8),), tiers=(DesiredTier(name, 1),))
    assert cluster.backend.apply_tenancy(desired) == {}


def test_a_repeated_sync_writes_nothing_and_repairs_drift(cluster):
    cluster.backend.apply_tenancy(RESEARCH)
    before = versions(cluster)
    assert cluster.backend.preview(RESEARCH) == []
    cluster.backend.apply_tenancy(RESEARCH)
    assert versions(cluster) == before

    (queue,) = of_tenant(cluster, "clusterqueues", "speech")
    groups = queue["spec"]["resourceGroups"]
    groups[0]["flavors"][0]["resources"][0]["borrowingLimit"] = 999
    cluster.client.patch("clusterqueues", queue, {"spec": {"resourceGroups": groups}})
    cluster.backend.apply_tenancy(RESEARCH)
    assert quota(*of_tenant(cluster, "clusterqueues", "speech")) == {"nominalQuota": 4, "borrowingLimit": 0}


def test_a_tiers_priority_can_change_under_a_running_job(cluster):
    old, new = workload(cluster.nodes[0]), workload(cluster.nodes[1], key="j8-a1")
    running = cluster.start(old)
    assert cluster.backend.apply_tenancy(tenancy(team("vision"), tiers=(DesiredTier("training", 700),))) == {}
    cluster.start(new)

    assert cluster.run_of(old) == running
    specs = [cluster.pods(gang)[0]["spec"] for gang in (old, new)]
    assert [(spec["priority"], spec["preemptionPolicy"]) for spec in specs] == [(500, "Never"), (700, "Never")]
    assert [found["value"] for found in cluster.client.list("workloadpriorityclasses")] == [700]


def test_obsolete_objects_are_pruned_but_not_namespaces_or_other_peoples_objects(cluster):
    other = cluster.connect(owner="portal-2")
    assert other.apply_tenancy(tenancy(team("theirs"))) == {}
    cluster.backend.apply_tenancy(RESEARCH)

    assert cluster.backend.apply_tenancy(tenancy(pools=(), tiers=())) == {}
    kept = {
        plural: [obj for obj in cluster.client.list(plural, labels=OURS) if "deletionTimestamp" not in obj["metadata"]]
        for plural in KINDS
    }
    left = {plural: len(objects) for plural, objects in kept.items() if objects}
    shared = {"clusterqueues": 1, "resourceflavors": 1, "admissionchecks": 1}
    assert left == {"namespaces": 2, **dict.fromkeys(POLICIES, 3), **shared}
    assert len(of_tenant(cluster, "clusterqueues", "theirs")) == 1


def test_an_obsolete_queue_and_its_cohort_stay_while_work_runs_in_it(cluster):
    cluster.backend.apply_tenancy(RESEARCH)
    gang = workload(cluster.nodes[0], namespace="team-speech")
    cluster.start(gang)
    eventually(lambda: of_tenant(cluster, "clusterqueues", "speech")[0]["status"].get("reservingWorkloads"))

    def left():
        cluster.backend.apply_tenancy(tenancy(team("vision")))
        in_namespace = [plural for plural in GUARDS if cluster.client.list(plural, "team-speech", OURS)]
        return in_namespace, len(
            of_tenant(cluster, "clusterqueues", "speech") + of_tenant(cluster, "cohorts", "research")
        )

    assert left() == (["resourcequotas", "limitranges", "networkpolicies"], 2)
    cluster.backend.stop(gang.ref, 1)
    eventually(lambda: left() == ([], 0))


def test_a_foreign_namespace_is_its_teams_error_until_it_is_labelled_as_fairways(cluster):
    theirs = cluster.client.create("namespaces", {"metadata": {"name": "team-speech"}})
    errors = cluster.backend.apply_tenancy(RESEARCH)
    assert list(errors) == ["speech"]
    assert OURS in errors["speech"]
    assert cluster.client.get("namespaces", "team-speech") == theirs
    assert cluster.client.list("localqueues", "team-speech") == []

    cluster.client.patch("namespaces", theirs, {"metadata": {"labels": {"fairway.internal/owner": OWNER}}})
    assert cluster.backend.apply_tenancy(RESEARCH) == {}


def test_a_foreign_local_queue_is_its_teams_error_and_is_left_alone(cluster):
    queue = cluster.client.get("localqueues", "default", "team-vision")
    theirs = cluster.client.patch("localqueues", queue, {"metadata": {"labels": None}})
    errors = cluster.backend.apply_tenancy(RESEARCH)
    assert list(errors) == ["vision"]
    assert "LocalQueue team-vision/default" in errors["vision"]
    assert cluster.client.get("localqueues", "default", "team-vision")["metadata"]["uid"] == theirs["metadata"]["uid"]
    assert "labels" not in cluster.client.get("localqueues", "default", "team-vision")["metadata"]


def test_the_refusal_of_a_shared_object_is_every_tenants_error(cluster):
    too_high = tenancy(team("vision"), team("speech"), pools=(H100,), tiers=(DesiredTier("top", 2 * 10**9),))
    errors = cluster.backend.apply_tenancy(too_high)
    assert errors.keys() == {"vision", "speech"}
    assert "maximum allowed value" in errors["vision"]


def test_edits_to_limits_policies_roles_and_queues_are_reverted(cluster):
    client, wanted = cluster.client, tenancy(team("vision"))
    everyone = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "everyone"}
    edits = {
        "namespaces": {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}},
        "resourcequotas": {"spec": {"hard": {"requests.nvidia.com/gpu": "999"}}},
        "networkpolicies": {"spec": {"podSelector": {"matchLabels": {"guarded": "none"}}}},
        "validatingadmissionpolicies": {"spec": {"matchConditions": [{"name": "never", "expression": "false"}]}},
        "roles": {"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]},
        "rolebindings": {"subjects": [everyone]},
        "validatingadmissionpolicybindings": {"spec": {"validationActions": ["Warn"]}},
        "clusterqueues": {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}},
    }
    for plural, edit in edits.items():
        client.patch(
            plural, client.list(plural, labels=OURS + ",fairway.internal/pool" * (plural == "clusterqueues"))[0], edit
        )
    client.delete("limitranges", client.list("limitranges", labels=OURS)[0])

    changes = cluster.backend.preview(wanted)
    assert sorted(change.action for change in changes) == ["create", *["update"] * len(edits)]
    assert cluster.backend.apply_tenancy(wanted) == {}
    assert cluster.backend.preview(wanted) == []


def test_changing_from_kueue_to_native_queueing_prunes_kueues_objects(cluster):
    assert cluster.connect(queueing="native").apply_tenancy(tenancy(team("vision"))) == {}
    kept = ["namespaces", "priorityclasses", *POLICIES, *GUARDS]
    eventually(lambda: [plural for plural in KINDS if cluster.client.list(plural, labels=OURS)] == kept)
