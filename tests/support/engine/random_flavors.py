"""The counterpart of `random_stories` for nodes whose GPUs are partitioned or time-sliced."""

from collections import Counter
from dataclasses import replace

from scheduling.engine.resources import Resources
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Node, Pool, Window
from scheduling.snapshot.flavor_pools import build_flavor, flavor_name, split_flavor
from tests.support.engine.jobs import role_fields
from tests.support.engine.random_stories import GIB, TIERS, random_tree
from tests.support.engine.story import MINUTE, POOL, Story

COSTS = {"": 1, "1g.10gb": 1 / 8, "2g.20gb": 1 / 4, "3g.40gb": 1 / 2, "shared-4": 1 / 4}
CUTS = (  # of two cards
    {"": 2},
    {"": 1, "1g.10gb": 7},
    {"": 1, "3g.40gb": 2},
    {"": 0, "3g.40gb": 2, "2g.20gb": 2, "1g.10gb": 4},
    {"": 0, "shared-4": 8},
)


class SlicedStory(Story):
    def pools(self):
        whole = Pool(POOL, self.moves, self.fair_share, "H100-80GB", one_tenant_per_node=True)
        return [whole, *(build_flavor(whole, device) for device in COSTS if device)]


def random_story(chance):
    nodes, uncut = [], []
    for number in range(chance.randint(3, 7)):
        capacity, cut = (
            Resources(gpus=2, cpu=16_000, memory=256 * GIB, pods=chance.choice([110, 110, 4])),
            chance.choice(CUTS),
        )
        uncut.append(whole := Node(f"n{number}", POOL, capacity, ("b", f"r{number // 3}")))
        for device, count in cut.items():
            offered = capacity | {"gpus": count}
            nodes.append(
                replace(whole, pool=flavor_name(POOL, device), capacity=offered, split=0 if device else 2 - count)
            )
    moves, fair_share = chance.random() < 0.8, chance.random() < 0.4
    return SlicedStory(nodes, random_tree(chance, uncut), moves=moves, fair_share=fair_share, tuning=Tuning())


def submit_random(story, chance):
    story.submit(
        f"{chance.choice('ABCDEF')}{len(story.jobs)}",
        chance.choice(["1x1", "1x1", "1x1", "1x2", "2x1", "3x1", "2x2"]),
        chance.choice(TIERS),
        minutes=chance.choice([3, 15, 60]),
        exits_in=chance.randint(1, 2),
        limit=chance.choice([None, None, 30]),
        pools=(chance.choice(story.nodes).pool,),
        cpu=chance.choice([0, 1000, 1000, 6000]),
        memory=chance.choice([0, 0, 100 * GIB]),
        owner=chance.choice([None, "p"]),
        saves_on_notice=chance.random() < 0.5,
    )


def disturb(story, chance):
    node, roll = chance.choice(story.nodes), chance.random()
    if roll < 0.04:
        story.change_node(node.name, schedulable=not node.schedulable)
    elif roll < 0.06:
        start = story.now + chance.randint(5, 20) * MINUTE
        story.change_node(node.name, maintenance=(Window(start, start + 10 * MINUTE),))
    elif roll < 0.12 and story.jobs:
        story.cancel(chance.choice(sorted(story.jobs)))


def check(story):
    """Counted from the runs alone, those that are stopping included."""
    tenants, used, held, teams = {tenant.name: tenant for tenant in story.tenants}, Counter(), Counter(), {}
    for run in story.runs:
        role = role_fields(run.job)
        for name in run.nodes:
            used.update({(name, run.pool): role["gpus"], (name, "cpu"): role["cpu"], (name, "memory"): role["memory"]})
            used[name, "pods"] += 1
            assert "shared" not in run.pool or teams.setdefault(name, run.job.tenant) == run.job.tenant
        tenant = run.job.tenant
        while tenant:
            held[tenant] += run.job.total_gpus * COSTS[split_flavor(run.pool)[1]]
            tenant = tenants[tenant].parent
    for node in story.nodes:
        assert used[node.name, node.pool] <= node.capacity.gpus
        assert all(used[node.name, kind] <= getattr(node.capacity, kind) for kind in ("cpu", "memory", "pods"))
    for name, gpus in held.items():
        assert (limit := tenants[name].quotas[POOL].limit) is None or gpus <= limit
