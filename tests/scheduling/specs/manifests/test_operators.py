"""Reading the kinds of job that an operator runs, such as a PyTorchJob, a JobSet or a RayJob."""

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.submit import submit_job
from scheduling.pods.affinity import is_one_per_node
from scheduling.queries.queue.dry_run import dry_run
from scheduling.snapshot import catalog
from scheduling.specs.jobs import JobSpec
from tenants.errors import Conflict
from tests.support.builders import job_manifests
from tests.support.builders.job_manifests import as_text, batch_job, notes, refusal
from tests.support.controlplane.operator_jobs import operator_job, replicated, template

ROLES = {
    "JobSet": [("driver", 1, 0), ("workers", 4, 4)],
    "PyTorchJob": [("master", 1, 4), ("worker", 3, 4)],
    "TrainJob": [("node", 4, 4)],
    "MPIJob": [("launcher", 1, 0), ("worker", 4, 4)],
    "RayJob": [("head", 1, 0), ("gpu", 4, 4), ("submitter", 1, 0)],
    "LeaderWorkerSet": [("leader", 2, 4), ("worker", 2, 4)],
    "VolcanoJob": [("worker", 4, 4)],
}


@pytest.mark.parametrize("kind", ROLES)
def test_each_kind_is_stored_whole_and_charged_role_by_role(world, kind):
    written = operator_job(kind)
    job = job_manifests.draft(world, as_text(written), strict=True)

    assert (job.role_sizes, job.total_gpus) == (ROLES[kind], 16)
    assert {key: value for key, value in job.manifest.items() if key != "runtime"} == written
    assert (job.kind, job.labels) == ("service" if kind == "LeaderWorkerSet" else "batch", {})
    again = job_manifests.draft(world, **JobSpec(job).data)
    assert (again.manifest, again.roles, again.kind) == (job.manifest, job.roles, job.kind)


def test_an_objects_own_labels_do_not_reach_the_pods_of_its_several_roles(world):
    manifest = operator_job("LeaderWorkerSet") | {"metadata": {"name": "llm", "labels": {"serves": "yes"}}}
    job = job_manifests.draft(world, manifest, labels={"run": "1"})

    assert job.labels == {"serves": "yes", "run": "1"}
    for each in (job, job_manifests.draft(world, **JobSpec(job).data)):
        assert [role.template["metadata"]["labels"] for role in each.pod_sets()] == [{"app": "llm", "run": "1"}] * 2


def test_pytorch_workers_on_the_hosts_network_get_a_node_each_for_the_operators_port(world):
    for on_host in (True, False):
        specs = {"Worker": {"replicas": 2, "template": template("pytorch", hostNetwork=on_host)}}
        (role,) = job_manifests.draft(world, operator_job("PyTorchJob", pytorchReplicaSpecs=specs)).pod_sets()
        assert is_one_per_node(role.template) == on_host


def test_a_jobsets_claim_templates_become_claims_that_outlast_a_preemption(world):
    mounting, spec = template(), {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}
    mounting["spec"]["containers"][0]["volumeMounts"] = [{"name": "work", "mountPath": "/work"}]
    groups = [replicated("train", 1, mounting), replicated("watch", 1, template())]
    policies = [{"templates": [{"metadata": {"name": "work"}, "spec": spec}]}]
    job = job_manifests.draft(world, operator_job("JobSet", replicatedJobs=groups, volumeClaimPolicies=policies))

    assert [(each["metadata"]["name"], each["spec"]) for each in job.companions] == [("work-llm", spec)]
    volume = {"name": "work", "persistentVolumeClaim": {"claimName": "work-llm"}}
    assert [role.template["spec"].get("volumes") for role in job.pod_sets()] == [[volume], None]
    assert "volumeClaimPolicies" not in job.manifest["spec"]


def test_a_volcano_jobs_volumes_outlast_a_preemption_and_are_known_to_placement(world):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}
    volumes = [{"mountPath": "/out", "volumeClaim": spec}, {"mountPath": "/data", "volumeClaimName": "corpus"}]
    job = job_manifests.draft(world, operator_job("VolcanoJob", volumes=volumes))

    assert [(each["metadata"]["name"], each["spec"]) for each in job.companions] == [("llm-volume-0", spec)]
    assert "volumes" not in job.manifest["spec"]
    for role in job.pod_sets():
        pod = role.template["spec"]
        claims = {each["name"]: each["persistentVolumeClaim"]["claimName"] for each in pod["volumes"]}
        mounted = {each["mountPath"]: claims[each["name"]] for each in pod["containers"][0]["volumeMounts"]}
        assert mounted == {"/out": "llm-volume-0", "/data": "corpus"}


def test_a_leader_worker_sets_claims_outlast_a_preemption(world):
    given = operator_job("LeaderWorkerSet")
    given["spec"]["leaderWorkerTemplate"]["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": "Delete"}
    stored = job_manifests.draft(world, given).manifest["spec"]["leaderWorkerTemplate"]
    assert stored["persistentVolumeClaimRetentionPolicy"] == {"whenDeleted": "Retain"}


def test_a_job_whose_operator_or_runtime_is_missing_is_refused(world, monkeypatch):
    refused = refusal(world, as_text(operator_job("TrainJob", runtimeRef={"name": "jax"})))
    assert refused.lines == {"manifest.spec.runtimeRef.name": 7}
    assert refused.detail == "lab has no ClusterTrainingRuntime named jax. It has: torch-distributed."

    monkeypatch.setattr(catalog, "served_kinds", lambda cluster: {"batch/v1/Job"})
    assert "KubeRay (ray.io/v1) is not installed" in refusal(world, operator_job("RayJob")).detail


def test_an_error_in_a_role_is_reported_at_its_path_in_the_object(world):
    world.cycle()
    for kind, path in [
        ("MPIJob", "mpiReplicaSpecs.Worker.template.spec.containers.0.resources.limits.nvidia.com/gpu"),
        ("TrainJob", "trainer.resourcesPerNode"),
    ]:
        assert (
            refusal(world, as_text(operator_job(kind)).replace("gpu: '4'", "gpu: 9")).field == f"manifest.spec.{path}"
        )


def test_a_run_policy_sets_the_time_limit_and_keeps_the_operators_own_fields(world):
    policy = {"activeDeadlineSeconds": 60, "backoffLimit": 2, "suspend": True, "schedulingPolicy": {"queue": "h100"}}
    job = job_manifests.draft(world, operator_job("PyTorchJob", runPolicy=policy))
    assert (job.time_limit_s, job.retries, job.manifest["spec"]["runPolicy"]) == (60, 0, {"backoffLimit": 2})


@pytest.mark.parametrize(("measured", "workers"), [("cpu", 6), ("memory", 7)])
def test_an_autoscaler_is_kept_only_if_it_could_add_workers(world, measured, workers):
    metric = {"type": "Resource", "resource": {"name": measured, "target": {"type": "Utilization"}}}
    policy = {"minReplicas": 1, "maxReplicas": 6, "metrics": [metric]}
    job = job_manifests.draft(world, operator_job("PyTorchJob", elasticPolicy=policy))
    assert (job.workers, "metrics" in notes(job)) == (workers, measured == "cpu")


def test_two_unfinished_jobs_cannot_have_the_same_object_name(world):
    actor = world.actor("member")

    def submit(manifest, key="", **options):
        return submit_job({"manifest": manifest, **options}, actor=actor, idempotency_key=key)[0]

    for manifest in (operator_job("JobSet"), batch_job(pod={"subdomain": "a"})):
        first = submit(manifest, manifest["kind"])
        assert submit(manifest, manifest["kind"]) == first
        for attempt in (submit, lambda again: dry_run({"manifest": again}, actor=actor)):
            with pytest.raises(Conflict, match=f"of job {first.pk} ") as caught:
                attempt(manifest)
            assert caught.value.field == "manifest.metadata.name"
        cancel_job(first, actor=actor)
        assert submit(manifest, concurrency_group="a") != submit(manifest, concurrency_group="a")
    assert submit(batch_job()) != submit(batch_job())
