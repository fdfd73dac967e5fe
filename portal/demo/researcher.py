"""Gives the demo's member a sweep, a job that fails and a template."""

from portal.demo.cast import TEAMS
from scheduling.actions.jobs.submit import submit_job
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.actions.jobs.templates import save_template
from tenants.access import actor_for_user
from tenants.models import User

TEAM = "vision"


def start_researchers_work() -> None:
    member = actor_for_user(User.objects.get(username="member"))
    pool = next(pool for pool, teams in TEAMS.items() if any(team.name == TEAM for team in teams))
    job = {"tenant": TEAM, "pool": pool, "image": f"registry.example.com/{TEAM}/train:1", "gpus": 1}
    saves = {
        "volumes": [{"claim": "checkpoints", "path": "/ckpt"}],
        "checkpoint": {"path": "/ckpt", "every": "10m", "on_notice": True},
    }
    gang = {"name": "finetune", "command": ["torchrun", "train.py"], "workers": 2, "gpus": 8, "time_limit": "12h"}
    save_template({"job": job | gang | saves, "shared": True}, actor=member)
    crash = {"SIMULATED_RUNTIME": "15s", "SIMULATED_EXIT_CODE": "1", "SIMULATED_FAILING_WORKER": "1"}
    submit_job(job | {"name": "evaluate", "workers": 2, "env": crash}, actor=member)
    trial = job | {"name": "lr-search", "tier": "experiment", "env": {"SIMULATED_RUNTIME": "3m"}}
    grid = {"LR": ["1e-3", "3e-4", "1e-4", "3e-5"], "SEED": ["1", "2", "3"]}
    submit_sweep({"job": trial, "grid": grid, "max_running": 2}, actor=member)
