"""Narrows a search for victims to the most promising nodes, when a pool has too many to price them all."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import chain, islice
from math import ceil, inf
from operator import attrgetter

from scheduling.engine.decisions import PreemptionReason
from scheduling.engine.placement.cpu_workers import hosts_to_clear
from scheduling.engine.placement.domains import with_gpus
from scheduling.engine.placement.fit import needed_until
from scheduling.engine.placement.topology import confining_level
from scheduling.engine.preemption.cost import stop_cost
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.victims import eviction_price
from scheduling.engine.state.hosts import DRAINED, PLANNED, Host
from scheduling.engine.state.quota import Account
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import MIN_CANDIDATE_DOMAINS, WIDE_SEARCH
from scheduling.engine.types import Job, PodSet, Run

Priced = list[tuple[float, int, Run]]  # cheapest first


@dataclass(frozen=True, slots=True)
class Candidates:
    """The hosts that a preemptor searches, and the runs that it may evict there or, for their quota, elsewhere."""

    hosts: list[Host]  # in the order of the topology
    evictable: list[tuple[Run, PreemptionReason]]
    work: int  # the search budget that finding them used


class CandidateFinder:
    """Finds the candidates of each preemptor in one pass, and prices each running job only once."""

    def __init__(self, snapshot: Snapshot, pool: str, now: float) -> None:
        self.snapshot, self.pool, self.now = snapshot, pool, now
        self.limit = snapshot.tuning.sample_size(snapshot.node_count, snapshot.tuning.min_candidate_nodes)  # nodes
        self._borrowed: dict[Account, Priced] = {}
        self._lower: dict[tuple[str, int], Priced] = {}

    def find(
        self, policy: PreemptionPolicy, avoid: Collection[Host], breadth: int = 1, *, after_own_victims: bool = False
    ) -> Candidates:
        """Returns the hosts and victims to search, with `breadth` times the usual number of hosts.

        `after_own_victims` is as for `PreemptionPolicy.evictable`.
        """
        if len(everywhere := self.snapshot.pool_states[self.pool].schedulable) <= self.limit:
            return Candidates(everywhere, policy.evictable(after_own_victims=after_own_victims), 0)
        snapshot, job, ledger = self.snapshot, policy.preemptor, self.snapshot.ledger
        node_finder = CandidateNodes(
            snapshot, job, self.pool, self.now, lambda host: host not in avoid, self.limit, 0, breadth
        )
        eviction_reason = policy.first_victim_test(after_own_victims=after_own_victims)
        backfill = snapshot.backfilling.get(job.id, {})
        own = self._lower_tier_runs(policy.team, job.tier.priority)
        # From inside a department that is over its guarantee, nothing outside it can be reclaimed.
        is_confined = not (after_own_victims or policy.may_take_from_other_departments())
        scope = policy.team.path[0] if is_confined else ledger.roots[self.pool]
        others = self._borrowers_runs(scope) if policy.may_take_from_others() else []
        outside_quota = self._by_price(
            [*backfill.values(), *policy.borrowers_of_other_resources().values()], policy.oversized
        )
        looked_at: dict[Run, PreemptionReason | None] = {}

        def cheapest_first() -> Iterator[Run]:
            for _, job_id, run in merge(outside_quota, own, others):
                if run not in looked_at:
                    looked_at[run] = eviction_reason(run) if snapshot.runs.get(job_id) is run else None
                    if looked_at[run]:
                        yield run

        def reclaimable_gpus(run: Run) -> float:
            is_borrowed = run.job.total_gpus and run.job.tenant != job.tenant and run.job.id not in backfill
            return (
                ledger.account(run.job, self.pool).borrowed
                if is_borrowed and run.job.id not in policy.oversized
                else inf
            )

        # Evicting spare victims, anywhere in the pool, can make room for the jobs that are moved.
        runs, spare = cheapest_first(), job.total_gpus
        hosts = node_finder.after_removing(runs, reclaimable_gpus)
        found = list(islice(chain([run for run, reason in looked_at.items() if reason], runs), spare))
        for_cpu_workers = self._for_cpu_workers(job, avoid, eviction_reason)
        found += [*(run for host in (*hosts, *for_cpu_workers) for run in host.runs.values()), *backfill.values()]
        found += [run for host in hosts for run in host.runs_of_other_flavors()] if policy.oversized else ()
        if after_own_victims or ledger.violation(job, self.pool):
            found += [run for _, _, run in (*own, *self._borrowers_runs(policy.team.path[0]))]
        else:
            found += [run for _, _, run in own[:spare]]
        live = (run for run in dict.fromkeys(found) if snapshot.runs.get(run.job.id) is run)
        evictable = [(run, reason) for run in live if (reason := eviction_reason(run))]
        return Candidates(hosts, evictable, node_finder.work + len(looked_at) // 4)

    def for_a_move(self, job: Job, avoid: Collection[Host]) -> Candidates:
        """Returns the candidates for consolidating a running gang, which may move other jobs but not evict them."""
        if len(everywhere := self.snapshot.pool_states[self.pool].schedulable) <= self.limit:
            return Candidates(everywhere, [], 0)
        node_finder = CandidateNodes(
            self.snapshot, job, self.pool, self.now, lambda host: host not in avoid, self.limit
        )
        return Candidates(node_finder.after_removing(()), [], node_finder.work)

    def _for_cpu_workers(
        self, job: Job, avoid: Collection[Host], eviction_reason: Callable[[Run], PreemptionReason | None]
    ) -> list[Host]:
        """Returns hosts with a victim on which the job's workers without GPUs could run."""

        def has_a_victim(host: Host) -> bool:
            return host not in avoid and any(map(eviction_reason, host.runs.values()))

        until = needed_until(job, self.now, self.snapshot.tuning)
        return hosts_to_clear(self.snapshot.pool_states[self.pool], job, self.now, until, has_a_victim)

    def _lower_tier_runs(self, team: Account, priority: int) -> Priced:
        if (key := (team.tenant, priority)) not in self._lower:
            self._lower[key] = self._by_price(run for run in team.runs.values() if run.job.tier.priority < priority)
        return self._lower[key]

    def _borrowers_runs(self, top: Account) -> Priced:
        if top not in self._borrowed:
            teams = (team for team in top.subtree() if team.borrowed)
            self._borrowed[top] = self._by_price(run for team in teams for run in team.runs.values())
        return self._borrowed[top]

    def _by_price(self, runs: Iterable[Run], also: Collection[int] = ()) -> Priced:
        """Sorts the pool's runs, and those of any flavor whose ids are in `also`, by their cost for each worker."""
        runs = [run for run in dict.fromkeys(runs) if run.pool == self.pool or run.job.id in also]
        lowest, tuning = min((run.job.tier.priority for run in runs), default=0), self.snapshot.tuning
        prices = (eviction_price(run, stop_cost(run, self.now, tuning), lowest, tuning) for run in runs)
        return sorted((price / run.job.workers, run.job.id, run) for price, run in zip(prices, runs, strict=True))


class CandidateNodes:
    """Removes runs one by one, and picks the domains that first have room for the job or come closest."""

    def __init__(
        self,
        snapshot: Snapshot,
        job: Job,
        pool: str,
        now: float,
        admits: Callable[[Host], bool],
        least: int,
        max_spread: int = 0,
        breadth: int = 1,
    ) -> None:
        """Sets up a search for `breadth` times `least` hosts for each role, or more for a large gang."""
        pool_state = snapshot.pool_states[pool]
        level = confining_level(pool_state, job, max_spread) if job.gpu_workers > 1 else -1
        size = breadth * max(least, 2 * ceil(pool_state.devices(job) / max(1, pool_state.max_node_gpus)))
        pod_sets = with_gpus(job.pod_sets(pool))
        self._roles = [_RoleCandidates(snapshot, job, pods, pool, now, admits, level, size) for pods in pod_sets]

    @property
    def work(self) -> int:
        return sum(role.work for role in self._roles)

    def after_removing(
        self, runs: Iterable[Run], reclaimable_gpus: Callable[[Run], float] = lambda run: inf
    ) -> list[Host]:
        """Returns the candidate hosts, removing these runs in order until there are enough.

        `reclaimable_gpus` returns how many GPUs a run's team can be made to give up in all.
        """
        for run in runs:
            is_complete = True
            for role in self._roles:
                if not role.is_complete():
                    is_complete = False
                    role.remove_run(run, reclaimable_gpus(run))
            if is_complete:
                break
        return sorted({host for role in self._roles for host in role.hosts()}, key=attrgetter("order"))


class _RoleCandidates:
    """The candidate hosts of one role. It looks for room for the whole gang's GPUs, as the roles run together."""

    def __init__(
        self,
        snapshot: Snapshot,
        job: Job,
        pods: PodSet,
        pool: str,
        now: float,
        admits: Callable[[Host], bool],
        level: int,
        size: int,
    ) -> None:
        self.job, self.pods, self.admits, self.level, self.size = job, pods, admits, level, size
        self.pool_state, self.now, self.until = snapshot.pool_states[pool], now, needed_until(job, now, snapshot.tuning)
        self.wanted = job.gpu_workers if job.exclusive else ceil(job.total_gpus / pods.gpus)  # places
        self.work = 0
        self._admitted: dict[Host, bool] = {}
        self._gone: dict[Host, list[PodSet]] = {}  # the workers that have left
        self._slots: dict[Host, int] = {}  # by host, in the order in which each first had a slot
        self._slots_in: Counter[str] = Counter()
        self._gpus_in: Counter[Hashable] = Counter()  # freed GPUs, by domain or else by host
        self._ready: list[str] = []  # the domains that have room
        self._ready_hosts = 0
        self._taken: Counter[tuple[Hashable, str]] = Counter()  # GPUs, by domain and team
        index = self.pool_state.free_capacity()
        self._free = index.usable(pods.shape, now, self.until)
        for host in index.emptiest_first(index.with_room(self._free, pods.shape)):
            if self.is_complete():
                break
            if self._is_open(host):
                self._count_slots(host)

    def is_complete(self) -> bool:
        """Returns whether there are enough candidates."""
        if self.level < 0:
            return len(self._slots) >= max(self.size, self.job.gpu_workers)
        return len(self._ready) >= MIN_CANDIDATE_DOMAINS and self._ready_hosts >= self.size

    def remove_run(self, run: Run, allowed: float) -> None:
        """Counts a run as gone, except in domains where its team has already given up `allowed` GPUs."""
        self.work += 1
        job, charged = run.job, set()
        for name, pods in job.workers_on(run.pool, run.nodes):
            host = self.pool_state.hosts.get(name)
            if host is None or not self._is_open(host):
                continue
            domain = host.path[self.level] if self.level >= 0 else host
            if domain not in charged:
                if self._taken[domain, job.tenant] >= allowed:
                    continue
                charged.add(domain)
                self._taken[domain, job.tenant] += job.total_gpus
            worker = host.as_counted(pods, run.pool)
            self._gpus_in[domain] += host.total_gpus if worker.exclusive else worker.gpus
            self._gone.setdefault(host, []).append(worker)
            self._count_slots(host)

    def hosts(self) -> list[Host]:
        hosts = self._best_domains() if self.level >= 0 else []
        if self.level < 0 or not self.job.required:  # for a placement that is spread out
            hosts += list(self._slots)[: self.size // (2 if hosts else 1)]
        if self.level < 0 and len(hosts) < self.size:  # hosts that moving jobs might clear
            hosts += filter(self._is_open, self._nearest_to_free())
        return hosts

    def _is_open(self, host: Host) -> bool:
        if host not in self._admitted:
            self._admitted[host] = host.is_usable(self.pods, self.now, self.until) and self.admits(host)
        return self._admitted[host]

    def _count_slots(self, host: Host) -> None:
        self.work += 1
        more = host.slots(self.pods, PLANNED, (), self._gone.get(host, ())) - self._slots.get(host, 0)
        if more <= 0:
            return
        self._slots[host] = self._slots.get(host, 0) + more
        if self.level >= 0:
            domain = host.path[self.level]
            self._slots_in[domain] += more
            if self._slots_in[domain] - more < self.wanted <= self._slots_in[domain]:
                self._ready.append(domain)
                self._ready_hosts += len(self.pool_state.domains[self.level][domain])

    def _best_domains(self) -> list[Host]:
        """Returns the hosts of the domains that have room, followed if need be by those of the emptiest others."""
        domains, order = self.pool_state.domains[self.level], self._ready
        if len(order) < MIN_CANDIDATE_DOMAINS or self._ready_hosts < self.size:
            self.work += len(domains) // 4
            free_in, freed = self.pool_state.free_in, self._gpus_in
            order = [*order, *sorted(domains, key=lambda domain: -free_in[domain] - freed.get(domain, 0))]
        chosen: list[Host] = []
        taken = 0
        for domain in dict.fromkeys(order):
            if taken >= MIN_CANDIDATE_DOMAINS and len(chosen) >= self.size:
                break
            # One domain can be most of the pool, as where no node has the level's label.
            is_small = len(domains[domain]) <= WIDE_SEARCH * self.size
            hosts = list(filter(self.admits, domains[domain] if is_small else self._likeliest_in(domain)))
            self.work += len(hosts) // 4
            if sum(host.slots(self.pods, DRAINED) for host in hosts if self._is_open(host)) >= self.pods.count:
                chosen += hosts  # those that do not suit this role may suit another
                taken += 1
        return chosen

    def _likeliest_in(self, domain: str) -> list[Host]:
        """Returns the hosts of a very large domain that are most likely to have room."""
        index = self.pool_state.free_capacity()
        opening = (host for host in (*self._slots, *self._gone) if host.path[self.level] == domain)
        emptiest = index.emptiest_first(self._free & index.domains[domain])
        others = filter(self._is_open, self.pool_state.domains[self.level][domain])
        hosts = chain.from_iterable(islice(each, 2 * self.size) for each in (opening, emptiest, others))
        return list(dict.fromkeys(hosts))[: 2 * self.size]

    def _nearest_to_free(self) -> list[Host]:
        """Returns the hosts that have the fewest busy GPUs once the removed runs have left."""
        hosts = {*self._gone, *islice(self.pool_state.free_capacity().emptiest_first(self._free), self.size)}
        return sorted(hosts, key=lambda host: (self._busy_gpus(host), host.order))[: self.size]

    def _busy_gpus(self, host: Host) -> int:
        return host.total_gpus - host.free_gpus - host.gpus_of(self._gone.get(host, ()))
