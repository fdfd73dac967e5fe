"""A copy of all objects of one kind, which a thread keeps current: it lists them in pages, then watches."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from random import SystemRandom

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client.api import Api, Kind
from scheduling.clusters.kubernetes.client.connection import Expired, Refused, Throttled
from scheduling.clusters.kubernetes.client.objects import strip_unused_fields
from scheduling.clusters.kubernetes.client.replay import replay_events
from scheduling.manifests.names import Manifest

log = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 8
LOOK_BACK_S = 20  # so that a replay also shows how a stop that is still under way began
MOST_FAILED_REPLAYS = 3  # scheduling matters more than exact bills
UNUSED_S = 300  # after which the thread ends, as its cluster has been removed or given other settings

EventHandler = Callable[
    [Manifest, bool], None
]  # is shown each object, and whether it has gone, before the copy changes


class Informer:
    """Reading it never waits for the network. While the thread is out of touch it raises, rather than look empty."""

    def __init__(self, api: Api, kind: Kind, labels: str = "", witness: EventHandler | None = None) -> None:
        self._api, self._kind, self._labels = api, kind, labels
        self._witness = witness or (lambda obj, is_gone: None)
        self._objects: dict[str, Manifest] = {}
        self._version = ""  # from which a watch can go on; "": it must list first
        self._listed_at = self._replayed_to = (
            ""  # the versions of its latest list, and of the latest with no gap before
        )
        self._failed_replays = 0
        self._marks: deque[tuple[float, str]] = deque()  # times, and the versions that it had reached
        self._fault = ""
        self._used_at = time.monotonic()
        self._thread: threading.Thread | None = None
        self._tried, self._closed = threading.Event(), threading.Event()

    def start(self) -> bool:
        """Returns whether it was not running already."""
        self._used_at = time.monotonic()
        if self._thread and self._thread.is_alive():
            return False
        self._version, self._fault = "", f"Fairway is still listing the cluster's {self._kind.plural}."
        self._tried.clear()
        self._thread = threading.Thread(target=self._run, name=f"mirror of {self._kind.plural}", daemon=True)
        self._thread.start()
        return True

    def wait_for_first_try(self, deadline: float) -> None:
        self._tried.wait(deadline - time.monotonic())

    def items(self) -> list[Manifest]:
        if error := self._fault:
            raise ClusterUnavailable(error)
        return list(self._objects.copy().values())

    def catch_up(self, since: str, labels: str = "") -> str:
        """Shows the witness what a list has skipped. Returns the version from which the next reader should do that."""
        listed_at, now = self._listed_at, time.monotonic()
        if since and listed_at != self._replayed_to:
            try:
                for change, obj in replay_events(self._api, self._kind, since, listed_at, labels):
                    self._witness(obj, change == "DELETED")
            except (ClusterUnavailable, Refused) as error:
                self._failed_replays += 1
                if self._failed_replays < MOST_FAILED_REPLAYS:
                    raise
                log.warning("What happened to %s while nobody watched stays unknown: %s", self._kind.plural, error)
        self._replayed_to, self._failed_replays = listed_at, 0
        self._marks.append((now, self._version))
        while self._marks[0][0] < now - LOOK_BACK_S:
            since = self._marks.popleft()[1] or since
        return since or listed_at

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        pause = FIRST_PAUSE_S
        while self._is_wanted():
            began = time.monotonic()
            try:
                self._follow()
            except Expired as error:
                # Routine for a watch, whose copy serves until the new list is in. Not so for a list.
                self._fault, self._version = self._fault or ("" if self._version else str(error)), ""
            except Throttled as error:
                self._fault = str(error)  # the version is still good, and a new list would only add to the load
            except (ClusterUnavailable, Refused) as error:
                self._fault, self._version = str(error), ""
            except Exception as error:
                log.exception("The watch of %s failed.", self._kind.plural)
                self._fault, self._version = f"The API server's answer made no sense ({type(error).__name__}).", ""
            self._tried.set()
            if time.monotonic() - began > LONGEST_PAUSE_S and not self._fault:
                pause = FIRST_PAUSE_S
            else:
                self._closed.wait(pause * SystemRandom().uniform(0.5, 1))  # so that workers do not all return at once
                pause = min(2 * pause, LONGEST_PAUSE_S) if self._fault else FIRST_PAUSE_S
        self._fault = "Fairway has stopped watching the cluster."

    def _is_wanted(self) -> bool:
        return not self._closed.is_set() and time.monotonic() - self._used_at < UNUSED_S

    def _follow(self) -> None:
        if not self._version:
            self._list()
        changes = self._api.watch(self._kind, self._version, labels=self._labels)
        self._fault = ""
        self._tried.set()
        for change, obj in changes:
            if change != "BOOKMARK":
                self._witness(obj, change == "DELETED")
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
            self._witness(obj, uid not in objects)
        self._listed_at, self._objects, self._version = version, objects, version
