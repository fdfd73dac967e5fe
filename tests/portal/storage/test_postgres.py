"""Moving to a real PostgreSQL, and backing that up with its own tools."""

import subprocess

import pytest

from tests.support.api_client import HttpApi
from tests.support.data_folders import assert_refused, in_portal, job_ids, query
from tests.support.serving import fairway, serve
from tests.support.stores import postgres_programs
from tests.support.traffic import SHORT_JOB, assert_a_new_job_runs

pytestmark = pytest.mark.slow
# As the portal reads them, by a path that shares nothing with the copy but `last_id`.
EVERYTHING = """
import json
from django.apps import apps
from django.db import connection
from portal.storage.sequences import last_id

for model in apps.get_models(include_auto_created=True):
    if model._meta.label == "scheduling.Change":  # each database has its own
        continue
    print(model._meta.label, model._meta.auto_field and last_id(connection, model))
    for row in sorted(json.dumps(row, sort_keys=True, default=str) for row in model._base_manager.values()):
        print(row)
"""


def everything(data, **env):
    return in_portal(data, EVERYTHING, migrated=False, **env).splitlines()


def move(data, url):
    return fairway(data, "admin", "move-to-postgres", env={"DATABASE_URL": url})


def test_every_row_id_and_microsecond_is_moved_and_the_portal_carries_on(data, token, new_database):
    url, before = new_database(), everything(data)

    assert "each table's count agrees" in move(data, url).stdout

    assert everything(data, DATABASE_URL=url) == before
    assert any("\\u6a21\\u578b" in line for line in before)
    assert_refused(move(data, url), "is in use")
    assert_refused(fairway(data, "admin", "user", "ann"), "has moved to PostgreSQL")
    with serve(data, env={"DATABASE_URL": url}) as portal:
        api = HttpApi(portal.url, token)
        assert api.post("jobs/", SHORT_JOB).json["id"] == max(job_ids(data)) + 2  # one was deleted
        assert_a_new_job_runs(api)


def test_a_value_that_postgresql_cannot_hold_is_named_and_the_move_can_be_tried_again(data, new_database):
    url = new_database()
    query(data, f"UPDATE scheduling_job SET name = '{'x' * 101}' WHERE id = 1")
    assert_refused(move(data, url), "COPY scheduling_job, line 1, column name")

    query(data, "UPDATE scheduling_job SET name = 'x' WHERE id = 1")
    assert move(data, url).returncode == 0


def test_the_documented_dump_is_restored(data, token, new_database, tmp_path):
    old, new, dump, programs = new_database(), new_database(), tmp_path / "fairway.dump", postgres_programs()
    move(data, old)
    assert_refused(fairway(data, "admin", "backup", dump, env={"DATABASE_URL": old}), "pg_dump")

    subprocess.run([programs / "pg_dump", "--format=custom", "--file", dump, old], check=True)
    subprocess.run([programs / "pg_restore", "--no-owner", "--single-transaction", "--dbname", new, dump], check=True)

    assert everything(data, DATABASE_URL=new) == everything(data)
    assert fairway(data, "admin", "restored", env={"DATABASE_URL": new}).returncode == 0
    with serve(data, env={"DATABASE_URL": new}) as portal:
        api = HttpApi(portal.url, token)
        assert api.post("jobs/", SHORT_JOB).json["id"] > 100_000
        assert_a_new_job_runs(api)
