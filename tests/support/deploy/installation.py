"""Runs the chart's processes on a real PostgreSQL and Redis, and calls them as if through an HTTPS proxy."""

import json
import re
import secrets
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from http.cookies import SimpleCookie
from urllib.parse import urlencode

import psycopg

from tests.support.api_client import JOB, Api, fetch
from tests.support.deploy.chart import HOST, Rendered
from tests.support.deploy.pods import Pod, new_secret
from tests.support.external import free_port, program
from tests.support.waiting import TIMEOUT_S, eventually

FROM_THE_PROXY = {"Host": HOST, "X-Forwarded-Proto": "https"}


class Installation:
    def __init__(self, postgres_url, folder, running):
        self.postgres_url, self.running = postgres_url, running
        self.port, redis_port = free_port(), free_port()
        self.passwords = database_password, redis_password = secrets.token_hex(16), secrets.token_hex(16)
        self.answers = []  # every page and API answer so far
        secret = new_secret(
            postgres_url.replace("@", f":{database_password}@"), f"redis://:{redis_password}@127.0.0.1:{redis_port}"
        )
        web = {"address": "127.0.0.1", "port": self.port, "processes": 1}
        chart = Rendered({"publicUrl": f"https://{HOST}", "logLevel": "DEBUG", "web": web})
        self.pods = [
            Pod(chart.template(component), secret, folder / f"{component}-{index}")
            for index, component in enumerate(("migrate", "migrate", "web", "beat", "worker", "worker"))
        ]
        *migrations, self.web, self.beat = self.pods[:4]
        self.workers = self.pods[4:]

        redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
        self._own(subprocess.Popen([*redis, "--requirepass", redis_password], cwd=folder))
        together = [self._own(pod.start()) for pod in migrations]
        assert [process.wait(TIMEOUT_S) for process in together] == [0, 0]
        self._own(self.web.start(), signal.SIGQUIT)  # which its own children follow
        for pod in (self.beat, *self.workers):
            self._own(pod.start())

    def _own(self, process, stop=signal.SIGKILL):
        self.running.callback(self.running.enter_context(process).send_signal, stop)
        return process

    def wait_until_started(self):
        for pod in (self.web, self.beat, *self.workers):
            eventually(lambda pod=pod: pod.process.poll() is not None or pod.passes("startup"), pod.folder.name)
            assert pod.passes("readiness"), f"{pod.folder.name} is not ready"

    def admin(self, *args, stdin=None):
        done = self.workers[0].run("fairway", "admin", *args, stdin=stdin and json.dumps(stdin))
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def fetch(self, path, method="GET", body=None, headers=None):
        answer = fetch(f"http://127.0.0.1:{self.port}{path}", method, body, FROM_THE_PROXY | (headers or {}))
        self.answers.append(answer.body.decode())
        return answer

    def sign_in(self, username, password):
        """Signs in, and returns the header that carries the session."""
        csrf = cookies(self.fetch("/accounts/login/"))["csrftoken"].value
        form = urlencode({"username": username, "password": password, "csrfmiddlewaretoken": csrf})
        headers = {"Cookie": f"csrftoken={csrf}", "Origin": f"https://{HOST}"}
        answer = self.fetch(
            "/accounts/login/", "POST", form, headers | {"Content-Type": "application/x-www-form-urlencoded"}
        )
        return {"Cookie": f"sessionid={cookies(answer)['sessionid'].value}"}

    def kill_lease_holder(self, cluster):
        """Kills the worker that holds the cluster's lease, in the middle of a cycle.

        Its lease is then expired early, so that the test need not wait.
        """
        mine = "lease_until > now() AND cluster_id = (SELECT id FROM tenants_cluster WHERE name = %s)"
        with psycopg.connect(self.postgres_url, autocommit=True) as database:

            def epoch():
                query = f"SELECT lease_epoch FROM scheduling_clusterstatus WHERE {mine}"
                return database.execute(query, [cluster]).fetchone()

            def is_caught(worker, other):
                """Freezes the worker, and returns whether the lease outlasts two more ticks of the other worker."""
                if not (held := epoch()):
                    return False
                worker.process.send_signal(signal.SIGSTOP)
                enough = ticks_done(other) + 2
                eventually(lambda: epoch() != held or ticks_done(other) >= enough, "the other worker")
                if epoch() == held:
                    return True
                worker.process.send_signal(signal.SIGCONT)
                return False

            eventually(lambda: self.workers.reverse() or is_caught(*reversed(self.workers)), "a cycle")
            self.workers.pop().process.kill()
            database.execute(f"UPDATE scheduling_clusterstatus SET lease_until = now() WHERE {mine}", [cluster])


class Caller(Api):
    def __init__(self, installation, token):
        super().__init__(token)
        self.installation = installation

    def send(self, method, path, content, headers):
        return self.installation.fetch(path, method, content, headers)

    def submit(self, **fields):
        answer = self.post("jobs/", JOB | fields)
        assert answer.status == 201, answer.body
        return answer.json["id"]

    def wait_for(self, state, *jobs):
        for job in jobs:
            eventually(lambda job=job: self.get(f"jobs/{job}/").json["state"] == state, f"job {job} to be {state}")

    def outcomes(self, job):
        return [attempt["outcome"] for attempt in self.get(f"jobs/{job}/").json["attempts"]]


def cookies(answer):
    return SimpleCookie("; ".join(answer.headers.get_all("Set-Cookie")))


def ticks_done(worker):
    return len(re.findall(r"tasks\.tick\S+ succeeded", worker.log.read_text()))


@contextmanager
def installed(postgres_url, folder):
    try:
        with ExitStack() as running:
            yield Installation(postgres_url, folder, running)
    finally:
        for log in sorted(folder.glob("*/log")):  # pytest shows this if the test failed
            loud = [line for line in log.read_text().splitlines() if not re.match(r"\S+ \S+ (DEBUG|INFO) ", line)]
            print(f"--- {log}", *loud[-60:], sep="\n")
