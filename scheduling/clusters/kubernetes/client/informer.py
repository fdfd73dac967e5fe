"""Informers: caches of one kind of object, each kept current by a thread that lists and then watches."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from random import SystemRandom

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Expired, Refused, Throttled
from scheduling.clusters.kubernetes.client.kinds import Kind
from scheduling.clusters.kubernetes.client.objects import strip_unused_fields, version_key
from scheduling.pods import Manifest

log = logging.getLogger(__name__)

FIRST_PAUSE_S, MAX_PAUSE_S = 0.25, 8
LOOK_BACK_S = 20  # so that a replay also shows how a termination that is still under way began
MAX_FAILED_REPLAYS = 3  # then the gap is accepted: scheduling matters more than exact bills
OLDEST_KEPT = re.compile(r"too old resource version: \d+ \((\d+)\)")
MAX_REPLAY_WATCHES = 5  # of a second each
UNUSED_S = 300  # after which the thread ends, as its cluster has been removed or given other settings

# Called with each object and whether it was deleted, before the cache changes.
EventHandler = Callable[[Manifest, bool], None]


class Informer:
    """A cache of the objects of one kind that match a label selector.

    Reading it never waits for the network. While the watch is broken, reading raises ClusterUnavailable, so that an
    outage never looks like an empty cluster.
    """

    def __init__(self, api: Api, kind: Kind, labels: str = "", handler: EventHandler | None = None) -> None:
        self._api, self._kind, self._labels = api, kind, labels
        self._handler = handler or (lambda obj, is_gone: None)
        self._objects: dict[str, Manifest] = {}
        self._version = ""  # the resource version from which a watch continues; "": list first
        self._listed_at = ""  # the resource version of the latest list
        self._replayed_to = ""  # that of the latest list before which the handler has missed nothing
        self._failed_replays = 0
        self._versions: deque[tuple[float, str]] = deque()  # recent times, each with the version reached by then
        self._error = ""
        self._used_at = time.monotonic()
        self._thread: threading.Thread | None = None
        self._tried, self._closed = threading.Event(), threading.Event()

    def start(self) -> bool:
        """Starts the thread unless it is running, and returns whether it did. Each call counts as a use."""
        self._used_at = time.monotonic()
        if self._thread and self._thread.is_alive():
            return False
        self._version, self._error = "", f"Fairway is still listing the cluster's {self._kind.plural}."
        self._tried.clear()
        self._thread = threading.Thread(target=self._run, name=f"informer of {self._kind.plural}", daemon=True)
        self._thread.start()
        return True

    def wait_for_first_try(self, deadline: float) -> None:
        """Waits until the first list and watch have succeeded or failed, or until this `time.monotonic` deadline."""
        self._tried.wait(deadline - time.monotonic())

    def items(self) -> list[Manifest]:
        """Returns the cached objects, which callers must not change."""
        if error := self._error:
            raise ClusterUnavailable(error)
        return list(self._objects.copy().values())

    def catch_up(self, since: str, labels: str = "") -> str:
        """Replays to the handler the events between the resource version `since` and the latest list.

        Returns the version from which the next process should replay.
        """
        listed_at, now = self._listed_at, time.monotonic()
        if since and listed_at != self._replayed_to:
            try:
                for event, obj in replay_events(self._api, self._kind, since, listed_at, labels):
                    self._handler(obj, event == "DELETED")
            except (ClusterUnavailable, Refused) as error:
                self._failed_replays += 1
                if self._failed_replays < MAX_FAILED_REPLAYS:
                    raise
                log.warning("What happened to %s while nobody watched stays unknown: %s", self._kind.plural, error)
        self._replayed_to, self._failed_replays = listed_at, 0
        self._versions.append((now, self._version))
        while self._versions[0][0] < now - LOOK_BACK_S:
            since = self._versions.popleft()[1] or since
        return since or listed_at

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        """Lists and watches until the informer is closed or unused, and backs off after errors."""
        pause = FIRST_PAUSE_S
        while self._is_needed():
            began = time.monotonic()
            try:
                self._list_and_watch()
            except Expired as error:
                # A watch expires routinely, and the cache serves until the new list is in. An expired list is an error.
                self._error, self._version = self._error or ("" if self._version else str(error)), ""
            except Throttled as error:
                self._error = str(error)  # the version is still good, and a new list would only add to the load
            except (ClusterUnavailable, Refused) as error:
                self._error, self._version = str(error), ""
            except Exception as error:
                log.exception("The watch of %s failed.", self._kind.plural)
                self._error, self._version = f"The API server's answer made no sense ({type(error).__name__}).", ""
            self._tried.set()
            if time.monotonic() - began > MAX_PAUSE_S and not self._error:
                pause = FIRST_PAUSE_S
            else:
                self._closed.wait(pause * SystemRandom().uniform(0.5, 1))  # so that workers do not all return at once
                pause = min(2 * pause, MAX_PAUSE_S) if self._error else FIRST_PAUSE_S
        self._error = "Fairway has stopped watching the cluster."

    def _is_needed(self) -> bool:
        return not self._closed.is_set() and time.monotonic() - self._used_at < UNUSED_S

    def _list_and_watch(self) -> None:
        """Lists if there is no version to continue from, then applies events until the watch ends."""
        if not self._version:
            self._list()
        events = self._api.watch(self._kind, self._version, labels=self._labels)
        self._error = ""
        self._tried.set()
        for event, obj in events:
            if event != "BOOKMARK":
                self._handler(obj, event == "DELETED")
            if event == "DELETED":
                self._objects.pop(obj["metadata"]["uid"], None)
            elif event != "BOOKMARK":
                self._objects[obj["metadata"]["uid"]] = strip_unused_fields(obj)
            self._version = obj["metadata"]["resourceVersion"]
            if self._closed.is_set():
                return

    def _list(self) -> None:
        """Lists all objects, and replaces the cache only once the last page is in."""
        objects: dict[str, Manifest] = {}
        for items, listed_at in self._api.pages(self._kind, labels=self._labels):
            objects |= {obj["metadata"]["uid"]: strip_unused_fields(obj) for obj in items}
            version = listed_at
        for uid, obj in (self._objects | objects).items():
            self._handler(obj, uid not in objects)
        self._listed_at, self._objects, self._version = version, objects, version


def replay_events(api: Api, kind: Kind, since: str, until: str, labels: str = "") -> Iterator[tuple[str, Manifest]]:
    """Yields the events between two resource versions, as far as the API server still has them.

    A server keeps the last minute or two.
    """
    for _ in range(MAX_REPLAY_WATCHES):
        began = since
        if version_key(since) >= version_key(until):
            return
        try:
            for event, obj in api.watch(kind, since, labels=labels, seconds=1):
                since = obj["metadata"]["resourceVersion"]
                if version_key(since) > version_key(until):
                    return
                if event != "BOOKMARK":
                    yield event, obj
        except Expired as error:
            since = oldest[1] if (oldest := OLDEST_KEPT.search(str(error))) else since
        if since == began:
            return
