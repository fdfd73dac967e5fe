"""Which jobs may be elastic, and how a PyTorchJob's elastic policy is read and written."""

import pytest

from scheduling.actions.jobs.drafts import draft_job
from scheduling.forms.job import clone_job
from scheduling.pods.elastic import manifest_at_size
from scheduling.specs.jobs import JobSpec
from tenants.errors import Invalid
from tests.support.builders.job_manifests import batch_job, draft, notes, refusal
from tests.support.controlplane.operator_jobs import operator_job, template

METRICS = [{"type": "Resource", "resource": {"name": "memory", "target": {"type": "Utilization"}}}]
ROLES = {"head": {"workers": 2, "gpus": 0}, "trainer": {"workers": 4}}


def draft_fields(world, **fields):
    values = {"name": "train", "image": "train:1", "workers": 4, "gpus": 4, "min_workers": 2, **fields}
    return draft_job(values, actor=world.actor("member"))


def pytorch_job(policy, *, masters=0, workers=3, gpus=True, **main):
    pod = template("pytorch", gpus)
    pod["spec"]["containers"][0] |= main
    specs = {role: {"replicas": n, "template": pod} for role, n in (("Worker", workers), ("Master", masters)) if n}
    return operator_job("PyTorchJob", pytorchReplicaSpecs=specs, **({"elasticPolicy": policy} if policy else {}))


def sizes_in(manifest):
    policy = manifest["spec"].get("elasticPolicy", {})
    replicas = manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"]
    return replicas, policy.get("minReplicas"), policy.get("maxReplicas")


@pytest.mark.parametrize(
    ("fields", "stored"),
    [
        ({}, 2),
        ({"min_workers": 4}, None),
        ({"min_workers": None}, None),
        ({"roles": ROLES, "min_workers": 3}, 3),
        ({"command": "torchrun --nnodes=2:4 --rdzv-backend=c10d train.py"}, 2),
        ({"command": ["sh", "-c", "exec torchrun --nnodes $NNODES train.py"]}, 2),
        ({"command": "torchrun --nnodes=1:8 train.py", "env": {"PET_RDZV_BACKEND": "etcd-v2"}}, 2),
        ({"command": "torchrun --standalone --nnodes=1 rollout.py"}, 2),
        ({"roles": ROLES | {"head": {"workers": 2, "command": "torchrun --nnodes=2 a.py"}}, "min_workers": 3}, 3),
    ],
)
def test_a_job_is_elastic_if_it_has_more_than_one_size(world, fields, stored):
    assert draft_fields(world, **fields).min_workers == stored


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"min_workers": 5}, "more than workers, which is 4"),
        ({"min_workers": 0}, "1"),
        ({"gpus": 0}, "This job has none"),
        ({"roles": ROLES}, "Only the last, trainer, changes size, so give at least 3"),
        ({"roles": dict(reversed(ROLES.items())), "min_workers": 5}, "head has none"),
        ({"command": "torchrun --nnodes 4 train.py"}, "sets --nnodes 4"),
        ({"command": ["sh", "-c", "accelerate launch --num_machines=16 train.py"]}, "sets --num_machines=16"),
        ({"env": {"WORLD_SIZE": "4"}}, "sets WORLD_SIZE=4"),
        ({"command": "torchrun --nnodes=2:4 train.py"}, "sets --nnodes=2:4"),
        ({"command": "torchrun --nnodes=2:4 --rdzv_backend static train.py"}, "sets --nnodes=2:4"),
        ({"command": "torchrun --nnodes=3:4 --rdzv-backend=c10d train.py"}, "sets --nnodes=3:4"),
        ({"command": "torchrun --nnodes=2:3 --rdzv-backend=c10d train.py"}, "sets --nnodes=2:3"),
        ({"env": {"PET_NNODES": "2:4"}}, "sets PET_NNODES=2:4"),
        ({"command": ["sh", "-c", 'torchrun --nnodes "4" train.py']}, "sets --nnodes 4"),
        ({"command": ["sh", "-c", "export NNODES=4; ./launch.sh"]}, "sets NNODES=4"),
    ],
)
def test_a_range_in_which_the_job_could_not_run_is_refused(world, fields, cause):
    with pytest.raises(Invalid, match=cause) as caught:
        draft_fields(world, **fields)
    assert caught.value.field == "min_workers"


@pytest.mark.parametrize(
    ("fields", "hint"),
    [({"max_workers": 8}, "most workers as workers"), ({"roles": {"a": {"min_workers": 1}}}, "for the whole job")],
)
def test_a_range_that_is_written_elsewhere_is_pointed_to_its_place(world, fields, hint):
    with pytest.raises(Invalid, match=hint):
        draft_fields(world, **fields)


@pytest.mark.parametrize(
    ("policy", "shape", "options", "sizes", "smallest"),
    [
        ({"minReplicas": 2, "maxReplicas": 6}, {}, {}, (2, 6), (2, 2, 2)),
        ({"minReplicas": 1, "maxReplicas": 2}, {}, {}, (1, 3), (1, 1, 1)),
        ({"minReplicas": 1, "maxReplicas": 6}, {"masters": 1}, {}, (2, 6), (1, 2, 2)),
        ({"minReplicas": 2, "maxReplicas": 6, "metrics": METRICS}, {"masters": 1}, {}, (3, 7), (2, 2, 2)),
        ({"minReplicas": 2, "maxReplicas": 6}, {}, {"workers": 3}, (2, 3), (2, 2, 2)),
        ({"minReplicas": 2, "maxReplicas": 6}, {}, {"workers": 5, "min_workers": 4}, (4, 5), (4, 4, 4)),
        ({"minReplicas": 2, "maxReplicas": 6}, {"command": ["torchrun", "--nnodes=2:6"]}, {}, (2, 6), (2, 2, 2)),
        ({"rdzvBackend": "c10d"}, {}, {"min_workers": 2}, (2, 3), (2, 2, 2)),
        (None, {"masters": 1}, {"min_workers": 3}, (3, 4), (2, None, None)),
    ],
)
def test_a_pytorch_job_takes_its_range_from_its_policy_and_the_request(world, policy, shape, options, sizes, smallest):
    job = draft(world, pytorch_job(policy, **shape), **options)

    assert (job.min_workers, job.workers) == sizes
    assert sizes_in(manifest_at_size(job.manifest, job.min_workers)) == smallest
    for again in (JobSpec(job).data, clone_job(job, world.actor("member"))):
        copy = draft_job(dict(again), actor=world.actor("member"))
        assert (copy.min_workers, copy.workers, copy.manifest) == (*sizes, job.manifest)


def test_a_pytorch_jobs_autoscaler_keeps_its_range_inside_the_attempt(world):
    job = draft(world, pytorch_job({"minReplicas": 2, "maxReplicas": 6, "metrics": METRICS}))

    assert sizes_in(manifest_at_size(job.manifest, 5)) == (3, 2, 5)
    assert list(notes(job)) == ["elasticPolicy"]


@pytest.mark.parametrize(
    ("policy", "shape"),
    [
        ({"maxReplicas": 3}, {}),
        ({"minReplicas": 3}, {}),
        ({"minReplicas": 2, "maxReplicas": 6}, {"gpus": False}),
        ({"minReplicas": 2, "maxReplicas": 6}, {"command": ["torchrun"], "args": ["--nnodes=3", "train.py"]}),
    ],
)
def test_a_pytorch_job_that_could_not_change_size_runs_as_written(world, policy, shape):
    job = draft(world, pytorch_job(policy, **shape))

    assert (job.min_workers, job.workers, job.manifest["spec"]["elasticPolicy"]) == (None, 3, policy)


def test_a_pytorch_job_is_told_that_its_command_keeps_it_from_being_elastic(world):
    job = draft(world, pytorch_job({"minReplicas": 2, "maxReplicas": 6}, command=["torchrun", "--nnodes=2:4"]))

    assert job.min_workers is None
    assert "not elastic, since it sets --nnodes=2:4" in notes(job)["elasticPolicy"]


def test_a_policy_whose_bounds_are_the_wrong_way_round_is_refused(world):
    refused = refusal(world, pytorch_job({"minReplicas": 6, "maxReplicas": 2}))

    assert refused.field == "manifest.spec.elasticPolicy.minReplicas"


def test_of_other_manifests_only_those_whose_pods_fairway_creates_can_be_elastic(world):
    assert draft(world, batch_job(parallelism=4, completions=4), min_workers=2).min_workers == 2
    assert refusal(world, operator_job("MPIJob"), min_workers=3).field == "min_workers"
