"""Generates the logs of a simulated program's workers."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from scheduling.clusters.base import FOLLOWED_LINES, LOGGED_LINES, LOGGED_WORKERS, ObservedRun, Phase, WorkerLog

if TYPE_CHECKING:
    from scheduling.clusters.simulated.backend import Program

STEPS_A_LINE = 5


def generate_logs(program: "Program", run: ObservedRun, now: float, workers: Collection[str]) -> Iterator[WorkerLog]:
    failing_rank = program.get("failing_rank", 0) if run.phase is Phase.FAILED else None
    ranks = sorted(range(len(program["nodes"])), key=lambda rank: rank != failing_rank)
    for rank in [rank for rank in ranks if str(rank) in workers] if workers else ranks[:LOGGED_WORKERS]:
        log = WorkerLog(f"{run.ref.key}-{rank}", rank, "", node=program["nodes"][rank])
        if rank == failing_rank:
            log = replace(log, failed=True, exit_code=program["exit_code"], failed_at=run.finished_at)
        most = FOLLOWED_LINES if workers else LOGGED_LINES
        has_exited = run.phase is Phase.SUCCEEDED or rank == failing_rank
        lines = sorted(_generate_lines(program, run, now, most, has_exited=has_exited))[-most:]
        yield log.with_lines((f"{at:020.6f}/{place}", f"{text}\n") for at, place, text in lines)


def _generate_lines(
    program: "Program", run: ObservedRun, now: float, most: int, *, has_exited: bool
) -> Iterator[tuple[float, int, str]]:
    """Yields each line of a worker's log with its time, and its order among the lines of that time."""
    began, first, last = program["launched_at"], program["first_step"], program["last_step"]
    yield began, 0, f"A simulated program began at step {first} of {last}."
    speed = program.get("speed", 1)
    worked = min(last - first, int((min(now, program["noticed_at"] or now) - began) * speed))
    for done in range(STEPS_A_LINE, worked + 1, STEPS_A_LINE)[-most:]:
        yield began + done / speed, 1, f"Step {first + done} of {last}."
    if run.checkpoint:
        yield run.checkpoint.completed_at.timestamp(), 2, f"Saved {run.checkpoint.path}."
    if run.finished_at and has_exited:
        yield began + (last - first) / speed, 3, f"Exit code {program['exit_code']}."
