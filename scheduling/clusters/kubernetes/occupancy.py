"""When each run's pods took their GPUs and let go, noted as a watch passes: a cycle may come after they have gone."""

from datetime import UTC, datetime, timedelta

from scheduling.clusters.kubernetes.objects import condition, has_ended, label
from scheduling.manifests.names import OWNER, RUN, Manifest

MOST_RUNS = 100_000
ROUNDING = timedelta(seconds=1)  # Kubernetes cuts its times to the second


class Occupancy:
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self.bound_at: dict[str, datetime] = {}  # by run, of its first pod
        self.released_at: dict[str, datetime] = {}  # of its latest so far

    def note(self, pod: Manifest, is_gone: bool) -> None:
        if not pod["spec"].get("nodeName") or label(pod, OWNER) != self._owner:
            return
        key, at = label(pod, RUN), _bound_at(pod)
        self.bound_at[key] = min(at, self.bound_at.get(key, at))
        if is_gone or has_ended(pod):
            at = _released_at(pod)
            self.released_at[key] = max(at, self.released_at.get(key, at))
        if len(self.bound_at) > MOST_RUNS:
            self.bound_at = dict(list(self.bound_at.items())[MOST_RUNS // 2 :])
            self.released_at = {key: at for key, at in self.released_at.items() if key in self.bound_at}


def _bound_at(pod: Manifest) -> datetime:
    return _by_the_end_of((condition(pod, "PodScheduled") or {}).get("lastTransitionTime"))


def _released_at(pod: Manifest) -> datetime:
    """When its containers exited; failing that, when they were to be killed; and at the latest now."""
    states = [status.get("state", {}) for status in pod["status"].get("containerStatuses", ())]
    exits = [state.get("terminated", {}).get("finishedAt") for state in states]
    return _by_the_end_of(max(exits) if exits and all(exits) else pod["metadata"].get("deletionTimestamp"))


def _by_the_end_of(stamp: str | None) -> datetime:
    now = datetime.now(UTC)
    return min(now, datetime.fromisoformat(stamp) + ROUNDING) if stamp else now
