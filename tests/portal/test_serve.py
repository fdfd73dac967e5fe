"""The embedded portal, as a real process."""

import json
import os
import re
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.support.api_client import JOB, HttpApi, fetch
from tests.support.kubeconfigs import TOKEN, kubeconfig
from tests.support.migrated import migrated
from tests.support.serving import fairway, serve
from tests.support.waiting import eventually
from tests.support.world import PLATFORM


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("portal") / "data") as running:
        yield running


def assert_refused(done, cause):
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_the_portal_answers_once_it_has_printed_its_address(portal):
    assert [fetch(portal.url + path).body for path in ("/healthz", "/readyz")] == [b"ok\n", b"ok\n"]


def test_beat_and_the_worker_run_cycles(portal):
    portal.admin("apply", "-", stdin=json.dumps(PLATFORM))

    assert eventually(lambda: b'fairway_gpus{pool="h100"} 32.0' in fetch(portal.url + "/metrics").body)


def test_the_portal_listens_only_on_loopback(portal):
    address = urlsplit(portal.url)
    assert address.hostname == "127.0.0.1"
    # A listener on every address would take this one too.
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.2", address.port)) != 0


def test_debug_is_off(portal):
    answer = fetch(portal.url + "/healthz", headers={"Host": "elsewhere.example.com"})
    assert answer.status == 400
    assert b"Traceback" not in answer.body


def test_the_secret_key_is_generated_and_private(portal, tmp_path):
    fairway(migrated(tmp_path), "admin", "export")
    keys = [folder / "secret-key" for folder in (portal.data_dir, tmp_path)]

    assert keys[0].read_text() != keys[1].read_text()
    assert len(keys[0].read_text()) >= 50
    assert [stat.S_IMODE(path.stat().st_mode) for path in (portal.data_dir, keys[0])] == [0o700, 0o600]


def test_a_second_portal_on_the_same_data_is_refused(portal):
    assert_refused(fairway(portal.data_dir, "serve", "--port", 0), f"already serving {portal.data_dir}")


def test_a_busy_port_is_named(portal, tmp_path):
    port = urlsplit(portal.url).port
    assert_refused(fairway(tmp_path, "serve", "--port", port), f"Port {port} is in use")


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["admin", "init"]])
def test_a_data_folder_that_cannot_be_written_is_named(tmp_path, command):
    (tmp_path / "file").touch()  # not even root can make a folder under it
    assert_refused(fairway(tmp_path / "file/data", *command), "The data folder cannot be written")


def test_a_damaged_database_is_reported(tmp_path):
    (tmp_path / "fairway.sqlite3").write_text("These are not the bytes of a database. " * 10)
    assert_refused(fairway(tmp_path, "serve", "--port", 0), "The database cannot be used")


def test_a_malformed_setting_stops_the_start(tmp_path):
    assert_refused(fairway(tmp_path, "serve", "--port", 0, env={"FAIRWAY_CYCLE_SECONDS": "soon"}), "settings")


@pytest.mark.slow
def test_admin_commands_can_share_a_fresh_folder(tmp_path):
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda _: fairway(tmp_path / "new", "admin", "init"), range(2)))
    assert [(done.returncode, done.stderr) for done in runs] == [(0, "")] * 2


def test_the_portal_stops_cleanly_and_a_restart_keeps_all_data(tmp_path):
    with serve(migrated(tmp_path)) as first:
        assert re.search(r"Sign in as admin with the password \S{16}\n", first.output)
        first.admin("apply", "-", stdin=json.dumps(PLATFORM))
        token = first.admin("token", "--tenant", "vision")
        api = HttpApi(first.url, token)
        job = api.post("jobs/", {"name": "long", "image": "train:1", "gpus": 8, "env": {"SIMULATED_RUNTIME": "1h"}})
        path = f"jobs/{job.json['id']}/"
        eventually(lambda: api.get(path).json["state"] == "running", "the job to run")
        before, secret = api.get(path).json, (tmp_path / "secret-key").read_text()
        os.killpg(first.process.pid, signal.SIGINT)  # as Ctrl-C does
        assert first.process.wait() == 0
        assert first.output.endswith("(Ctrl-C stops it)\n")

    with serve(tmp_path, "--port", urlsplit(first.url).port) as second:
        assert "password" not in second.output
        after = api.get(path).json
        assert after.pop("at_risk")["seconds"] > before.pop("at_risk")["seconds"]
        assert (after, (tmp_path / "secret-key").read_text()) == (before, secret)
        api.post(f"{path}cancel/")
        eventually(lambda: api.get(path).json["state"] == "cancelled", "cycles to run again")
        second.process.terminate()
        assert second.process.wait() == 0
        assert second.output.endswith("(Ctrl-C stops it)\n")


@pytest.mark.slow
def test_clusters_that_hang_hold_up_no_other(tmp_path):
    """There are more hanging clusters than worker threads, and each would hold a thread until its timeout."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as never_answers, serve(tmp_path / "data") as portal:
        (tmp_path / "kubeconfig").write_text(kubeconfig(never_answers.getsockname()[1]))
        hung = {"backend": "kubernetes", "mode": "manage", "kubeconfig": str(tmp_path / "kubeconfig")}
        clusters = [*({"name": f"hung-{number}", **hung} for number in range(12)), *PLATFORM["clusters"]]
        portal.admin("apply", "-", stdin=json.dumps(PLATFORM | {"clusters": clusters}))
        api = HttpApi(portal.url, portal.admin("token", "--tenant", "vision"))
        for _ in range(3):
            job = api.post("jobs/", JOB | {"command": "sleep 0"}).json["id"]
            eventually(lambda job=job: api.get(f"jobs/{job}/").json["state"] == "succeeded", "the job to end")
        assert TOKEN not in portal.output
