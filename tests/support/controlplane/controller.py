"""The reconcile loop that the fake kubelet and the stand-in controllers share."""

import threading
from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager

import urllib3

from tests.support.controlplane.client import MERGE, ApiError

RESYNC_S = 0.25  # for retries, and for what a test changes outside the cluster
BATCH_S = 0.01


class Controller(ABC):
    """Reconciles in a thread for the length of a `with` block, at whose end a crash fails the test.

    It reads from the informer's cache. A write names the version that was read, so one based on a stale copy fails.
    """

    user = "admin"
    watches = ()

    def __init__(self, plane):
        self.plane = plane
        self.client = plane.client_for(self.user)
        self.informer = plane.informer
        self.lock = threading.Lock()  # held during each pass; a test can take it to pause the controller
        self.wake = threading.Event()
        self.refusals = set()  # what the API server said when it forbade a write
        self.cleanup = ExitStack()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._crash = None

    @abstractmethod
    def reconcile(self): ...

    def __enter__(self):
        self.cleanup.enter_context(self.informer.waking(self.wake, self.watches))
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.wake.set()
        self._thread.join()
        self.cleanup.close()
        if self._crash:
            raise self._crash

    def create(self, plural, body):
        return self.informer.note(plural, self.client.create(plural, body))

    def replace(self, plural, obj, subresource=None):
        return self.informer.note(plural, self.client.replace(plural, obj, subresource))

    def patch(self, plural, obj, patch, subresource=None, content_type=MERGE):
        if version := obj["metadata"]["resourceVersion"]:
            patch = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
        return self.informer.note(plural, self.client.patch(plural, obj, patch, subresource, content_type))

    def set_status(self, plural, obj, status):
        return obj if obj.get("status") == status else self.replace(plural, {**obj, "status": status}, "status")

    def delete(self, plural, obj, **options):
        same = {"uid": obj["metadata"]["uid"]}
        self.client.delete(plural, obj, preconditions=same, propagationPolicy="Background", **options)

    @contextmanager
    def ignoring_retryable_errors(self):
        """Ends the block quietly on a conflict, a denial or an outage, since a later pass retries."""
        try:
            yield
        except urllib3.exceptions.HTTPError:
            pass
        except ApiError as error:
            if error.is_denial or error.status == 403:
                if str(error) not in self.refusals:
                    print(f"{type(self).__name__} was refused: {error}")  # pytest shows it if the test fails
                self.refusals.add(str(error))
            elif error.status not in (404, 409, 429) and error.status < 500:
                raise

    def _loop(self):
        while not self._done.wait(BATCH_S):
            self.wake.clear()
            try:
                with self.lock, self.ignoring_retryable_errors():
                    self.reconcile()
            except Exception as error:
                self._crash = error
                return
            if not self._done.is_set():
                self.wake.wait(RESYNC_S)
