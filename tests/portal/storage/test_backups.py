"""`fairway admin backup` and `restore`, as real commands."""

import random
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from django.db import connection

from portal.storage.backups import restore_backup, write_backup
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tests.support.api_client import HttpApi
from tests.support.data_folders import assert_database_intact, assert_refused, in_portal, job_ids, query
from tests.support.migrated import BEFORE_CLUSTER_MODES
from tests.support.serving import fairway, serve
from tests.support.traffic import SHORT_JOB, assert_a_new_job_runs, concurrent_submissions

OLD_PORTAL = f"""
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

apps = MigrationExecutor(connection).migrate({BEFORE_CLUSTER_MODES}).apps
apps.get_model("tenants.Cluster").objects.create(name="lab", backend="kubernetes", queueing="kueue")
"""


@pytest.mark.slow
def test_a_backup_taken_amid_submissions_is_restored_and_served(data, token, tmp_path):
    file, new = tmp_path / "backup.zip", tmp_path / "new"
    with serve(data) as portal:
        api = HttpApi(portal.url, token)
        with concurrent_submissions(api) as accepted:
            before = set(accepted)
        with ThreadPoolExecutor() as threads:
            backup = threads.submit(portal.admin, "backup", file)
            while not wait([backup], timeout=0.1).done:
                api.post("jobs/", SHORT_JOB)
        assert "keep it private" in backup.result()
        lost = api.post("jobs/", SHORT_JOB).json["id"]
        assert_refused(fairway(data, "admin", "restore", file), "already serving")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    assert fairway(new, "admin", "restore", file).stdout == f"Restored {file} into {new}.\n"

    assert before <= job_ids(new)
    assert (new / "secret-key").read_text() == (data / "secret-key").read_text()
    assert_database_intact(new)
    with serve(new) as portal:
        api = HttpApi(portal.url, token)
        assert api.post("jobs/", SHORT_JOB).json["id"] > lost
        assert api.get(f"jobs/{lost}/").status == 404
        assert_a_new_job_runs(api)


@pytest.mark.slow
def test_a_backup_of_an_older_version_is_migrated_when_it_is_restored_and_not_before(tmp_path):
    old, new, file = tmp_path / "old", tmp_path / "new", tmp_path / "backup.zip"
    in_portal(old, OLD_PORTAL, migrated=False)
    migrations = query(old, "SELECT app, name FROM django_migrations")

    assert fairway(old, "admin", "backup", file).returncode == 0
    assert query(old, "SELECT app, name FROM django_migrations") == migrations

    assert "lab is only observed" in fairway(new, "admin", "restore", file).stdout
    assert query(new, "SELECT name, mode FROM tenants_cluster") == [("lab", "observe")]


def test_a_folder_with_no_portal_is_not_backed_up(tmp_path):
    assert_refused(fairway(tmp_path, "admin", "backup", tmp_path / "backup.zip"), "There is no portal in")


@pytest.fixture
def use(settings, monkeypatch, django_db_blocker):
    """Points this process at a data folder, which is quicker than running a command."""

    def point_at(folder):
        folder.mkdir(exist_ok=True)
        settings.DATA_DIR = folder
        connection.close()
        monkeypatch.setitem(connection.settings_dict, "NAME", folder / "fairway.sqlite3")
        return folder

    with django_db_blocker.unblock():
        yield point_at
        connection.close()


def refusal(call, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        call(*arguments, **options)
    return caught.value.code


def scribbled(content, start, length):
    return content[:start] + random.Random(0).randbytes(length) + content[start + length :]


def test_a_damaged_backup_is_refused_and_leaves_the_folder_empty(use, data, tmp_path):
    file, database = tmp_path / "backup.zip", (data / "fairway.sqlite3").read_bytes()
    use(data)
    write_backup(file)
    whole, new = file.read_bytes(), use(tmp_path / "new")
    spoilt = [scribbled(whole, at, 16) for at in range(100, len(whole) - 500, 4001)]
    spoilt += [whole[:-30], whole[100:], database[: len(database) // 2], scribbled(database, 8192, len(database) // 2)]

    for content in (b"", b"text", *spoilt):
        file.write_bytes(content)
        assert refusal(restore_backup, file, actor=COMMAND_LINE) == "damaged"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("holiday.jpg", "")
    assert refusal(restore_backup, file, actor=COMMAND_LINE) == "damaged"
    assert list(new.iterdir()) == []


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("INSERT INTO django_migrations VALUES (999, 'tenants', '0999_later', '2099-01-01')", "newer_version"),
        ("DROP TABLE django_migrations", "not_a_portal"),
    ],
)
def test_a_database_that_this_version_did_not_make_is_refused(use, data, tmp_path, change, code):
    query(data, change)
    new = use(tmp_path / "new")
    assert refusal(restore_backup, data / "fairway.sqlite3", actor=COMMAND_LINE) == code
    assert list(new.iterdir()) == []


def test_a_bare_copy_of_the_database_is_restored(use, data, tmp_path):
    new = use(tmp_path / "new")
    assert restore_backup(data / "fairway.sqlite3", actor=COMMAND_LINE).key == ""
    assert job_ids(new) == job_ids(data)


def test_neither_command_replaces_a_database(use, data, tmp_path):
    use(data)
    write_backup(tmp_path / "backup.zip")
    assert refusal(restore_backup, tmp_path / "backup.zip", actor=COMMAND_LINE) == "portal_not_empty"
    assert refusal(write_backup, data / "fairway.sqlite3") == "file_exists"
    assert_database_intact(data)


def test_a_backup_replaces_an_earlier_one_and_no_other_zip_file(use, data, tmp_path):
    use(data)
    write_backup(tmp_path / "backup.zip")
    write_backup(tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("holiday.jpg", "")
    assert refusal(write_backup, tmp_path / "photos.zip") == "file_exists"
