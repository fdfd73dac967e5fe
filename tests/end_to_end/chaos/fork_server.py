"""Starts the portal's programs by forking a process that has imported them, since a run needs a hundred workers.

The fork server never reaps a server, so an id that it has given out is never another process's. When its input closes,
as it does even if the run is killed, it kills them all.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

from tests.support.external import ROOT

PRELOADED = ("portal.urls", "scheduling.clusters.kubernetes.backend", "celery.apps.worker", "celery.bin.celery")


class Process:
    def __init__(self, name, pid):
        self.name, self.pid = name, pid

    @property
    def is_frozen(self):
        return self._state() == "T"

    @property
    def is_dead(self):
        return self._state() == "Z"

    def signal(self, number):
        os.killpg(self.pid, number)

    def _state(self):
        return Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2][0]


class ForkServer:
    def __init__(self, process, folder):
        self._process, self._folder, self._lock = process, folder, threading.Lock()

    def start(self, name, *command):
        """Starts a server, whose output goes to NAME.log and whose heartbeat goes to NAME.pulse."""
        return Process(name, self._ask(name, command, wait=False))

    def run(self, name, *command):
        status = self._ask(name, command, wait=True)
        output = (self._folder / f"{name}.log").read_text()
        assert status == 0, output
        return output.strip()

    def _ask(self, name, command, wait):
        order = {"command": list(map(str, command)), "files": str(self._folder / name), "wait": wait}
        with self._lock:
            print(json.dumps(order), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
        assert answer, "The fork server exited"
        return int(answer)


@contextmanager
def fork_server(folder, settings):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", __name__, folder]
    with subprocess.Popen(command, cwd=ROOT, env=settings, start_new_session=True, **pipes) as process:
        yield ForkServer(process, folder)


def serve(folder):
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"
    django.setup()
    for module in PRELOADED:
        import_module(module)
    # As in production, a dead worker's message must hold the next cycle back for no longer than its lease does.
    patch("scheduling.tasks.CYCLE_LOCK_S", int(os.environ["FAIRWAY_CYCLE_LEASE_SECONDS"])).start()
    import_module("tests.end_to_end.chaos.failpoints").install(folder)
    programs = entry_points(group="console_scripts")
    gc.freeze()
    servers = []
    try:
        for order in map(json.loads, sys.stdin):
            if not (pid := os.fork()):
                _become(programs[order["command"][0]], order)
            servers += [] if order["wait"] else [pid]
            print(os.waitpid(pid, 0)[1] if order["wait"] else pid, flush=True)
    finally:
        for pid in servers:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)


def _become(program, order):
    status = 1
    try:
        os.setsid()
        log = os.open(f"{order['files']}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
            os.dup2(source, target)
        os.environ["FAIRWAY_PULSE_FILE"] = f"{order['files']}.pulse"
        sys.argv = order["command"]
        status = program.load()() or 0
    except SystemExit as leaving:
        status = int(bool(leaving.code))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.__stdout__.flush()
        os._exit(status)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
