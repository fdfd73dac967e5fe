"""Turns a job from the workload generator into the spec that its team would submit."""

from typing import Any

from portal.demo.scenario import LOW_GPU_USE
from scheduling.simulator.generate import HOUR, Submission
from tenants.actor import Actor, Role
from tenants.formats.units import format_duration
from tenants.models import Tenant

CPUS_PER_GPU, GIB_PER_GPU = 8, 64
CHECKPOINTS = "/ckpt"
SAVE_S, RESTORE_S = 8, 10
USUAL_LIMITS_S = (HOUR // 2, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR)  # longer runs set none


def simulated_submitter(team: Tenant) -> Actor:
    return Actor("simulated workload", roles={team.pk: Role.MEMBER})


def job_values(job: Submission, pool: str) -> dict[str, Any]:
    """Returns the fields with which a generated job is submitted to this pool."""
    program = job.name.partition("-")[0]
    values: dict[str, Any] = {
        "name": job.name,
        "tenant": job.team,
        "pool": pool,
        "tier": job.tier,
        "image": f"registry.example.com/{job.team}/{program}:1",
        "command": ["torchrun" if job.total_gpus > 1 else "python", f"{program}.py"],
        "workers": job.workers,
        "gpus": job.gpus_per_worker,
        "cpu": CPUS_PER_GPU * job.gpus_per_worker,
        "memory": f"{GIB_PER_GPU * job.gpus_per_worker}Gi",
        "env": {"SIMULATED_RUNTIME": format_duration(job.duration_s), "SIMULATED_SAVE": format_duration(SAVE_S)},
    }
    if job.team in LOW_GPU_USE:
        values["env"]["SIMULATED_GPU_USE"] = LOW_GPU_USE[job.team]
    if limit_s := next((limit_s for limit_s in USUAL_LIMITS_S if limit_s >= 2 * job.duration_s), None):
        values["time_limit"] = limit_s  # which is what gives a waiting job a firm estimated start
    if job.checkpoint_every_s:
        values["volumes"] = [{"claim": "checkpoints", "path": CHECKPOINTS}]
        values["checkpoint"] = {"path": CHECKPOINTS, "every": job.checkpoint_every_s, "on_notice": job.saves_on_notice}
    return values
