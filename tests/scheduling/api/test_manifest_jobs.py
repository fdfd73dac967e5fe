"""Kubernetes manifests as jobs: singly, in bulk, in a sweep, in a template and in the form."""

import pytest

from scheduling.models import Job, JobTemplate, Node, Sweep
from scheduling.pods.requests import main_container
from tenants.models import AuditEntry
from tests.support.builders.job_manifests import POD, QUEUE, as_text, batch_job, core
from tests.support.controlplane.operator_jobs import operator_job

NEW = "/jobs/new/"
HIDDEN = "hunter2-is-the-password"
WITH_A_SECRET = as_text(batch_job(), core("Secret", stringData={"key": HIDDEN}), core("ConfigMap", data={"a": "b"}))
PINNED = as_text(batch_job(pod={"nodeName": "a"}))
PINNED_LINE = PINNED.splitlines().index("      nodeName: a") + 1
QUEUED = as_text(batch_job(metadata={"labels": {QUEUE: "elsewhere"}}))


@pytest.fixture(autouse=True)
def _nodes_are_known(world):
    world.cycle()
    Node.objects.update(resources={"hugepages-2Mi": 2**33})


def generated(kind):
    return operator_job(kind) | {"metadata": {"generateName": "tune-"}}


def test_a_submission_and_its_dry_run_note_the_fields_that_fairway_takes_over(api):
    forecast = api("member").post("jobs/?dry_run=true", {"manifest": QUEUED}).json
    made = api("member").post("jobs/", {"manifest": QUEUED}).json

    assert [(note["field"], note["line"]) for note in made["notes"]] == [(f"manifest.metadata.labels.{QUEUE}", 6)]
    assert (forecast["notes"], forecast["roles"], forecast["charged_gpus"]) == (made["notes"], made["roles"], 1)


@pytest.mark.parametrize(
    ("route", "body", "prefix"),
    [
        ("jobs/bulk/", {"jobs": [{"manifest": QUEUED}, {"manifest": PINNED}]}, "jobs.1"),
        ("sweeps/", {"job": {"manifest": PINNED}, "grid": {"LR": [1]}}, "job"),
        ("job-templates/", {"job": {"manifest": PINNED}}, "job"),
    ],
)
def test_an_error_keeps_its_line_number_inside_a_larger_request(api, route, body, prefix):
    (fault,) = api("member").post(route, body).json["errors"]
    assert (fault["field"], fault["line"]) == (f"{prefix}.{POD}.nodeName", PINNED_LINE)


def test_no_answer_page_or_audit_entry_holds_a_secrets_value(api, visit):
    made = api("member").post("jobs/", {"manifest": WITH_A_SECRET})
    sweep = api("member").post("sweeps/", {"job": {"manifest": WITH_A_SECRET}, "grid": {"LR": [1]}})
    template = api("member").post("job-templates/", {"job": {"manifest": WITH_A_SECRET}})

    job = made.json["id"]
    assert [each["kind"] for each in made.json["spec"]["companions"]] == ["ConfigMap"]
    assert [HIDDEN in str(each.companions) for each in Job.objects.all()] == [True, True]
    assert (template.problem, JobTemplate.objects.exists()) == ((400, "invalid", "job.manifest"), False)
    answers = [made, sweep, template, api("member").get("jobs/"), api("member").get(f"jobs/{job}/")]
    pages = (f"/jobs/{job}/", f"{NEW}?clone={job}", f"/sweeps/{sweep.json['id']}/")
    shown = [answer.body for answer in answers] + [visit("member").client.get(page).content for page in pages]
    assert HIDDEN not in str([shown, list(AuditEntry.objects.values()), list(Sweep.objects.values())])


@pytest.mark.parametrize("manifest", [batch_job(main={"env": [{"name": "LR", "value": "0"}]}), "RayJob", "TrainJob"])
def test_a_sweeps_variables_reach_a_manifests_containers(api, manifest):
    manifest = generated(manifest) if isinstance(manifest, str) else manifest
    assert api("member").post("sweeps/", {"job": {"manifest": manifest}, "grid": {"LR": [0.1, 0.2]}}).status == 201

    for job, rate in zip(Job.objects.order_by("pk"), ("0.1", "0.2"), strict=True):
        variable = {"name": "LR", "value": rate}
        written = [role for role in job.pod_sets() if role.name != "submitter"]  # KubeRay adds that role itself
        assert all(variable in main_container(role.template["spec"])["env"] for role in written)
        assert f"'{rate}'" in str(job.manifest["spec"])


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [(as_text(operator_job("PyTorchJob")), "generateName"), (as_text(batch_job(), core("Service")), "Service")],
)
def test_a_sweep_whose_jobs_would_share_a_name_is_refused(api, manifest, cause):
    refused = api("member").post("sweeps/", {"job": {"manifest": manifest}, "grid": {"LR": [1, 2]}})
    assert (refused.status, cause in refused.json["detail"]) == (400, True)


def test_only_the_form_fields_that_are_filled_in_override_a_manifest(visit):
    main = {"resources": {"limits": {"nvidia.com/gpu": 4}}}
    gang = as_text(batch_job(main=main, completions=2, parallelism=2, completionMode="Indexed", backoffLimit=3))

    visit("member").fill(NEW, {"manifest": gang.replace("\n", "\r\n")})
    visit("member").fill(NEW, {"manifest": gang, "gpus": "1", "retries": "0", "tier": "experiment", "movable": []})

    found = Job.objects.order_by("pk").values_list("name", "workers", "gpus", "retries", "tier__name", "movable")
    assert list(found) == [("tune", 2, 4, 3, "training", True), ("tune", 2, 1, 0, "experiment", False)]


def test_the_form_gives_the_line_of_a_manifests_error_and_shows_its_notes(visit):
    member = visit("member")

    problem = member.fill(NEW, {"manifest": PINNED}).problem("manifest")
    assert problem.startswith(f"Line {PINNED_LINE}, spec.template.spec.nodeName: nodeName is reserved")
    forecast = member.press("/jobs/check/", member.open(NEW).fields | {"manifest": QUEUED})
    assert f"Line 6, metadata.labels.{QUEUE}:" in forecast.part("notes")


@pytest.mark.parametrize(
    "manifest",
    [
        as_text(batch_job(), core("ConfigMap", data={"seed": "010"})),
        as_text(generated("TrainJob")),
        as_text(core("Pod", spec=batch_job()["spec"]["template"]["spec"])),
    ],
)
def test_a_clone_of_a_manifest_is_the_same_job_but_for_an_edit(api, visit, manifest):
    options = {"image": "example.com/other:1", "workers": 2, "env": {"LR": "1"}, "memory": "8Gi"}
    first = Job.objects.get(pk=api("member").post("jobs/", {"manifest": manifest, **options}).json["id"])
    member = visit("member")
    form = member.open(f"{NEW}?clone={first.pk}").fields

    member.press(NEW, form)
    member.press(NEW, form | {"manifest": form["manifest"][0].replace("other:1", "other:2")})

    edited, clone, _ = Job.objects.all()
    assert (clone.pod_sets(), clone.companions) == (first.pod_sets(), first.companions)
    assert edited.image == "example.com/other:2"
