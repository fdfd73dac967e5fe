"""The rules for reclaiming from oversized jobs, which take more of a node than their GPUs' share.

The excess is borrowed, whatever the team's guarantee and the job's tier, and only stopping the job gives it back. Since
that also takes GPUs that may be guaranteed, it is tried only when stopping other borrowers cannot make room.

Two rules keep this from looping. A preemptor must be less oversized than its victims. And an oversized preemptor may
not evict a job that would then be inside its own guarantee, and so could reclaim in turn.
"""

from collections import Counter
from collections.abc import Iterable

from scheduling.engine.decisions import Stop
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.shares import Oversize, excess_on, oversize, requests
from scheduling.engine.types import Run


def oversized_victims(policy: PreemptionPolicy) -> dict[int, Run]:
    """Returns, by job, the oversized runs that a guaranteed preemptor may reclaim from, and not for their GPUs alone.

    A grossly oversized run always qualifies. A slightly oversized one does only if it borrows a resource for lack of
    which the preemptor cannot use GPUs on its node.
    """
    job, found = policy.preemptor, {}
    on_host: dict[Host, tuple[Oversize, set[str]]] = {}
    for run, by_host in policy.snapshot.oversized[policy.pool].items():
        if run.job.tenant == job.tenant and run.job.tier.priority > job.tier.priority:
            continue
        for host, excess in by_host.items():
            if host not in on_host:
                on_host[host] = _own_oversize(policy, host), _lacking_resources(policy, host)
            own, lacking = on_host[host]
            theirs = oversize(excess)
            if theirs > own and (theirs is Oversize.GROSS or not lacking.isdisjoint(excess)):
                found[run.job.id] = run
    return found


def looping_stop(policy: PreemptionPolicy, nodes: tuple[str, ...], stops: Iterable[Stop]) -> Stop | None:
    """Returns a stop whose victim could reclaim from the preemptor on these nodes. All the victims must be refunded."""
    snapshot, job = policy.snapshot, policy.preemptor
    own = max(map(oversize, snapshot.pool_states[policy.pool].excess(job, nodes).values()), default=Oversize.NONE)
    for stop in stops if own else ():
        run = snapshot.runs[stop.job]
        if stop.job in policy.oversized:
            loops = own >= max(map(oversize, snapshot.oversized[policy.pool][run].values()))
        else:
            is_evicted = not stop.destination and run.job.tenant != job.tenant
            loops = is_evicted and snapshot.ledger.within_guarantee(run.job_on_restart.smallest(), policy.pool)
        if loops:
            return stop
    return None


def _own_oversize(policy: PreemptionPolicy, host: Host) -> Oversize:
    """Returns the least oversize that one of the preemptor's GPU workers would have on the host."""
    return min(oversize(excess_on(host, [pods])) for pods in policy.preemptor.pod_sets(policy.pool) if pods.gpus)


def _lacking_resources(policy: PreemptionPolicy, host: Host) -> set[str]:
    """Returns the resources that keep the preemptor off GPUs that the host would have with its other victims gone."""
    gone = [pods for run in host.runs.values() if policy.eviction_reason(run) for pods in host.workers_of(run)]
    gpus, freed, wanted = host.free_gpus + host.gpus_of(gone), requests(host, gone), Counter[str]()
    for pods in policy.preemptor.pod_sets(policy.pool):
        if pods.gpus and host.suits(pods):
            wanted += requests(host, [pods] * min(pods.count, gpus // max(1, host.gpus_of([pods]))))
    return {name for name, amount in wanted.items() if amount > host.left(name) + freed[name]}
