"""`make chaos`: runs a seeded workload through faults, and then checks the invariants."""

import argparse
import pickle
import shutil
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from tests.end_to_end.chaos.checks import CHECKS, TOLERANCE_S, usage_figures, violations
from tests.end_to_end.chaos.run import Run, schedule
from tests.end_to_end.chaos.stack import running_stack


def counted(counts):
    return ", ".join(f"{times} {name}" for name, times in counts.most_common())


def report(run, history, outcomes, found):
    usage = usage_figures(history)
    print(f"\n{len(run.injected)} faults of {len(set(run.injected))} kinds took effect.")
    print(f"{len(history.jobs)} jobs: {counted(Counter(job.state for job in history.jobs))}.")
    print(f"{len(history.attempts)} attempts, with {len(history.pods)} pods: {counted(outcomes)}.")
    print(f"{len(history.acks.refusals)} requests were refused, and repeated.")
    print(
        f"{usage['billed']:,.0f} GPU-seconds were billed, and gangs held {usage['held']:,.0f}.",
        f"{usage['exact']} of {usage['attempts']} bills start and end within {TOLERANCE_S} s of their pods.\n",
    )
    for check in CHECKS:
        print("FAILED" if check.__name__ in found else "ok    ", check.__name__.replace("_", " "))
        for violation in found.get(check.__name__, ()):
            print(f"         {violation}")


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description="Exits with 1 if a check fails.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--queueing", choices=("native", "kueue"), default="native")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="fairway-chaos-"))
    print(f"Logs are in {folder}, and stay there if the run fails.", flush=True)
    with running_stack(folder, options.queueing) as stack:
        run = Run(stack, options.seed, partial(print, flush=True))
        try:
            history = run.play(schedule(options.seed, options.faults, options.queueing))
        finally:
            events = stack.rows("SELECT job_id, at, text FROM scheduling_jobevent ORDER BY job_id, id") or ()
            (folder / "events.log").write_text("".join(f"job {job} {at} {text}\n" for job, at, text in events))
        (folder / "history.pickle").write_bytes(pickle.dumps(history))
        found = violations(history)
        report(run, history, run.outcomes(), found)
    if found:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
