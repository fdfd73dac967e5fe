"""Writes a randomised variant of a trace: python -m tests.benchmarks.reshuffle TRACE_DIR SEED OUT_DIR

Tiers and checkpoint settings are shuffled between jobs, and each tenant's submissions are shifted by up to six hours.
"""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random

from scheduling.simulator.trace_files import read_trace, write_trace


def reshuffled(trace, seed):
    chance = Random(seed)
    donors = list(trace.jobs)
    chance.shuffle(donors)
    shifts = {tenant: chance.randint(0, 6 * 3600) for tenant in sorted({job.tenant for job in trace.jobs})}
    jobs = [
        replace(
            job,
            tier=donor.tier,
            checkpoint_every_s=donor.checkpoint_every_s,
            saves_on_notice=donor.saves_on_notice,
            submit_s=job.submit_s + shifts[job.tenant],
        )
        for job, donor in zip(trace.jobs, donors, strict=True)
    ]
    return replace(trace, jobs=tuple(sorted(jobs, key=lambda job: job.submit_s)))


if __name__ == "__main__":
    source, seed, out = sys.argv[1:]
    Path(out).mkdir(parents=True, exist_ok=True)
    write_trace(Path(out), reshuffled(read_trace(Path(source)), int(seed)))
