"""Random nodes with NUMA zones, on which jobs require, prefer or ignore them."""

from itertools import count
from random import Random

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim
from scheduling.engine.resources import Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Node, Pool, Quota, Run, Tenant, Tier, Zones
from scheduling.engine.verify.checks import verified
from tests.support.engine.jobs import gang

SEEDS = 400
NOW, TIER = 1000, Tier("training", 500, min_run=0)
NUMA, NOTHING = frozenset(["numa"]), frozenset()


def busy_snapshot(chance):
    ids, enforced, runs, nodes = count(1), chance.choice([0, 0, 4]), [], []
    for name in ("n1", "n2", "n3"):
        free = [4, 4]
        for zone in chance.choices((0, 1), k=chance.randint(0, 6)):
            if free[zone]:
                gpus, needs = chance.randint(1, free[zone]), chance.choice([NUMA, NOTHING])
                job = gang(next(ids), "b", TIER, ("p",), 1, gpus, saves_on_notice=chance.random() < 0.6, needs=needs)
                runs.append(Run(job, "p", (name,), 0, 0))
                free[zone] -= gpus
        zones = (Zones("numa", (4, 4), tuple(free), enforced),)
        nodes.append(Node(name, "p", Resources(gpus=8, pods=8), ("rack",), features=NUMA, zones=zones))
    tenants = [Tenant("a", {"p": Quota(16)}), Tenant("b", {"p": Quota(chance.choice([0, 8]))})]
    snapshot = Snapshot(["rack"], [Pool("p")], nodes, tenants, now=NOW)
    for run in runs:
        snapshot.add_run(run)
        snapshot.pool_states["p"].mark_allocated(run)
    for _ in range(chance.randint(1, 4)):
        asked = chance.choice([{"needs": NUMA}, {"needs": NUMA}, {"prefers": NUMA}, {}])
        snapshot.enqueue(gang(next(ids), "a", TIER, ("p",), chance.randint(1, 3), chance.randint(1, 4), **asked))
    return snapshot


def test_every_plan_verifies_respects_zones_and_leaves_nothing_to_do():
    stops = 0
    for seed in range(SEEDS):
        snapshot = busy_snapshot(Random(seed))
        decided = plan(snapshot, NOW)
        for decision in verified(snapshot, decided.decisions, NOW):
            snapshot.apply(decision, NOW)
            stops += len(decision.stops) if isinstance(decision, Claim) else 0
        snapshot.remember(decided, NOW)
        assert all(host.zones_fit for host in snapshot.pool_states["p"].hosts.values()), seed
        assert not plan(snapshot, NOW).decisions, seed
    assert stops > SEEDS / 2
