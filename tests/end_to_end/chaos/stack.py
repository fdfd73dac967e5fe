"""A production installation on loopback: PostgreSQL, Redis, a control plane, gunicorn, beat and three workers."""

import json
import os
import re
import secrets
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import psycopg

from tests.end_to_end.chaos.etcd_log import EtcdLog, RecordedPlane
from tests.end_to_end.chaos.fork_server import fork_server
from tests.end_to_end.chaos.kubelet import ProgramKubelet
from tests.end_to_end.chaos.proxy import running_proxy
from tests.end_to_end.chaos.workload import GUARANTEES, NODES, platform
from tests.support.api_client import fetch
from tests.support.controlplane.fleet import Fleet
from tests.support.controlplane.kueue import Kueue
from tests.support.controlplane.real_kueue import real_kueue
from tests.support.external import free_port
from tests.support.serving import environment
from tests.support.stores import postgres_server, redis_server
from tests.support.waiting import eventually

WORKERS = 3
SETTINGS = {"FAIRWAY_CYCLE_SECONDS": "0.5", "FAIRWAY_CYCLE_LEASE_SECONDS": "2", "CELERY_SKIP_CHECKS": "1"}
CELERY = ("celery", "--app=portal.celery")
COMMANDS = {  # as in the chart
    "worker": (*CELERY, "worker", "--pool=threads", "--concurrency=8", "--without-mingle", "--without-gossip"),
    "beat": (*CELERY, "beat"),
    "web": ("gunicorn", "portal.wsgi", "--threads=4", "--no-control-socket", "--bind={address}"),
}


class Stack:
    def __init__(self, folder, queueing, running):
        self.folder, self.queueing = folder, queueing
        self.url = f"http://127.0.0.1:{free_port()}"
        self.processes = {role: [] for role in COMMANDS}
        self.cycles = []  # when each one that reached the cluster ended
        self._numbers, self._database, self._asking = count(1), None, threading.Lock()

        self.postgres, self.redis = running.enter_context(postgres_server()), running.enter_context(redis_server())
        settings = SETTINGS | {"DATABASE_URL": self.postgres.url, "REDIS_URL": self.redis.url}
        settings |= {"FAIRWAY_SECRET_KEY": secrets.token_hex(32), "FAIRWAY_PUBLIC_URL": self.url}
        cluster = running.enter_context(ExitStack())  # so that it outlives the workers
        self.fork_server = running.enter_context(fork_server(folder, environment(folder, **settings)))
        with ThreadPoolExecutor(1) as meanwhile:
            token = meanwhile.submit(self._make_admin)
            self._start_cluster(cluster)
            self.token = token.result()
        self._start_portal()
        running.callback(lambda: self._database and self._database.close())

    def _make_admin(self):
        self.fork_server.run("init", "fairway", "admin", "init")
        self.fork_server.run("admin", "fairway", "admin", "user", "admin", "--admin")
        return self.fork_server.run("token", "fairway", "admin", "token", "--user", "admin")

    def _start_cluster(self, running):
        servers = running.enter_context(ExitStack())  # so that a restarted one outlives Kueue too
        self.plane = plane = RecordedPlane(self.folder, servers)
        self.client, self.etcd_log = plane.client, EtcdLog(plane)
        self.kubelet = running.enter_context(ProgramKubelet(plane))
        self.fleet = Fleet(self.client, self.kubelet)
        self.fleet.add_nodes(NODES)
        if self.queueing == "kueue":
            executable = os.environ.get("FAIRWAY_TEST_KUEUE")
            running.enter_context(real_kueue(plane, executable) if executable else Kueue(plane))
        self.proxy = running.enter_context(running_proxy(plane))

    def _start_portal(self):
        kubeconfig, file = self.folder / "through-the-proxy.kubeconfig", self.folder / "platform.json"
        self.plane.write_kubeconfig(kubeconfig, self.queueing)
        kubeconfig.write_text(kubeconfig.read_text().replace(self.plane.url, self.proxy.url))
        file.write_text(json.dumps(platform(str(kubeconfig), self.queueing)))
        self.fork_server.run("apply", "fairway", "admin", "apply", file)
        for role in ("web", "beat", *["worker"] * WORKERS):
            self.start(role)
        for team in GUARANTEES:
            self.fleet.wait_for_namespace(f"team-{team}")
            self.fleet.add_claim(f"team-{team}", "checkpoints")
        eventually(lambda: self.value("SELECT count(*) FROM scheduling_appliedquota"), "the quotas")
        self.wait_for_web()

    def start(self, role):
        command = [word.format(address=self.url.removeprefix("http://")) for word in COMMANDS[role]]
        self.processes[role].append(self.fork_server.start(f"{role}-{next(self._numbers)}", *command))
        return self.processes[role][-1]

    def kill(self, process):
        self.processes[process.name.split("-")[0]].remove(process)
        process.signal(signal.SIGKILL)
        eventually(lambda: process.is_dead, f"{process.name} to die")

    def has_pulse(self, process):
        return (self.folder / f"{process.name}.pulse").exists()

    def errors(self):
        logs = (log.read_text() for log in self.folder.glob("worker-*.log"))
        return [error for log in logs for error in re.findall(r"Task \S+ raised unexpected: (.*)", log)]

    def wait_for_web(self):
        def answers():
            with suppress(OSError):
                return fetch(f"{self.url}/healthz").status == 200

        eventually(answers, "the web process")

    def rows(self, query):
        """Returns the query's rows, or None while the database is down."""
        with self._asking, suppress(psycopg.OperationalError):
            if not self._database or self._database.closed:
                self._database = psycopg.connect(self.postgres.url, autocommit=True)
            return self._database.execute(query).fetchall()
        return None

    def value(self, query):
        return rows[0][0] if (rows := self.rows(query)) else None

    def record_cycles(self, done):
        while not done.wait(0.1):
            at = self.value("SELECT extract(epoch FROM cycled_at)::float FROM scheduling_clusterstatus")
            if at and at not in self.cycles[-1:]:
                self.cycles.append(at)

    def wait_for_a_cycle(self):
        """Waits for a cycle that ends after this call. Fails if a process has exited, since nothing restarts one."""
        since = time.time()

        def has_cycled():
            exited = [process.name for some in self.processes.values() for process in some if process.is_dead]
            assert not exited, f"{exited} exited"
            return self.cycles and self.cycles[-1] > since

        eventually(has_cycled, "a whole cycle")


@contextmanager
def running_stack(folder, queueing):
    with ExitStack() as running:
        yield Stack(folder, queueing, running)
