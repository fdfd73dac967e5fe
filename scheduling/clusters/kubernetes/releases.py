"""When each run's pods let go of their GPUs, noted as a watch passes: a cycle may come long after they have gone."""

from datetime import UTC, datetime, timedelta

from scheduling.clusters.kubernetes.objects import has_ended, label
from scheduling.manifests.names import OWNER, RUN, Manifest

MOST_RUNS = 100_000
ROUNDING = timedelta(seconds=1)  # Kubernetes cuts its times to the second


class Releases:
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self.by_run: dict[str, datetime] = {}  # of the latest pod so far

    def note(self, pod: Manifest, is_gone: bool) -> None:
        if (is_gone or has_ended(pod)) and pod["spec"].get("nodeName") and label(pod, OWNER) == self._owner:
            key, at = label(pod, RUN), _released_at(pod)
            self.by_run[key] = max(at, self.by_run.get(key, at))
            if len(self.by_run) > MOST_RUNS:
                self.by_run = dict(list(self.by_run.items())[MOST_RUNS // 2 :])


def _released_at(pod: Manifest) -> datetime:
    """When its containers exited; failing that, when they were to be killed; and at the latest now."""
    states = [status.get("state", {}) for status in pod["status"].get("containerStatuses", ())]
    exits = [state.get("terminated", {}).get("finishedAt") for state in states]
    stamp = max(exits) if exits and all(exits) else pod["metadata"].get("deletionTimestamp")
    now = datetime.now(UTC)
    return min(now, datetime.fromisoformat(stamp) + ROUNDING) if stamp else now
