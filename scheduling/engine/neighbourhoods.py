"""Narrowing a search in a large pool to the few domains where it is likeliest to succeed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from heapq import merge
from math import inf
from operator import attrgetter

from scheduling.engine.decisions import Why
from scheduling.engine.fleet import Host
from scheduling.engine.placement import usable
from scheduling.engine.rights import Rights
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.topology import confining_level
from scheduling.engine.types import Job, Run
from scheduling.engine.victims import eviction_price

FEWEST_DOMAINS = 2
SPARE_VICTIMS = 16  # from anywhere, to make a place for a job that is moved


class Neighbourhood:
    """Watches runs leave in turn, and picks the domains that first have room for the job, or come nearest."""

    def __init__(
        self,
        snapshot: Snapshot,
        job: Job,
        pool: str,
        now: float,
        admits: Callable[[Host], bool],
        *,
        looseness: int = 0,
        breadth: int = 1,
    ) -> None:
        self.snapshot, self.job, self.now, self.admits = snapshot, job, now, admits
        self.fleet = snapshot.fleets[pool]
        self.level = confining_level(self.fleet, job, looseness) if job.workers > 1 else -1
        nodes = -(-self.fleet.devices(job) // self.fleet.widest)
        self.size = breadth * max(snapshot.tuning.neighbourhood, 2 * nodes)  # in hosts
        self.work = 0
        self._admitted: dict[Host, bool] = {}
        self._gone: dict[Host, list[Job]] = {}  # one entry for each worker
        self._places: dict[Host, int] = {}  # in the order in which they opened
        self._places_in: Counter[str] = Counter()
        self._gpus_in: Counter[Hashable] = Counter()  # that were freed, by domain or else by host
        self._ready: list[str] = []
        self._ready_hosts = 0
        self._taken: Counter[tuple[Hashable, str]] = Counter()  # by domain and team
        index = snapshot.vacancies(pool)
        self._free = index.with_room(index.open_to(lambda host: usable(snapshot, host, job, now)), 1, 0, 0)
        for host in index.emptiest_first(index.with_room(self._free, job.gpus, job.cpu, job.memory)):
            if self._is_complete():
                break
            if self._is_open(host):
                self._count_places(host)

    def after(self, runs: Iterable[Run], may_lose: Callable[[Run], float] = lambda run: inf) -> list[Host]:
        """`may_lose` is how many GPUs the run's team can be made to give up in all."""
        for run in runs:
            if self._is_complete():
                break
            self.work += 1
            self._leave(run, may_lose(run))
        hosts = self._best_domains() if self.level >= 0 else []
        if self.level < 0 or not self.job.required:  # for a place that is spread out
            hosts += list(self._places)[: self.size // (2 if hosts else 1)]
        if self.level < 0 and len(hosts) < self.size:  # where moves may do the rest
            hosts += self._nearest_to_free()
        return sorted(filter(self._is_open, set(hosts)), key=attrgetter("order"))

    def _is_complete(self) -> bool:
        if self.level < 0:
            return len(self._places) >= max(self.size, self.job.workers)
        return len(self._ready) >= FEWEST_DOMAINS and self._ready_hosts >= self.size

    def _is_open(self, host: Host) -> bool:
        if host not in self._admitted:
            self._admitted[host] = usable(self.snapshot, host, self.job, self.now) and self.admits(host)
        return self._admitted[host]

    def _leave(self, run: Run, allowed: float) -> None:
        job, charged = run.job, set()
        for name in run.nodes:
            host = self.fleet.hosts.get(name)
            if host is None or not self._is_open(host):
                continue
            domain = host.path[self.level] if self.level >= 0 else host
            if domain not in charged:
                if self._taken[domain, job.tenant] >= allowed:
                    continue
                charged.add(domain)
                self._taken[domain, job.tenant] += job.total_gpus
            self._gpus_in[domain] += host.footprint(job)
            self._gone.setdefault(host, []).append(job)
            self._count_places(host)

    def _count_places(self, host: Host) -> None:
        self.work += 1
        more = host.slots_with(self.job, self._gone.get(host, ()), 1) - self._places.get(host, 0)
        if more <= 0:
            return
        self._places[host] = self._places.get(host, 0) + more
        if self.level >= 0:
            domain = host.path[self.level]
            self._places_in[domain] += more
            if self._places_in[domain] - more < self.job.workers <= self._places_in[domain]:
                self._ready.append(domain)
                self._ready_hosts += len(self.fleet.domains[self.level][domain])

    def _best_domains(self) -> list[Host]:
        domains, order = self.fleet.domains[self.level], self._ready
        if not self._is_complete():
            self.work += len(domains) // 4
            free_in, freed = self.fleet.free_in, self._gpus_in
            order = [*order, *sorted(domains, key=lambda domain: -free_in[domain] - freed.get(domain, 0))]
        chosen: list[Host] = []
        taken = 0
        for domain in dict.fromkeys(order):
            if taken >= FEWEST_DOMAINS and len(chosen) >= self.size:
                break
            hosts = [host for host in domains[domain] if self._is_open(host)]
            if sum(host.slots_when_drained(self.job) for host in hosts) >= self.job.workers:
                # One domain can be most of the pool, as where no node has the level's label.
                chosen += sorted(hosts, key=self._busy_gpus)[: 8 * self.size]
                taken += 1
        return chosen

    def _nearest_to_free(self) -> list[Host]:
        emptiest = self.snapshot.vacancies(self.fleet.name).emptiest_first(self._free)
        hosts = {*self._gone, *(host for host, _ in zip(emptiest, range(self.size), strict=False))}
        return sorted(hosts, key=lambda host: (self._busy_gpus(host), host.order))[: self.size]

    def _busy_gpus(self, host: Host) -> int:
        return host.size - host.gpus - sum(map(host.footprint, self._gone.get(host, ())))


class Scout:
    """Finds neighbourhoods for one claimant after another. It prices the jobs of teams that borrow only once."""

    def __init__(self, snapshot: Snapshot, pool: str, now: float) -> None:
        self.snapshot, self.pool, self.now = snapshot, pool, now
        self._borrowed: list[tuple[float, int, Run]] | None = None

    def survey(
        self, rights: Rights, around: Neighbourhood, *, after_its_own: bool
    ) -> tuple[list[Host], list[tuple[Run, Why]]]:
        """Where to look; and whom the claimant could evict there, or elsewhere for the sake of their quota."""
        snapshot, job, ledger = self.snapshot, rights.claimant, self.snapshot.ledger
        right_over = rights.as_first_victim(after_its_own=after_its_own)
        backfill = snapshot.backfilling.get(job.id, {})
        own = self._by_price({**rights.team.runs, **backfill}.values())
        others = self._of_borrowers() if rights.may_take_from_others() else []
        cheapest: list[Run] = []

        def in_turn() -> Iterable[Run]:
            for _, job_id, run in merge(own, (entry for entry in others if entry[2].job.tenant != job.tenant)):
                if right_over(run) and snapshot.runs.get(job_id) is run and (job_id not in seen):
                    seen.add(job_id)
                    cheapest.append(run)
                    yield run

        def may_lose(run: Run) -> float:
            is_borrowed = run.job.tenant != job.tenant and run.job.id not in backfill
            return ledger.account(run.job, self.pool).borrowed if is_borrowed else inf

        seen: set[int] = set()
        runs = iter(in_turn())
        hosts = around.after(runs, may_lose)
        found = [*cheapest[: SPARE_VICTIMS + job.total_gpus], *(run for host in hosts for run in host.runs.values())]
        found += [run for run, _ in zip(runs, range(SPARE_VICTIMS + job.total_gpus - len(cheapest)), strict=False)]
        found += [run for _, _, run in own[: SPARE_VICTIMS + job.total_gpus]]
        if after_its_own or ledger.barrier(job, self.pool):
            top = rights.team.path[0]
            found += [run for _, _, run in others if ledger.account(run.job, self.pool).path[0] is top]
            found += [run for _, _, run in own]
        live = (run for run in dict.fromkeys(found) if snapshot.runs.get(run.job.id) is run)
        return hosts, [(run, why) for run in live if (why := right_over(run))]

    def _of_borrowers(self) -> list[tuple[float, int, Run]]:
        if self._borrowed is None:
            teams = self.snapshot.ledger.accounts[self.pool].values()
            self._borrowed = self._by_price(run for team in teams if team.borrowed for run in team.runs.values())
        return self._borrowed

    def _by_price(self, runs: Iterable[Run]) -> list[tuple[float, int, Run]]:
        """For each node that they would free."""
        runs = [run for run in runs if run.pool == self.pool]
        lowest, tuning = min((run.job.tier.priority for run in runs), default=0), self.snapshot.tuning
        return sorted(
            (eviction_price(run, self.now, lowest, tuning) / run.job.workers, run.job.id, run) for run in runs
        )
