"""Whole GPUs, the best fixed MIG layout and recommended ones: python -m tests.benchmarks.layouts [MIX [SEED]]"""

import argparse
from collections import Counter
from itertools import permutations
from math import inf
from statistics import mean

from scheduling.simulator.figures import percentile
from tests.benchmarks.layout_replay import Replay
from tests.benchmarks.mixes import CARDS, MIXES, NODES, SHARE_OF_A_CARD, arrivals

# The densest card for each size of job, and one that leaves no memory unused beside the smallest.
CARD_LAYOUTS = ({"1g.10gb": 7}, {"1g.20gb": 4}, {"3g.40gb": 2}, {"3g.40gb": 1, "1g.10gb": 4})


def fixed(counts, nodes=NODES):
    """Returns node layouts with this many cards of each of CARD_LAYOUTS, on as few nodes as will hold them."""
    cards = [cut for cut, count in zip(CARD_LAYOUTS, counts, strict=False) for _ in range(count)]
    cards += [{}] * (nodes * CARDS - len(cards))
    return [cards[first : first + CARDS] for first in range(0, len(cards), CARDS)]


def best_fixed(jobs, nodes=NODES):
    """Finds, with hindsight, the fixed layout with the least mean wait: the best of several starts, then a local
    search.
    """
    tried, best, least = set(), None, inf

    def improves(counts):
        nonlocal best, least
        if counts in tried or min(counts) < 0 or sum(counts) > (nodes - 2) * CARDS:  # the widest gang needs two nodes
            return False
        tried.add(counts)
        outcome = Replay(jobs, fixed(counts, nodes)).run(give_up_at=least - 1)
        if outcome:
            best, least = (counts, outcome), sum(outcome.waits.values())
        return bool(outcome)

    work = Counter()
    for job in jobs:
        work[job.gib] += job.need * job.length
    for cut_nodes in sorted(range(1, nodes - 1), key=lambda count: abs(count - nodes / 2)):
        small = sum(work[gib] for gib in SHARE_OF_A_CARD)
        first, second = (round(cut_nodes * CARDS * work[gib] / small) for gib in list(SHARE_OF_A_CARD)[:2])
        improves((first, second, cut_nodes * CARDS - first - second, 0))
    places = range(len(CARD_LAYOUTS) + 1)  # the last is the whole cards
    for step in (3, 1):
        while sum(
            improves(tuple(count + step * ((n == to) - (n == away)) for n, count in enumerate(best[0])))
            for away, to in permutations(places, 2)
        ):
            pass
    return *best, len(tried)


def row(name, jobs, outcome, nodes=NODES):
    minutes = {number: wait / 60 for number, wait in outcome.waits.items()}
    by_kind = (
        mean(wait for number, wait in minutes.items() if (jobs[number].gib is None) == is_training)
        for is_training in (False, True)
    )
    waits = (mean(minutes.values()), percentile(minutes.values(), 95), *by_kind)
    fleet = nodes * CARDS * jobs[-1].at
    cells = [name, *(f"{wait:,.1f}" for wait in waits), f"{outcome.held / fleet:.0%}", f"{outcome.needed / fleet:.0%}"]
    return f"| {' | '.join(cells)} | {outcome.stops} | {outcome.changes} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mix", nargs="?", choices=MIXES, default="shifting")
    parser.add_argument("seed", nargs="?", type=int, default=11)
    asked = parser.parse_args()
    jobs = arrivals(MIXES[asked.mix], asked.seed)
    print(f"Simulated: {len(jobs):,} jobs of the {asked.mix} mix, seed {asked.seed}. Waits are in minutes.\n")
    print("| Layouts | Mean wait | 95th | Small jobs | Training | Allocated | Needed | Stops | Changes |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    print(row("Whole GPUs only", jobs, Replay(jobs, fixed(())).run()))
    counts, outcome, tried = best_fixed(jobs)
    print(row("Best fixed", jobs, outcome))
    for name, policy in (("Recommended", "all"), ("Recommended, idle nodes only", "idle")):
        print(row(name, jobs, Replay(jobs, fixed(()), policy).run()))
    cuts = ", ".join(f"{count} cards of {cut}" for count, cut in zip(counts, CARD_LAYOUTS, strict=True) if count)
    print(f"\nThe best of {tried} fixed layouts has {cuts}, and the rest whole.")


if __name__ == "__main__":
    main()
