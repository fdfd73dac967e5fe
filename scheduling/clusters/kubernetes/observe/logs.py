"""Reads the log tails of a run's workers."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from scheduling.clusters.base import FOLLOWED_LINES, LOGGED_LINES, LOGGED_WORKERS, ClusterUnavailable, WorkerLog
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.kinds import PODS
from scheduling.clusters.kubernetes.client.objects import get_rank
from scheduling.clusters.kubernetes.observe.pod_status import get_failure, main_container_name
from scheduling.pods import Manifest

# The server's own limit cuts off the end, which matters most. So it is generous, for the long lines of progress bars.
MAX_BYTES_READ = 2**21
TIMEOUT_S = 3
STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) (.*\n?)")


def read_log_tails(api: Api, pods: Iterable[Manifest], workers: Collection[str] = ()) -> Iterator[WorkerLog]:
    """Yields the log tails of the named workers, or else of the first few: failed ones, then the lowest ranks."""
    started = [
        (_describe_worker(pod), pod) for pod in pods if pod["status"].get("phase") != "Pending" or get_failure(pod)
    ]
    started.sort(key=lambda entry: _sort_key(entry[0]))
    named = [(log, pod) for log, pod in started if log.pod in workers or str(log.rank) in workers]
    for log, pod in named if workers else started[:LOGGED_WORKERS]:
        try:
            yield _with_lines(log, _read_log(api, pod, FOLLOWED_LINES if workers else LOGGED_LINES))
        except (ClusterUnavailable, Refused):  # its node is down, or it has just gone
            if log.failed:
                yield log


def _describe_worker(pod: Manifest) -> WorkerLog:
    log = WorkerLog(pod["metadata"]["name"], get_rank(pod), "", node=pod["spec"].get("nodeName", ""))
    if (failure := get_failure(pod)) is None:
        return log
    return replace(log, failed=True, exit_code=failure.exit_code, exit_reason=failure.reason, failed_at=failure.at)


def _sort_key(log: WorkerLog) -> tuple[bool, float, int, str]:
    return not log.failed, log.failed_at.timestamp() if log.failed_at else 0, log.rank or 0, log.pod


def _read_log(api: Api, pod: Manifest, lines: int) -> str:
    """Reads the log of the container that failed, or else of the main one.

    It asks for fewer lines if they do not fit.
    """
    failure = get_failure(pod)
    container = (failure and failure.container) or main_container_name(pod)
    path = f"{PODS.path(pod['metadata']['namespace'], pod['metadata']['name'])}/log"
    query = {"container": container, "timestamps": "true", "tailLines": str(lines)}
    text = api.connection.text(path, query | {"limitBytes": str(MAX_BYTES_READ)}, TIMEOUT_S)
    return _read_log(api, pod, lines // 10) if len(text.encode()) >= MAX_BYTES_READ and lines >= 10 else text


def _with_lines(log: WorkerLog, stamped: str) -> WorkerLog:
    """Adds the timestamped lines to a worker's log.

    A line without a timestamp is an error of the kubelet's, and is dropped.
    """
    lines = (STAMPED.match(line) for line in re.findall(r".+\n?", stamped))
    return log.with_lines((line[1], line[2]) for line in lines if line)
