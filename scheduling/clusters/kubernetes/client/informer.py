"""A copy of all objects of one kind, which a thread keeps current: it lists them in pages, then watches."""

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
LOOK_BACK_S = 20  # so that a replay also shows how a stop that is still under way began
MAX_FAILED_REPLAYS = 3  # scheduling matters more than exact bills
OLDEST_KEPT = re.compile(r"too old resource version: \d+ \((\d+)\)")
MAX_REPLAY_WATCHES = 5  # of a second each
UNUSED_S = 300  # after which the thread ends, as its cluster has been removed or given other settings

EventHandler = Callable[
    [Manifest, bool], None
]  # is shown each object, and whether it has gone, before the copy changes


class Informer:
    """Reading it never waits for the network. While the thread is out of touch it raises, rather than look empty."""

    def __init__(self, api: Api, kind: Kind, labels: str = "", handler: EventHandler | None = None) -> None:
        self._api, self._kind, self._labels = api, kind, labels
        self._handler = handler or (lambda obj, is_gone: None)
        self._objects: dict[str, Manifest] = {}
        self._version = ""  # from which a watch can go on; "": it must list first
        self._listed_at = ""  # the resource version of the latest list
        self._replayed_to = ""  # that of the latest list before which the handler has missed nothing
        self._failed_replays = 0
        self._versions: deque[tuple[float, str]] = deque()  # times, and the versions that it had reached
        self._error = ""
        self._used_at = time.monotonic()
        self._thread: threading.Thread | None = None
        self._tried, self._closed = threading.Event(), threading.Event()

    def start(self) -> bool:
        """Returns whether it was not running already."""
        self._used_at = time.monotonic()
        if self._thread and self._thread.is_alive():
            return False
        self._version, self._error = "", f"Fairway is still listing the cluster's {self._kind.plural}."
        self._tried.clear()
        self._thread = threading.Thread(target=self._run, name=f"informer of {self._kind.plural}", daemon=True)
        self._thread.start()
        return True

    def wait_for_first_try(self, deadline: float) -> None:
        self._tried.wait(deadline - time.monotonic())

    def items(self) -> list[Manifest]:
        if error := self._error:
            raise ClusterUnavailable(error)
        return list(self._objects.copy().values())

    def catch_up(self, since: str, labels: str = "") -> str:
        """Shows the handler what a list has skipped. Returns the version from which the next reader should do that."""
        listed_at, now = self._listed_at, time.monotonic()
        if since and listed_at != self._replayed_to:
            try:
                for change, obj in replay_events(self._api, self._kind, since, listed_at, labels):
                    self._handler(obj, change == "DELETED")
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
        pause = FIRST_PAUSE_S
        while self._is_needed():
            began = time.monotonic()
            try:
                self._list_and_watch()
            except Expired as error:
                # Routine for a watch, whose copy serves until the new list is in. Not so for a list.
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
        if not self._version:
            self._list()
        changes = self._api.watch(self._kind, self._version, labels=self._labels)
        self._error = ""
        self._tried.set()
        for change, obj in changes:
            if change != "BOOKMARK":
                self._handler(obj, change == "DELETED")
            if change == "DELETED":
                self._objects.pop(obj["metadata"]["uid"], None)
            elif change != "BOOKMARK":
                self._objects[obj["metadata"]["uid"]] = strip_unused_fields(obj)
            self._version = obj["metadata"]["resourceVersion"]
            if self._closed.is_set():
                return

    def _list(self) -> None:
        """The copy is replaced only by a whole list."""
        objects: dict[str, Manifest] = {}
        for items, listed_at in self._api.pages(self._kind, labels=self._labels):
            objects |= {obj["metadata"]["uid"]: strip_unused_fields(obj) for obj in items}
            version = listed_at
        for uid, obj in (self._objects | objects).items():
            self._handler(obj, uid not in objects)
        self._listed_at, self._objects, self._version = version, objects, version


def replay_events(api: Api, kind: Kind, since: str, until: str, labels: str = "") -> Iterator[tuple[str, Manifest]]:
    """From one version to the other, or as much of that as the server still has."""
    for _ in range(MAX_REPLAY_WATCHES):
        began = since
        if version_key(since) >= version_key(until):
            return
        try:
            for change, obj in api.watch(kind, since, labels=labels, seconds=1):
                since = obj["metadata"]["resourceVersion"]
                if version_key(since) > version_key(until):
                    return
                if change != "BOOKMARK":
                    yield change, obj
        except Expired as error:
            since = oldest[1] if (oldest := OLDEST_KEPT.search(str(error))) else since
        if since == began:
            return
