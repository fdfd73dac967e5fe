"""Runs the code of a released version, taken from git, with the packages that are installed now.

A package that the release imports must therefore stay installed for tests, even once Fairway has dropped it.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.core.management import call_command
from django.db import connection

from portal.config.datadir import DATABASE_FILE
from tests.support.external import ROOT, missing, program
from tests.support.migrated import SHARED_FOLDER
from tests.support.serving import environment

FIRST_RELEASE = "a53c88a"  # the scripts that store data are written in its names
LAST_RELEASE = "c178b0c"
SCRIPTS = ROOT / "tests/end_to_end/upgrade/scripts"
TIMEOUT_S = 600
RUN_SCRIPT = """
import os, runpy, sys
from portal.cli import local
assert local.__file__.startswith(os.getcwd()), f"{local.__file__} is of another version"
with local.opened_portal():
    runpy.run_path(sys.argv[1])
"""


class Version:
    """A source tree of Fairway, run in processes of its own with the secret key of the tests."""

    def __init__(self, source):
        self.source = source

    def admin(self, data, *arguments, **env):
        """Returns what `fairway admin ...` prints."""
        return self._python(data, ["-c", "from portal.cli.main import main; main()", "admin", *arguments], env)

    def script(self, name, data, given=None, **env):
        """Runs a file of `scripts` with `given` as JSON on its input, and returns the JSON that it prints."""
        return json.loads(self._python(data, ["-c", RUN_SCRIPT, SCRIPTS / f"{name}.py"], env, json.dumps(given)))

    def _python(self, data, arguments, env, stdin=None):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.source,  # which comes first on the path of `python -c`, ahead of the installed Fairway
            env=environment(data, FAIRWAY_SECRET_KEY=settings.SECRET_KEY, FAIRWAY_ALLOWED_HOSTS="testserver", **env),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


CURRENT = Version(ROOT)


def released_portal(data):
    """Gives the folder `data` an empty database that the first release made, and returns that release."""
    shared = Path(os.environ[SHARED_FOLDER])
    release, empty = Version(shared / FIRST_RELEASE), shared / f"{FIRST_RELEASE}-data"
    with (shared / f"{FIRST_RELEASE}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not empty.exists():
            check_out(FIRST_RELEASE, release.source)
            release.admin(empty, "export")
    shutil.copytree(empty, data, dirs_exist_ok=True)
    return release


def check_out(commit, folder):
    """Puts a commit's files in the folder, and returns them as a `Version`."""
    archive = subprocess.run([program("git"), "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        missing(f"this copy of the repository lacks the commit {commit}")
    folder.mkdir(exist_ok=True)
    subprocess.run([program("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    return Version(folder)


@contextmanager
def upgraded(data):
    """Migrates the folder's database as `fairway serve` would, and makes this process use it inside the block."""
    usual = connection.settings_dict["NAME"]
    connection.close()
    connection.settings_dict["NAME"] = data / DATABASE_FILE
    try:
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        yield
    finally:
        connection.close()
        connection.settings_dict["NAME"] = usual
