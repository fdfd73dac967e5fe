"""Runs the real `fairway` command in a subprocess, as a user would."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.waiting import TIMEOUT_S, eventually

FAIRWAY = Path(sys.executable).with_name("fairway")


def environment(data_dir, **settings):
    """Returns this process's environment with the given settings, and none that could name a portal in use."""
    ours = ("FAIRWAY_", "DJANGO_", "DATABASE_URL", "REDIS_URL", "PYTHONPATH")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return inherited | {"FAIRWAY_DATA_DIR": str(data_dir), **settings}


def fairway(data_dir, *args, stdin=None, env=None, program=FAIRWAY):
    """Runs a command to completion, and returns the completed process."""
    return subprocess.run(
        [program, *map(str, args)],
        input=stdin,
        env=environment(data_dir, **(env or {})),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )


class Portal:
    """A running `fairway serve`."""

    def __init__(self, process, log, data_dir, env, program):
        self.process, self.log, self.data_dir, self.env, self.program = process, log, data_dir, env, program
        self.url = None  # with no trailing slash

    @property
    def output(self):
        """All that the server has printed so far, on both streams."""
        return self.log.read_text()

    def admin(self, *args, stdin=None):
        """Runs `fairway admin` on this portal, and returns its output without the last newline."""
        done = fairway(self.data_dir, "admin", *args, stdin=stdin, env=self.env, program=self.program)
        assert done.returncode == 0, done.stderr
        return done.stdout.removesuffix("\n")

    def wait_until_it_answers(self):
        def address():
            assert self.process.poll() is None, f"fairway serve exited:\n{self.output}"
            return re.search(r"Fairway is at (http://\S+)/ ", self.output)

        self.url = eventually(address, "fairway serve to print its address")[1]


@contextmanager
def serve(data_dir, *args, env=None, program=FAIRWAY):
    """Runs `fairway serve` on a free port, and yields it once it answers. `env` holds further settings."""
    with tempfile.TemporaryDirectory(prefix="fairway-serve-") as scratch:
        log = Path(scratch, "output")
        with log.open("w") as sink:
            process = subprocess.Popen(
                [program, "serve", "--port", "0", *map(str, args)],
                env=environment(data_dir, **(env or {})),
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        try:
            portal = Portal(process, log, data_dir, env, program)
            portal.wait_until_it_answers()
            yield portal
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            print(log.read_text())  # pytest shows it if the test failed
