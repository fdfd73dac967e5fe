"""Reading manifests and scripts as people write them, from the shared test data."""

import pytest
import yaml

from scheduling.actions.jobs.drafts import draft_job
from tenants.errors import Refusal
from tenants.formats.scalars import resolve_scalars
from tests.support.external import shared

# Each file's workers, GPUs of each, time limit and companions.
EXPECTED = {
    "args-only": (1, 1, None, []),
    "beside-a-claim": (1, 1, None, ["results"]),
    "init-container": (1, 1, None, []),
    "no-memory": (1, 8, None, []),
    "pretraining": (4, 8, None, []),
    "pytorchjob": (2, 8, None, []),
    "requests-only": (1, 1, None, []),
    "time-limit-label": (1, 1, 600, []),
}


def read(world, name):
    text = shared(f"data/field/jobs/{name}").read_text()
    return text, draft_job({"manifest": text, "strict": True}, actor=world.actor("member"))


@pytest.mark.parametrize("name", EXPECTED)
def test_the_pod_template_is_stored_as_written(world, name):
    text, job = read(world, f"{name}.yaml")

    spec = list(yaml.safe_load_all(text))[-1]["spec"]
    written = spec.get("pytorchReplicaSpecs", {"Worker": spec})["Worker"]["template"]["spec"]
    assert [role.template["spec"] for role in job.pod_sets()] == [resolve_scalars(written)]
    assert (job.cpu_millis, job.memory_bytes) == (None, None)
    companions = [each["metadata"]["name"] for each in job.companions]
    assert (job.workers, job.gpus, job.time_limit_s, companions) == EXPECTED[name]


def test_a_slurm_script_is_recognised_and_refused(world):
    with pytest.raises(Refusal, match=r"This is a Slurm script\. .* --gpus 2 "):
        read(world, "script.sbatch")
