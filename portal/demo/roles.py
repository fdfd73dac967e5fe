"""A reinforcement-learning job with unequal roles, and a job with no GPUs."""

from typing import Any

from portal.demo.cast import B200, ZONE
from portal.demo.jobs import simulated_submitter
from scheduling.actions.jobs.submit import submit_job
from tenants.models import Tenant

TEAM = "language"
REGISTRY = f"registry.example.com/{TEAM}"
JOBS: dict[str, dict[str, Any]] = {
    "rl": {
        "roles": {
            "trainer": {"workers": 4, "gpus": 8, "command": ["torchrun", "train.py"]},
            "rollout": {"workers": 16, "gpus": 1, "image": f"{REGISTRY}/vllm:1"},
            "head": {"gpus": 0, "cpu": 8, "memory": "32Gi"},
        },
        "node_selector": ZONE,
        "pod": {"spec": {"initContainers": [{"name": "fetch", "image": f"{REGISTRY}/fetch:1"}]}},
        "volumes": [{"claim": "checkpoints", "path": "/ckpt"}],
        "checkpoint": {"path": "/ckpt", "every": "10m", "on_notice": True},
    },
    "tokenize": {"workers": 2, "gpus": 0, "cpu": 16, "memory": "64Gi", "command": ["python", "tokenize.py"]},
}


def submit_role_jobs() -> None:
    submitter = simulated_submitter(Tenant.objects.get(name=TEAM))
    for name, asked in JOBS.items():
        program = {"image": f"{REGISTRY}/{name}:1", "env": {"SIMULATED_RUNTIME": "90d"}}
        submit_job({"name": name, "tenant": TEAM, "pool": B200, **program, **asked}, actor=submitter)
