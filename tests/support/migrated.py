"""Migrating an empty database takes seconds, so a run does it once, and tests start from copies."""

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
    """The folder, with a database that has tables and nothing else."""
    data_dir.mkdir(mode=0o700, exist_ok=True)
    copy_database(data_dir / DATABASE_FILE)
    return data_dir


BEFORE_CLUSTER_MODES = [("tenants", "0002_sharing_rules"), ("scheduling", "0003_maintenance_and_metering")]


def migrate(targets=None):
    executor = MigrationExecutor(connection)
    return executor.migrate(targets or executor.loader.graph.leaf_nodes()).apps
