"""Translating the queue, priority, scheduler and topology fields that a manifest has for another queueing system."""

import pytest

from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.formats.labels import REQUIRED
from tenants.models import Tier
from tests.support.builders.job_manifests import QUEUE, as_text, batch_job, draft, notes, refusal
from tests.support.controlplane.operator_jobs import operator_job

RACK, BLOCK, ZONE = "fairway.internal/rack", "fairway.internal/block", "topology.kubernetes.io/zone"
KUEUE = "kueue.x-k8s.io/"


@pytest.fixture
def two_pools(world):
    fleet = [
        {"model": "H100-80GB", "nodes": 4, "nodes_per_rack": 2},
        {"model": "L4", "nodes": 1},
        {"model": "T4", "nodes": 1},
    ]
    platform = {
        "clusters": [{"name": "lab", "fleet": fleet}],
        "pools": [{"name": model.lower(), "cluster": "lab", "model": model} for model in ("L4", "T4")],
        "tenants": [
            {"name": "vision", "quotas": {"l4": {"guaranteed": 1}}},
            {"name": "speech", "members": {"member": "member"}},
        ],
    }
    apply_platform(platform, actor=COMMAND_LINE)
    return world


def test_a_queue_picks_one_of_the_teams_pools_or_is_ignored(two_pools):
    def pools(queue, **options):
        job = draft(two_pools, batch_job(metadata={"labels": {QUEUE: queue}}), tenant="vision", strict=True, **options)
        assert QUEUE not in str((job.manifest, job.labels, job.roles))
        return job.pools, notes(job)["queue-name"]

    assert pools("l4") == pools("pool-l4") == (["l4"], "It picks the pool l4.")
    assert (
        pools("user-queue") == pools("t4") == (["h100", "l4"], "Not carried over: the team has no pool of that name.")
    )
    assert pools("l4", pool="h100") == (["h100"], "Not carried over: another pool is named.")
    assert draft(two_pools, operator_job("VolcanoJob", queue="h100"), tenant="vision").pools == ["h100"]


def test_a_namespace_picks_the_team_or_is_replaced(two_pools):
    speech = batch_job(metadata={"namespace": two_pools.tenant("speech").namespace})

    assert (draft(two_pools, speech).tenant.name, draft(two_pools, speech).notes) == ("speech", [])
    assert two_pools.tenant("vision").namespace in notes(draft(two_pools, speech, tenant="vision"))["namespace"]
    assert refusal(two_pools, batch_job(metadata={"namespace": "default"})).field == "tenant"


def test_a_priority_class_picks_a_tier_that_the_team_may_use_or_is_ignored(world):
    top = Tier.objects.order_by("-priority").first().name
    by_class, by_label = (
        batch_job(pod={"priorityClassName": top}),
        batch_job(marks={"labels": {"fairway.internal/tier": top}}),
    )
    assert draft(world, by_class).tier.name == draft(world, by_label).tier.name == top
    assert draft(world, by_class, tier=Tier.DEFAULT).tier.name == Tier.DEFAULT

    apply_platform({"tenants": [{"name": "vision", "tiers": [Tier.DEFAULT]}]}, actor=COMMAND_LINE)
    assert draft(world, by_class).tier.name == Tier.DEFAULT
    assert refusal(world, by_label).field == "manifest.spec.template.metadata.labels.fairway.internal/tier"


def test_another_scheduler_is_dropped_with_a_note_or_refused_under_strict(world):
    pod = {"schedulerName": "volcano", "priority": 9, "schedulingGates": [{"name": "gke.io/topology-aware-auto-a"}]}
    marks = {"annotations": {"scheduling.k8s.io/group-name": "a", "example.com/kept": "b"}}
    text = as_text(batch_job(pod=pod, marks=marks, ttlSecondsAfterFinished=0))
    job = draft(world, text)

    assert notes(job).keys() == {
        "schedulerName",
        "priority",
        "schedulingGates",
        "group-name",
        "ttlSecondsAfterFinished",
    }
    assert job.pod_sets()[0].template["spec"].keys() == {"containers", "restartPolicy"}
    assert job.pod_sets()[0].template["metadata"]["annotations"] == {"example.com/kept": "b"}
    refused = refusal(world, text, strict=True)
    assert (refused.code, refused.lines) == ("not_carried_over", {note["field"]: note["line"] for note in job.notes})
    assert "reserved" in refusal(world, batch_job(pod={"schedulingGates": [{"name": "example.com/data-ready"}]})).detail


def test_fairways_own_labels_are_refused_wherever_they_are(world):
    manifest = operator_job("JobSet")
    manifest["spec"]["replicatedJobs"][1]["template"]["metadata"] = {"labels": {"fairway.internal/run": "r1"}}
    assert (
        refusal(world, manifest).field == "manifest.spec.replicatedJobs.1.template.metadata.labels.fairway.internal/run"
    )


def together(key, app="a"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return batch_job(marks={"labels": {"app": "a"}}, pod={"affinity": {"podAffinity": {REQUIRED: [term]}}})


def annotated(**annotations):
    return batch_job(marks={"annotations": {f"{KUEUE}podset-{key}-topology": to for key, to in annotations.items()}})


def test_topology_annotations_and_pod_affinity_become_the_jobs_topology(world):
    for manifest, level, required in [
        (annotated(required=RACK), "rack", True),
        (annotated(preferred=BLOCK), "block", False),
        (annotated(required=BLOCK, preferred=RACK), "block", True),
        (batch_job(marks={"annotations": {"fairway.internal/topology": "rack"}}), "rack", True),
        (operator_job("VolcanoJob", networkTopology={"mode": "hard", "highestTierAllowed": 1}), "rack", True),
        (operator_job("VolcanoJob", networkTopology={"mode": "soft", "highestTierAllowed": 2}), "block", False),
        (together(RACK), "rack", True),
    ]:
        assert draft(world, manifest, strict=True).topology == {"level": level, "required": required}

    assert draft(world, annotated(preferred=ZONE)).topology is None
    assert f"rack ({RACK})" in refusal(world, annotated(required=ZONE)).detail
    for manifest in (together(ZONE), together(RACK, app="another")):
        assert "required pod affinity" in refusal(world, manifest).detail
