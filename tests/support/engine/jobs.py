"""Builders for the engine's jobs of one role."""

from dataclasses import replace

from scheduling.engine.types import Job, one_role

ROLE_FIELDS = ("pools", "workers", "gpus", "cpu", "memory", "tolerations")


def gang(job_id, tenant, tier, pools, workers, gpus, cpu=0, memory=0, tolerations=frozenset(), **fields):
    return Job(job_id, tenant, tier, one_role(pools, workers, gpus, cpu, memory, tolerations), **fields)


def role_fields(job):
    """Returns the arguments of `one_role` that the job was made with."""
    (role,) = job.roles[job.pools[0]]
    asks = role.resources
    return dict(
        zip(ROLE_FIELDS, (job.pools, role.count, asks.gpus, asks.cpu, asks.memory, role.tolerations), strict=True)
    )


def replace_job(job, **fields):
    """Returns a copy of the job with these fields changed, which may include those of its one role."""
    role = {name: fields.pop(name, value) for name, value in role_fields(job).items()}
    return replace(job, roles=one_role(**role), **fields)
