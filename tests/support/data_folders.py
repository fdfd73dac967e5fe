"""Runs code and SQL against a portal's data folder, from outside the portal."""

import sqlite3
import sys
from contextlib import closing

from tests.support.external import ROOT
from tests.support.serving import fairway


def run_python(data_dir, code, **env):
    env |= {"PYTHONPATH": str(ROOT), "DJANGO_SETTINGS_MODULE": "portal.settings"}
    return fairway(data_dir, "-c", code, program=sys.executable, env=env)


def in_portal(data_dir, code, *, migrated=True, **env):
    """Runs the code in a process that has the portal open, and returns what it prints."""
    opener = "opened_portal(create=True)" if migrated else "loaded_portal()"
    done = run_python(data_dir, f"from portal.cli import local\nwith local.{opener}: exec({code!r}, {{}})", **env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def query(data_dir, sql):
    with closing(sqlite3.connect(data_dir / "fairway.sqlite3", timeout=20)) as database, database:
        return database.execute(sql).fetchall()


def job_ids(data_dir):
    return {pk for (pk,) in query(data_dir, "SELECT id FROM scheduling_job")}


def assert_database_intact(data_dir):
    assert query(data_dir, "PRAGMA integrity_check") == [("ok",)]
    assert query(data_dir, "PRAGMA foreign_key_check") == []


def assert_refused(done, cause):
    """Asserts that a command exited with 1 and named the cause, without a traceback."""
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert cause in done.stderr
