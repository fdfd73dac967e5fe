"""Pages, logs, telemetry and reports for a job with unequal roles, and for one with no GPUs."""

import pytest
import yaml

from scheduling.actions.jobs.archive import archive_jobs
from scheduling.actions.jobs.submit import submit_job
from scheduling.control.jobs.logs import record_followed_logs
from scheduling.control.telemetry.sampling import sample_cluster
from scheduling.models import GpuUse, Job
from tenants.actions.fleet import save_tier
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE, SCHEDULER
from tenants.models import Cluster, Tier
from tests.support.api_client import Api
from tests.support.controlplane.kubectl import manifest
from tests.support.world import PLATFORM, World

EFA = "vpc.amazonaws.com/efa"
ZONE = {"topology.kubernetes.io/zone": "east-1a"}
FLEET = [{"model": "H100-80GB", "nodes": 4, "nodes_per_rack": 2, "labels": ZONE, "resources": {EFA: 32}}]
ROLES = {  # 20 GPUs, where equal workers would make 56
    "trainer": {"workers": 2, "gpus": 8},
    "rollout": {"workers": 4, "gpus": 1, "cpu": 4, "image": "registry.example.com/vllm:1"},
    "head": {"gpus": 0, "cpu": 2, "memory": "4Gi"},
}
FOR_LONG = {"SIMULATED_RUNTIME": "30d"}


@pytest.fixture
def world(db, clock):
    clusters = [{**PLATFORM["clusters"][0], "fleet": FLEET}]
    world = World(clock, PLATFORM | {"clusters": clusters, "pools": [{**PLATFORM["pools"][0], "per_gpu": {EFA: 4}}]})
    world.cycle()
    return world


def start(world, env=FOR_LONG, **values):
    job = world.submit(env=env, **values)
    world.run_for(3)
    job.refresh_from_db()
    assert job.state == Job.State.RUNNING
    return job


def gpus_by_node(job):
    nodes, sizes = job.attempts.get().nodes, [8, 8, 1, 1, 1, 1, 0]
    return {node: sum(gpus for host, gpus in zip(nodes, sizes, strict=True) if host == node) for node in nodes}


def test_the_job_page_shows_each_role_with_what_it_was_given(world, visit):
    job = start(world, roles=ROLES, node_selector=ZONE, pod={"spec": {"hostAliases": [{"hostnames": ["<b>"]}]}})
    given, page = job.attempts.get().resources, visit("viewer").open(f"/jobs/{job.pk}/")

    assert "Running on 20 GPUs" in page.part("answer")
    assert page.part("role-trainer").startswith("trainer")
    assert f"2 8 {given['trainer']['cpu'] / 1000:g} share" in page.part("role-trainer")
    assert f"32 {EFA}" in page.part("role-trainer")
    assert "registry.example.com/vllm:1" in page.part("own-of-rollout")
    assert (page.part("role-rollout").count("share"), f"4 {EFA}" in page.part("role-rollout")) == (1, True)
    assert page.part("role-head").endswith("1 – 2 4 Gi – head-0")
    assert page.part("role-rollout").endswith("rollout-0 to rollout-3")
    assert "topology.kubernetes.io/zone=east-1a" in page.text
    assert "hostAliases: - hostnames: - <b>" in page.part("documents")
    assert "head: workers: 1 gpus: 0 cpu: '2' memory: 4Gi" in page.part("documents")
    for name in ("trainer 0", "trainer 1", "rollout 0", "head 0"):
        assert name in page.part("attempt-1")
        assert name in page.part("placement")


def test_a_manifest_is_shown_and_the_secret_that_came_with_it_is_only_named(world, visit):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}, "stringData": {"token": "hunter2"}}
    text = yaml.safe_dump_all([manifest("PyTorchJob", "tune", "team-vision", workers=3, gpus=4), secret])
    job, _ = submit_job({"manifest": text}, actor=world.actor("member"))

    page = visit("viewer").open(f"/jobs/{job.pk}/")

    assert "Submitted as PyTorchJob Came with Secret hub" in page.text
    assert "kind: PyTorchJob" in page.part("documents")
    assert "3 workers with 12 GPUs in all" in page.part("roles")
    assert "Reached as" not in page.part("roles")  # its operator names its pods
    assert "hunter2" not in page.html


def test_a_waiting_job_says_that_its_cpu_and_memory_will_be_a_share(world, visit):
    job = world.submit(cpu=3)
    assert "3 CPU Its GPUs’ share of the node’s memory" in visit("viewer").open(f"/jobs/{job.pk}/").text


def test_a_teams_own_default_is_not_called_a_share(world, visit):
    save_tenant(world.tenant("vision"), {"default_cpu": 6}, actor=COMMAND_LINE)
    job = world.submit()
    assert "Per worker 6 CPU Its GPUs’ share of the node’s memory" in visit("viewer").open(f"/jobs/{job.pk}/").text


def test_the_map_and_telemetry_count_the_gpus_that_each_node_really_holds(world, visit):
    job, api = start(world, roles=ROLES), Api(world.token("admin"))
    sample_cluster(Cluster.objects.get())
    expected = {node.name: 0 for node in job.cluster.nodes.all()} | gpus_by_node(job)

    assert {node["name"]: 8 - node["free"] for node in api.get("clusters/lab/nodes/").json} == expected
    assert {node["node"]: node["held"] for node in api.get("gpu-use/nodes/").json["results"]} == expected
    assert GpuUse.objects.get().devices == 20
    assert "12 free" in visit("admin").open("/").text
    assert "trainer 0" in visit("admin").open(f"/admin/map/lab/nodes/{job.attempts.get().nodes[0]}/").part("jobs")


def test_a_waiting_job_asks_for_the_sum_of_its_roles(world, visit):
    world.submit(roles=ROLES)
    api = Api(world.token("admin"))

    assert [quota["waiting"] for quota in api.get("quotas/?tenant=vision").json["results"]] == [20]
    assert "For 20 GPUs" in visit("admin").open("/").text
    assert "3 roles, 20" in visit("member").open("/jobs/").text


def test_logs_and_failures_name_a_worker_by_role_and_index(world, visit):
    crash = {"SIMULATED_RUNTIME": "20s", "SIMULATED_EXIT_CODE": "3", "SIMULATED_FAILING_WORKER": "5"}
    job, api = start(world, env=crash, roles=ROLES), Api(world.token("member"))
    follow = f"jobs/{job.pk}/logs/follow/"
    assert [api.get(follow + query).json["worker"] for query in ("", "?worker=head-0", "?worker=2")] == [
        "trainer-0",
        "head-0",
        "rollout-0",
    ]
    refusal = api.get(f"{follow}?worker=rollout-4").json["detail"]
    assert refusal == "Its workers are trainer-0 to trainer-1, rollout-0 to rollout-3, head-0."

    record_followed_logs(job.cluster)
    world.run_for(30, step=5)

    assert api.get(f"jobs/{job.pk}/").json["failure"]["worker"] == "rollout-3"
    assert "Worker rollout-3 failed first" in visit("member").open(f"/jobs/{job.pk}/").part("failure")
    assert "began at step" in visit("member").open(f"/jobs/{job.pk}/logs/?worker=head-0").part("logs")


def test_a_job_is_billed_what_its_roles_ask_before_and_after_it_is_archived(world):
    job = start(world, env={"SIMULATED_RUNTIME": "1h"}, roles=ROLES)
    start(world, name="prepare", env={"SIMULATED_RUNTIME": "1h"}, gpus=0, workers=2)
    world.run_for(4800, step=1200)
    attempt, api = job.attempts.get(), Api(world.token("admin"))

    def figures():
        jobs = {row["name"]: (row["billed_gpu_hours"], row["size"]) for row in api.get("usage/jobs/").json["results"]}
        (resources,) = api.get("fairness/report/").json["appetites"]
        return jobs, resources["cpus_per_gpu"]

    billed = pytest.approx(20 * attempt.held_seconds(None) / 3600, abs=1e-3)
    cpus = pytest.approx((2 * attempt.resources["trainer"]["cpu"] / 1000 + 4 * 4) / 20, abs=1e-3)
    assert figures() == ({"train": (billed, "medium"), "prepare": (0, "single")}, cpus)
    before = figures()
    assert archive_jobs(actor=SCHEDULER) == 2
    assert figures() == before


def test_a_job_with_no_gpus_is_never_idle_and_every_page_opens(world, visit):
    save_tier(Tier.objects.get(name="training"), {"idle_timeout": "10m"}, actor=COMMAND_LINE)
    job = start(world, env=FOR_LONG | {"SIMULATED_GPU_USE": "0"}, gpus=0, workers=2)
    for _ in range(30):
        world.run_for(60, step=60)
        sample_cluster(job.cluster)

    admin = visit("admin")
    page = admin.open(f"/jobs/{job.pk}/")
    assert "Running without GPUs" in page.part("answer")
    assert "2 workers with no GPUs" in page.text
    assert "GPU-hours" not in page.text
    assert not GpuUse.objects.exists()
    node = f"/admin/map/lab/nodes/{job.attempts.get().nodes[0]}/"
    for url in (
        "/",
        "/jobs/",
        "/teams/vision/",
        "/admin/map/lab/",
        node,
        "/admin/gpu-use/",
        "/usage/",
        "/usage/jobs/",
        "/waits/",
        "/admin/fairness/",
    ):
        assert admin.open(url).status == 200, url
