"""The engine against exhaustive search, on small random clusters: python -m tests.benchmarks.optimality [CASES]

The search here shares only the prices with the engine. Each trial returns the engine's score and the best one, lower
being better and None meaning that no way was found.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from itertools import combinations, product
from random import Random
from statistics import fmean

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, PreemptionReason
from scheduling.engine.placement.fit import place
from scheduling.engine.preemption.cost import stop_cost
from scheduling.engine.preemption.victims import priced_victim
from scheduling.engine.verify.checks import verified
from tests.support.engine.story import LOW, MINUTE, NORMAL, POOL, PROTECTED, RACK, Story, racks, team

NOW = 600  # minutes
MAX_JOBS = 12


def placement_trial(chance):
    """Places one gang. The score is the number of blocks, then racks, then nodes that it spans."""
    nodes = racks(*(chance.randint(1, 3) for _ in range(chance.randint(2, 4))), per_block=2)
    story = Story(nodes, [team("A", 0)])
    for node in nodes:
        if taken := chance.choice([0, 0, 2, 4, 6, 8]):
            story.running(f"A{node.name}", f"1x{taken}", node.name)
    job = story.job("A", f"{chance.randint(2, 7)}x{chance.choice([2, 4, 8])}")
    free = _free(story, story.runs)

    def score(used):
        return len({node.domains[0] for node in used}), len({node.domains for node in used}), len(used)

    ways = [used for used in _subsets(nodes) if sum(free[node.name] // job.worker_gpus for node in used) >= job.workers]
    chosen = place(story.snapshot(), job, POOL, 0)
    return chosen and score([node for node in nodes if node.name in chosen]), min(map(score, ways), default=None)


def reclaim_trial(chance):
    """Has a team inside its guarantee reclaim a node or a rack from two borrowers. The score is the victims' cost."""
    story = _busy_cluster(chance, fill=1, moves=False)
    job = _submit_preemptor(story, chance)
    spare = 8 * len(story.nodes) - job.total_gpus
    guarantees = {name: chance.randint(0, spare // 2) for name in "BC"}
    story.tenants = [team("A", job.total_gpus), *(team(name, gpus) for name, gpus in guarantees.items())]
    held = story.held()
    borrowing = [
        run for run in story.runs if run.job.tier.preemptible and held[run.job.tenant] > guarantees[run.job.tenant]
    ]
    lowest = min((run.job.tier.priority for run in borrowing), default=0)
    prices = {
        run: priced_victim(run, PreemptionReason.RECLAIM, story.now, lowest, story.tuning).price for run in borrowing
    }

    def is_allowed(victims):
        """Returns whether each victim's team is above its guarantee when it is preempted, taking the largest last."""
        sizes = {name: sorted(run.job.total_gpus for run in victims if run.job.tenant == name) for name in "BC"}
        return all(held[name] - sum(sizes[name][:-1]) > guarantees[name] for name in "BC" if sizes[name])

    if any(not run.job.tier.preemptible for run in story.runs) and any(
        sum(run.job.total_gpus for run in story.runs if run.job.tenant == name and not run.job.tier.preemptible) > gpus
        for name, gpus in guarantees.items()
    ):
        return reclaim_trial(chance)  # protected jobs are always inside a guarantee
    ways = (
        victims
        for victims in _subsets(borrowing)
        if is_allowed(victims) and any(_placements(story, job, _free(story, set(story.runs) - set(victims))))
    )
    return _engine_score(story, job, prices), min((sum(map(prices.get, way)) for way in ways), default=None)


def move_trial(chance):
    """Has a borrower ask for a node or a rack while the free GPUs are scattered. The score is the cost of the moves."""
    story = _busy_cluster(chance, fill=0.5, moves=True)
    job = _submit_preemptor(story, chance)
    movable = [run for run in story.runs if run.job.checkpoints and run.job.tier.preemptible]
    costs = {run: stop_cost(run, story.now, story.tuning) for run in movable}

    def works(movers):
        free = _free(story, set(story.runs) - set(movers))
        sizes = sorted((run.job.worker_gpus for run in movers), reverse=True)
        return any(_packs(sizes, list((free - taken).values())) for taken in _placements(story, job, free))

    ways = sorted(_subsets(movable), key=lambda movers: sum(map(costs.get, movers)))
    best = next((sum(map(costs.get, movers)) for movers in ways if works(movers)), None)
    return _engine_score(story, job, costs), best


def _busy_cluster(chance, fill, moves):
    nodes = racks(chance.randint(2, 3), chance.randint(2, 3))
    story = Story(nodes, [team(name, 0) for name in "ABC"], moves=moves)
    story.now = NOW * MINUTE
    shapes = [(1, 1), (1, 2), (1, 4), (1, 4)] + ([] if moves else [(1, 8), (1, 8), (2, 4), (2, 8)])
    for _ in range(100):
        free, (workers, gpus) = _free(story, story.runs), chance.choice(shapes)
        roomy = [name for name in free if free[name] >= gpus]
        if len(story.runs) == MAX_JOBS or free.total() <= (1 - fill) * 8 * len(nodes):
            break
        if len(roomy) >= workers:
            story.running(
                f"{chance.choice('BC')}{len(story.jobs)}",
                f"{workers}x{gpus}",
                " ".join(chance.sample(roomy, workers)),
                chance.choice([NORMAL, NORMAL, NORMAL, LOW, LOW, LOW, PROTECTED][: 6 if moves else None]),
                saved=NOW - chance.randint(1, 120),
                saves_on_notice=chance.random() < 0.4,
                checkpoint_every=chance.choice([None, 7200, 7200]),
                interruptions=chance.choice([0, 0, 0, 1, 3]),
            )
    return story


def _submit_preemptor(story, chance):
    story.submit("A", chance.choice(["1x6", "1x8", "2x4", "3x4", "2x8", "2x8"]), **RACK)
    return story.jobs["A"]


def _engine_score(story, job, prices):
    snapshot = story.snapshot()
    decision = next((made for made in plan(snapshot, story.now).decisions if made.job == job.id), None)
    if decision is None:
        return None
    next(verified(snapshot, [decision], story.now))
    return sum(prices[snapshot.runs[stop.job]] for stop in decision.stops) if isinstance(decision, Claim) else 0


def _free(story, runs):
    free = Counter({node.name: node.capacity.gpus for node in story.nodes})
    for run in runs:
        for name in run.nodes:
            free[name] -= run.job.worker_gpus
    return free


def _subsets(items):
    return (subset for size in range(len(items) + 1) for subset in combinations(items, size))


def _placements(story, job, free):
    """Yields the GPUs taken on each node, for every way in which the job fits in one rack."""
    for rack in sorted({node.domains for node in story.nodes}):
        names = [node.name for node in story.nodes if node.domains == rack]
        for counts in product(*(range(free[name] // job.worker_gpus + 1) for name in names)):
            if sum(counts) == job.workers:
                yield Counter({name: count * job.worker_gpus for name, count in zip(names, counts, strict=True)})


def _packs(sizes, gaps):
    return not sizes or any(
        _packs(sizes[1:], [*gaps[:index], gap - sizes[0], *gaps[index + 1 :]])
        for index, gap in enumerate(gaps)
        if gap >= sizes[0] and gap not in gaps[:index]
    )


@dataclass
class Comparison:
    scores: list  # the engine's and the best, for each case

    @property
    def optimal(self):
        return sum(engine == best for engine, best in self.scores) / len(self.scores)

    @property
    def missed(self):
        return sum(engine is None for engine, _ in self.scores) / len(self.scores)

    @property
    def excess(self):
        """The mean excess of the engine's cost over the best, in the cases where it found a solution."""
        return fmean(engine / best - 1 for engine, best in self.scores if engine is not None)


def compare(trial, cases):
    """Runs trials until `cases` of them have a solution that is not free, and returns their scores."""
    scores, seed = [], 0
    while len(scores) < cases:
        engine, best = trial(Random(seed := seed + 1))
        assert engine is None or (best is not None and engine >= best), f"the search missed a way, with seed {seed}"
        if best:
            scores.append((engine, best))
    return Comparison(scores)


if __name__ == "__main__":
    for trial in (placement_trial, reclaim_trial, move_trial):
        found = compare(trial, int(sys.argv[1]) if sys.argv[1:] else 2000)
        excess = "" if trial is placement_trial else f", mean excess cost {found.excess:.2%}"
        print(f"{trial.__name__}: optimal {found.optimal:.2%}, no way found {found.missed:.2%}{excess}")
