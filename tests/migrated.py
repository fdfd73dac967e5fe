"""Migrating an empty database takes seconds, so a run does it once, and tests start from copies."""

import fcntl
import os
import shutil
from pathlib import Path

from tests.serving import fairway

SHARED_FOLDER = "FAIRWAY_TEST_RUN_DIR"  # the first process of a run sets it, for all that it starts
DATABASE = "fairway.sqlite3"


def copy_database(target):
    shared = Path(os.environ[SHARED_FOLDER])
    with (shared / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / DATABASE).exists():
            done = fairway(shared / "data", "admin", "export")
            assert done.returncode == 0, done.stderr
            assert not (shared / "data" / f"{DATABASE}-wal").exists()
            (shared / "data" / DATABASE).rename(shared / DATABASE)
    shutil.copy(shared / DATABASE, target)


def migrated(data_dir):
    """The folder, with a database that has tables and nothing else."""
    data_dir.mkdir(mode=0o700, exist_ok=True)
    copy_database(data_dir / DATABASE)
    return data_dir
