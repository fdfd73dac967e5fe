"""The rules for reclaiming from oversized jobs, which take more of a node than their GPUs' share.

The excess is borrowed, whatever the team's guarantee and the job's tier, and only stopping the job gives it back. Since
that also takes GPUs that may be guaranteed, it is tried only when stopping other borrowers cannot make room.

Two rules keep this from looping. A preemptor must be less oversized than its victims. And an oversized preemptor may
not evict a job that would then be inside its own guarantee, and so could reclaim in turn.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from scheduling.engine.decisions import Stop
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.shares import Excess, Oversize, excess_on, oversize, requests
from scheduling.engine.types import Hold, Job, Run


def oversized_victims(policy: PreemptionPolicy) -> dict[int, Run]:
    """Returns, by job, the oversized runs that a guaranteed preemptor may reclaim from, of any flavor of its pool.

    A grossly oversized run always qualifies. A slightly oversized one does only if it borrows a resource for lack of
    which GPUs on its node cannot be used.
    """
    snapshot, pool_state, found = policy.snapshot, policy.snapshot.pool_states[policy.pool], {}
    lacking: dict[Host, set[str]] = {}
    for run, by_host in snapshot.oversized[pool_state.quota_pool].items():
        snapshot.work += len(by_host)
        is_a_victim_already = run.pool == policy.pool and not run.job.total_gpus
        if is_a_victim_already or _outranks(run.job, policy.preemptor):
            continue
        for theirs, excess in by_host.items():
            host, level = pool_state.hosts.get(theirs.name), oversize(excess)
            if host is None or level <= _own_oversize(policy, host):
                continue
            if level is Oversize.SLIGHT and host not in lacking:
                lacking[host] = _lacking_resources(policy, host)
            if level is Oversize.GROSS or not lacking[host].isdisjoint(excess):
                found[run.job.id] = run
    return found


def is_oversized_hold(policy: PreemptionPolicy, hold: Hold) -> bool:
    """Returns whether a hold is for a grossly oversized job, which the preemptor could reclaim from once it started."""
    pool_states, job = policy.snapshot.pool_states, policy.preemptor
    ours, theirs = pool_states[policy.pool], pool_states[hold.pool]
    if ours.quota_pool != theirs.quota_pool or ours.may_be_oversized(job) or _outranks(hold.job, job):
        return False
    return _worst(theirs.excess(hold.job, hold.nodes)) is Oversize.GROSS


def looping_stop(policy: PreemptionPolicy, nodes: tuple[str, ...], stops: Iterable[Stop]) -> Stop | None:
    """Returns a stop whose victim could reclaim from the preemptor on these nodes. All the victims must be refunded."""
    snapshot, job, pool_state = policy.snapshot, policy.preemptor, policy.snapshot.pool_states[policy.pool]
    own = _worst(pool_state.excess(job, nodes))
    for stop in stops if own else ():
        run = snapshot.runs[stop.job]
        if stop.job in policy.oversized:
            loops = own >= _worst(snapshot.oversized[pool_state.quota_pool][run])
        else:
            is_evicted = not stop.destination and run.job.tenant != job.tenant
            loops = is_evicted and snapshot.ledger.within_guarantee(run.job_on_restart.smallest(), run.pool)
        if loops:
            return stop
    return None


def _worst(by_host: Mapping[Host, Excess]) -> Oversize:
    return max(map(oversize, by_host.values()), default=Oversize.NONE)


def _outranks(job: Job, other: Job) -> bool:
    """Returns whether the job is in a higher tier of the other's team."""
    return job.tenant == other.tenant and job.tier.priority > other.tier.priority


def _own_oversize(policy: PreemptionPolicy, host: Host) -> Oversize:
    """Returns the least oversize that one of the preemptor's GPU workers would have on the host."""
    if not policy.snapshot.pool_states[policy.pool].may_be_oversized(policy.preemptor):
        return Oversize.NONE
    return min(oversize(excess_on(host, [pods])) for pods in policy.preemptor.pod_sets(policy.pool) if pods.gpus)


def _lacking_resources(policy: PreemptionPolicy, host: Host) -> set[str]:
    """Returns the resources that would be short beside the host's free GPUs, once its other victims had gone.

    One is short if the preemptor's workers need more, or if it strands several GPUs or the only one. Many slight
    excesses on each node would otherwise keep out every worker that needs a whole node.
    """
    policy.snapshot.work += len(host.runs)
    gone = [pods for run in host.runs.values() if policy.eviction_reason(run) for pods in host.workers_of(run)]
    gpus, freed, wanted = host.free_gpus + host.gpus_of(gone), requests(host, gone), Counter[str]()
    for pods in policy.preemptor.pod_sets(policy.pool):
        if pods.gpus and host.suits(pods):
            wanted += requests(host, [pods] * min(pods.count, gpus // max(1, host.gpus_of([pods]))))
    served = gpus - 1 if gpus > 1 else gpus
    wanted |= Counter({name: int(served * host.share_per_gpu(name)) for name in ("cpu", "memory")})
    return {name for name, amount in wanted.items() if amount > host.left(name) + freed[name]}
