"""Runs programs that use `fairway_checkpoint` as processes of a job, against a portal that the test can break."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, SimpleQueue
from textwrap import dedent

from scheduling.manifests.workload.checkpoints import HELPER_FILE, helper_source
from tests.support.api_client import Api
from tests.support.waiting import TIMEOUT_S, eventually
from tests.support.world import SAVES_ON_NOTICE

PYTHON = os.environ.get("FAIRWAY_TEST_HELPER_PYTHON", sys.executable)


def output(process):
    return process.communicate(timeout=TIMEOUT_S)[0]


class Relay(BaseHTTPRequestHandler):
    """Hands each request to the test's own thread, which has the database and the clock."""

    def do_GET(self):
        body, answers = self.rfile.read(int(self.headers.get("Content-Length", 0))), SimpleQueue()
        self.server.requests.put((self, body, answers))
        status, kind, content = answers.get()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


class Worker:
    """A running job whose processes a test starts. Their requests to the portal hang until the test calls `until`."""

    def __init__(self, world, folder, running):
        self.world, self.folder, self.running = world, folder, running
        self.volume, self.notice_file, self.helper = folder / "ckpt", folder / "notice", folder / HELPER_FILE
        self.helper.write_text(helper_source())
        self.notice_file.touch()
        self.is_down = False
        self.server = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Relay))
        self.server.requests = SimpleQueue()
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        running.callback(self.server.shutdown)

        world.cycle()
        storage = json.loads(json.dumps(SAVES_ON_NOTICE).replace("/ckpt", str(self.volume)))
        self.job = world.submit(workers=4, env={"SIMULATED_RUNTIME": "9h", "SIMULATED_SAVE": "never"}, **storage)
        world.run_for(60, step=20)

    @property
    def attempt(self):
        return self.job.attempts.last()

    def start(self, *args, **env):
        attempt = self.attempt
        given = {
            "PYTHONPATH": str(self.folder),
            "FAIRWAY_URL": f"http://127.0.0.1:{self.server.server_port}/",
            "FAIRWAY_JOB_ID": str(self.job.pk),
            "FAIRWAY_ATTEMPT": str(attempt.number),
            "FAIRWAY_TOKEN": attempt.token,
            "FAIRWAY_NOTICE_FILE": str(self.notice_file),
            "FAIRWAY_CHECKPOINT_DIR": str(self.volume),
        }
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        process = subprocess.Popen([PYTHON, "-u", *args], env=given | env, cwd=self.folder, text=True, **pipes)
        self.running.callback(self.running.enter_context(process).kill)
        return process

    def program(self, source, **env):
        return self.start("-c", f"from fairway_checkpoint import *\n{dedent(source)}", **env)

    def reclaim(self):
        self.world.submit("neighbour", workers=2, env={"SIMULATED_RUNTIME": "1m"})
        self.world.cycle()

    def saves(self):
        return [(save.step, bool(save.completed_at)) for save in self.attempt.checkpoints.all()]

    def until(self, check):
        """Answers the processes' requests until `check` returns something true."""

        def answer_and_check():
            with suppress(Empty):
                while True:
                    self.answer(wait_s=0.01)
            return check()

        return eventually(answer_and_check)

    def answer(self, wait_s=TIMEOUT_S):
        request, body, answers = self.server.requests.get(timeout=wait_s)
        if self.is_down:
            answers.put((404, "text/html", b"<h1>No such backend</h1>"))
            return
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        answer = Api(None).send(request.command, request.path, body, headers)
        answers.put((answer.status, answer.headers.get("Content-Type", "text/plain"), answer.body))
