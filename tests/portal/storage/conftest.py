import json
import shutil

import pytest

from tests.support.data_folders import in_portal
from tests.support.migrated import migrated
from tests.support.world import PLATFORM

FURNISH = """
from django.utils import timezone
from scheduling.actions.jobs.archive import archive_jobs
from scheduling.actions.jobs.cancel import cancel_job
from tests.support.routes import create_route_objects
from tests.support.world import Clock, World
from tenants.actor import SCHEDULER

clock = Clock()
clock.advance(minutes=-11)
timezone.now = lambda: clock.now
world = World(clock, {platform})
cancel_job(world.submit(), actor=SCHEDULER)
clock.advance(minutes=10)
assert archive_jobs(actor=SCHEDULER)
create_route_objects(world)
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
    """An admin's API token."""
    return original[1]
