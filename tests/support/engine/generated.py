"""A generated fleet with its tenants and jobs, in the engine's own types. The same seed gives the same one.

At full size: 5,000 nodes of 8 GPUs, 8 to a rack and 16 racks to a block; 500 teams of unequal size in 25 departments,
which are guaranteed 80% of the GPUs; running jobs that fill 95%; and 50,000 waiting jobs, hardly any two of them alike.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, count
from random import Random

from scheduling.engine.resources import Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import DEFAULT_TUNING, Tuning
from scheduling.engine.types import DEFAULT_TIERS, Node, Pool, Quota, Run, Tenant
from tests.support.engine.jobs import gang

MINUTE, HOUR, GIB = 60, 3600, 2**30
NOW = 1_800_000_000.0
POOL, LEVELS = "h100", ("block", "rack")
BLOCK, RACK = range(2)
NODE = Resources(gpus=8, cpu=128_000, memory=1024 * GIB, pods=110)
NODES_PER_RACK, RACKS_PER_BLOCK, TEAMS_PER_DEPARTMENT = 8, 16, 20
CRITICAL, TRAINING, EXPERIMENT = DEFAULT_TIERS
# How often each size, as (workers, GPUs of each), comes up in a thousand jobs.
SIZES = {
    (1, 1): 440,
    (1, 2): 120,
    (1, 3): 10,
    (1, 4): 120,
    (1, 8): 140,
    (4, 1): 10,
    (4, 2): 10,
    (2, 4): 15,
    (2, 8): 60,
    (3, 8): 10,
    (4, 8): 35,
    (8, 8): 20,
    (16, 8): 7,
    (32, 8): 2,
    (64, 8): 1,
}


def nodes_of(number, pool=POOL):
    per_block = NODES_PER_RACK * RACKS_PER_BLOCK
    return [
        Node(f"{pool}-{n:04}", pool, NODE, (f"block-{n // per_block:02}", f"rack-{n // NODES_PER_RACK:03}"))
        for n in range(number)
    ]


def tenants_of(teams, gpus, chance):
    """Generates departments and teams.

    Half of the teams have a limit, a tenth a cap per person, and a tenth one on CPU.
    """
    sizes = [chance.lognormvariate(0, 0.7) for _ in range(teams)]
    unit, found = 0.8 * gpus / sum(sizes), []
    for number, size in enumerate(sizes):
        guaranteed = int(size * unit)
        limit = chance.choice([None, None, 2 * guaranteed + 16, 4 * guaranteed + 16])
        found.append(
            Tenant(
                f"team-{number:03}",
                {POOL: Quota(guaranteed, limit, chance.choice([1, 1, 2]), past_use=guaranteed * chance.uniform(0, 2))},
                parent=f"department-{number // TEAMS_PER_DEPARTMENT:02}",
                person_limit=guaranteed + 16 if chance.random() < 0.1 else None,
                cpu_limit=(guaranteed + 8) * 32_000 if chance.random() < 0.1 else None,
            )
        )
    return [*(Tenant(name) for name in sorted({team.parent for team in found})), *found]


class Workload:
    """Makes jobs that their teams' quotas could hold. Their ids count up from 1."""

    def __init__(self, tenants, chance, ids=None):
        self.chance, self.ids = chance, ids or count(1)
        self.teams = [tenant for tenant in tenants if tenant.parent]
        # Three teams in ten are quiet, and so leave part of their guarantee to the others.
        demand = [
            (team.quotas[POOL].guaranteed + 8) * (0.02 if chance.random() < 0.3 else chance.uniform(0.5, 2))
            for team in self.teams
        ]
        self._demand = list(accumulate(demand))

    def job(self, submitted_at, team=None, sizes=SIZES):
        chance = self.chance
        team = team or chance.choices(self.teams, cum_weights=self._demand)[0]
        quota = team.quotas[POOL]
        most = min(filter(None, [quota.limit, team.person_limit, team.cpu_limit and team.cpu_limit // 16_000, 512]))
        workers, gpus = chance.choices(list(sizes), list(sizes.values()))[0]
        workers = min(workers, most // gpus)
        tier = chance.choices(DEFAULT_TIERS, [3, 47, 50])[0]
        level = chance.choice([None, RACK, BLOCK]) if workers > 1 else None
        fits_one_domain = level == BLOCK or (level == RACK and workers <= NODES_PER_RACK)
        habit = chance.choice(["on notice", "on notice", "by the clock", "by the clock", "never"])
        return gang(
            job_id=next(self.ids),
            tenant=team.name,
            tier=TRAINING if tier is CRITICAL and workers * gpus > quota.guaranteed else tier,
            pools=(POOL,),
            workers=workers,
            gpus=gpus,
            cpu=gpus * 1000 * chance.choice([2, 4, 6, 8, 12, 16, 24 if workers * gpus <= 2 else 14]),
            memory=gpus * GIB * chance.choice([16, 32, 48, 64, 96, 128, 192 if workers * gpus <= 2 else 112]),
            owner=f"{team.name}-user-{chance.randrange(6)}",
            level=level,
            required=fits_one_domain and chance.random() < 0.4,
            time_limit=chance.choice([None, None, None, HOUR, 4 * HOUR, 12 * HOUR, 24 * HOUR, 72 * HOUR]),
            checkpoint_every=None if habit == "never" else chance.choice([10 * MINUTE, 30 * MINUTE, 2 * HOUR]),
            saves_on_notice=habit == "on notice",
            movable=chance.random() < 0.95,
            submitted_at=submitted_at,
            queued_at=submitted_at,
        )


@dataclass
class Cluster:
    nodes: list
    tenants: list
    workload: Workload  # for more jobs
    runs: list
    waiting: list
    pools: tuple = (Pool(POOL),)
    tuning: Tuning = DEFAULT_TUNING

    def snapshot(self, now=NOW):
        snapshot = Snapshot(LEVELS, self.pools, self.nodes, self.tenants, self.tuning, now)
        for run in self.runs:
            snapshot.add_run(run)
        snapshot.enqueue_all(self.waiting)
        return snapshot


def empty_cluster(nodes, teams, seed=1):
    chance = Random(seed)
    tenants = tenants_of(teams, nodes * NODE.gpus, chance)
    return Cluster(nodes_of(nodes), tenants, Workload(tenants, chance), [], [])


def busy_cluster(size=1.0, seed=1):
    """Generates a cluster that is 95% full. Its waiting jobs are up to two days old, and half are under three hours."""
    cluster = empty_cluster(round(5000 * size), round(500 * size), seed)
    chance = cluster.workload.chance
    cluster.runs = running_jobs(cluster, 0.95)
    ages = sorted(min(48 * HOUR, chance.expovariate(1 / (4 * HOUR))) for _ in range(round(50_000 * size)))
    cluster.waiting = [cluster.workload.job(NOW - round(age)) for age in reversed(ages)]
    return cluster


def running_jobs(cluster, part, sizes=SIZES):
    """Returns runs that fill this part of the GPUs.

    It fills the nodes in order within the quotas, then ends jobs at random.
    """
    chance, snapshot = cluster.workload.chance, cluster.snapshot()
    fleet = snapshot.pool_states[POOL]
    unused, in_use, runs = list(reversed(fleet.hosts.values())), [], []
    misses = 0
    while misses < 100:
        job = cluster.workload.job(NOW, sizes=sizes if unused else {(1, 1): 1})
        hosts = [*in_use, *reversed(unused[-job.workers :])]
        chosen = [host for host in hosts for _ in range(host.slots(job.pod_sets(POOL)[0]))][: job.workers]
        if len(chosen) < job.workers or snapshot.ledger.violation(job, POOL):
            misses += 1
            continue
        misses = 0
        while unused and unused[-1] in chosen:
            in_use.append(unused.pop())
        started_at = NOW - round(chance.uniform(0.01, 0.9) * (job.time_limit or 24 * HOUR))
        is_together = job.required and len({host.path[job.level] for host in chosen}) == 1
        job = replace(job, submitted_at=started_at, queued_at=started_at, required=is_together)
        saved_at = NOW - (NOW - started_at) % job.checkpoint_every if job.checkpoint_every else started_at
        runs.append(Run(job, POOL, tuple(host.name for host in chosen), started_at, saved_at))
        snapshot.add_run(runs[-1])
        in_use = [host for host in in_use if host.free_gpus][-40:]
    chance.shuffle(runs)
    while fleet.free_gpus < (1 - part) * fleet.total.gpus:
        snapshot.remove_run(runs.pop())
    return sorted(runs, key=lambda run: run.job.id)
