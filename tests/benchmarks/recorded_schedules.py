"""Reads a schedule that another scheduler made, so that it is measured by the same code as a replay."""

import csv
import gzip

from scheduling.simulator.model import Network, SimulatedAttempt
from scheduling.simulator.runner import Replay
from scheduling.simulator.trace import ONE_POOL

TOLERANCE_S = 2  # a recorded schedule may have whole seconds


def read_schedule(path, trace):
    """Returns the attempts in a gzipped attempts.csv. Raises ValueError unless they do just the trace's work."""
    with gzip.open(path, "rt", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: float(row["start_s"]))
    jobs, network = {job.job: job for job in trace.jobs}, Network(trace)
    if odd := jobs.keys() ^ {row["job"] for row in rows}:
        raise ValueError(f"{path.name} is not a schedule of this trace: only one of them has {min(odd)}.")
    attempts, latest = [], {}
    for row in rows:
        job, before = jobs[row["job"]], latest.get(row["job"])
        start_s, nodes = float(row["start_s"]), tuple(row["nodes"].split())
        spread = network.spread(job, ONE_POOL, nodes)
        latest[job.job] = SimulatedAttempt(
            job,
            ONE_POOL,
            nodes,
            start_s,
            working_from_s=start_s + (job.restore_s if before else 0),
            network_slowdown=network.slowdown(ONE_POOL, spread),
            is_spread=spread > 0,
            done_before_s=before.done_before_s + before.kept_s if before else 0,
            end_s=float(row["end_s"]),
            notice_s=float(row["notice_s"]) if row["notice_s"] else None,
            reason=row["reason"],
        )
        attempts.append(latest[job.job])
    for name, last in latest.items():
        if abs(last.end_s - last.finish_s) > TOLERANCE_S:
            raise ValueError(f"In {path.name}, {name} ends at {last.end_s}, but its work ends at {last.finish_s}.")
    return Replay(attempts)
