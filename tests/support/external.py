"""Finds programs and data from outside the repository. A test that lacks one skips, except in CI, where it fails."""

import os
import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED_DIR = Path(os.environ.get("FAIRWAY_TEST_SHARED_DIR", ROOT.parent / "shared"))


def missing(reason):
    """Skips the test, or fails it if FAIRWAY_TEST_NO_SKIPS is set."""
    if os.environ.get("FAIRWAY_TEST_NO_SKIPS"):
        pytest.fail(f"{reason}, and FAIRWAY_TEST_NO_SKIPS is set", pytrace=False)
    pytest.skip(reason)


def program(*names):
    """Returns the path of the first of these programs that is on PATH."""
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} is not on PATH")


def shared(relative):
    """Returns a path in the folder of traces and CRDs that FAIRWAY_TEST_SHARED_DIR names."""
    path = SHARED_DIR / relative
    return path if path.exists() else missing(f"{relative} is not in FAIRWAY_TEST_SHARED_DIR")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
