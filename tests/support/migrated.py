"""Gives tests a migrated database, or migrates theirs to a chosen state.

Migrating an empty database takes seconds, so a run does it once, and tests start from copies.
"""

import fcntl
import os
import shutil
from pathlib import Path

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from portal.config.datadir import DATABASE_FILE
from tests.support.serving import fairway

SHARED_FOLDER = "FAIRWAY_TEST_RUN_DIR"  # the first process of a run sets it, for all that it starts


def copy_database(target):
    """Copies the run's migrated SQLite database to `target`, creating it first if no process has."""
    shared = Path(os.environ[SHARED_FOLDER])
    with (shared / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / DATABASE_FILE).exists():
            done = fairway(shared / "data", "admin", "init")
            assert done.returncode == 0, done.stderr
            assert not (shared / "data" / f"{DATABASE_FILE}-wal").exists()
            (shared / "data" / DATABASE_FILE).rename(shared / DATABASE_FILE)
    shutil.copy(shared / DATABASE_FILE, target)


def migrated(data_dir):
    """Puts a database with empty tables in the folder, and returns the folder."""
    data_dir.mkdir(mode=0o700, exist_ok=True)
    copy_database(data_dir / DATABASE_FILE)
    return data_dir


BEFORE_CLUSTER_MODES = [("tenants", "0002_sharing_rules"), ("scheduling", "0003_maintenance_and_metering")]


def migrate(targets=None):
    """Migrates the test database to `targets`, by default the latest, and returns the models of that state."""
    executor = MigrationExecutor(connection)
    return executor.migrate(targets or executor.loader.graph.leaf_nodes()).apps


def row_factory(apps):
    """Returns a function that creates a row of a historical model, as in `make("tenants.Tier", name="low")`."""
    return lambda model, /, **fields: apps.get_model(model).objects.create(**fields)
