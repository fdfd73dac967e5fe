"""Reading a batch Job or a Pod, whose pods Fairway creates itself."""

import pytest
import yaml

from scheduling.actions.jobs.drafts import draft_job
from scheduling.specs.jobs import JobSpec
from tests.support.builders.job_manifests import GPU, POD, as_text, batch_job, core, draft, main_of, notes, refusal
from tests.support.external import ROOT

MANIFEST = (ROOT / "tests/support/files/manifest.yaml").read_text()


def pod_as_text(manifest):
    return yaml.load(manifest, yaml.BaseLoader)["spec"]["template"]["spec"]


def test_the_pod_template_is_stored_whole(world):
    job = draft(world, MANIFEST)

    written = pod_as_text(MANIFEST)
    written["containers"][1]["volumeMounts"][2]["readOnly"] = True
    assert job.pod_sets()[0].template["spec"] == written
    assert (job.name, job.labels) == ("finetune", {"app.kubernetes.io/name": "finetune"})
    assert (job.role_sizes, job.time_limit_s, job.retries) == ([("worker", 2, 8)], 5400, 0)
    assert (job.image, job.cpu_millis, job.memory_bytes) == ("registry.example.com/train:1.4", None, None)
    assert [(note["field"], note["line"]) for note in job.notes] == [("manifest.metadata.namespace", 5)]


def test_an_object_a_list_and_text_give_the_same_job_and_so_does_its_spec(world):
    manifest, claim = batch_job(parallelism=2, main={"command": ["a"], "args": ["$(B)"]}), core("ConfigMap")
    forms = (
        [claim, manifest],
        {"apiVersion": "v1", "kind": "List", "items": [claim, manifest]},
        as_text(claim, manifest),
    )
    first, *others = (draft(world, form, env={"B": "$1"}, volumes=[{"claim": "c", "path": "/c"}]) for form in forms)

    for job in (*others, draft(world, **JobSpec(first).data)):
        assert (job.manifest, job.companions, job.roles) == (first.manifest, [claim], first.roles)


def test_a_job_exported_from_a_cluster_is_accepted_without_notes(world):
    owned = {"batch.kubernetes.io/controller-uid": "1", "controller-uid": "1", "batch.kubernetes.io/job-name": "tune"}
    manifest = batch_job(
        metadata={"uid": "1", "resourceVersion": "2", "creationTimestamp": None, "labels": owned},
        marks={"labels": owned | {"job-name": "tune"}},
        pod={"schedulerName": "default-scheduler"},
        selector={"matchLabels": {"controller-uid": "1"}},
        suspend=True,
        manualSelector=False,
        podReplacementPolicy="Failed",
        completionMode="NonIndexed",
    )
    job = draft(world, manifest | {"status": {"active": 1}}, strict=True)

    assert (job.notes, job.manifest["metadata"]) == ([], {"name": "tune", "labels": {}})
    assert job.pod_sets()[0].template["metadata"]["labels"] == {
        "job-name": "tune",
        "batch.kubernetes.io/job-name": "tune",
    }


DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}
ON_42 = {"onExitCodes": {"operator": "In", "values": [42]}}
TAKEN = [
    ({"parallelism": 4, "completions": 2}, {"workers": 2}),
    ({"parallelism": 3}, {"workers": 3}),
    ({"backoffLimit": 3}, {"retries": 3}),
    ({"backoffLimit": 1000}, {"retries": 100}),
    ({"pod": {"restartPolicy": "OnFailure"}}, {"retries": 6}),
    ({"activeDeadlineSeconds": 90, "pod": {"activeDeadlineSeconds": 60}}, {"time_limit_s": 60}),
    ({"backoffLimit": 1, "podFailurePolicy": {"rules": [{"action": "Ignore", **DISRUPTED}]}}, {"retries": 1}),
    ({"podFailurePolicy": {"rules": [{"action": "FailJob", **ON_42}]}}, {"retries": 0}),
    ({"main": {"resources": {}}}, {"gpus": 0}),
    ({"main": {"resources": {"requests": {GPU: 2}}}}, {"gpus": 2}),
    ({"main": {"resources": {"limits": {"nvidia.com/gpu.shared": 1}}}}, {"gpus": 1, "shared": True}),
    ({"main": {"resources": {"limits": {"nvidia.com/mig-1g.10gb": 2}}}}, {"gpus": 2, "mig": "1g.10gb"}),
]


def test_a_batch_jobs_spec_is_mapped_to_job_fields(world):
    for fields, expected in TAKEN:
        job = draft_job({"manifest": batch_job(**fields)}, actor=world.actor("member"))
        assert {name: getattr(job, name) for name in expected} == expected
        assert job.pod_sets()[0].template["spec"]["restartPolicy"] == "Never"
        assert "activeDeadlineSeconds" not in job.pod_sets()[0].template["spec"]


SLICED = {"name": "b", "image": "b", "resources": {"limits": {"nvidia.com/mig-1g.10gb": 1}}}
REFUSED = [
    ({"parallelism": 2, "completions": 8}, "spec.completions", "set parallelism to 8"),
    ({"backoffLimitPerIndex": 0}, "spec.backoffLimitPerIndex", "use a sweep"),
    ({"parallelism": 2, "successPolicy": {"rules": [{"succeededCount": 1}]}}, "spec.successPolicy", "use a JobSet"),
    ({"podFailurePolicy": {"rules": [{"action": "Ignore", **ON_42}]}}, "rules.0", "cannot follow"),
    ({"backoffLimit": 2, "podFailurePolicy": {"rules": [{"action": "FailJob", **ON_42}]}}, "rules.0", "cannot follow"),
    ({"paralelism": 2}, "spec.paralelism", "Did you mean parallelism?"),
    ({"metadata": {"lables": {}}}, "metadata.lables", "Did you mean labels?"),
    ({"metadata": {"name": ["a"]}}, "metadata.name", "must be text"),
    ({"metadata": {"name": None}}, "metadata.name", "required"),
    ({"managedBy": "example.com/other"}, "spec.managedBy", "Remove this"),
    ({"activeDeadlineSeconds": "soon"}, "spec.activeDeadlineSeconds", "whole number of seconds"),
    ({"pod": {"restartPolicy": "Always"}}, "restartPolicy", "Never, OnFailure"),
    ({"pod": {"nodeName": "a"}}, "nodeName", "reserved"),
    ({"pod": {"initContainers": [SLICED]}}, "nvidia.com/mig-1g.10gb", "one kind of GPU"),
    ({"main": {"image": "$IMAGE"}}, "containers.0.image", "not an image reference"),
    ({"main": {"command": "python"}}, "containers.0.command", "must be a list"),
    (
        {"main": {"volumeMounts": [{"name": "data", "mountPath": "/d"}]}},
        "volumeMounts.0.name",
        "no volume named 'data'",
    ),
    ({"main": {"resources": {"limits": {GPU: 9}}}}, GPU, "9 GPUs"),
    ({"main": {"resources": {"limits": {GPU: 2}, "requests": {GPU: 1}}}}, f"requests.{GPU}", "must equal the limit"),
    ({"main": {"resources": {"limits": {"amd.com/gpu": 1}}}}, "amd.com/gpu", "h100 has nvidia.com/gpu"),
    ({"main": {"resources": {"limits": {"nvidia.com/mig-1g.5gb": 1}}}}, "mig-1g.5gb", "has the profile 1g.5gb"),
]


def test_a_job_that_would_behave_differently_as_a_gang_is_refused_with_field_and_line(world):
    world.cycle()
    for fields, path, cause in REFUSED:
        text = as_text(batch_job(**fields))
        refused = refusal(world, text)
        assert refused.field.endswith(path), refused.problems
        assert cause in refused.detail
        key = "action" if path == "rules.0" else path.rpartition(".")[2]
        assert key in text.splitlines()[refused.lines[refused.field] - 1]


def test_a_misspelt_key_is_reported_instead_of_the_missing_field(world):
    refused = refusal(world, MANIFEST.replace("containers", "contaners"))
    assert (refused.problems, refused.lines) == (
        {f"{POD}.contaners": "Unknown field. Did you mean containers?"},
        {f"{POD}.contaners": 18},
    )


@pytest.mark.parametrize(("policy", "kind"), [("Always", "service"), ("Never", "batch"), (None, "batch")])
def test_a_pod_runs_once_unless_it_asks_to_run_for_ever(world, policy, kind):
    spec = batch_job(pod={"restartPolicy": policy})["spec"]["template"]["spec"]
    job = draft(world, core("Pod", metadata={"labels": {"app": "a"}}, spec=spec), workers=2)

    assert (job.name, job.kind, job.role_sizes) == ("beside", kind, [("worker", 2, 1)])
    assert job.pod_sets()[0].template["metadata"] == {"labels": {"app": "a"}}
    assert ("restartPolicy" in notes(job)) == (policy != "Never")


def test_gpus_that_are_only_requested_get_the_limit_that_kubernetes_needs(world):
    job = draft(world, batch_job(main={"resources": {"requests": {GPU: 2, "cpu": 1}}}))
    assert main_of(job)["resources"] == {"requests": {GPU: "2", "cpu": "1"}, "limits": {GPU: "2"}}


def test_the_pods_of_one_file_are_the_roles_of_one_job(world):
    def pod(name, gpus, **more):
        spec = batch_job(main={"resources": {"limits": {GPU: gpus}}}, pod=more)["spec"]["template"]["spec"]
        return core("Pod", name, metadata={"labels": {"app": "test", "name": name}}, spec=spec)

    world.cycle()
    job = draft(world, as_text(pod("host-1", 8), core("Service"), pod("host-2", 4, hostname="b")))
    assert (job.name, job.labels) == ("host-1", {"app": "test"})
    assert job.role_sizes == [("host-1", 1, 8), ("host-2", 1, 4)]
    assert [role.template["spec"]["hostname"] for role in job.pod_sets()] == ["host-1", "b"]
    assert draft(world, **JobSpec(job).data).roles == job.roles

    for other, path in [
        (pod("b", 1, nodeName="a"), "spec.nodeName"),
        (pod("b", 1, restartPolicy="Always"), "spec.restartPolicy"),
        (pod("b", 9), f"spec.containers.0.resources.limits.{GPU}"),
    ]:
        assert refusal(world, as_text(pod("a", 1), other)).field == f"manifest.1.{path}"
