"""The portal as it is deployed: gunicorn, a Celery worker and beat, on PostgreSQL and Redis that wait for the disk."""

import json
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.api_client import HttpApi, fetch
from tests.support.external import ROOT, free_port
from tests.support.serving import environment, fairway
from tests.support.stores import postgres_server, redis_server
from tests.support.waiting import eventually

PROGRAMS = Path(sys.executable).parent
WEB = ("--workers=2", "--threads=4")  # as in the chart
QUIETLY = ("--no-control-socket", "--log-level=warning")
TOKENS = """
import json, sys, django
django.setup()
from tenants.actions.access.tokens import create_token
from tenants.actor import COMMAND_LINE
from tenants.models import Tenant
teams = Tenant.objects.teams()
print(json.dumps({team.name: create_token(team, {"name": "bench"}, actor=COMMAND_LINE)[1] for team in teams}))
"""


class Stack:
    def __init__(self, folder, running):
        self.folder, self.running, self.port = folder, running, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        postgres, redis = running.enter_context(postgres_server(durable=True)), running.enter_context(redis_server())
        self.settings = {
            "DATABASE_URL": postgres.url,
            "REDIS_URL": redis.url,
            "DJANGO_SETTINGS_MODULE": "portal.settings",
        }
        self.env = environment(folder, **self.settings, PYTHONWARNINGS="ignore:You're running the worker")
        self.database = running.enter_context(psycopg.connect(postgres.url, autocommit=True))
        fairway(folder, "admin", "init", env=self.settings).check_returncode()

    def apply(self, platform):
        done = fairway(self.folder, "admin", "apply", "-", stdin=json.dumps(platform), env=self.settings)
        assert done.returncode == 0, done.stderr

    def start(self):
        """Starts gunicorn, a worker and beat, and returns once a cycle has found the nodes."""
        self._start("gunicorn", "portal.wsgi", f"--bind=127.0.0.1:{self.port}", *WEB, *QUIETLY)
        self._start("celery", "-A", "portal.celery", "worker", "--pool=threads", "--concurrency=8")
        self._start("celery", "-A", "portal.celery", "beat")
        eventually(self._answers, "gunicorn")
        eventually(lambda: self.one("SELECT count(cycled_at) FROM scheduling_clusterstatus"), "a cycle")

    def callers(self):
        """Returns an API client for each team, by name."""
        made = subprocess.run([sys.executable, "-c", TOKENS], env=self.env, cwd=ROOT, capture_output=True, check=True)
        return {team: HttpApi(self.url, token) for team, token in json.loads(made.stdout).items()}

    def one(self, query):
        return self.database.execute(query).fetchone()[0]

    def _answers(self):
        with suppress(OSError):
            return fetch(f"{self.url}/readyz").status == 200

    def _start(self, program, *args):
        process = subprocess.Popen(
            [PROGRAMS / program, *args], env=self.env, cwd=self.folder, stdout=subprocess.DEVNULL
        )
        stop = signal.SIGTERM if program == "gunicorn" else signal.SIGKILL  # which must stop its children
        self.running.callback(self.running.enter_context(process).send_signal, stop)


@contextmanager
def stack():
    with tempfile.TemporaryDirectory(prefix="fairway-bench-") as folder, ExitStack() as running:
        yield Stack(Path(folder), running)


def simulated_platform(nodes, teams):
    """Returns a platform in which each team is guaranteed an equal part of the fleet, and may borrow all of it."""
    quotas = {"h100": {"guaranteed": nodes * 8 // teams}}
    return {
        "clusters": [{"name": "lab", "backend": "simulated", "fleet": [{"model": "H100-80GB", "nodes": nodes}]}],
        "pools": [{"name": "h100", "cluster": "lab", "model": "H100-80GB"}],
        "tenants": [{"name": f"team-{number:02}", "quotas": quotas} for number in range(teams)],
    }
