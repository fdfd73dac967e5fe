"""Makes harder variants of a trace, so that a rule is not judged on the one schedule that it was tuned to.

All that they add is invented, and the same arguments always give the same trace.
"""

from dataclasses import replace
from operator import attrgetter
from random import Random

from scheduling.simulator.trace import Trace

DAY = 86_400
SLOWEST_AT_GPUS = 64
SAVE_S, RESTORE_S = (60, 240), (120, 600)  # of a job without GPUs, and of one with `SLOWEST_AT_GPUS` or more


def shifted(trace, seed, copies=1):
    """Returns copies of the trace in one cluster, with each tenant's submissions moved by whole days, wrapping around.

    The seed 0 leaves the first copy's times alone.
    """
    chance, jobs, tenants, nodes = Random(seed), [], [], []
    days = int(max(job.submit_s for job in trace.jobs)) // DAY + 1
    teams = sorted({job.tenant for job in trace.jobs})
    for number in range(copies):
        later = {team: chance.randrange(days) * DAY if seed or number else 0 for team in teams}
        moved = (replace(job, submit_s=(job.submit_s + later[job.tenant]) % (days * DAY)) for job in trace.jobs)
        jobs += _prefixed(moved, number, "job", "tenant")
        tenants += _prefixed(trace.tenants, number, "tenant")
        nodes += _prefixed(trace.nodes, number, "node", "block", "rack")
    return Trace(tuple(sorted(jobs, key=attrgetter("submit_s"))), tuple(tenants), tuple(nodes))


def with_slow_restarts(trace):
    """Returns the trace with saves of 1 to 4 minutes and restarts of 2 to 10, longer for larger jobs."""

    def seconds(job, least, most):
        return round(least + (most - least) * min(1, job.gpus / SLOWEST_AT_GPUS))

    jobs = (replace(job, save_s=seconds(job, *SAVE_S), restore_s=seconds(job, *RESTORE_S)) for job in trace.jobs)
    return replace(trace, jobs=tuple(jobs))


def with_elastic_gangs(trace):
    """Returns the trace with each gang that checkpoints able to run on half its workers."""

    def elastic(job):
        checkpoints = job.saves_on_notice or job.checkpoint_every_s
        return replace(job, min_workers=job.workers // 2) if checkpoints and job.workers > 1 else job

    return replace(trace, jobs=tuple(map(elastic, trace.jobs)))


def with_smaller_fleet(trace, share):
    """Returns the trace with only this share of its nodes and of each guarantee."""
    tenants = tuple(replace(row, guaranteed_gpus=int(row.guaranteed_gpus * share)) for row in trace.tenants)
    return replace(trace, tenants=tenants, nodes=trace.nodes[: round(len(trace.nodes) * share)])


def _prefixed(rows, number, *columns):
    return [replace(row, **{column: f"c{number}-{getattr(row, column)}" for column in columns}) for row in rows]
