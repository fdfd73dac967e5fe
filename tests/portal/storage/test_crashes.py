"""The embedded portal, killed and short of disk."""

import os
import re
import resource
import signal
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.db import OperationalError, connection, transaction

from portal.storage.errors import is_disk_full
from tenants.models import AuditEntry
from tests.support.api_client import HttpApi, fetch
from tests.support.data_folders import assert_database_intact, assert_refused, in_portal, job_ids, query, run_python
from tests.support.serving import fairway, serve
from tests.support.traffic import SHORT_JOB, assert_a_new_job_runs, concurrent_submissions, sign_in

KILLED_AT = """
import os, signal, sys
from portal.cli.main import main

PORTAL = os.getpid()

def watch(frame, event, _):
    if event == "call" and frame.f_code.co_name == {function!r} and {condition}:
        os.kill(PORTAL, signal.SIGKILL)
        signal.pause()  # in the child that builds the demo, which must end with its parent

sys.settrace(watch)
main({arguments!r})
"""


def child_of(portal):
    pid = portal.process.pid
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


def test_no_accepted_job_is_lost_to_kill_9(data, token):
    with serve(data) as portal:
        api = HttpApi(portal.url, token)
        with concurrent_submissions(api) as before_the_child:
            os.kill(child_of(portal), signal.SIGKILL)  # the arbiter replaces it
        with concurrent_submissions(api) as before_the_arbiter:
            portal.process.kill()
    same_port = ("--port", urlsplit(portal.url).port)
    with serve(data, *same_port) as portal, concurrent_submissions(api) as before_both:
        os.killpg(portal.process.pid, signal.SIGKILL)
    query(data, "UPDATE scheduling_clusterstatus SET lease_until = '2099-01-01 00:00:00'")  # as if in a cycle

    with serve(data, *same_port):
        assert_a_new_job_runs(api)

    accepted = before_the_child + before_the_arbiter + before_both
    assert len(set(accepted)) == len(accepted) >= 36
    assert set(accepted) <= job_ids(data)
    assert_database_intact(data)


def test_a_commit_waits_for_the_disk(data):
    code = "from django.db import connection; print(connection.cursor().execute('PRAGMA synchronous').fetchone())"
    assert in_portal(data, code, migrated=False) == "(2,)\n"  # FULL


@pytest.mark.slow
def test_a_first_start_that_is_killed_between_a_migration_and_its_record_can_start_again(tmp_path):
    moment = {"function": "record_applied", "condition": "frame.f_locals['app'] == 'tenants'"}
    assert run_python(tmp_path, KILLED_AT.format(**moment, arguments=["serve", "--port", "0"])).returncode == -9

    with serve(tmp_path) as portal:
        assert "Sign in as admin" in portal.output
        assert fetch(portal.url + "/readyz").status == 200
    assert_database_intact(tmp_path)


@pytest.mark.slow
def test_a_demo_that_is_killed_half_built_is_built_again(tmp_path):
    moment = {"function": "store_gpu_use", "condition": "True", "arguments": ["serve", "--demo", "--port", "0"]}
    assert run_python(tmp_path, KILLED_AT.format(**moment)).returncode == -9
    assert job_ids(tmp_path) == set()

    with serve(tmp_path, "--demo") as portal:
        assert sign_in(portal, "admin", re.search(r"^  admin +(\S+)", portal.output, re.MULTILINE)[1]).status == 302
    assert job_ids(tmp_path)
    assert_database_intact(tmp_path)


def test_a_full_disk_refuses_writes_serves_reads_and_is_recovered_from(data, token):
    """A limit on file size stands in for a full disk, since mounting a small one needs privileges."""
    with serve(data) as portal:
        api, password = HttpApi(portal.url, token), portal.admin("user", "lead")

        def allow(size):
            resource.prlimit(child_of(portal), resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        allow((data / "fairway.sqlite3-wal").stat().st_size + 2**20)
        accepted = []
        while (answer := api.post("jobs/", SHORT_JOB | {"env": {"PADDING": "x" * 50_000}})).status == 201:
            accepted.append(answer.json["id"])
        assert answer.problem == (507, "disk_full", None)

        allow(0)
        query(data, "UPDATE tenants_token SET last_used_at = NULL")  # so that a read tries to write
        assert api.get(f"jobs/{accepted[-1]}/").status == 200
        assert [fetch(portal.url + path).status for path in ("/readyz", "/metrics")] == [200, 200]
        page = sign_in(portal, "lead", password)
        assert (page.status, b"disk is full" in page.body) == (507, True)

        allow(resource.RLIM_INFINITY)
        assert_a_new_job_runs(api)
    assert set(accepted) <= job_ids(data)
    assert_database_intact(data)


@pytest.mark.parametrize(
    ("room", "cause"), [(10, "File too large"), pytest.param(100_000, "the disk is full", marks=pytest.mark.slow)]
)
def test_a_first_start_on_a_full_disk_says_so_and_leaves_nothing_half_written(tmp_path, room, cause):
    limited = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\n"
    serving = "from portal.cli.main import main; main(['serve', '--port', '0'])"
    assert_refused(run_python(tmp_path, limited + serving, PYTHONDONTWRITEBYTECODE="1"), cause)

    assert all(len(key.read_text()) >= 50 for key in tmp_path.glob("secret-key"))
    if (tmp_path / "fairway.sqlite3").exists():
        assert fairway(tmp_path, "admin", "init").returncode == 0


@pytest.mark.sqlite_only
def test_sqlites_disk_full_error_is_recognised(db):
    with connection.cursor() as cursor:
        (usual,) = cursor.execute("PRAGMA max_page_count").fetchone()
        cursor.execute("PRAGMA max_page_count = 1")  # it stays at the present size
        with pytest.raises(OperationalError) as caught, transaction.atomic():
            AuditEntry.objects.bulk_create(AuditEntry(note="x" * 2**20) for _ in range(50))
        connection.connection.execute(f"PRAGMA max_page_count = {usual}")
    assert is_disk_full(caught.value)
