"""A full cluster in which large gangs are inside their guarantee, but cannot be placed, and a way to count work."""

from cProfile import Profile
from dataclasses import replace
from itertools import count

from scheduling.engine.types import Pool, Quota, Run, Tenant
from tests.support.engine.generated import BLOCK, HOUR, NODE, NOW, POOL, TRAINING, Cluster, nodes_of
from tests.support.engine.jobs import gang


def calls_made(function, *args):
    """Returns the function's result and the number of calls under it, which measures work on any machine."""
    with Profile() as profile:
        result = function(*args)
    return result, sum(entry.callcount for entry in profile.getstats())


class CrowdedCluster(Cluster):
    """Four blocks, each filled with one-GPU jobs by one team, which borrows a quarter of it.

    The idle guarantees are those of "owner", and of the hostile teams together. No reclaim frees half of a block.
    """

    def __init__(self, nodes=128, hostile_teams=1, **habits):
        self.ids, self.block_gpus = count(1), nodes // 4 * NODE.gpus
        self.hostile = [f"hostile-{number}" for number in range(hostile_teams)]
        guarantees = {f"filler-{block}": self.block_gpus * 3 // 4 for block in range(4)}
        guarantees |= dict.fromkeys(self.hostile, self.block_gpus * 3 // 4 // hostile_teams)
        guarantees |= {"owner": self.block_gpus // 4, "borrower": 0}
        tenants = [Tenant(name, {POOL: Quota(gpus)}) for name, gpus in guarantees.items()]
        super().__init__([], tenants, None, [], [], (Pool(POOL),))
        for number, node in enumerate(nodes_of(nodes)):
            block = 4 * number // nodes
            self.nodes.append(replace(node, domains=(f"block-{block}", node.domains[1])))
            for _ in range(NODE.gpus):
                job = self.job(f"filler-{block}", 1, 1, NOW - HOUR, **habits)
                self.runs.append(Run(job, POOL, (node.name,), NOW - HOUR, NOW - HOUR))

    def job(self, team, workers, gpus, at=NOW, tier=TRAINING, **fields):
        return gang(next(self.ids), team, tier, (POOL,), workers, gpus, submitted_at=at, queued_at=at, **fields)

    def submit(self, team, workers, gpus, at=NOW, **fields):
        self.waiting.append(job := self.job(team, workers, gpus, at, **fields))
        return job

    def submit_hopeless_gangs(self, number, at=NOW - 1):
        """Queues gangs that each require half of a block, and that are all of different shapes."""
        for each in range(number):
            self.submit(self.hostile[0], self.block_gpus // 16, 8, at, cpu=1000 + each, level=BLOCK, required=True)
