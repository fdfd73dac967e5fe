import pytest

from scheduling.actions.jobs.submit import submit_job
from scheduling.actions.jobs.sweeps import cancel_sweep, rerun_sweep, submit_sweep
from scheduling.models import Job, Sweep
from tenants.actions.platform_file import apply_platform, export_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.models import Pool, Tenant

JOB = {"name": "train", "image": "train:1", "gpus": 1}
GROUP = {"model": "H100-80GB", "nodes": 4}


def pod(resources=None, **spec):
    return {"spec": {"containers": [{"name": "worker", "image": "train:1", "resources": resources or {}}], **spec}}


def manifest(**parts):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "train"}, **pod(**parts)}


def claim(size):
    spec = {"resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}


def shm(size):
    return [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}}]


def jobs_with(size):
    return {
        "memory": JOB | {"memory": size},
        "scratch": JOB | {"scratch": size},
        "gpu_memory": JOB | {"gpu_memory": size},
        "hugepages-2Mi": JOB | {"resources": {"hugepages-2Mi": size}},
        "head.memory": JOB | {"roles": {"head": {"memory": size}}},
        "limits.memory": JOB | {"pod": pod({"limits": {"memory": size}})},
        "emptyDir.sizeLimit": JOB | {"roles": {"head": {"pod": pod(volumes=shm(size))}}},
        "requests.memory": {"manifest": manifest(resources={"requests": {"memory": size}})},
        "limits.ephemeral-storage": {"manifest": manifest(resources={"limits": {"ephemeral-storage": size}})},
        "sizeLimit": {"manifest": manifest(volumes=shm(size))},
        "storage": {"manifest": manifest(), "companions": [claim(size)]},
    }


def files_with(size):
    return {
        **{
            name: {"tenants": [{"name": "vision", name: size}]}
            for name in ("memory_limit", "default_memory", "min_memory")
        },
        "node_memory": {"pools": [{"name": "h100", "node_memory": size}]},
        "per_gpu.hugepages-2Mi": {"pools": [{"name": "h100", "per_gpu": {"hugepages-2Mi": size}}]},
        "sizeLimit": {"pools": [{"name": "h100", "pod": {"spec": {"volumes": shm(size)}}}]},
        "0.memory": {"clusters": [{"name": "lab", "fleet": [GROUP | {"memory": size}]}]},
    }


def submit(world, values):

    return submit_job(values, actor=world.actor("member"))[0]


@pytest.mark.parametrize(
    ("size", "meant"), [(64, "mean 64Gi?"), ("512", "512Mi or 512Gi"), (2048000, "2048000Mi?"), ("64m", "64Mi")]
)
def test_a_size_too_small_to_be_meant_is_refused_wherever_it_is_written(world, size, meant):
    def apply(_, values):
        apply_platform(values, actor=COMMAND_LINE)

    for send, documents in ((submit, jobs_with(size)), (apply, files_with(size))):
        for field, values in documents.items():
            with pytest.raises(Invalid) as refusal:
                send(world, values)
            [(path, problem)] = refusal.value.problems.items()
            assert (path.endswith(field), meant in problem) == (True, True), (path, problem)


def test_small_sizes_that_are_meant_are_taken(world):
    assert submit(world, JOB | {"memory": 64 * 2**20}).memory_bytes == 64 * 2**20
    sizes = {"requests": {"memory": "1Mi", "ephemeral-storage": "0"}, "limits": {"memory": "128974848000m"}}
    assert submit(world, {"manifest": manifest(resources=sizes, volumes=shm("64Ki"))}).pk


def test_settings_stored_with_such_a_size_can_be_applied_again_and_edited(world, visit):
    Tenant.objects.filter(name="vision").update(default_memory_bytes=64, person_limit=32)
    Pool.objects.update(pod={"spec": {"volumes": shm("64")}})

    assert apply_platform(export_platform(actor=COMMAND_LINE), actor=COMMAND_LINE) == []
    visit("admin").fill("/teams/vision/edit/", {"description": "Images"})
    assert world.tenant("vision").description == "Images"
    assert "32Gi" in visit("admin").fill("/teams/vision/edit/", {"memory_limit": "32"}).problem("memory_limit")
    assert world.submit().pk


def test_a_sweep_stored_with_such_a_size_can_be_run_again(world):
    member = world.actor("member")
    sweep, _ = submit_sweep({"job": JOB, "grid": {"SEED": [1]}}, actor=member)
    Sweep.objects.update(spec=sweep.spec | {"memory": "64"})
    sweep.refresh_from_db()
    cancel_sweep(sweep, actor=member)

    assert rerun_sweep(sweep, {}, actor=member) == 1
    assert Job.objects.latest("pk").memory_bytes == 64
