"""Tells a job's owner that it takes more of a node than its GPUs' share, and what follows from that."""

from scheduling.engine.explain.wording import Reason, pluralize, role_suffix, unit_of
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.shares import requests
from scheduling.engine.types import Job

CONSEQUENCE = "The rest counts as borrowed, so in any tier it can be stopped for a job that is inside a guarantee."


def excess_note(pool_state: PoolState, job: Job, nodes: tuple[str, ...]) -> str:
    """Describes the job's largest excess on these nodes, or returns an empty string if it has none."""
    by_host = pool_state.excess(job, nodes) if job.total_gpus else {}
    found = [(gpus, resource, host) for host, excess in by_host.items() for resource, gpus in excess.items()]
    if not found:
        return ""
    _, resource, host = max(found, key=lambda each: each[0])
    workers = pool_state.workers_by_host(job, nodes)[host]
    takes = f"It takes {_amount(resource, requests(host, workers)[resource])} on {host.name}"
    return f"{takes}, {_share(pool_state, host, host.gpus_of(workers), resource)}. {CONSEQUENCE}"


def request_note(pool_state: PoolState, job: Job) -> Reason | None:
    """Describes a request that is above its share on every node of the pool, if the job has one."""
    for pods in job.pod_sets(pool_state.name):
        for resource, amount, most in pool_state.shares.exceeded_everywhere(pods):
            asks = f"A worker{role_suffix(job, pods)} asks for {_amount(resource, amount)}"
            gpus = pluralize(pods.gpus, pool_state.pool.noun)
            text = f"{asks}, but the share of its {gpus} is at most {_amount(resource, most)}. {CONSEQUENCE}"
            scale = unit_of(resource)[1]
            return Reason("oversized", text, {"request": round(amount / scale, 2), "share": round(most / scale, 2)})
    return None


def _share(pool_state: PoolState, host: Host, gpus: int, resource: str) -> str:
    if not gpus:
        return "where it has no GPUs and so no share"
    share = _amount(resource, gpus * host.share_per_gpu(resource))
    return f"where the share of its {pluralize(gpus, pool_state.pool.noun)} is {share}"


def _amount(resource: str, amount: float) -> str:
    unit, scale = unit_of(resource)
    number = round(amount / scale, 2)
    return f"{number:g} {unit.removesuffix('s') if number == 1 and ' ' not in unit else unit}"
