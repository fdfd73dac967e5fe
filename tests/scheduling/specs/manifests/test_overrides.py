"""Job fields that are given beside a manifest override its pod templates."""

from tests.support.builders.job_manifests import GPU, batch_job, draft, main_of, refusal
from tests.support.controlplane.operator_jobs import operator_job


def test_each_override_replaces_or_extends_the_manifests_value(world):
    main = {"command": ["a"], "args": ["b"], "env": [{"name": "LR", "value": "1"}, {"name": "KEPT", "value": "2"}]}
    main |= {"resources": {"requests": {"cpu": 1, GPU: 1}}, "volumeMounts": [{"name": "claim-0", "mountPath": "/a"}]}
    pod = {"volumes": [{"name": "claim-0", "emptyDir": {}}], "activeDeadlineSeconds": 5}
    manifest = batch_job(main=main, pod=pod, marks={"labels": {"run": "1"}}, completions=9, backoffLimit=3)
    options = {"name": "other", "image": "b:2", "command": ["echo", "$(A)"], "workers": "2", "gpus": "4", "cpu": "8"}
    options |= {"env": {"LR": "3"}, "labels": {"run": "2"}, "retries": "0", "time_limit": "1h", "secrets": ["hub"]}
    job = draft(world, manifest, volumes=[{"claim": "data", "path": "/b", "read_only": True}], **options)

    assert (job.name, job.role_sizes, job.retries, job.time_limit_s) == ("other", [("worker", 2, 4)], 0, 3600)
    template = job.pod_sets()[0].template
    own, added = template["spec"]["volumes"]
    assert (own, added["persistentVolumeClaim"]) == (pod["volumes"][0], {"claimName": "data"})
    assert template["metadata"]["labels"]["run"] == job.labels["run"] == "2"
    assert main_of(job) == {
        "name": "main",
        "image": "b:2",
        "command": ["echo", "$$(A)"],
        "env": [{"name": "LR", "value": "3"}, {"name": "KEPT", "value": "2"}],
        "envFrom": [{"secretRef": {"name": "hub"}}],
        "resources": {group: {"cpu": "8000m", GPU: "4"} for group in ("requests", "limits")},
        "volumeMounts": [*main["volumeMounts"], {"name": added["name"], "mountPath": "/b", "readOnly": True}],
    }


def test_an_override_can_add_gpus_remove_them_or_turn_them_into_slices(world):
    def limits(manifest, **options):
        job = draft(world, manifest, **options)
        return job.gpus, main_of(job)["resources"]["limits"]

    assert limits(batch_job(main={"resources": {}}), gpus=2) == (2, {GPU: "2"})
    assert limits(batch_job(), gpus=0) == (0, {})
    assert limits(batch_job(), mig="1g.10gb") == (1, {"nvidia.com/mig-1g.10gb": "1"})
    assert limits(batch_job(), gpu_memory="9Gi") == (1, {})


def test_an_override_applies_to_the_roles_in_which_it_is_unambiguous(world):
    job = draft(world, operator_job("MPIJob"), image="b:2", gpus=2, memory="8Gi", env={"A": "b"})
    launcher, worker = main_of(job, 0), main_of(job, 1)
    assert (job.role_sizes, launcher["image"], worker["image"]) == (
        [("launcher", 1, 0), ("worker", 4, 2)],
        "b:2",
        "b:2",
    )
    assert launcher["env"][-1] == worker["env"][-1] == {"name": "A", "value": "b"}
    assert [each["resources"]["requests"]["memory"] for each in (launcher, worker)] == ["4Gi", str(8 * 2**30)]

    job = draft(world, operator_job("TrainJob"), image="b:2", workers=2, gpus=8, command=["a"])
    trainer = job.manifest["spec"]["trainer"]
    assert (job.role_sizes, trainer["numNodes"]) == ([("node", 2, 8)], 2)
    assert (trainer["image"], trainer["command"], trainer["resourcesPerNode"]["limits"][GPU]) == ("b:2", ["a"], "8")


def test_an_ambiguous_or_invalid_override_is_refused_under_its_own_name(world):
    world.cycle()
    uneven = operator_job("PyTorchJob")
    master = uneven["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]
    master |= {"image": "other", "command": ["a"], "resources": {"limits": {GPU: "1"}}}
    for manifest, name, value in [
        *((uneven, *option) for option in {"image": "c", "command": "c", "gpus": 2, "workers": 9}.items()),
        (operator_job("RayJob"), "command", "c"),
        (batch_job(), "roles", {"a": {}}),
        (batch_job(), "gpus", 9),
        (batch_job(), "time_limit", "soon"),
        (batch_job(), "memroy", "1Gi"),
    ]:
        assert refusal(world, manifest, **{name: value}).field == name
