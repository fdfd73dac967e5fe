"""Manifests to vary in tests, and the drafts and refusals that the portal makes of them."""

import pytest
import yaml

from scheduling.actions.jobs.drafts import Drafter
from scheduling.pods.merge import merged
from tenants.errors import Refusal

GPU = "nvidia.com/gpu"
POD = "manifest.spec.template.spec"
QUEUE = "kueue.x-k8s.io/queue-name"


def batch_job(*, metadata=None, marks=None, pod=None, main=None, **spec):
    """Returns a batch/v1 Job. `marks` is the pod's metadata, and `main` overrides fields of its one container."""
    container = {"name": "main", "image": "example.com/train:1", "resources": {"limits": {GPU: "1"}}} | (main or {})
    template = {"spec": {"restartPolicy": "Never", "containers": [container]} | (pod or {})}
    template |= {"metadata": marks} if marks else {}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "tune"} | (metadata or {})}
    return job | {"spec": spec | {"template": template}}


def core(kind, name="beside", **fields):
    return merged({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}, fields)


def as_text(*objects):
    return yaml.safe_dump_all(objects, sort_keys=False)


def draft(world, manifest, user="member", **options):
    drafter = Drafter(world.actor(user))
    job = drafter.draft({"manifest": manifest, **options})
    drafter.check(job)
    return job


def refusal(world, manifest, **options):
    with pytest.raises(Refusal) as caught:
        draft(world, manifest, **options)
    return caught.value


def notes(job):
    """Returns the text of each of the job's notes, by the last part of its field's path."""
    return {note["field"].rpartition("/")[2].rpartition(".")[2]: note["detail"] for note in job.notes}


def main_of(job, role=0):
    return job.pod_sets()[role].template["spec"]["containers"][0]
