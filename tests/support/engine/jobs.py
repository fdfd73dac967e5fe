"""Builders for the engine's jobs of one role."""

from dataclasses import replace

from scheduling.engine.types import Job, one_role

OF_THE_ROLE = ("pools", "workers", "gpus", "cpu", "memory", "tolerations")


def gang(job_id, tenant, tier, pools, workers, gpus, cpu=0, memory=0, tolerations=frozenset(), **fields):
    return Job(job_id, tenant, tier, one_role(pools, workers, gpus, cpu, memory, tolerations), **fields)


def flat(job):
    """Returns the arguments of `one_role` that the job was made with."""
    (role,) = job.roles[job.pools[0]]
    asks = role.resources
    return dict(
        zip(OF_THE_ROLE, (job.pools, role.count, asks.gpus, asks.cpu, asks.memory, role.tolerations), strict=True)
    )


def changed(job, **fields):
    """Like `replace`, but it also takes the fields of the job's role."""
    role = {name: fields.pop(name, value) for name, value in flat(job).items()}
    return replace(job, roles=one_role(**role), **fields)
