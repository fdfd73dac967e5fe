"""The `--postgres` option, which runs the tests that use the database on PostgreSQL in place of SQLite.

pyproject.toml loads this module, because the server must be running before Django reads its settings, which is
before any conftest is imported.
"""

import os
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.support")

DATABASE_URL = "FAIRWAY_TEST_DATABASE_URL"
DATABASE_FIXTURES = {"db", "transactional_db", "live_server"}


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        action="store_true",
        help=f"run only the tests that use the database, on a throwaway PostgreSQL or the one in {DATABASE_URL}",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    """Starts the throwaway server. xdist's workers inherit its address, and each creates its own database there."""
    if early_config.known_args_namespace.postgres and not os.environ.get(DATABASE_URL):
        from tests.support.stores import postgres_server

        running = ExitStack()
        early_config.add_cleanup(running.close)
        os.environ[DATABASE_URL] = running.enter_context(postgres_server()).url


def pytest_collection_modifyitems(config, items):
    """Deselects, on PostgreSQL, the tests that use no database and those marked `sqlite_only`."""
    if os.environ.get(DATABASE_URL):
        config.hook.pytest_deselected(items=[item for item in items if not runs_on_postgres(item)])
        items[:] = filter(runs_on_postgres, items)


def runs_on_postgres(item):
    uses_database = DATABASE_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("django_db")
    return bool(uses_database) and not item.get_closest_marker("sqlite_only")
