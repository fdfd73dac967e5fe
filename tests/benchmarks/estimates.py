"""Compares start estimates with the real starts in a replay: python -m tests.benchmarks.estimates TRACE_DIR"""

import sys
from collections import defaultdict
from math import inf
from pathlib import Path
from statistics import median

from scheduling.engine.cycle import plan
from scheduling.engine.explain.estimates import estimate_starts
from scheduling.simulator.runner import replay
from scheduling.simulator.trace_files import read_trace

ASK_EVERY_S = 3 * 3600


def estimated_and_real_waits(trace):
    """Returns the estimated and the real wait of each job that is pending at a sampled moment.

    The estimate is None where the engine gave none.
    """
    asked, last = [], -inf

    def plan_and_ask(snapshot, now):
        nonlocal last
        decided = plan(snapshot, now)
        if now - last >= ASK_EVERY_S and not decided.decisions:
            last, waiting = now, set(snapshot.waiting)
            estimates = estimate_starts(snapshot, waiting, now) if waiting else {}
            asked.extend((trace.jobs[job_id].job, now, estimates.get(job_id)) for job_id in sorted(waiting))
        return decided

    starts = defaultdict(list)
    for attempt in replay(trace, plan_and_ask).attempts:
        starts[attempt.job.job].append(attempt.start_s)
    return [
        (estimate and estimate.start - now, next(start for start in starts[name] if start > now) - now)
        for name, now, estimate in asked
    ]


if __name__ == "__main__":
    waits = estimated_and_real_waits(read_trace(Path(sys.argv[1])))
    ratios = [estimated / real for estimated, real in waits if estimated is not None]
    print(f"{len(waits)} waiting jobs; {len(ratios) / len(waits):.0%} had an estimate")
    print(f"estimated over real wait: median {median(ratios):.2f}")
    print(f"within a factor of 3: {sum(1 / 3 <= ratio <= 3 for ratio in ratios) / len(ratios):.0%}")
