"""When each run's pods took their GPUs and let go, noted as a watch passes: a cycle may come after they have gone.

Each sighting gives a latest possible time, and the earliest of those is kept. So sightings may come in any order.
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
BOUND_WITHIN = timedelta(minutes=1)  # of its node's outage. One that was bound later shows that the outage was over.
NEVER = datetime.max.replace(tzinfo=UTC)


class _PodTimes(NamedTuple):
    """Of one pod on its node."""

    node: str
    bound_at: datetime
    stopped_at: datetime  # when it was told to stop
    ended_at: datetime
    succeeded_at: datetime


class _ReadinessChange(NamedTuple):
    """Of a node's readiness."""

    place: tuple[int, str]  # among the others, whose times may be from another clock
    is_ready: bool
    stamp: str
    at: datetime
    seen_at: datetime

    def is_same_as(self, other: "_ReadinessChange") -> bool:
        return (self.is_ready, self.stamp) == (other.is_ready, other.stamp)


class OccupancyTracker:
    def __init__(self, owner: str) -> None:
        self._owner, self._lock = owner, Lock()
        self._pod_times: dict[str, dict[str, _PodTimes]] = {}  # by run and pod
        self._changes: dict[str, list[_ReadinessChange]] = {}  # by node, in order
        self.bound_at: dict[str, datetime] = {}  # by run, of its first pod

    @property
    def released_at(self) -> Mapping[str, datetime]:
        """By run, of its last pod. A run is left out while one of its pods holds on."""
        return _Releases(self)

    def on_pod(self, pod: Manifest, is_gone: bool) -> None:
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
        found: Manifest = next((each for each in node["status"].get("conditions", ()) if each["type"] == "Ready"), {})
        if not (stamp := found.get("lastTransitionTime")):
            return
        stamp = max(stamp, node["metadata"].get("creationTimestamp", ""))  # it may be made again from an old copy
        place, is_ready = version_key(node["metadata"]["resourceVersion"]), found["status"] == "True"
        change = _ReadinessChange(place, is_ready, stamp, _round_up(stamp), datetime.now(UTC))
        with self._lock:
            changes = self._changes.setdefault(node["metadata"]["name"], [])
            insort(changes, change, key=attrgetter("place"))
            changes[:] = _without_repeats(changes)[-MAX_CHANGES_PER_NODE:]

    def get_release_time(self, key: str) -> datetime:
        with self._lock:
            return max(map(self._release, self._pod_times.get(key, {}).values()), default=NEVER)

    def _release(self, pod: _PodTimes) -> datetime:
        """A pod that did not outlive an outage of its node has held nothing since that began."""
        if pod.succeeded_at != NEVER:  # so it ran to its end, whatever its node said
            return pod.ended_at
        for since, until in self._outages(pod.node):
            was_there = since < pod.ended_at and pod.bound_at < min(until, since + BOUND_WITHIN)
            if was_there and min(pod.stopped_at, pod.ended_at) <= until:
                return max(since, pod.bound_at)
        return pod.ended_at

    def _outages(self, node: str) -> Iterator[tuple[datetime, datetime]]:
        since, changes = None, self._changes.get(node, [])
        for index, change in enumerate(changes):
            if since and change.is_ready:
                # A slow clock can date a node's return before its outage.
                yield since, min(each.at if each.at >= since else each.seen_at for each in changes[index:])
            since = None if change.is_ready else since or change.at
        if since:
            yield since, NEVER


class _Releases(Mapping[str, datetime]):
    """Worked out only for the few runs that a cycle ends."""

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
    """Of a row of like sightings the first stays, and so does the last, as a change between them may be told late."""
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
    """When its containers exited; failing that, when they were to be killed; and at the latest now."""
    states = [status.get("state", {}) for status in pod["status"].get("containerStatuses", ())]
    exits = [state.get("terminated", {}).get("finishedAt") for state in states]
    return _round_up(max(exits) if exits and all(exits) else pod["metadata"].get("deletionTimestamp"))


def _round_up(stamp: str | None) -> datetime:
    now = datetime.now(UTC)
    return min(now, datetime.fromisoformat(stamp) + ROUNDING) if stamp else now
