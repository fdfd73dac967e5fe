"""A database outage is told apart from a bug, so that a client knows to retry."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from django.db import OperationalError, connection

from portal.storage.errors import is_database_unavailable
from tests.support.api_client import HttpApi, fetch
from tests.support.serving import serve
from tests.support.stores import postgres_server


@pytest.mark.slow
def test_requests_get_a_503_until_postgres_is_back(tmp_path):
    with postgres_server() as server, serve(tmp_path, env={"DATABASE_URL": server.url}) as portal:
        portal.admin("user", "admin", "--admin")
        api = HttpApi(portal.url, portal.admin("token", "--user", "admin"))

        server.stop()
        answer, page = api.get("jobs/"), fetch(f"{portal.url}/jobs/", headers={"Cookie": f"sessionid={'a' * 32}"})
        server.start()

        assert (answer.problem, answer.headers["Retry-After"]) == ((503, "database_unavailable", None), "2")
        assert (page.status, b"database is not answering" in page.body) == (503, True)
        assert api.get("jobs/").status == 200


@pytest.mark.parametrize(("state", "is_away"), [("57P01", True), ("53300", True), ("40P01", False), ("54000", False)])
def test_only_postgres_connection_errors_count_as_an_outage(state, is_away):
    fault = OperationalError()
    fault.__cause__ = psycopg.errors.lookup(state)()

    assert is_database_unavailable(fault) == is_away


@pytest.mark.parametrize(("statement", "is_away"), [("BEGIN IMMEDIATE", True), ("SELECT misspelt", False)])
def test_a_sqlite_database_locked_by_another_writer_counts_as_an_outage(tmp_path, statement, is_away):
    file = tmp_path / "database"
    with closing(sqlite3.connect(file)) as writer, closing(sqlite3.connect(file, timeout=0)) as other:
        writer.execute("BEGIN IMMEDIATE")
        with pytest.raises(OperationalError) as caught, connection.wrap_database_errors:
            other.execute(statement)

    assert is_database_unavailable(caught.value) == is_away
