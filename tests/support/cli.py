"""Fixtures and sample job files for running the `fairway` command in the test's own process."""

import os

import pytest
from click.testing import CliRunner

from portal.cli.main import main
from tests.support.external import ROOT


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    """Isolates the test from any real login and any proxy, and runs it in a temporary folder."""
    for name in list(os.environ):
        if name in ("FAIRWAY_URL", "FAIRWAY_TOKEN", "FAIRWAY_RETRY_FOR") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """Returns a function that runs `fairway` in this process."""

    def invoke(*args, stdin=None, **env):
        return CliRunner().invoke(main, list(map(str, args)), stdin, env, catch_exceptions=False, prog_name="fairway")

    return invoke


MANIFEST = (ROOT / "tests/support/files/manifest.yaml").read_text()
DOCUMENTED = (ROOT / "docs/user-guide/jobs.md").read_text().split("```yaml\n")[1].split("```")[0]


@pytest.fixture
def admin(world, monkeypatch, tmp_path):
    """Returns a function that runs `fairway admin` in this process, on the test database."""
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")  # so that it is put back afterwards
    monkeypatch.chdir(tmp_path)
    return lambda *args, stdin=None: CliRunner().invoke(main, ["admin", *args], stdin, catch_exceptions=False)
