"""Submitting jobs with roles, other resources, selectors and part of a pod."""

import json

import pytest

from scheduling.models import Job, JobTemplate, Sweep
from scheduling.pods.requests import main_container
from tenants.errors import Invalid
from tenants.formats.documents import read_document
from tenants.models import Pool, Quota, Tenant
from tests.support.api_client import JOB

RL = {
    "name": "rl",
    "image": "registry.example.com/rl:3",
    "env": {"LR": "1", "MODEL": "small"},
    "roles": {
        "trainer": {"workers": 2, "gpus": 8, "command": ["torchrun", "train.py"], "env": {"LR": "2"}},
        "rollout": {"workers": 4, "gpus": 1, "image": "registry.example.com/vllm:1"},
        "head": {"gpus": 0, "cpu": 8, "memory": "32Gi"},
    },
    "pod": {"spec": {"securityContext": {"runAsUser": 1000}}},
}
ORDER = ["trainer", "rollout", "head"]


@pytest.fixture(autouse=True)
def _nodes_are_known(world):
    world.cycle()


def yaml(text):
    return read_document(text.encode(), max_bytes=2**20).data


def worker(**fields):
    return {"spec": {"containers": [{"name": "worker", **fields}]}}


def variables(role):
    return {each["name"]: each["value"] for each in main_container(role.template["spec"])["env"]}


def test_roles_inherit_the_jobs_fields_and_are_charged_for_what_each_asks(api):
    made = api("member").post("jobs/", RL).json

    assert (made["total_gpus"], made["charged_gpus"]) == (20, 20)
    assert [tuple(role.values()) for role in made["roles"]] == [("trainer", 2, 8), ("rollout", 4, 1), ("head", 1, 0)]
    trainer, rollout, head = Job.objects.get().pod_sets()
    images = [main_container(role.template["spec"])["image"].split("/")[1] for role in (trainer, rollout, head)]
    assert images == ["rl:3", "vllm:1", "rl:3"]
    assert (variables(trainer), variables(head)) == ({"LR": "2", "MODEL": "small"}, RL["env"])
    assert head.template["spec"]["securityContext"] == {"runAsUser": 1000}


def test_the_jobs_workers_and_gpus_are_defaults_and_its_image_may_be_in_the_roles(api):
    roles = {"a": {"image": "a:1", "gpus": 0}, "b": {"image": "b:1"}}
    made = api("member").post("jobs/", {"name": "n", "workers": 3, "gpus": 2, "roles": roles}).json

    assert [tuple(role.values()) for role in made["roles"]] == [("a", 3, 0), ("b", 3, 2)]
    assert made["spec"]["image"] == "b:1"


def test_a_job_that_names_no_roles_is_returned_with_one(api):
    assert api("member").post("jobs/", JOB).json["roles"] == [{"name": "worker", "workers": 1, "gpus": 8}]


@pytest.mark.parametrize(
    "body",
    [
        JOB,
        JOB | {"gpus": 0, "volumes": [{"claim": "c", "path": "/data", "read_only": True, "sub_path": "v3"}]},
        RL,
        RL | {"cpu": 4, "roles": {"b": {"gpus": 1, "cpu": "auto"}, "a": {"gpus": 1, "pod": worker(tty=True)}}},
        RL | {"kind": "service", "roles": {"b": {"gpus": 1, "ports": [80]}, "a": {"gpus": 1}}},
    ],
)
def test_a_spec_that_is_submitted_again_gives_the_same_pods(api, body):
    spec = api("member").post("jobs/", body).json["spec"]

    assert json.dumps(api("member").post("jobs/", spec).json["spec"]) == json.dumps(spec)
    again, first = Job.objects.all()
    assert again.pod_sets() == first.pod_sets()


def test_roles_may_be_a_list_where_maps_have_no_order(api):
    listed = [{"name": name, **role} for name, role in RL["roles"].items()]
    assert list(api("member").post("jobs/", RL | {"roles": listed}).json["spec"]["roles"]) == ORDER


def test_templates_and_sweeps_store_roles_as_a_list_and_answer_with_a_map(api):
    template = api("member").post("job-templates/", {"job": RL}).json
    sweep = api("member").post("sweeps/", {"job": RL, "grid": {"LR": ["3"]}}).json

    assert list(template["job"]["roles"]) == list(sweep["job"]["roles"]) == ORDER
    for stored in (JobTemplate.objects.get().spec, Sweep.objects.get().spec):
        assert [role["name"] for role in stored["roles"]] == ORDER


def test_a_sweeps_variables_reach_every_role_also_in_a_rerun(api):
    sweep = api("member").post("sweeps/", {"job": RL, "grid": {"LR": ["3", "4"]}}).json["id"]
    api("member").post(f"sweeps/{sweep}/cancel/")
    api("member").post(f"sweeps/{sweep}/rerun/", {})

    rates = [[variables(role)["LR"] for role in job.pod_sets()] for job in Job.objects.order_by("pk")]
    assert rates == [["3"] * 3, ["4"] * 3] * 2


@pytest.mark.parametrize(
    "overruling", [{"pod": worker(env=[{"name": "LR", "value": "9"}])}, {"secrets": [{"name": "s", "key": "LR"}]}]
)
def test_a_sweep_of_a_variable_that_the_job_overrides_is_refused(api, overruling):
    refused = api("member").post("sweeps/", {"job": JOB | overruling, "grid": {"LR": ["3", "4"]}})
    assert (refused.status, "varies LR" in refused.json["detail"]) == (400, True)


def test_an_error_in_a_bulk_names_its_job_and_role(api):
    refused = api("member").post("jobs/bulk/", {"jobs": [RL, RL | {"roles": {"a": {"gpu": 1}}}]})
    assert refused.problem == (400, "invalid", "jobs.1.roles.a.gpu")


def test_an_attempt_gives_each_roles_nodes_and_resources(api, world):
    job = api("member").post("jobs/", RL).json["id"]
    world.cycle()

    (attempt,) = api("member").get(f"jobs/{job}/").json["attempts"]
    assert [(role["name"], len(role["nodes"])) for role in attempt["roles"]] == list(zip(ORDER, (2, 4, 1), strict=True))
    assert [node for role in attempt["roles"] for node in role["nodes"]] == attempt["nodes"]
    assert attempt["roles"][2]["resources"] == {"cpu": "8", "memory": "32Gi"}


@pytest.mark.parametrize(
    ("team", "more", "sizes"),
    [
        ({}, {}, ("auto", "auto")),
        ({}, {"cpu": None, "memory": "8Gi"}, ("auto", "8Gi")),
        ({}, {"gpus": 0}, ("1", "2Gi")),
        ({"default_cpu_millis": 4000}, {}, ("4", "auto")),
        ({"default_memory_bytes": 2**33}, {"gpus": 0}, ("1", "8Gi")),
        ({"default_cpu_millis": 4000}, {"pod": worker(resources={"requests": {"cpu": 6}})}, ("auto", "auto")),
    ],
)
def test_cpu_and_memory_default_to_the_node_share_unless_the_team_has_a_default(api, team, more, sizes):
    Tenant.objects.filter(name="vision").update(description="changed", **team)
    spec = api("member").post("jobs/", JOB | more).json["spec"]
    assert (spec["cpu"], spec["memory"]) == sizes


def test_a_teams_minimum_holds_for_each_role_that_names_an_amount(api):
    Tenant.objects.filter(name="vision").update(min_cpu_millis=1000)
    small = {"gpus": 0, "pod": worker(resources={"requests": {"cpu": "500m"}})}

    assert api("member").post("jobs/", RL).status == 201
    assert api("member").post("jobs/", RL | {"roles": {"a": small}}).problem == (400, "invalid", "roles.a.cpu")


@pytest.mark.parametrize(
    ("written", "field", "cause"),
    [
        ("roles: {Trainer: {}}", "roles.Trainer", "lower-case"),
        ("roles: {a: {tier: x}}", "roles.a.tier", "Unknown field"),
        ("roles: [a]", "roles.0.name", "needs a name"),
        ("roles: [{name: a}, {name: a}]", "roles.1.name", "Two roles"),
        ("roles: a", "roles", "under its name"),
        (f"roles: {{{', '.join(f'r{n}: ' for n in range(17))}}}", "roles", "limit is 16"),
        ("roles: {a: {workers: 4096}, b: }", "roles", "limit is 4,096"),
        ("roles: {a: {ports: [80]}}", "roles.a.ports", "service or interactive"),
        ("roles: {a: {env: {FAIRWAY_X: 1}}}", "roles.a.env", "portal's"),
        ("roles: {a: {pod: {spec: {nodeName: n}}}}", "roles.a.pod.spec.nodeName", "reserved"),
        (
            "{secrets: [{name: s, path: /a}], roles: {a: {volumes: [{claim: c, path: /a}]}}}",
            "roles.a.volumes",
            "folder of its own",
        ),
        ("resources: {cpu: 4}", "resources.cpu", "Use the field cpu"),
        ("resources: {nvidia.com/gpu: 4}", "resources.nvidia.com/gpu", "the field gpus"),
        ("{gpus: 0, exclusive: true}", "exclusive", "gpus is 0"),
        ("{gpus: 0, mig: 1g.10gb}", "mig", "gpus is 0"),
        ("volumes: [{claim: c, path: /a, sub_path: ../b}]", "volumes.0.sub_path", "inside the claim"),
        ("volumes: [{claim: c, path: /etc/fairway}]", "volumes.0.path", "reserved"),
        ("companions: [{kind: Secret}]", "companions", "only with a manifest"),
        ("pod: {spec: {containers: [{name: main}]}}", "pod.spec.containers.0.image", "named worker"),
        (
            """{cpu: 2,
            pod: {spec: {containers: [{name: b, image: b}, {name: worker, resources: {requests: {cpu: 4}}}]}}}""",
            "pod.spec.containers.1.resources.requests.cpu",
            "more than the limit",
        ),
        (
            """{roles: {a: {resources: {x.io/nic: 1}}},
            pod: {spec: {containers: [{name: worker, resources: {limits: {x.io/nic: 2}}}]}}}""",
            "pod.spec.containers.0.resources.requests.x.io/nic",
            "must equal",
        ),
        (
            """{volumes: [{claim: c, path: /a}],
            pod: {spec: {containers: [{name: worker, volumeMounts: [{name: scratch, mountPath: /a/}]}]}}}""",
            "pod.spec.containers.0.volumeMounts.0.mountPath",
            "is at /a/ too",
        ),
        (
            "pod: {spec: {containers: [{name: worker, volumeMounts: [{name: data, mountPath: /a}]}]}}",
            "pod.spec.containers.0.volumeMounts.0.name",
            "no such volume",
        ),
        ("pod: {spec: {volumes: [{name: claim-0}]}}", "pod.spec.volumes.0.name", "such names"),
    ],
)
def test_an_invalid_value_is_refused_with_its_field(api, written, field, cause):
    refused = api("member").post("jobs/", JOB | yaml(written))
    assert refused.problem == (400, "invalid", field)
    assert cause in refused.json["detail"]


def test_roles_cannot_multiply_a_job_past_the_limit_of_a_request(api):
    refused = api("member").post("jobs/", RL | {"env": {"TEXT": "x" * 400_000}})
    assert (refused.problem, "1 MiB" in refused.json["detail"]) == ((400, "invalid", "roles"), True)


@pytest.mark.parametrize("missing", ["image", "gpus"])
def test_a_field_that_neither_the_job_nor_its_role_sets_is_required(api, missing):
    body = {name: value for name, value in JOB.items() if name != missing}
    assert api("member").post("jobs/", body).problem == (400, "invalid", missing)
    assert api("member").post("jobs/", body | {"roles": {"a": {}}}).problem == (400, "invalid", f"roles.a.{missing}")


def on_volume(source, **mount):
    pod = worker(volumeMounts=[{"name": "saves", "mountPath": "/ckpt", **mount}])
    return {"pod": {"spec": pod["spec"] | {"volumes": [{"name": "saves", **source}]}}}


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (on_volume({"nfs": {"server": "nas", "path": "/"}}), None),
        ({"roles": {"a": {}, "b": {"volumes": [{"claim": "c", "path": "/ckpt"}]}}}, None),
        (on_volume({"emptyDir": {}}), "would vanish"),
        (on_volume({"emptyDir": {}}) | {"volumes": [{"claim": "c", "path": "/c"}]}, "would vanish"),
        (on_volume({"persistentVolumeClaim": {"claimName": "c"}}, readOnly=True), "read-only"),
        (on_volume({"persistentVolumeClaim": {"claimName": "c", "readOnly": True}}), "read-only"),
        ({"volumes": [{"claim": "c", "path": "/ckpt", "read_only": True}]}, "read-only"),
        ({"volumes": [{"claim": "c", "path": "/ckpt"}, {"claim": "d", "path": "/ckpt/a", "read_only": True}]}, "read"),
    ],
)
def test_a_checkpoint_needs_a_writable_volume_that_outlives_the_pod(api, more, cause):
    answer = api("member").post("jobs/", JOB | more | {"checkpoint": {"path": "/ckpt/a"}})
    if cause:
        assert (answer.problem, cause in answer.json["detail"]) == ((400, "invalid", "checkpoint.path"), True)
    else:
        assert answer.status == 201


@pytest.fixture
def _second_vendor(world):
    pool = Pool.objects.create(name="other", cluster=world.pool().cluster, model="X1", resource="example.com/card")
    Quota.objects.create(tenant=world.tenant("vision"), pool=pool, guaranteed=64)


@pytest.mark.usefixtures("_second_vendor")
def test_a_job_that_names_no_pool_keeps_to_one_vendor(api):
    assert api("member").post("jobs/", JOB).json["spec"]["pool"] == ["h100"]


@pytest.mark.usefixtures("_second_vendor")
@pytest.mark.parametrize(
    "more", [{"resources": {"example.com/card": 1}}, {"pod": worker(resources={"limits": {"example.com/card": 1}})}]
)
def test_requesting_a_pools_gpu_resource_by_name_cannot_bypass_the_quota(api, more):
    refused = api("member").post("jobs/", JOB | more)
    assert (refused.status, "the field gpus" in refused.json["detail"]) == (400, True)


def test_a_container_named_like_one_that_the_pool_adds_is_refused(world):
    def beside(image):
        return {"spec": {"initContainers": [{"name": "fabric", "image": image}]}}

    Pool.objects.update(pod=beside("site/fabric:1"))
    with pytest.raises(Invalid, match="Pool h100 adds a container named fabric"):
        world.submit(pod=beside("mine:1"))


def test_a_refusal_names_the_field_where_it_was_written(api):
    nowhere = {"node_selector": {"zone": "nowhere"}}
    own = {"roles": {"a": {"gpus": 1}, "b": {"gpus": 1, **nowhere}}}
    assert [api("member").post("jobs/", RL | each).problem[2] for each in (nowhere, own)] == [
        "node_selector",
        "roles.b.node_selector",
    ]
