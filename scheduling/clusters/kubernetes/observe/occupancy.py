"""Records when each run's pods took and released their GPUs, from informers' events, since a cycle may come too late.

Each event gives an upper bound on a time, and the lowest bound is kept. So events may come in any order.
"""

from bisect import insort
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from threading import Lock
from typing import NamedTuple

from scheduling.clusters.kubernetes.client.objects import (
    get_condition,
    get_label,
    get_uid,
    has_ended,
    is_deleting,
    version_key,
)
from scheduling.manifests.names import OWNER, RUN
from scheduling.pods import Manifest

MAX_RUNS, MAX_CHANGES_PER_NODE = 100_000, 16
ROUNDING = timedelta(seconds=1)  # Kubernetes cuts its times to the second
# a pod that was bound this long into its node's outage shows that the outage was over
BOUND_WITHIN = timedelta(minutes=1)
NEVER = datetime.max.replace(tzinfo=UTC)


class _PodTimes(NamedTuple):
    """The times of one pod on its node. NEVER stands for what has not happened."""

    node: str
    bound_at: datetime
    stopped_at: datetime  # when it was told to stop
    ended_at: datetime
    succeeded_at: datetime


class _ReadinessChange(NamedTuple):
    """One observed state of a node's Ready condition."""

    version: tuple[int, str]  # orders changes even if their clocks differ
    is_ready: bool
    stamp: str  # the condition's lastTransitionTime
    at: datetime  # that time, rounded up
    seen_at: datetime  # by this process's clock

    def is_same_as(self, other: "_ReadinessChange") -> bool:
        return (self.is_ready, self.stamp) == (other.is_ready, other.stamp)


class OccupancyTracker:
    """The times at which one portal's runs held GPUs, which are the times that are billed."""

    def __init__(self, owner: str) -> None:
        self._owner, self._lock = owner, Lock()
        self._pod_times: dict[str, dict[str, _PodTimes]] = {}  # by run and pod
        self._changes: dict[str, list[_ReadinessChange]] = {}  # by node, in order
        self.bound_at: dict[str, datetime] = {}  # by run, of its first pod

    @property
    def released_at(self) -> Mapping[str, datetime]:
        """When the last pod of each run released its GPUs. A run is left out while one of its pods still holds them."""
        return _Releases(self)

    def on_pod(self, pod: Manifest, is_gone: bool) -> None:
        """Records the times that one event shows of a bound pod of this portal's."""
        if not (node := pod["spec"].get("nodeName")) or get_label(pod, OWNER) != self._owner:
            return
        ended_at = _ended_at(pod) if is_gone or has_ended(pod) else NEVER
        times = (
            _bound_at(pod),
            _stopped_at(pod),
            ended_at,
            ended_at if pod["status"].get("phase") == "Succeeded" else NEVER,
        )
        with self._lock:
            by_pod = self._pod_times.setdefault(key := get_label(pod, RUN), {})
            by_pod[get_uid(pod)] = _PodTimes(
                node, *map(min, times, by_pod[get_uid(pod)][1:] if get_uid(pod) in by_pod else times)
            )
            self.bound_at[key] = min(times[0], self.bound_at.get(key, NEVER))
            if len(self._pod_times) > MAX_RUNS:
                self._pod_times = dict(list(self._pod_times.items())[MAX_RUNS // 2 :])
                self.bound_at = {key: self.bound_at[key] for key in self._pod_times}

    def on_node(self, node: Manifest, is_gone: bool) -> None:
        """Records a node's readiness, from which its outages are derived."""
        found: Manifest = next((each for each in node["status"].get("conditions", ()) if each["type"] == "Ready"), {})
        if not (stamp := found.get("lastTransitionTime")):
            return
        stamp = max(stamp, node["metadata"].get("creationTimestamp", ""))  # it may be made again from an old copy
        version, is_ready = version_key(node["metadata"]["resourceVersion"]), found["status"] == "True"
        change = _ReadinessChange(version, is_ready, stamp, _round_up(stamp), datetime.now(UTC))
        with self._lock:
            changes = self._changes.setdefault(node["metadata"]["name"], [])
            insort(changes, change, key=attrgetter("version"))
            changes[:] = _without_repeats(changes)[-MAX_CHANGES_PER_NODE:]

    def get_release_time(self, key: str) -> datetime:
        """Returns when a run's last pod released its GPUs, or NEVER."""
        with self._lock:
            return max(map(self._release, self._pod_times.get(key, {}).values()), default=NEVER)

    def _release(self, pod: _PodTimes) -> datetime:
        """Returns when a pod released its GPUs.

        If it did not survive an outage of its node, that is when the outage began.
        """
        if pod.succeeded_at != NEVER:  # so it ran to its end, whatever its node said
            return pod.ended_at
        for since, until in self._outages(pod.node):
            was_there = since < pod.ended_at and pod.bound_at < min(until, since + BOUND_WITHIN)
            if was_there and min(pod.stopped_at, pod.ended_at) <= until:
                return max(since, pod.bound_at)
        return pod.ended_at

    def _outages(self, node: str) -> Iterator[tuple[datetime, datetime]]:
        """Yields the start and end of each period in which a node was not ready."""
        since, changes = None, self._changes.get(node, [])
        for index, change in enumerate(changes):
            if since and change.is_ready:
                # A slow clock can date a node's return before its outage.
                yield since, min(each.at if each.at >= since else each.seen_at for each in changes[index:])
            since = None if change.is_ready else since or change.at
        if since:
            yield since, NEVER


class _Releases(Mapping[str, datetime]):
    """The release times by run, computed on demand, since a cycle needs them only for the few runs that it ends."""

    def __init__(self, occupancy: OccupancyTracker) -> None:
        self._occupancy = occupancy

    def __getitem__(self, key: str) -> datetime:
        if (at := self._occupancy.get_release_time(key)) == NEVER:
            raise KeyError(key)
        return at

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, list(self._occupancy.bound_at))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _without_repeats(changes: list[_ReadinessChange]) -> list[_ReadinessChange]:
    """Drops the middle of each series of equal states.

    The first and last stay, as a change between them may arrive late.
    """
    return [
        change
        for index, change in enumerate(changes)
        if index in (0, len(changes) - 1) or not all(map(change.is_same_as, (changes[index - 1], changes[index + 1])))
    ]


def _bound_at(pod: Manifest) -> datetime:
    return _round_up((get_condition(pod, "PodScheduled") or {}).get("lastTransitionTime"))


def _stopped_at(pod: Manifest) -> datetime:
    if not is_deleting(pod):
        return NEVER
    meta = pod["metadata"]
    grace = timedelta(seconds=meta.get("deletionGracePeriodSeconds", 0))
    return datetime.fromisoformat(meta["deletionTimestamp"]) - grace


def _ended_at(pod: Manifest) -> datetime:
    """Returns when a pod's containers exited, or else when they were to be killed, and at the latest now."""
    states = [status.get("state", {}) for status in pod["status"].get("containerStatuses", ())]
    exits = [state.get("terminated", {}).get("finishedAt") for state in states]
    return _round_up(max(exits) if exits and all(exits) else pod["metadata"].get("deletionTimestamp"))


def _round_up(stamp: str | None) -> datetime:
    """Returns the end of the second that a timestamp names, but no later than now."""
    now = datetime.now(UTC)
    return min(now, datetime.fromisoformat(stamp) + ROUNDING) if stamp else now
