"""The loop that the fake kubelet and the stand-in for Kueue share."""

import threading
from abc import ABC, abstractmethod

from tests.controlplane.client import ApiError


class Controller(ABC):
    """Reconciles in a thread for the length of a `with` block, at whose end a crash fails the test."""

    def __init__(self, client):
        self.client = client
        self.lock = threading.Lock()  # held during each pass; a test can take it to pause the controller
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._crash = None

    @abstractmethod
    def reconcile(self): ...

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        if self._crash:
            raise self._crash

    def _loop(self):
        while not self._done.wait(0.1):
            try:
                with self.lock:
                    self.reconcile()
            except Exception as error:
                lost_a_race = isinstance(error, ApiError) and error.status in (404, 409)
                if not lost_a_race:
                    self._crash = error
                    return
