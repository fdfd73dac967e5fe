"""Runs the whole portal in one process: gunicorn's request threads, with Celery's worker and beat as more threads."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from celery.beat import Scheduler, Service
from celery.signals import task_postrun, task_prerun
from django.conf import settings
from django.db import DatabaseError, connection, connections
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from portal.celery import app
from portal.wsgi import application
from scheduling.models import ClusterStatus

REQUEST_THREADS = 8
TASK_THREADS = 8  # so that a cluster which is slow to answer holds up no other
LAST_TASK_S = 5  # how long a stop waits for a running cycle; one that is cut short is safe to repeat
# A cycle that is planning would otherwise hold the interpreter for 5 ms after each query of a page.
SWITCH_INTERVAL_S = 0.0005


def run(listener: socket.socket, *, schedule: Mapping[str, Any], on_ready: Callable[[], None]) -> None:
    """Serves until a signal stops the process. `schedule` holds beat entries beyond those in the settings."""
    app.conf.beat_schedule.update(schedule)
    app.conf.worker_enable_remote_control = False
    import_module(settings.ROOT_URLCONF)  # now, rather than during the first request
    connections.close_all()  # a connection must not cross a fork
    _Arbiter(_Application(listener, on_ready)).run()


class _Background:
    """Celery's worker and beat. They run in the web process because the broker is in its memory."""

    def __init__(self) -> None:
        worker = app.WorkController(
            pool_cls="threads",
            concurrency=TASK_THREADS,
            prefetch_multiplier=0,  # no limit: the loop acknowledges finished tasks only when it next wakes
            use_eventloop=False,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        beat = Service(app, scheduler_cls=Scheduler)  # the default keeps a file of its last runs
        self.busy = threading.Semaphore(TASK_THREADS)
        task_prerun.connect(lambda **_: self.busy.acquire(), weak=False)
        task_postrun.connect(lambda **_: self.busy.release(), weak=False)
        threading.Thread(target=worker.start, name="worker", daemon=True).start()
        threading.Thread(target=beat.start, name="beat", daemon=True).start()

    def stop(self) -> None:
        """Waits for the running tasks, and lets no other begin.

        Messages only wake cycles, so the queue needs no draining.
        """
        deadline = time.monotonic() + LAST_TASK_S
        for _ in range(TASK_THREADS):
            self.busy.acquire(timeout=max(0, deadline - time.monotonic()))


class _Application(BaseApplication):  # type: ignore[misc]  # gunicorn has no types
    """The gunicorn application, whose one worker process also runs the background threads."""

    def __init__(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        self.descriptor = listener.detach()  # gunicorn closes it
        self.on_ready = on_ready
        self.background: _Background | None = None
        self.arbiter_pipe = os.pipe()  # only the arbiter keeps the writing end
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self.descriptor}",
            "workers": 1,
            "worker_class": "gthread",
            "threads": REQUEST_THREADS,
            "graceful_timeout": 2 * LAST_TASK_S,
            "loglevel": "warning",
            "control_socket_disable": True,
            "post_worker_init": self.begin,
            "worker_exit": self.end,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return application

    def begin(self, worker: Any) -> None:
        # A terminal signals the whole process group; the arbiter turns that into one orderly stop.
        for terminal_signal in (signal.SIGINT, signal.SIGHUP):
            signal.signal(terminal_signal, signal.SIG_IGN)
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        threading.Thread(target=_exit_with_arbiter, args=self.arbiter_pipe, name="arbiter-watch", daemon=True).start()
        if connection.vendor == "sqlite":
            # SQLite removes its log and index when the last connection closes, and on a full disk could not make
            # them again, even to read.
            self.held_open = connections.create_connection(connection.alias)
            with suppress(DatabaseError):
                self.held_open.ensure_connection()
                # Clear the leases that a killed portal has left. Fencing stops any holder that is still alive.
                ClusterStatus.objects.exclude(lease_until=None).update(lease_until=None)
        self.background = _Background()
        if worker.age == 1:  # not for one that replaces a crashed worker
            self.on_ready()

    def end(self, arbiter: Any, worker: Any) -> None:
        if self.background:
            self.background.stop()
            sys.stderr.flush()
            os._exit(0)  # an orderly exit would wait for the pool's threads, which are now blocked for ever


def _exit_with_arbiter(reading_end: int, writing_end: int) -> None:
    """Ends this process when gunicorn's arbiter dies, or after a kill -9 it would keep the port and the data folder."""
    os.close(writing_end)
    os.read(reading_end, 1)
    os._exit(1)


class _Arbiter(Arbiter):  # type: ignore[misc]
    """An arbiter that takes Ctrl-C and a closed terminal as SIGTERM.

    To gunicorn they would mean "abort" and "reload".
    """

    handle_int = handle_hup = Arbiter.handle_term
