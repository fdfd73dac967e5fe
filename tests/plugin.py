"""The `--postgres` option, which runs the tests that use the database on PostgreSQL in place of SQLite.

pyproject.toml loads this module, because the server must be running before Django reads its settings, which is
before any conftest is imported.
"""

import os
from contextlib import ExitStack

import psycopg
import pytest

pytest.register_assert_rewrite("tests.support")

DATABASE_URL = "FAIRWAY_TEST_DATABASE_URL"
IS_THROWAWAY = "FAIRWAY_TEST_DATABASE_IS_THROWAWAY"
DATABASE_FIXTURES = {"db", "transactional_db", "live_server"}


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        action="store_true",
        help=f"run only the tests that use the database, on a throwaway PostgreSQL or the one in {DATABASE_URL}",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    """Starts a throwaway server, unless one was named.

    Each xdist worker has its own, since a test's open transaction holds back the change log in all of a server's
    databases.
    """
    is_named = os.environ.get(DATABASE_URL) and not os.environ.get(IS_THROWAWAY)
    if early_config.known_args_namespace.postgres and not is_named:
        from tests.support.stores import postgres_server

        running = ExitStack()
        early_config.add_cleanup(running.close)
        os.environ |= {DATABASE_URL: running.enter_context(postgres_server()).url, IS_THROWAWAY: "1"}
        # Autovacuum cannot see a test's uncommitted rows. It would record the tables as empty, and plans made for
        # empty tables take minutes on a few thousand rows.
        with psycopg.connect(os.environ[DATABASE_URL], autocommit=True) as server:
            server.execute("ALTER SYSTEM SET autovacuum = off")
            server.execute("SELECT pg_reload_conf()")


def pytest_collection_modifyitems(config, items):
    """Deselects, on PostgreSQL, the tests that use no database and those marked `sqlite_only`."""
    if os.environ.get(DATABASE_URL):
        config.hook.pytest_deselected(items=[item for item in items if not runs_on_postgres(item)])
        items[:] = filter(runs_on_postgres, items)


def runs_on_postgres(item):
    uses_database = DATABASE_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("django_db")
    return bool(uses_database) and not item.get_closest_marker("sqlite_only")
