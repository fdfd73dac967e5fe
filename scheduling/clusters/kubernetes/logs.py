"""The last lines of a run's workers."""

from collections.abc import Iterable, Iterator

from scheduling.clusters.base import ClusterUnavailable, WorkerLog
from scheduling.clusters.kubernetes.api import PODS, Api, Refused
from scheduling.clusters.kubernetes.inventory import main_container
from scheduling.clusters.kubernetes.objects import rank
from scheduling.clusters.kubernetes.runs import failed_by_itself
from scheduling.manifests.names import Manifest

MOST_WORKERS, LINES, MOST_CHARACTERS = 4, 200, 32_000
# The server's own limit cuts off the end, which matters most. So it is generous, for the long lines of progress bars.
MOST_BYTES_READ = 2**21
TIMEOUT_S = 3


def log_tails(api: Api, pods: Iterable[Manifest]) -> Iterator[WorkerLog]:
    """Of those that failed, and then of the lowest ranks."""
    started = [pod for pod in pods if pod["status"].get("phase") != "Pending"]
    started.sort(key=lambda pod: (not failed_by_itself(pod), rank(pod) or 0, pod["metadata"]["name"]))
    for pod in started[:MOST_WORKERS]:
        meta = pod["metadata"]
        query = {"container": main_container(pod["spec"])["name"], "tailLines": str(LINES)}
        try:
            path = f"{PODS.path(meta['namespace'], meta['name'])}/log"
            text = api.connection.text(path, query | {"limitBytes": str(MOST_BYTES_READ)}, TIMEOUT_S)
        except (ClusterUnavailable, Refused):
            continue  # its node is down, or it has just gone
        yield WorkerLog(meta["name"], rank(pod), text[-MOST_CHARACTERS:], failed_by_itself(pod))
