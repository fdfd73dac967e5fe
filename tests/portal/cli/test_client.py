"""The client against a scripted server: retries, redirects, the login file, and signals at awkward moments."""

import json
import signal
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from portal.cli.client import rest
from portal.cli.client.credentials import login_file
from portal.cli.client.exits import Exit
from portal.cli.client.jobs import STATES
from portal.cli.client.output import show_log
from scheduling.models import Job
from scheduling.queries.jobs.results import Result

SUBMIT = ("submit", "--image", "train:1", "--gpus", 1)
JOB = {"id": 7, "name": "train", "tenant": "vision"}
NO_ROWS = {"next": None, "results": []}
HANG_UP = None


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        answer = self.server.answers.pop(0)
        if answer := answer() if callable(answer) else answer:
            status, document, *headers = answer
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    do_POST = do_GET  # noqa: N815


@pytest.fixture
def server(monkeypatch):
    """Serves its `answers` in order. The client's pauses take no time, and are recorded in `pauses`."""
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.answers, server.calls, server.pauses = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        clock = SimpleNamespace(sleep=server.pauses.append, monotonic=lambda: sum(server.pauses), time=time.time)
        monkeypatch.setattr(rest, "time", clock)
        monkeypatch.setenv("FAIRWAY_URL", server.url)
        monkeypatch.setenv("FAIRWAY_TOKEN", "secret")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_submission_is_retried_with_one_idempotency_key_and_honours_retry_after(server, run):
    in_a_minute = ("Retry-After", formatdate(time.time() + 60, usegmt=True))
    server.answers = [HANG_UP, (502, ""), (429, {}, ("Retry-After", "20")), (503, {}, in_a_minute), (200, JOB)]

    assert run(*SUBMIT).stdout == "7\n"
    assert len({(call.headers["Idempotency-Key"], call.body) for call in server.calls}) == 1
    assert server.pauses[1] < 20 <= server.pauses[2] < 30 < server.pauses[3]

    server.answers = [(201, JOB)]
    run(*SUBMIT)
    assert server.calls[-1].headers["Idempotency-Key"] != server.calls[0].headers["Idempotency-Key"]


def test_an_expiring_token_warns_once_and_a_suspended_one_prints_only_the_cause(server, run):
    warning = ("Fairway-Warning", "It stops unless zo%C3%AB signs in.")
    server.answers = [(200, {"name": "ci"}, warning), (200, NO_ROWS, warning)]
    assert run("jobs", "--mine").stderr.count("It stops unless zoë signs in.") == 1

    server.answers = [(401, {"code": "token_suspended", "detail": "Sign in to the portal."})]
    done = run("jobs")
    assert (done.exit_code, done.stderr.endswith("Sign in to the portal.\n")) == (Exit.NOT_LOGGED_IN, True)


def test_retries_stop_when_their_time_is_up_or_a_call_is_not_repeatable(server, run):
    server.answers = [(503, "")] * 30
    done = run("jobs", "--json")
    assert (done.exit_code, json.loads(done.stdout)["code"]) == (5, "unreachable")
    assert sum(server.pauses) == pytest.approx(15)

    for answer, command in [((429, {}, ("Retry-After", "3600")), ["jobs"]), (HANG_UP, ["approve", 1])]:
        server.answers, server.calls = [answer], []
        assert (run(*command).exit_code, len(server.calls)) == (5, 1)


def test_the_token_is_not_sent_to_a_redirect_or_to_the_host_of_a_next_link(server, run):
    elsewhere = f"http://localhost:{server.server_port}/elsewhere"  # this server, so a leak would be seen
    for status in (301, 302, 303, 307, 308):
        server.answers = [(status, {}, ("Location", elsewhere))]
        done = run("jobs")
        assert (done.exit_code, elsewhere in done.stderr) == (5, True)
    server.answers = [(200, {"next": f"{elsewhere}?cursor=abc", "results": [1]}), (200, NO_ROWS | {"results": [2]})]

    assert json.loads(run("quota", "--json").stdout) == [1, 2]
    assert server.calls[-1].path == "/api/v1/quotas/?cursor=abc"
    assert not any("elsewhere" in call.path for call in server.calls)


def test_a_response_that_is_not_from_the_api_counts_as_unreachable(server, run):
    server.answers = [(200, "<html>Sign in</html>"), (404, {"message": "no route"})]
    assert [run("jobs").exit_code, run("jobs").exit_code] == [5, 5]


def test_a_login_is_private_and_is_for_one_url(server, run, monkeypatch):
    monkeypatch.delenv("FAIRWAY_URL")
    monkeypatch.delenv("FAIRWAY_TOKEN")
    server.answers = [(401, {"code": "authentication_failed", "detail": "No."}), (200, {"name": "ann"}), (200, NO_ROWS)]
    assert run("jobs").exit_code == run("login", server.url, stdin="wrong\n").exit_code == 8
    assert not login_file().exists()

    assert "as ann" in run("login", f"{server.url}/api/v1/", stdin="saved\r\n").stdout
    assert login_file().stat().st_mode & 0o777 == 0o600
    assert run("jobs").exit_code == 0
    assert server.calls[-1].headers["Authorization"] == "Bearer saved"

    assert "no token for" in run("jobs", FAIRWAY_URL=f"http://localhost:{server.server_port}").stderr
    assert "must look like" in run("jobs", FAIRWAY_URL=f"127.0.0.1:{server.server_port}").stderr
    assert "one word" in run("jobs", FAIRWAY_TOKEN="two\nlines").stderr
    login_file().chmod(0o644)
    assert "chmod 600" in run("jobs").stderr
    run("logout")
    assert (login_file().exists(), len(server.calls)) == (False, 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_submission_cancels_the_job_and_a_second_signal_is_ignored(server, run, number):
    def signal_and(answer):
        return lambda: signal.pthread_kill(threading.main_thread().ident, number) or answer

    server.answers = [signal_and(HANG_UP), signal_and((200, JOB)), (200, JOB)]
    before = signal.signal(number, lambda *_: None)  # the tests may be running under nohup
    try:
        assert run(*SUBMIT, "--wait").exit_code == 128 + number
    finally:
        signal.signal(number, before)

    first, again, cancel = server.calls
    assert (first.headers["Idempotency-Key"], first.body) == (again.headers["Idempotency-Key"], again.body)
    assert (json.loads(first.body)["lease"], cancel.path) == ("5m", "/api/v1/jobs/7/cancel/")


@pytest.mark.parametrize(("finished", "said"), [(True, "has ended"), (False, "Add -f")])
def test_an_empty_log_is_waited_for_only_if_more_can_come(server, run, monkeypatch, finished, said):
    monkeypatch.setattr("portal.cli.client.jobs.PAUSES_FOR_A_LOG_S", [0])
    server.answers = [(200, {"text": "", "skipped": 0, "cursor": "c", "finished": finished})]
    assert said in run("logs", "7", "--attempt", "1").stderr


def test_a_log_keeps_only_its_colours_on_a_terminal(capsys, monkeypatch):
    log = "\x1b[31mloss\x1b[0m\r\x1b]0;title\x07\x1b[2J\n"
    show_log(log)
    assert capsys.readouterr().out == log
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show_log(log)
    assert capsys.readouterr().out == "\x1b[31mloss\x1b[0m\r\\x1b]0;title\\x07\\x1b[2J\n\x1b[0m"


def test_the_client_knows_every_state_and_result():
    assert set(STATES) == set(Job.State.values)
    assert len({Exit[result.upper()] for result in Result.values}) == len(Result.values)


def test_the_shell_completes(run):
    assert "_FAIRWAY_COMPLETE=bash_complete" in run("completion", "bash").stdout
    asked = {"_FAIRWAY_COMPLETE": "bash_complete", "COMP_WORDS": "fairway submit --dr", "COMP_CWORD": "2"}
    assert run(**asked).stdout == "plain,--dry-run\n"


def test_a_client_command_imports_no_server_module(server):
    server.answers = [(201, JOB)]
    program = "import sys; from portal.cli.main import main; main(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, SUBMIT)], capture_output=True, text=True, check=True
    )
    job_id, *modules = done.stdout.split()
    assert job_id == "7"
    assert not {"django", "celery", "kubernetes", "rest_framework", "rich", "scheduling.engine"} & set(modules)
