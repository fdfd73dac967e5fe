import json
import shutil
import uuid

import psycopg
import pytest

from tests.portal.conftest import postgres_url  # noqa: F401
from tests.support.data_folders import in_portal
from tests.support.migrated import migrated
from tests.support.world import PLATFORM

FURNISH = """
from tests.test_roles import furnish
from tests.world import Clock, World
from django.utils import timezone
from scheduling.actions.cancel import cancel_job
from scheduling.actions.history import archive_jobs
from tenants.actor import SCHEDULER

clock = Clock()
clock.advance(minutes=-11)
timezone.now = lambda: clock.now
world = World(clock, {platform})
cancel_job(world.submit(), actor=SCHEDULER)
clock.advance(minutes=10)
assert archive_jobs(actor=SCHEDULER)
furnish(world)
world.submit(name="Grüße\\t\\\\N 模型", env={{"A": "line\\nbreak\\\\", "SIMULATED_RUNTIME": "1h"}}, gpus=1)
world.submit().delete()  # so that a sequence is ahead of its table
print(world.token("admin"))
"""


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    folder = migrated(tmp_path_factory.mktemp("original"))
    return folder, in_portal(folder, FURNISH.format(platform=json.dumps(PLATFORM))).strip()


@pytest.fixture
def data(original, tmp_path):
    """The folder of a portal with a row of most kinds."""
    return shutil.copytree(original[0], tmp_path / "data")


@pytest.fixture
def token(original):
    """An admin's."""
    return original[1]


@pytest.fixture
def new_database(postgres_url):  # noqa: F811
    def create():
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres_url, autocommit=True) as server:
            server.execute(f"CREATE DATABASE {name}")
        return f"{postgres_url.rpartition('/')[0]}/{name}"

    return create
