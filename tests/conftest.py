"""Settings, hooks and automatic fixtures for the whole suite."""

import logging
import os
import tempfile

import pytest
from django.core.cache import cache
from django.db import connection
from hypothesis import settings

from tests.support.migrated import SHARED_FOLDER, copy_database

pytest_plugins = [
    "tests.support.controlplane.fixtures",
    "tests.support.controlplane.portal",
    "tests.support.fixtures",
    "tests.support.notifications",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# The ends of the names of the files that take longest.
LONG_FILES = ("short_run", "postgres", "roles", "installed", "migrations", "stored_portal", "on_control_plane")


def pytest_configure(config):
    """Creates the folder that all processes of this run share, unless a parent process has done so."""
    if SHARED_FOLDER not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="fairway-run-")
        config.add_cleanup(folder.cleanup)
        os.environ[SHARED_FOLDER] = folder.name


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Runs long files first, so that workers finish together, and files that need a control plane last.

    A control plane uses CPU from its start until the session ends.
    """
    on_a_control_plane = {item.path for item in items if "control_plane" in item.fixturenames}
    items.sort(key=lambda item: (item.path in on_a_control_plane, not item.path.stem.endswith(LONG_FILES)))


@pytest.fixture(scope="session")
def django_db_keepdb(django_db_keepdb, django_db_modify_db_settings):
    """Starts from a copy of the run's migrated SQLite database, which is quicker than migrating in each worker."""
    if connection.vendor != "sqlite":
        return django_db_keepdb
    copy_database(connection.settings_dict["TEST"]["NAME"])
    return True


@pytest.fixture(autouse=True)
def _empty_cache():
    cache.clear()


@pytest.fixture(autouse=True)
def verifier_refusals():
    """Collects the plans that the verifier refuses, and fails the test unless it empties this list."""
    logged, logger = [], logging.getLogger("scheduling.control.cycle")

    def note(record):
        if record.msg.startswith("The verifier refuses"):
            logged.append(record.getMessage())
        return True

    logger.addFilter(note)
    yield logged
    logger.removeFilter(note)
    assert not logged
