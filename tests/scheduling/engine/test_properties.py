"""Random fleets, tenant trees and events, from fixed seeds, against the invariants.

`Story.cycle` verifies each decision, checks that the input's order makes no difference, and that a second cycle finds
nothing to do. What is checked here besides is counted from the runs alone, with none of the engine's bookkeeping.
"""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from scheduling.engine.explain.feasibility import infeasibility_reason
from scheduling.engine.resources import Resources
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Node, Quota, Tenant, Window
from tests.support.engine.story import HIGH, LOW, MINUTE, NORMAL, POOL, PROTECTED, Story, racks, team

SEEDS = range(25)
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
    """Guarantees are dealt out from the top, so that they always fit."""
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


@pytest.mark.parametrize("seed", SEEDS)
def test_the_invariants_hold_through_any_events(seed):
    chance = Random(seed)
    story = random_story(chance)
    for minute in range(1, 70):
        for _ in range(chance.choice([0, 1, 1, 2])):
            submit_random(story, chance, minutes=chance.choice([3, 15, 60, 300]))
        disturb(story, chance)
        story.cycle()
        check_nodes(story)
        check_limits_of_new_runs(story)
        for job in story.waiting[:2]:
            assert (
                story.why_waiting(next(name for name, known in story.jobs.items() if known.id == job.id)).code != "next"
            )
        story.now = minute * MINUTE
    assert story.starts


@pytest.mark.parametrize("seed", SEEDS)
def test_preemption_never_loops(seed):
    """Nothing ever finishes here, so any stop that is not part of settling down would go on for ever."""
    chance = Random(seed)
    story = random_story(chance)
    story.tuning = Tuning(allowance=10**9, interruption=0, interruption_growth=1)  # cost must not be what ends it
    for minute in range(1, 25):
        submit_random(story, chance, minutes=10**6)
        story.at(minute)
    settled = len(story.through(1500, step=30).stops)
    assert len(story.through(2400, step=30).stops) == settled


@pytest.mark.parametrize("seed", SEEDS)
def test_every_feasible_job_starts_though_others_keep_arriving(seed):
    """Owners may keep their guarantees busy for ever, so after ten hours only Z, which has none, goes on submitting."""
    chance = Random(seed)
    story = random_story(chance)
    story.tenants.append(Tenant("Z", {node.pool: Quota(0) for node in story.nodes}))
    for minute in range(1, 15):
        submit_random(story, chance, minutes=45)
        story.at(minute)
    snapshot = story.snapshot()
    first = {name for name, job in story.jobs.items() if not infeasibility_reason(snapshot, job)}
    while first - {name for _, name, _ in story.starts} and story.now < 6000 * MINUTE:
        while len(story.waiting) < len(first) + 4:
            teams = "ABCDEFZ" if story.now < 600 * MINUTE else "Z"
            story.submit(f"{chance.choice(teams)}{len(story.jobs)}", "1x1", LOW, minutes=chance.choice([20, 50]))
            if len(story.jobs) > 5000:
                break
        story.at(story.now / MINUTE + 10, step=10)
    assert first <= {name for _, name, _ in story.starts}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_inside_its_guarantee_is_admitted_at_once_whoever_has_borrowed(seed):
    chance = Random(seed)
    nodes = racks(8, 8, 8, gpus=1)  # so that no job's shape can be in the way
    story = Story(nodes, random_tree(chance, nodes), tuning=Tuning())
    story.tenants = [team(one.name, one.quotas[POOL].guaranteed, parent=one.parent) for one in story.tenants]
    for turn in range(1, 25):
        name = f"{chance.choice('ABCDEF')}{turn}"
        story.submit(name, f"{chance.randint(1, 6)}x1", minutes=chance.choice([30, 1000]), exits_in=1)
        ledger = story.at(5 * turn).snapshot().ledger
        assert not [job for job in story.waiting if ledger.within_guarantee(job, POOL)]
