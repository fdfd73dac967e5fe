"""The jobs that show particular features in the demo: locality, roles, slices, sweeps, failures and templates."""

from typing import Any

from portal.demo.job_specs import simulated_submitter
from portal.demo.scenario import B200, DRA_CLUSTER, H200, SLICED, TEAMS, ZONE
from scheduling.actions.jobs.submit import submit_job
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.actions.jobs.templates import save_template
from scheduling.control.cycle import run_cycle
from scheduling.models import Job
from tenants.access import actor_for_user
from tenants.models import Cluster, Tenant, User

TEAM = "language"
LOCALITY_JOBS = {
    "tensor-parallel": {"gpus": 8, "locality": {"within": "nvlink", "pcie_generation": 5, "required": True}},
    "prefill": {"gpus": 3, "locality": {"within": "numa", "required": True}},
    "decode": {"gpus": 5, "locality": {"within": "numa"}},  # wider than a zone, so it runs with no guarantee
}


def start_locality_jobs() -> None:
    """Submits and starts the jobs of the DRA cluster, which ask for NVLink or one NUMA zone."""
    submitter, cluster = simulated_submitter(Tenant.objects.get(name=TEAM)), Cluster.objects.get(name=DRA_CLUSTER)
    for name, asked in LOCALITY_JOBS.items():
        program = {"image": f"registry.example.com/{TEAM}/serve:1", "command": ["sleep", "infinity"]}
        submit_job({"name": name, "tenant": TEAM, "pool": H200, "kind": "service", **program, **asked}, actor=submitter)
    run_cycle(cluster.pk)


REGISTRY = f"registry.example.com/{TEAM}"
ROLE_JOBS: dict[str, dict[str, Any]] = {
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
    """Submits a reinforcement-learning job with unequal roles, and a job with no GPUs."""
    submitter = simulated_submitter(Tenant.objects.get(name=TEAM))
    for name, asked in ROLE_JOBS.items():
        program = {"image": f"{REGISTRY}/{name}:1", "env": {"SIMULATED_RUNTIME": "90d"}}
        submit_job({"name": name, "tenant": TEAM, "pool": B200, **program, **asked}, actor=submitter)


# The team, the name, the kind, how many workers and what each asks for.
SLICE_JOBS = (
    ("search", "embed-queries", Job.Kind.SERVICE, 12, {"mig": "1g.5gb"}),
    ("ranking", "score-feed", Job.Kind.SERVICE, 3, {"gpu_memory": "8Gi"}),
    ("ranking", "notebook", Job.Kind.INTERACTIVE, 1, {"shared": True}),
    ("search", "rerank", Job.Kind.SERVICE, 4, {"mig": "3g.20gb"}),
    ("search", "rerank-canary", Job.Kind.SERVICE, 1, {"mig": "3g.20gb"}),
)


def submit_slice_jobs() -> None:
    """Submits small jobs for MIG and time slices.

    Some ask for a profile that no node has, so a layout is recommended.
    """
    teams = Tenant.objects.in_bulk(field_name="name")
    for team, name, kind, workers, request in SLICE_JOBS:
        values = {"name": name, "tenant": team, "pool": SLICED, "kind": kind, "workers": workers, **request}
        values |= {"image": f"registry.example.com/{team}/{name}:1", "ports": [8080], "cpu": 2, "memory": "8Gi"}
        submit_job(values | {"env": {"SIMULATED_RUNTIME": "90d"}}, actor=simulated_submitter(teams[team]))


MEMBERS_TEAM = "vision"


def submit_member_jobs() -> None:
    """Gives the demo's member a template, an elastic job, a job that fails and a sweep."""
    member = actor_for_user(User.objects.get(username="member"))
    pool = next(pool for pool, teams in TEAMS.items() if any(team.name == MEMBERS_TEAM for team in teams))
    job = {"tenant": MEMBERS_TEAM, "pool": pool, "image": f"registry.example.com/{MEMBERS_TEAM}/train:1", "gpus": 1}
    saves = {
        "volumes": [{"claim": "checkpoints", "path": "/ckpt"}],
        "checkpoint": {"path": "/ckpt", "every": "10m", "on_notice": True},
    }
    gang = {"name": "finetune", "command": ["torchrun", "train.py"], "workers": 2, "gpus": 8, "time_limit": "12h"}
    save_template({"job": job | gang | saves, "shared": True}, actor=member)
    elastic = {"name": "distil", "workers": 8, "min_workers": 1, "gpus": 4, "command": ["torchrun", "distil.py"]}
    submit_job(job | elastic | saves | {"env": {"SIMULATED_RUNTIME": "90d"}}, actor=member)
    crash = {"SIMULATED_RUNTIME": "15s", "SIMULATED_EXIT_CODE": "1", "SIMULATED_FAILING_WORKER": "1"}
    submit_job(job | {"name": "evaluate", "workers": 2, "env": crash}, actor=member)
    trial = job | {"name": "lr-search", "tier": "experiment", "env": {"SIMULATED_RUNTIME": "3m"}}
    grid = {"LR": ["1e-3", "3e-4", "1e-4", "3e-5"], "SEED": ["1", "2", "3"]}
    submit_sweep({"job": trial, "grid": grid, "max_running": 2}, actor=member)
