"""The busy cluster, changed in ways that are hard on the engine's indexes and bounds. Each takes a size and a seed."""

from collections import Counter
from dataclasses import replace

from scheduling.engine.resources import Resources
from scheduling.engine.types import NO_POOL, Pool, Quota, Role, Tenant, Window
from tests.support.engine.generated import BLOCK, GIB, HOUR, NODE, NOW, POOL, RACK, TRAINING, busy_cluster, running_jobs
from tests.support.engine.jobs import replace_job, role_fields

VARIANTS = {}


def variant(change):
    def build(size, seed):
        cluster = busy_cluster(size, seed)
        change(cluster, cluster.workload.chance)
        return cluster

    VARIANTS[change.__name__.replace("_", " ")] = build
    return change


def change_jobs(cluster, change):
    cluster.waiting = [change(job) for job in cluster.waiting]
    cluster.runs = [replace(run, job=change(run.job)) for run in cluster.runs]


def change_quotas(cluster, change):
    """Replaces each team's quota with what `change` returns, given the quota and the GPUs that the team holds."""
    held = Counter()
    for run in cluster.runs:
        held[run.job.tenant] += run.job.total_gpus
    cluster.tenants = [
        replace(tenant, quotas={pool: change(quota, held[tenant.name]) for pool, quota in tenant.quotas.items()})
        for tenant in cluster.tenants
    ]


@variant
def another_seed(cluster, chance):
    pass


@variant
def no_two_jobs_alike(cluster, chance):
    change_jobs(
        cluster,
        lambda job: replace_job(
            job,
            cpu=role_fields(job)["cpu"] - chance.randrange(1500),
            memory=role_fields(job)["memory"] - chance.randrange(8 * GIB),
        ),
    )


@variant
def no_two_nodes_alike(cluster, chance):
    """Gives each node a slightly different capacity, as real nodes reserve some CPU and memory."""
    cluster.runs = []
    cluster.nodes = [
        replace(node, capacity=node.capacity | {"cpu": 127_500, "memory": node.capacity.memory + chance.randrange(GIB)})
        for node in cluster.nodes
    ]
    cluster.runs = running_jobs(cluster, 0.95)


@variant
def scattered_room(cluster, chance):
    cluster.runs = []
    cluster.runs = running_jobs(cluster, 0.95, {(1, 1): 2, (1, 2): 1})
    cluster.waiting = [
        replace_job(job, gpus=8, tier=TRAINING) if job.worker_gpus < 8 else job for job in cluster.waiting
    ]


@variant
def blocked_gangs(cluster, chance):
    def as_gang(job):
        workers = chance.choice([4, 8, 8, 16, 32, 64])
        level = RACK if workers <= 8 else BLOCK
        return replace_job(job, workers=workers, gpus=8, level=level, required=True, tier=TRAINING)

    cluster.waiting = [as_gang(job) if chance.random() < 0.98 else job for job in cluster.waiting]
    cluster.tenants = [replace(tenant, person_limit=None, cpu_limit=None) for tenant in cluster.tenants]
    change_quotas(cluster, lambda quota, held: replace(quota, limit=None))


@variant
def teams_at_their_limits(cluster, chance):
    change_quotas(cluster, lambda quota, held: replace(quota, guaranteed=min(held, quota.guaranteed), limit=held or 1))


@variant
def people_at_their_caps(cluster, chance):
    cluster.tenants = [replace(tenant, person_limit=8) if tenant.parent else tenant for tenant in cluster.tenants]


@variant
def departments_at_their_limits(cluster, chance):
    ledger = cluster.snapshot().ledger
    limits = {name: min(each.guaranteed, each.used) for name, each in ledger.accounts[POOL].items()}
    cluster.tenants = [
        each if each.parent else replace(each, quotas={POOL: Quota(limits[each.name], limits[each.name])})
        for each in cluster.tenants
    ]


@variant
def nothing_lent(cluster, chance):
    change_quotas(cluster, lambda quota, held: replace(quota, lend_limit=0))


@variant
def fair_share_preemption(cluster, chance):
    cluster.pools = (Pool(POOL, fair_share_preemption=True),)


@variant
def one_huge_team(cluster, chance):
    team = Tenant("everyone", {POOL: Quota(4 * len(cluster.nodes))}, "department-00")
    cluster.tenants = [Tenant(team.parent), team]
    cluster.workload = type(cluster.workload)(cluster.tenants, chance, cluster.workload.ids)
    change_jobs(cluster, lambda job: replace(job, tenant=team.name))


@variant
def no_racks(cluster, chance):
    cluster.nodes = [replace(node, domains=("", "")) for node in cluster.nodes]
    change_jobs(cluster, lambda job: replace(job, required=False))


@variant
def rolling_maintenance(cluster, chance):
    """Plans maintenance for one rack each hour, and empties the first racks."""
    starts = {node.name: NOW + HOUR * (1 + number // 8) for number, node in enumerate(cluster.nodes)}
    cluster.nodes = [
        replace(node, maintenance=(Window(starts[node.name], starts[node.name] + HOUR),)) for node in cluster.nodes
    ]
    cluster.runs = [run for run in cluster.runs if min(map(starts.get, run.nodes)) > NOW + 12 * HOUR]


@variant
def twenty_pools(cluster, chance):
    """Splits the fleet into twenty pools, of which each waiting job accepts two."""
    names = [POOL, *(f"pool-{number:02}" for number in range(1, 20))]
    pool_of = {node.name: names[20 * number // len(cluster.nodes)] for number, node in enumerate(cluster.nodes)}
    cluster.pools = tuple(map(Pool, names))
    cluster.nodes = [replace(node, pool=pool_of[node.name]) for node in cluster.nodes]
    cluster.tenants = [
        replace(
            tenant, quotas={name: Quota(quota.guaranteed // 20) for quota in tenant.quotas.values() for name in names}
        )
        for tenant in cluster.tenants
    ]
    cluster.waiting = [replace_job(job, pools=tuple(chance.sample(names, 2))) for job in cluster.waiting]
    cluster.runs = [
        replace(run, pool=pool, job=replace_job(run.job, pools=(pool,)))
        for run in cluster.runs
        if {pool := pool_of[run.nodes[0]]} == set(map(pool_of.get, run.nodes))
    ]


@variant
def cards_cut_into_slices(cluster, chance):
    """Partitions four cards on a tenth of the nodes into seven slices, which a third of the waiting jobs want."""
    flavor = Pool(f"{POOL}/1g.10gb", flavor_of=POOL, cost=1 / 8, noun="1g.10gb slice")
    cut = {node.name for node in cluster.nodes[: len(cluster.nodes) // 10]}
    whole = [node for node in cluster.nodes if node.name not in cut]
    halves = [replace(n, capacity=n.capacity | {"gpus": 4}, split=4) for n in cluster.nodes if n.name in cut]
    slices = [replace(node, pool=flavor.name, capacity=node.capacity | {"gpus": 28}, split=0) for node in halves]
    cluster.pools, cluster.nodes = (*cluster.pools, flavor), [*whole, *halves, *slices]
    cluster.runs = [run for run in cluster.runs if cut.isdisjoint(run.nodes)]
    cluster.waiting = [
        replace_job(job, pools=(flavor.name,)) if job.total_gpus == 1 and chance.random() < 0.75 else job
        for job in cluster.waiting
    ]


@variant
def unequal_roles(cluster, chance):
    """Adds one-GPU workers and a head without GPUs to each waiting gang, and nodes without GPUs for the heads."""
    without_gpus = NODE | {"gpus": 0}
    cluster.nodes += [
        replace(node, name=f"cpu-{node.name}", pool=NO_POOL, capacity=without_gpus) for node in cluster.nodes[::50]
    ]

    def with_roles(job):
        rollout = Role("rollout", chance.randint(1, 16), Resources(gpus=1, cpu=8000, memory=64 * GIB))
        head = Role("head", 1, Resources(cpu=8000, memory=32 * GIB))
        return replace(job, roles={POOL: (*job.roles[POOL], rollout, head)})

    cluster.waiting = [with_roles(job) if job.workers > 1 else job for job in cluster.waiting]


@variant
def selectors_and_jobs_without_gpus(cluster, chance):
    """Restricts half of the waiting jobs to one of ten zones, and takes the GPUs from a tenth."""
    zones = [frozenset(node.name for node in cluster.nodes[zone::10]) for zone in range(10)]

    def narrowed(job):
        (role,) = job.roles[POOL]
        resources = role.resources | {"gpus": 0} if chance.random() < 0.1 else role.resources
        nodes = chance.choice(zones) if chance.random() < 0.5 else None
        return replace(job, roles={POOL: (replace(role, resources=resources, nodes=nodes),)})

    cluster.waiting = [narrowed(job) for job in cluster.waiting]


@variant
def all_backing_off(cluster, chance):
    cluster.waiting = [replace(job, not_before=NOW + chance.uniform(1, 600)) for job in cluster.waiting]
