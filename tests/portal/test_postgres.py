"""SQLite has one writer at a time, which hides races. So the tests marked `races` also run on a real PostgreSQL."""

import os
import subprocess
import sys

import pytest

from tests.support.outside import ROOT

pytestmark = pytest.mark.slow


def test_the_races_are_won_on_postgresql(postgres_url):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", "races", "-q", "-p", "no:cacheprovider"],
        cwd=ROOT,
        env=os.environ | {"FAIRWAY_TEST_DATABASE_URL": postgres_url},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
