"""A cache of the cluster's objects, kept by watches, so that an idle fake controller makes no requests."""

import threading
from collections import defaultdict
from contextlib import contextmanager, suppress

import urllib3

from tests.support.controlplane.client import ApiError, path


class Informer:
    """Caches the objects of each kind that a controller watches. They are shared: copy one before changing it."""

    def __init__(self, client):
        self._client = client
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._objects = {}  # by plural, then by UID
        self._deleted = set()
        self._listeners = defaultdict(set)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()

    @contextmanager
    def waking(self, event, plurals):
        """Sets `event` whenever an object of these kinds changes."""
        with self._lock:
            for plural in plurals:
                self._listeners[plural].add(event)
                if plural not in self._objects:
                    self._objects[plural] = {}
                    threading.Thread(target=self._list_and_watch, args=(plural,), daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                for plural in plurals:
                    self._listeners[plural].discard(event)

    def list(self, plural):
        """Returns the cached objects of a kind, in the order in which they were first seen."""
        with self._lock:
            return list(self._objects[plural].values())

    def get(self, plural, name, namespace=None):
        for obj in reversed(self.list(plural)):
            if (obj["metadata"]["name"], obj["metadata"].get("namespace")) == (name, namespace):
                return obj
        return None

    def note(self, plural, obj):
        """Caches the object unless a newer version is known.

        A writer calls this to see its write before the watch does.
        """
        uid = obj["metadata"]["uid"]
        with self._lock:
            known = self._objects[plural].get(uid)
            if uid not in self._deleted and (known is None or _version(known) < _version(obj)):
                self._objects[plural][uid] = obj
                self._wake(plural)
        return obj

    def _forget(self, plural, uid):
        with self._lock:
            self._deleted.add(uid)
            self._objects[plural].pop(uid, None)
            self._wake(plural)

    def _wake(self, plural):
        for event in self._listeners[plural]:
            event.set()

    def _list_and_watch(self, plural):
        while not self._closed.is_set():
            with suppress(ApiError, urllib3.exceptions.HTTPError):
                for event in self._client.watch(plural, self._load(plural)):
                    if event["type"] == "DELETED":
                        self._forget(plural, event["object"]["metadata"]["uid"])
                    elif event["type"] != "ERROR":
                        self.note(plural, event["object"])
            self._closed.wait(0.3)

    def _load(self, plural):
        listing = self._client.request("GET", path(plural))
        present = {obj["metadata"]["uid"] for obj in listing["items"]}
        for obj in self.list(plural):
            if obj["metadata"]["uid"] not in present and _version(obj) <= _version(listing):
                self._forget(plural, obj["metadata"]["uid"])
        kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
        for obj in listing["items"]:
            self.note(plural, {**kind, **obj})
        return _version(listing)


def _version(obj):
    return int(obj["metadata"]["resourceVersion"])  # etcd's revision
