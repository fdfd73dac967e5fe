"""Secrets, ports, a team's rules for pods, logs, and quantities: the same through the API and the form."""

import pytest

from scheduling.models import Job
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tests.support.api_client import JOB


def test_a_spec_with_secrets_and_ports_can_be_submitted_again_as_it_is_shown(api):
    secrets = ["aws", {"name": "wandb", "key": "WANDB_API_KEY"}, {"name": "certs", "path": "/certs/"}]
    asked = JOB | {"kind": "interactive", "ports": [8888, 8888], "secrets": secrets, "pull_secrets": ["registry"]}
    job = api("member").post("jobs/", asked).json
    assert job["spec"]["secrets"] == [
        {"name": "aws"},
        {"name": "wandb", "key": "WANDB_API_KEY", "env": "WANDB_API_KEY"},
        {"name": "certs", "path": "/certs"},
    ]
    assert job["addresses"] == [f"job-{job['id']}.team-vision.svc:8888"]
    assert api("member").post("jobs/", job["spec"]).json["spec"] == job["spec"]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"secrets": ["team-speech/token"]}, "secrets.0.name"),
        ({"secrets": ["run-r7-0123456789"]}, "secrets.0.name"),
        ({"secrets": [{"name": "a", "key": "k", "env": "FAIRWAY_TOKEN"}]}, "secrets.0"),
        ({"secrets": [{"name": "a", "key": "NVIDIA_VISIBLE_DEVICES"}]}, "secrets.0"),
        ({"secrets": [{"name": "a", "key": "clé"}]}, "secrets.0.key"),
        ({"secrets": [{"name": "a", "env": "A"}]}, "secrets.0.key"),
        ({"secrets": [{"name": "a", "key": "k", "path": "/a"}]}, "secrets.0.path"),
        ({"secrets": [{"name": "a", "path": "/d"}], "volumes": [{"claim": "c", "path": "/d"}]}, "secrets"),
        ({"pull_secrets": ["../other"]}, "pull_secrets.0"),
        ({"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "env"),
        ({"volumes": [{"hostPath": "/", "claim": "c", "path": "/host"}]}, "volumes.0.hostPath"),
        ({"ports": [8888]}, "ports"),
        ({"kind": "service", "ports": [70_000]}, "ports.0"),
        ({"kind": "daemon"}, "kind"),
    ],
)
def test_no_field_reaches_the_host_or_another_namespace(api, fields, field):
    assert api("member").post("jobs/", JOB | fields).problem == (400, "invalid", field)


def test_a_teams_defaults_minimums_and_tiers_hold(world, api):
    rules = {"tiers": ["experiment"], "default_cpu": 4, "default_memory": "16Gi", "min_memory": "8Gi"}
    save_tenant(world.tenant("vision"), rules, actor=COMMAND_LINE)
    spec = api("member").post("jobs/", JOB).json["spec"]
    assert (spec["tier"], spec["cpu"], spec["memory"]) == ("experiment", "4", "16Gi")
    assert api("member").post("jobs/", JOB | {"tier": "training"}).problem == (400, "invalid", "tier")
    assert api("member").post("jobs/", JOB | {"memory": "1Gi"}).problem == (400, "invalid", "memory")


def test_log_tails_outlive_the_run(world, api):
    job = world.submit(env={"SIMULATED_RUNTIME": "2s", "SIMULATED_EXIT_CODE": "3"})
    world.run_for(6)
    (tail,) = api("viewer").get(f"jobs/{job.pk}/logs/").results
    assert (tail["attempt"], tail["worker"], tail["failed"]) == (1, "0", True)
    assert tail["text"].endswith("Exit code 3.\n")


@pytest.mark.parametrize(
    ("written", "amount", "shown"),
    [("4Ti", 4096 * 2**30, "4,096 Gi"), ("8589934592", 8 * 2**30, "8 Gi"), ("500M", 500_000_000, "500 M")],
)
def test_quantities_mean_the_same_in_the_form_and_the_api(world, api, visit, written, amount, shown):
    save_tenant(world.tenant("vision"), {"memory_limit": written}, actor=COMMAND_LINE)
    assert f"Memory {shown} in a cluster" in visit("viewer").open("/teams/vision/").text
    save_tenant(world.tenant("vision"), {"memory_limit": None}, actor=COMMAND_LINE)
    api("member").post("jobs/", JOB | {"scratch": written})
    assert f"{shown} of scratch" in visit("member").fill("/jobs/new/", JOB | {"scratch": written}).text
    assert [job.scratch_bytes for job in Job.objects.all()] == [amount, amount]


@pytest.mark.parametrize(
    ("field", "written", "hint"),
    [
        ("memory", "500mi", "like 512Mi"),
        ("memory", "500m", "Write 500Mi or 500M"),
        ("gpus", -1, "greater than or equal to 0"),
        ("gpus", 0.5, "valid integer"),
        ("gpus", 2**63, "less than or equal to"),
    ],
)
def test_a_misread_quantity_is_refused_in_both_and_changes_no_demand(api, visit, field, written, hint):
    refused = api("member").post("jobs/", JOB | {field: written})
    assert (refused.problem, hint in refused.json["detail"]) == ((400, "invalid", field), True)
    assert hint in visit("member").fill("/jobs/new/", JOB | {field: str(written)}).problem(field)
    assert not Job.objects.exists()
