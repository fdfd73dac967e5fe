"""Measures each team's save and restart times from its stopped jobs, and stores and loads them for the engine."""

from collections import defaultdict
from typing import Any

from scheduling.engine.stop_times import StopHistory, TeamStopTimes
from scheduling.models import ClusterStatus, Job
from scheduling.models.job import TOTAL_GPUS

JOBS_READ = 1000  # of a cluster's newest stopped jobs, for each measurement


def measure_stop_times(status: ClusterStatus) -> dict[str, Any]:
    """Returns the new value of `status.stop_times`.

    A team or a size that has no job among those read keeps its times, so a busy team cannot crowd out a quiet one.
    """
    stopped = Job.objects.filter(cluster=status.cluster_id, interruptions__gt=0).order_by("-pk")
    rows = stopped.values_list("pk", "tenant__name", TOTAL_GPUS, "save_s", "restore_s")[:JOBS_READ]
    histories: dict[str, StopHistory] = defaultdict(StopHistory)
    for pk, team, gpus, save_s, restore_s in rows:
        histories[team].record(pk, gpus, save=save_s, restore=restore_s)
    known, stored = load_stop_times(status), dict(status.stop_times)
    for team, history in histories.items():
        pairs = zip(known.get(team, TeamStopTimes()), history.typical(), strict=True)
        stored[team] = [sorted({**old, **new}.items()) for old, new in pairs]
    return stored


def load_stop_times(status: ClusterStatus) -> dict[str, TeamStopTimes]:
    """Returns the times that the control cycle last stored in a cluster's status, by team."""
    return {team: TeamStopTimes(dict(saves), dict(restores)) for team, (saves, restores) in status.stop_times.items()}
