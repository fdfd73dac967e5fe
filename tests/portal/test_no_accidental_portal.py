"""A command creates a portal only where it was explicitly asked to."""

import click
import pytest
from click.testing import CliRunner

from portal.cli.admin.commands import admin
from portal.cli.main import main
from portal.config import datadir
from tests.support.data_folders import assert_refused
from tests.support.migrated import migrated
from tests.support.serving import fairway

MAKE_ONE, SET_UP = {"init", "restore"}, {"apply", "user"}
OPTIONS = {"token": ["--user", "admin"], "trace": ["--out", "trace"]}
REMOTE = "https://fairway.example.com"


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")  # so that it is put back afterwards
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))  # where no login is saved
    monkeypatch.delenv("FAIRWAY_TOKEN", raising=False)
    return lambda *args, **env: CliRunner().invoke(main, ["admin", *args], "{}", env, catch_exceptions=False)


@pytest.mark.parametrize("name", sorted(admin.commands.keys() - MAKE_ONE - SET_UP))
def test_a_command_leaves_a_folder_without_a_portal_as_it_is(run, tmp_path, name):
    arguments = ["-" for each in admin.commands[name].params if isinstance(each, click.Argument)]
    for folder in (tmp_path, tmp_path / "mistyped"):
        done = run(name, *arguments, *OPTIONS.get(name, ()), FAIRWAY_DATA_DIR=str(folder), DATABASE_URL="")
        assert (done.exit_code, f"There is no portal in {folder}." in done.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", sorted(SET_UP))
def test_a_setup_command_creates_no_portal_unless_its_location_is_explicit(run, tmp_path, monkeypatch, name):
    monkeypatch.setattr(datadir, "INSTALLED", True)
    for doubt in ({"FAIRWAY_DATA_DIR": None}, {"FAIRWAY_DATA_DIR": str(tmp_path), "FAIRWAY_URL": REMOTE}):
        assert run(name, "-", XDG_DATA_HOME=str(tmp_path), DATABASE_URL="", **doubt).exit_code == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_script_can_set_a_portal_up_in_the_folder_that_it_names(tmp_path):
    done = fairway(tmp_path / "new", "admin", "user", "ann")
    assert (done.returncode, "Making a new portal in" in done.stderr) == (0, True)


def test_the_default_data_folder_is_not_opened_when_fairway_url_names_another_portal(run, db, tmp_path, monkeypatch):
    monkeypatch.setattr(datadir, "INSTALLED", True)
    unnamed = {"XDG_DATA_HOME": str(tmp_path), "FAIRWAY_DATA_DIR": None, "DATABASE_URL": ""}
    assert "does not call a portal" in run("user", "ann", FAIRWAY_URL=REMOTE, **unnamed).stderr
    assert f"There is no token for {REMOTE}" in run("apply", "-", FAIRWAY_URL=REMOTE, **unnamed).stderr
    assert list(tmp_path.iterdir()) == []

    migrated(tmp_path / "fairway")  # as an earlier accident would have left it
    assert "does not call a portal" in run("user", "ann", FAIRWAY_URL=REMOTE, **unnamed).stderr
    assert f"There is no token for {REMOTE}" in run("apply", "-", FAIRWAY_URL=REMOTE, **unnamed).stderr
    for done in (run("export", FAIRWAY_URL="http://127.0.0.1:8000", **unnamed), run("export", FAIRWAY_URL=REMOTE)):
        assert (done.exit_code, "does not use FAIRWAY_URL. It opens" in done.stderr) == (0, True)


def test_an_empty_database_is_not_filled(tmp_path):
    done = fairway(tmp_path, "admin", "export", env={"DATABASE_URL": f"sqlite:///{tmp_path}/other.db"})
    assert_refused(done, "There is no portal in the database")
