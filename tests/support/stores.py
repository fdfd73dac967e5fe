"""Throwaway PostgreSQL and Redis servers on loopback, which can be stopped and started again."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import redis

from tests.support.external import free_port, program
from tests.support.waiting import eventually


def postgres_programs():
    """Returns the folder of PostgreSQL's programs, which Debian keeps off PATH."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), reverse=True)
    return Path(program("initdb", *debian)).resolve().parent


class Postgres:
    """A PostgreSQL server. Unless it is `durable`, a commit does not wait for the disk."""

    def __init__(self, folder, durable):
        self.programs, self.port, self.process = postgres_programs(), free_port(), None
        self.url = f"postgres://fairway@127.0.0.1:{self.port}/postgres"
        self.options = [] if durable else ["-F"]
        self.as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            shutil.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self.as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        create = ["-D", "data", "--username=fairway", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self.programs / "initdb", *create], check=True, stdout=subprocess.DEVNULL, **self.as_owner)

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        quiet = ["-c", "log_min_messages=panic", "-c", "log_min_error_statement=panic"]
        command = [self.programs / "postgres", "-D", "data", "-k", "", *address, *quiet, *self.options]
        self.process = subprocess.Popen(command, **self.as_owner)
        probe = [self.programs / "pg_isready", "-q", "-U", "fairway", "-d", "postgres", *address]

        def is_ready():
            assert self.process.poll() is None, "PostgreSQL exited"
            return subprocess.run(probe).returncode == 0

        eventually(is_ready, "PostgreSQL")

    def stop(self, how=signal.SIGINT):
        """Stops the server. SIGINT waits for no client, and SIGQUIT acts as a crash."""
        self.process.send_signal(how)
        self.process.wait()


class Redis:
    """A Redis server that saves nothing to disk."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(self._answers, "Redis")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, "Redis exited"
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


def postgres_server(durable=False):
    return _running(lambda folder: Postgres(folder, durable))


def redis_server():
    return _running(Redis)


@contextmanager
def _running(make):
    with tempfile.TemporaryDirectory(prefix="fairway-store-") as folder:
        server = make(folder)
        try:
            server.start()
            yield server
        finally:
            if server.process:
                server.stop()
