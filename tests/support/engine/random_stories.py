"""Seeded random fleets, jobs and disturbances for the engine's property tests, and the invariants that they check."""

from collections import Counter
from dataclasses import replace

from scheduling.engine.resources import Resources
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Node, Quota, Tenant, Window
from tests.support.engine.story import HIGH, LOW, MINUTE, NORMAL, PROTECTED, Story

TIERS = [HIGH, NORMAL, NORMAL, LOW, PROTECTED, replace(LOW, name="min-run", min_run=10 * MINUTE)]
GIB = 2**30


def random_story(chance):
    pools = ["gpu", "old"][: chance.choice([1, 1, 2])]
    nodes = [
        Node(
            f"{pool}-{rack}-{index}",
            pool,
            Resources(
                gpus=chance.choice([8, 8, 8, 4]), cpu=32_000, memory=256 * GIB, pods=chance.choice([110, 110, 3])
            ),
            (f"b{rack // 2}", f"r{rack}"),
            taints=frozenset(["spot"] if chance.random() < 0.08 else []),
        )
        for pool in pools
        for rack in range(chance.randint(1, 4))
        for index in range(chance.randint(1, 3))
    ]
    story = Story(nodes, [], moves=chance.random() < 0.8, fair_share=chance.random() < 0.4, tuning=Tuning())
    story.tenants = random_tree(chance, nodes)
    return story


def random_tree(chance, nodes):
    """Returns a random tree of tenants. Guarantees are assigned from the top down, so that they always fit."""
    parents = {"x": None, "y": chance.choice([None, "x"])}
    parents |= {name: chance.choice([None, "x", "y"]) for name in "ABCD"}
    parents |= {"E": "x", "F": "y"}
    quotas = {name: {} for name in parents}
    for pool in sorted({node.pool for node in nodes if node.pool}):
        left = {None: sum(node.capacity.gpus for node in nodes if node.pool == pool)}
        for name, parent in parents.items():
            left[name] = guaranteed = chance.randint(0, left[parent] * 2 // 3)
            left[parent] -= guaranteed
            limit = chance.choice([None, None, guaranteed + chance.randint(0, 16)])
            lend_limit = chance.randint(0, guaranteed) if chance.random() < 0.15 else None
            quotas[name][pool] = Quota(guaranteed, limit, chance.choice([1, 1, 3]), lend_limit)
    return [
        Tenant(
            name,
            quotas[name],
            parent,
            cpu_limit=chance.choice([None, None, None, 64_000]),
            person_limit=chance.choice([None, None, None, 16]),
        )
        for name, parent in parents.items()
    ]


def submit_random(story, chance, minutes, roles=None):
    pools = sorted({node.pool for node in story.nodes if node.pool})
    level = chance.choice([None, None, 0, 1])
    story.submit(
        f"{chance.choice('ABCDEF')}{len(story.jobs)}",
        roles or chance.choice(["1x1", "1x1", "1x2", "1x3", "1x4", "1x8", "1x8", "2x8", "3x8", "4x2", "2x4"]),
        chance.choice(TIERS),
        minutes=minutes,
        exits_in=chance.randint(1, 2),
        limit=chance.choice([None, None, 30]) if minutes < 1000 else None,
        pools=tuple(chance.sample(pools, chance.randint(1, len(pools)))),
        cpu=chance.choice([0, 1000, 12_000]),
        memory=chance.choice([0, 100 * GIB]),
        owner=chance.choice([None, "p", "q"]),
        level=level,
        required=level is not None and chance.random() < 0.5,
        exclusive=chance.random() < 0.05,
        tolerations=frozenset(["spot"] if chance.random() < 0.3 else []),
        saves_on_notice=chance.random() < 0.5,
        checkpoint_every=chance.choice([None, 600]),
        movable=chance.random() < 0.9,
    )


def disturb(story, chance):
    """Sometimes cordons a node, plans maintenance, changes the quotas or cancels a job."""
    node, roll = chance.choice(story.nodes), chance.random()
    if roll < 0.04:
        story.change_node(node.name, schedulable=not node.schedulable)
    elif roll < 0.06:
        start = story.now + chance.randint(5, 40) * MINUTE
        story.change_node(node.name, maintenance=(Window(start, start + 20 * MINUTE),))
    elif roll < 0.09:
        story.tenants = [
            replace(new, parent=old.parent)
            for old, new in zip(story.tenants, random_tree(chance, story.nodes), strict=True)
        ]
    elif roll < 0.16 and story.jobs:
        story.cancel(chance.choice(sorted(story.jobs)))


def check_nodes(story):
    """Asserts that no node is overcommitted, and that every run's constraints hold."""
    nodes, used, workers = {node.name: node for node in story.nodes}, Counter(), Counter()
    for run in story.runs:
        ranks = list(zip(run.nodes, [role for role in run.job.roles[run.pool] for _ in range(role.count)], strict=True))
        if run.job.required:
            assert len({nodes[name].domains[: run.job.level + 1] for name, role in ranks if role.resources.gpus}) <= 1
        for name, role in ranks:
            node = nodes[name]
            assert node.taints <= role.tolerations
            assert node.pool == run.pool or not (node.pool or role.resources.gpus)
            assert role.nodes is None or name in role.nodes
            assert ranks.count((name, role)) <= (role.max_per_node or role.count)
            assert not any(window.start <= story.now < window.end for window in node.maintenance)
            whole = {"gpus": node.capacity.gpus} if run.job.exclusive and role.resources.gpus else {}
            used.update(
                {(name, resource): amount for resource, amount in (role.resources | whole | {"pods": 1}).items()}
            )
            workers[name, bool(whole)] += 1
    for (name, resource), amount in used.items():
        assert amount <= nodes[name].capacity[resource]
    assert not any(workers[name, True] and workers[name, False] for name in nodes)


def check_limits_of_new_runs(story):
    """Asserts that no run that has just started takes a tenant or a person over a limit."""
    tenants = {tenant.name: tenant for tenant in story.tenants}

    def lineage(name):
        return [tenants[name], *lineage(tenants[name].parent)] if name else []

    for new in (run for run in story.runs if run.started_at == story.now):
        for tenant in lineage(new.job.tenant):
            below = [run for run in story.runs if tenant in lineage(run.job.tenant)]
            limit = tenant.quotas[new.pool].limit
            limit = limit if new.job.total_gpus else None
            assert limit is None or sum(run.job.total_gpus for run in below if run.pool == new.pool) <= limit
            cpu = sum(role.count * role.resources.cpu for run in below for role in run.job.roles[run.pool])
            assert tenant.cpu_limit is None or not new.job.total(new.pool, "cpu") or cpu <= tenant.cpu_limit
            if new.job.owner and tenant.person_limit and new.job.total_gpus:
                assert sum(run.job.total_gpus for run in below if run.job.owner == new.job.owner) <= tenant.person_limit


# Under the first, every search is narrowed to a sample; under the second, every budget runs out as well.
SAMPLED = Tuning(sample_work=0, min_candidate_nodes=2)
OUT_OF_BUDGET = replace(SAMPLED, search_work=300)
